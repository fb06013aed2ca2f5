/* Data takes the one way on which 64 KiB arrive soonest, and passes through another rank only where there is no other.
 */
#include <math.h>

#include "compiler-tools/simulate/topology.h"
#include "support/heap.h"

enum { MAX_ROUTE_ENTRIES = 1 << 28 };

static status search(arena *work, const topology *t, uint32_t source, uint32_t *arrivals) {
  double *costs;
  heap open = {0};
  TRY(ARENA_NEW(work, costs, t->nodes));
  for (uint32_t n = 0; n < t->nodes; n++) costs[n] = n == source ? 0 : INFINITY;
  TRY(heap_push(work, &open, 0, source));
  while (open.count) {
    heap_entry at = heap_pop(&open);
    double toll = at.index < t->ranks && at.index != source ? 1e9 : 1e-6;
    for (uint32_t i = t->first_wires[at.index]; at.key == costs[at.index] && i < t->first_wires[at.index + 1]; i++) {
      const wire *w = &t->wires.at[i];
      double cost = at.key + toll + w->latency + 65536 / w->rate;
      if (cost >= costs[w->to]) continue;
      costs[w->to] = cost;
      arrivals[w->to] = i;
      TRY(heap_push(work, &open, cost, w->to));
    }
  }
  for (uint32_t rank = 0; rank < t->ranks; rank++)
    if (isinf(costs[rank]))
      return FAIL(ERROR_ARGUMENT, "topology %s has no way from rank %u to rank %u", t->name, source, rank);
  return OK;
}

status topology_route(topology *t, uint32_t rank) {
  arena work = {0};
  uint32_t *arrivals;
  if (t->routes[rank]) return OK;
  if ((uint64_t)t->ranks * t->nodes > MAX_ROUTE_ENTRIES)
    return FAIL(ERROR_LIMIT, "%u ranks times %u ranks and switches pass the limit of %d routes", t->ranks, t->nodes,
                MAX_ROUTE_ENTRIES);
  TRY(ARENA_INDICES(&t->memory, arrivals, t->nodes));
  status result = search(&work, t, rank, arrivals);
  arena_free(&work);
  if (result == OK) t->routes[rank] = arrivals;
  return result;
}
