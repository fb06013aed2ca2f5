#include "compiler-tools/ir/sequence.h"

/* Adds `earlier` to what a step must wait for. Neighbouring cells mostly give the same step, which is added once. */
static status follow(sequence *s, uint32_t step_index, uint32_t earlier) {
  bool known =
      earlier == NONE || earlier == step_index || (s->before.count && s->before.at[s->before.count - 1] == earlier);
  return known ? OK : VECTOR_PUSH(&s->memory, s->before, earlier);
}

/* A read follows the cell's last write. A write also follows every read since then. */
static status touch_cell(sequence *s, uint32_t step_index, sequence_access *cell, bool writes) {
  TRY(follow(s, step_index, cell->step));
  if (!writes) {
    TRY(VECTOR_PUSH(&s->memory, s->readers, (sequence_access){.step = step_index, .next = cell->next}));
    cell->next = s->readers.count - 1;
    return OK;
  }

  for (uint32_t i = cell->next; i != NONE; i = s->readers.at[i].next) TRY(follow(s, step_index, s->readers.at[i].step));
  *cell = (sequence_access){.step = step_index, .next = NONE};
  return OK;
}

status sequence_touch(sequence *s, uint32_t step_index, operand first, uint32_t cells, bool writes) {
  if (!s->buffers) TRY(ARENA_NEW(&s->memory, s->buffers, (size_t)s->plan->ranks * BUFFER_KINDS));
  first = plan_resolve(s->plan, plan_tightest_placement(s->plan), first);
  __typeof__(s->buffers) buffer = &s->buffers[first.rank * BUFFER_KINDS + first.buffer];

  s->visits += cells;
  if (s->visits > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the steps pass the limit of %u chunks in all", limit_of(LIMIT_VISITS));
  s->cells += minus_or_zero((uint64_t)first.cell + cells, buffer->count);
  if (s->cells > limit_of(LIMIT_CELLS))
    return FAIL(ERROR_LIMIT, "the buffers pass the limit of %u chunks in all", limit_of(LIMIT_CELLS));

  /* A buffer grows as its cells are first touched, since the size of scratch is not known ahead. */
  while (buffer->count < first.cell + cells) TRY(VECTOR_PUSH(&s->memory, *buffer, (sequence_access){NONE, NONE}));
  for (uint32_t k = 0; k < cells; k++) TRY(touch_cell(s, step_index, &buffer->at[first.cell + k], writes));
  return OK;
}
