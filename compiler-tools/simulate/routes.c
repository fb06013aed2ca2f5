/* Finds routes by Dijkstra's method. Data takes the one way on which a typical transfer arrives soonest, and passes
 * through another rank only where there is no other way. */
#include <math.h>

#include "compiler-tools/simulate/topology.h"
#include "support/heap.h"

enum { MAX_ROUTE_ENTRIES = 1 << 28, TYPICAL_BYTES = 64 << 10 };

/* What is added to a route's microseconds for passing through a rank, and for any other hop, to break ties. */
static const double RANK_TOLL = 1e9, HOP_TOLL = 1e-6;

static status search(arena *work, const topology *topology, uint32_t source, uint32_t *arrivals) {
  double *costs;
  heap open = {0};
  TRY(ARENA_NEW(work, costs, topology->nodes));
  for (uint32_t i = 0; i < topology->nodes; i++) costs[i] = i == source ? 0 : INFINITY;

  TRY(heap_push(work, &open, 0, source));
  while (open.count) {
    heap_entry at = heap_pop(&open);
    if (at.key != costs[at.index]) continue; /* a better way to this node has been found since */

    double toll = at.index < topology->ranks && at.index != source ? RANK_TOLL : HOP_TOLL;
    for (uint32_t i = topology->first_wires[at.index]; i < topology->first_wires[at.index + 1]; i++) {
      const wire *wire = &topology->wires.at[i];
      double cost = at.key + toll + wire->latency + TYPICAL_BYTES / wire->rate;
      if (cost >= costs[wire->to]) continue;
      costs[wire->to] = cost;
      arrivals[wire->to] = i;
      TRY(heap_push(work, &open, cost, wire->to));
    }
  }

  for (uint32_t rank = 0; rank < topology->ranks; rank++)
    if (isinf(costs[rank]))
      return FAIL(ERROR_ARGUMENT, "topology %s has no way from rank %u to rank %u", topology->name, source, rank);
  return OK;
}

status topology_route(topology *topology, uint32_t rank) {
  arena work = {0};
  uint32_t *arrivals;
  if (topology->routes[rank]) return OK;
  if ((uint64_t)topology->ranks * topology->nodes > MAX_ROUTE_ENTRIES)
    return FAIL(ERROR_LIMIT, "%u ranks times %u ranks and switches pass the limit of %d routes", topology->ranks,
                topology->nodes, MAX_ROUTE_ENTRIES);

  TRY(ARENA_INDICES(&topology->memory, arrivals, topology->nodes));
  status result = search(&work, topology, rank, arrivals);
  arena_free(&work);
  if (result == OK) topology->routes[rank] = arrivals;
  return result;
}
