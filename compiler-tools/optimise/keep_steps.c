#include "compiler-tools/optimise/optimise.h"

/* A step stays in the level of the one before it, unless it waits for a step of that level. */
static status copy_steps(const checked_plan *source, const incoming_edges *incoming, uint32_t *new_index,
                         optimised_plan *result) {
  const plan *from = &source->plan;
  plan *kept = &result->plan;
  uint32_t level = 0;
  for (uint32_t i = 0; i < from->steps.count; i++) {
    const uint32_t index = source->order[i];
    new_index[index] = i;

    for (uint32_t k = incoming->first[index]; k < incoming->first[index + 1]; k++) {
      edge moved = incoming->at[k];
      moved.from = new_index[moved.from];
      moved.to = i;
      level = max_u32(level, result->levels.at[moved.from] + 1);
      TRY(VECTOR_PUSH(&kept->memory, kept->edges, moved));
    }

    step copy = from->steps.at[index];
    copy.lane = 0;
    TRY(plan_add_step(kept, copy, step_operand(from, &copy, 0)));
    TRY(VECTOR_PUSH(&kept->memory, result->levels, level));
  }
  return OK;
}

static status keep(arena *work, const checked_plan *source, optimised_plan *result) {
  result->merged_chunks = 1;
  TRY(plan_copy_header(&result->plan, &source->plan));
  TRY(VECTOR_PUSH(&result->plan.memory, result->plan.lanes, (lane){0}));
  TRY(VECTOR_RESERVE(&result->plan.memory, result->levels, source->plan.steps.count));

  incoming_edges incoming;
  uint32_t *new_index;
  TRY(plan_incoming_edges(work, &source->plan, &incoming));
  TRY(ARENA_NEW(work, new_index, source->plan.steps.count));
  return copy_steps(source, &incoming, new_index, result);
}

status keep_steps(const checked_plan *source, optimised_plan *result) {
  arena work = {0};
  status kept = keep(&work, source, result);
  arena_free(&work);
  return kept;
}
