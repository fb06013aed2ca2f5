#include <stdlib.h>

#include "compiler-tools/lower/lower.h"
#include "support/map.h"

/* By the step that waits, and then with the latest awaited step first. */
static int compare_edges(const void *left, const void *right) {
  const edge *first = left, *second = right;
  int by_steps = compare_u64(pair_key(first->to, ~first->from), pair_key(second->to, ~second->from));
  return by_steps ? by_steps : compare_u64(first->offset, second->offset);
}

/* An edge is implied if it stays within a lane, or if its lane has already waited for that step or a later one of the
 * other lane. An entry is never implied, because it carries addresses, and implies nothing, because it has no fence. A
 * queued step is not in its lane's order. */
static status remove_implied(lowering *lowering) {
  plan *plan = lowering->plan;
  map awaited = {0}; /* by pair of lanes and their offset, the latest step so far */
  uint32_t kept = 0;

  VECTOR_SORT(plan->edges, compare_edges);
  VECTOR_EACH (edge, plan->edges) {
    const step *from = &plan->steps.at[edge->from], *to = &plan->steps.at[edge->to];
    if (from->kind != STEP_ENTER && from->queue == NONE) {
      uint32_t *latest;
      TRY(map_slot(&lowering->memory, &awaited, pair_key(to->lane, from->lane), edge->offset, &latest));
      bool stays_in_lane = from->lane == to->lane && !edge->offset;
      if (stays_in_lane || (*latest != NONE && *latest >= edge->from)) continue;
      *latest = edge->from;
    }
    plan->edges.at[kept++] = *edge;
  }
  plan->edges.count = kept;
  return OK;
}

static bool writes_to_peers(const plan *plan) {
  VECTOR_EACH (step, plan->steps)
    if (step_writes_to_peer(plan, step)) return true;
  return false;
}

/* Where every rank writes only its own memory, a rank's end waits for a peer only so that the peer has finished
 * reading. So it does where messages are pulled, since those that are still pushed have been published by then. The
 * closing steps of the lanes are the plan's last. */
static void relax_exits(const lowering *lowering) {
  plan *plan = lowering->plan;
  if (is_in_offsets(plan) || (writes_to_peers(plan) && !lowering->target.pulls_messages)) return;

  VECTOR_EACH (edge, plan->edges) {
    const bool is_exit = edge->to >= plan->steps.count - plan->lanes.count;
    if (is_exit && step_rank(plan, &plan->steps.at[edge->from]) != step_rank(plan, &plan->steps.at[edge->to]))
      edge->weakness = WEAK_UNFENCED;
  }
}

/* Takes the fence off each edge that has no write before it to publish. The edges must be sorted by their waiting
 * step. */
static status relax(lowering *lowering) {
  plan *plan = lowering->plan;
  bool *lane_follows_write, *follows_write;
  TRY(ARENA_NEW(&lowering->memory, lane_follows_write, plan->lanes.count));
  TRY(ARENA_NEW(&lowering->memory, follows_write, plan->steps.count));

  uint32_t next = 0;
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    const step *step = &plan->steps.at[index];
    lane_follows_write[step->lane] |= step->destinations > 0;
    for (; next < plan->edges.count && plan->edges.at[next].to == index; next++) {
      edge *edge = &plan->edges.at[next];
      lane_follows_write[step->lane] |= follows_write[edge->from];
      if (!follows_write[edge->from]) edge->weakness = WEAK_UNFENCED;
    }
    follows_write[index] = lane_follows_write[step->lane];
  }
  return OK;
}

status trim_edges(lowering *lowering) {
  TRY(remove_implied(lowering));
  TRY(relax(lowering));
  relax_exits(lowering);
  return OK;
}
