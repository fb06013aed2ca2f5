#include "compiler-tools/ir/sequence.h"

/* Adds `earlier` to what a step must wait for. Neighbouring cells mostly give the same step, which is added once. */
static status follow(sequence *sequence, uint32_t step_index, uint32_t earlier) {
  bool known = earlier == NONE || earlier == step_index ||
               (sequence->before.count && sequence->before.at[sequence->before.count - 1] == earlier);
  return known ? OK : VECTOR_PUSH(&sequence->memory, sequence->before, earlier);
}

/* A read follows the cell's last write. A write also follows every read since then. */
static status touch_cell(sequence *sequence, uint32_t step_index, sequence_access *cell, bool writes) {
  TRY(follow(sequence, step_index, cell->step));
  if (!writes) {
    TRY(VECTOR_PUSH(&sequence->memory, sequence->readers, (sequence_access){.step = step_index, .next = cell->next}));
    cell->next = sequence->readers.count - 1;
    return OK;
  }

  for (uint32_t i = cell->next; i != NONE; i = sequence->readers.at[i].next)
    TRY(follow(sequence, step_index, sequence->readers.at[i].step));
  *cell = (sequence_access){.step = step_index, .next = NONE};
  return OK;
}

status sequence_touch(sequence *sequence, uint32_t step_index, operand first, uint32_t cells, bool writes) {
  if (!sequence->buffers)
    TRY(ARENA_NEW(&sequence->memory, sequence->buffers, (size_t)sequence->plan->ranks * BUFFER_KINDS));
  first = plan_resolve(sequence->plan, plan_tightest_placement(sequence->plan), first);
  __typeof__(sequence->buffers) buffer = &sequence->buffers[first.rank * BUFFER_KINDS + first.buffer];

  sequence->visits += cells;
  if (sequence->visits > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the steps pass the limit of %u chunks in all", limit_of(LIMIT_VISITS));
  sequence->cells += minus_or_zero((uint64_t)first.cell + cells, buffer->count);
  if (sequence->cells > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "the buffers pass the limit of %u chunks in all", limit_of(LIMIT_CELLS));

  /* A buffer grows as its cells are first touched, since the size of scratch is not known ahead. */
  while (buffer->count < first.cell + cells)
    TRY(VECTOR_PUSH(&sequence->memory, *buffer, (sequence_access){NONE, NONE}));
  for (uint32_t k = 0; k < cells; k++) TRY(touch_cell(sequence, step_index, &buffer->at[first.cell + k], writes));
  return OK;
}
