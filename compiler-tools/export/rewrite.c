#include "compiler-tools/export/writers.h"

/* Where the parts of a chunk go different ways, each must be a chunk of its own. */
static status cells_as_chunks(arena *work, plan *plan) {
  const rank_buffers *buffers = plan->buffers;
  TRY(ARENA_NEW(work, plan->buffers, plan->ranks));
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
      plan->buffers[rank].chunks[buffer] = buffers[rank].chunks[buffer] * plan->chunk_cells;
  plan->segment_chunks *= plan->chunk_cells;
  plan->chunk_cells = 1;
  return OK;
}

/* Cuts each chunk into so many, and gives each part to a copy of the plan with lanes of its own. */
static status replicate(const optimised_plan *one, uint32_t copies, optimised_plan *result) {
  plan *plan = &result->plan;
  operand operands[LIMIT_OPERANDS];
  TRY(plan_copy_header(plan, &one->plan));
  if ((uint64_t)plan->segment_chunks * copies * plan->ranks > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "so many copies pass the limit of %u chunks", limit_of(LIMIT_CELLS));

  plan->segment_chunks *= copies;
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) plan->buffers[rank].chunks[buffer] *= copies;
  for (uint32_t i = 0; i < plan->ranks * copies; i++) TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){i / copies}));
  VECTOR_EACH (each_step, one->plan.steps) {
    for (uint32_t k = 0; k < copies; k++) {
      step copy = *each_step;
      copy.lane = each_step->lane * copies + k;
      for (uint32_t i = 0; i < step_operand_count(each_step); i++) {
        operands[i] = *step_operand(&one->plan, each_step, i);
        operands[i].cell = operands[i].cell * copies + k;
      }
      TRY(plan_add_step(plan, copy, operands));
      TRY(VECTOR_PUSH(&plan->memory, result->levels, one->levels.at[each_step - one->plan.steps.at]));
    }
  }
  return OK;
}

status rewrite_as_messages(const checked_plan *source, uint32_t copies, optimised_plan *result) {
  checked_plan view = *source;
  arena work = {0};
  optimised_plan one = {0};

  /* One text must serve both placements, as the built-in plans do. */
  view.plan.mixes_placements = view.plan.serves[IN_PLACE] && view.plan.serves[OUT_OF_PLACE];
  compile_target target = {
      .where = plan_tightest_placement(&view.plan), .blocks = 1, .private_buffers = true, .protocol = PROTOCOL_BULK};

  /* Each chunk of a custom plan is a segment of the call's count, and so cannot be cut further. */
  bool is_custom = view.plan.collective == COLLECTIVE_CUSTOM;
  status outcome = is_custom ? OK : cells_as_chunks(&work, &view.plan);
  if (outcome == OK) outcome = optimise(&view, &target, &one);
  if (outcome == OK) outcome = replicate(&one, is_custom ? 1 : copies, result);
  result->plan.messages_as_packets = source->plan.messages_as_packets;

  plan_free(&one.plan);
  arena_free(&work);
  return outcome;
}
