#include <stdlib.h>

#include "compiler-tools/lower/lower.h"
#include "support/map.h"

/* By the step that waits, and then with the latest awaited step first. */
static int compare_edges(const void *left, const void *right) {
  const edge *a = left, *b = right;
  return compare_u64(pair_key(a->to, ~a->from), pair_key(b->to, ~b->from));
}

/* An edge is implied if it stays within a lane, or if its lane has already waited for that step or a later one of the
 * other lane. An entry is never implied, because it carries addresses, and implies nothing, because it has no fence. A
 * queued step is not in its lane's order. */
static status remove_implied(lowering *l) {
  plan *p = l->plan;
  map awaited = {0}; /* by pair of lanes, the latest step so far */
  uint32_t kept = 0;

  VECTOR_SORT(p->edges, compare_edges);
  VECTOR_EACH (e, p->edges) {
    const step *from = &p->steps.at[e->from], *to = &p->steps.at[e->to];
    if (from->kind != STEP_ENTER && from->queue == NONE) {
      uint32_t *latest;
      TRY(map_slot(&l->memory, &awaited, to->lane, from->lane, &latest));
      if (from->lane == to->lane || (*latest != NONE && *latest >= e->from)) continue;
      *latest = e->from;
    }
    p->edges.at[kept++] = *e;
  }
  p->edges.count = kept;
  return OK;
}

/* Takes the fence off each edge that has no write before it to publish. The edges must be sorted by their waiting step.
 */
static status relax(lowering *l) {
  plan *p = l->plan;
  bool *lane_follows_write, *follows_write;
  TRY(ARENA_NEW(&l->memory, lane_follows_write, p->lanes.count));
  TRY(ARENA_NEW(&l->memory, follows_write, p->steps.count));

  uint32_t next = 0;
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    lane_follows_write[s->lane] |= s->destinations > 0;
    for (; next < p->edges.count && p->edges.at[next].to == index; next++) {
      edge *e = &p->edges.at[next];
      lane_follows_write[s->lane] |= follows_write[e->from];
      if (!follows_write[e->from]) e->weakness = WEAK_UNFENCED;
    }
    follows_write[index] = lane_follows_write[s->lane];
  }
  return OK;
}

status trim_edges(lowering *l) {
  TRY(remove_implied(l));
  return relax(l);
}
