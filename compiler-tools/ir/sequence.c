#include "compiler-tools/ir/sequence.h"

static status follow(sequence *s, uint32_t step_index, uint32_t earlier) {
  bool known =
      earlier == NONE || earlier == step_index || (s->before.count && s->before.at[s->before.count - 1] == earlier);
  return known ? OK : VECTOR_PUSH(&s->memory, s->before, earlier);
}

static status touch_cell(sequence *s, uint32_t step_index, sequence_access *cell, bool writes) {
  TRY(follow(s, step_index, cell->step));
  if (!writes) {
    TRY(VECTOR_PUSH(&s->memory, s->readers, (sequence_access){step_index, cell->next}));
    cell->next = s->readers.count - 1;
    return OK;
  }
  for (; cell->next != NONE; cell->next = s->readers.at[cell->next].next)
    TRY(follow(s, step_index, s->readers.at[cell->next].step));
  cell->step = step_index;
  return OK;
}

status sequence_touch(sequence *s, uint32_t step_index, operand first, uint32_t cells, bool writes) {
  if (!s->buffers) TRY(ARENA_NEW(&s->memory, s->buffers, (size_t)s->plan->ranks * BUFFER_KINDS));
  first = plan_resolve(s->plan, plan_tightest_placement(s->plan), first);
  __typeof__(s->buffers) buffer = &s->buffers[first.rank * BUFFER_KINDS + first.buffer];
  if ((s->visits += cells) > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the steps pass the limit of %u chunks in all", limit_of(LIMIT_VISITS));
  if ((s->cells += minus_or_zero((uint64_t)first.cell + cells, buffer->count)) > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "the buffers pass the limit of %u chunks in all", limit_of(LIMIT_CELLS));
  while (buffer->count < first.cell + cells) TRY(VECTOR_PUSH(&s->memory, *buffer, (sequence_access){NONE, NONE}));
  for (uint32_t k = 0; k < cells; k++) TRY(touch_cell(s, step_index, &buffer->at[first.cell + k], writes));
  return OK;
}
