#include "compiler-tools/export/writers.h"

/* Where the parts of a chunk go different ways, each must be a chunk of its own. */
static status cells_as_chunks(arena *work, plan *p) {
  const rank_buffers *buffers = p->buffers;
  TRY(ARENA_NEW(work, p->buffers, p->ranks));
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++)
      p->buffers[rank].chunks[buffer] = buffers[rank].chunks[buffer] * p->chunk_cells;
  p->segment_chunks *= p->chunk_cells;
  p->chunk_cells = 1;
  return OK;
}

/* Cuts each chunk into so many, and gives each part to a copy of the plan with lanes of its own. */
static status replicate(const optimised_plan *one, uint32_t copies, optimised_plan *result) {
  plan *p = &result->plan;
  operand operands[LIMIT_OPERANDS];
  TRY(plan_copy_header(p, &one->plan));
  if ((uint64_t)p->segment_chunks * copies * p->ranks > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "so many copies pass the limit of %u chunks", limit_of(LIMIT_CELLS));

  p->segment_chunks *= copies;
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) p->buffers[rank].chunks[buffer] *= copies;
  for (uint32_t i = 0; i < p->ranks * copies; i++) TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){i / copies}));
  VECTOR_EACH (s, one->plan.steps) {
    for (uint32_t k = 0; k < copies; k++) {
      step copy = *s;
      copy.lane = s->lane * copies + k;
      for (uint32_t i = 0; i < step_operand_count(s); i++) {
        operands[i] = *step_operand(&one->plan, s, i);
        operands[i].cell = operands[i].cell * copies + k;
      }
      TRY(plan_add_step(p, copy, operands));
      TRY(VECTOR_PUSH(&p->memory, result->levels, one->levels.at[s - one->plan.steps.at]));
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
