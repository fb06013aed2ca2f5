/* What a rank needs from a peer before it touches that peer's memory: its entry, and a credit for its arena. */
#include <stdlib.h>

#include "compiler-tools/lower/lower.h"
#include "support/map.h"

/* Adds a pair to a set, and tells whether it is new there. */
static status first_time(lowering *lowering, map *seen, uint32_t who, uint32_t peer, bool *first) {
  uint32_t *slot;
  TRY(map_slot(&lowering->memory, seen, who, peer, &slot));
  *first = *slot == NONE;
  *slot = 0;
  return OK;
}

status add_entries(lowering *lowering) {
  plan *plan = lowering->plan;
  map seen = {0};
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    const step *step = &plan->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(step); i++) {
      const operand *operand = step_operand(plan, step, i);
      if (!is_user_buffer(operand->buffer) || operand->rank == step_rank(plan, step)) continue;

      /* Step r is the ENTER step of rank r. It has no writes to publish. */
      bool first;
      TRY(first_time(lowering, &seen, step->lane, operand->rank, &first));
      if (first)
        TRY(VECTOR_PUSH(&plan->memory, plan->edges,
                        (edge){.from = operand->rank, .to = index, .weakness = WEAK_UNFENCED}));
    }
  }
  return OK;
}

static status add_credit(lowering *lowering, map *seen, uint32_t rank, uint32_t peer) {
  bool first = false;
  if (peer != rank) TRY(first_time(lowering, seen, rank, peer, &first));
  return first ? VECTOR_PUSH(&lowering->plan->memory, lowering->plan->credits, (rank_pair){rank, peer}) : OK;
}

static int compare_pairs(const void *left, const void *right) {
  const rank_pair *first = left, *second = right;
  return compare_u64(pair_key(first->rank, first->peer), pair_key(second->rank, second->peer));
}

/* Any operand on a peer needs a credit, since even the end of a short user chunk may lie in the peer's arena. So does
 * any edge to a peer, whose flag lies there. */
status add_credits(lowering *lowering) {
  plan *plan = lowering->plan;
  map seen = {0};
  VECTOR_EACH (step, plan->steps)
    for (uint32_t i = 0; i < step_operand_count(step); i++)
      TRY(add_credit(lowering, &seen, step_rank(plan, step), step_operand(plan, step, i)->rank));
  VECTOR_EACH (edge, plan->edges)
    TRY(add_credit(lowering, &seen, step_rank(plan, &plan->steps.at[edge->from]), waiting_rank(plan, edge)));
  VECTOR_SORT(plan->credits, compare_pairs);
  return OK;
}
