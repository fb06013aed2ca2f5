#include "compiler-tools/optimise/optimise.h"

/* Gives each step the outermost step of its lane and level: the first one, or the last. */
static status find_outermost(arena *work, const optimised_plan *o, bool last, uint32_t **result) {
  const plan *p = &o->plan;
  uint32_t *by_lane;
  TRY(ARENA_INDICES(work, by_lane, p->lanes.count));
  TRY(ARENA_NEW(work, *result, p->steps.count));

  for (uint32_t k = 0; k < p->steps.count; k++) {
    uint32_t index = last ? p->steps.count - 1 - k : k;
    uint32_t *known = &by_lane[p->steps.at[index].lane];
    if (*known == NONE || o->levels.at[*known] != o->levels.at[index]) *known = index;
    (*result)[index] = *known;
  }
  return OK;
}

/* Stretches each edge from the end of one level to the start of another, so that lowering finds most of them implied.
 */
static status gather(arena *work, optimised_plan *o, const compile_target *target) {
  plan *p = &o->plan;
  uint32_t *first, *last;
  TRY(find_outermost(work, o, false, &first));
  TRY(find_outermost(work, o, true, &last));

  VECTOR_EACH (e, p->edges) {
    /* A proxy's flag follows its own data, so an edge between hosts stays as it is. */
    if (target_needs_proxy(target, step_rank(p, &p->steps.at[e->from]), step_rank(p, &p->steps.at[e->to]))) continue;
    e->from = last[e->from];
    e->to = first[e->to];
  }
  return OK;
}

status gather_waits(optimised_plan *o, const compile_target *target) {
  arena work = {0};
  status result = o->plan.messages_as_packets ? OK : gather(&work, o, target);
  arena_free(&work);
  return result;
}
