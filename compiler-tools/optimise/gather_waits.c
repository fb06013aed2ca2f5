#include "compiler-tools/optimise/optimise.h"

/* Gives each step the outermost step of its lane and level: the first one, or the last. */
static status find_outermost(arena *work, const optimised_plan *optimised, bool last, uint32_t **result) {
  const plan *plan = &optimised->plan;
  uint32_t *by_lane;
  TRY(ARENA_INDICES(work, by_lane, plan->lanes.count));
  TRY(ARENA_NEW(work, *result, plan->steps.count));

  for (uint32_t k = 0; k < plan->steps.count; k++) {
    uint32_t index = last ? plan->steps.count - 1 - k : k;
    uint32_t *known = &by_lane[plan->steps.at[index].lane];
    if (*known == NONE || optimised->levels.at[*known] != optimised->levels.at[index]) *known = index;
    (*result)[index] = *known;
  }
  return OK;
}

/* Stretches each edge from the end of one level to the start of another, so that lowering finds most of them
 * implied. */
static status gather(arena *work, optimised_plan *optimised, const compile_target *target) {
  plan *plan = &optimised->plan;
  uint32_t *first, *last;
  TRY(find_outermost(work, optimised, false, &first));
  TRY(find_outermost(work, optimised, true, &last));

  VECTOR_EACH (edge, plan->edges) {
    /* A proxy's flag follows its own data, so an edge between hosts stays as it is. */
    if (edge_needs_proxy(plan, target, edge)) continue;
    edge->from = last[edge->from];
    edge->to = first[edge->to];
  }
  return OK;
}

status gather_waits(optimised_plan *optimised, const compile_target *target) {
  arena work = {0};
  status result = optimised->plan.messages_as_packets ? OK : gather(&work, optimised, target);
  arena_free(&work);
  return result;
}
