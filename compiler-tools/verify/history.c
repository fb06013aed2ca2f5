#include "compiler-tools/verify/history.h"

#include "support/progress.h"

static status add_move(arena *work, history *h, uint32_t index, uint32_t offset) {
  const step *s = &h->plan->steps.at[index];
  event move = {.step = index, .rank = step_rank(h->plan, s), .cell = offset, .first_source = h->sources.count};
  TRY(VECTOR_PUSH(work, h->events, move));
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    uint32_t *last = &h->last[cell_of(&h->cells, step_operand(h->plan, s, i)) + offset];
    if (i < s->sources)
      TRY(VECTOR_PUSH(work, h->sources, *last));
    else
      *last = h->events.count - 1;
  }
  return OK;
}

status history_build(arena *work, const plan *p, const uint32_t *order, placement where, history *h) {
  *h = (history){.plan = p, .where = where};
  TRY(cell_map_build(work, p, where, &h->cells));
  TRY(ARENA_INDICES(work, h->last, h->cells.count));

  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    for (uint32_t cell = 0; cell < buffer_cells(p, rank, BUFFER_INPUT); cell++) {
      h->last[h->cells.ranks[rank].first[BUFFER_INPUT] + cell] = h->events.count;
      TRY(VECTOR_PUSH(work, h->events, (event){.step = NONE, .rank = rank, .cell = cell}));
    }
  }

  for (uint32_t i = 0; i < p->steps.count; i++) {
    progress_count("tracing", i, p->steps.count);
    for (uint32_t k = 0; k < p->steps.at[order[i]].cells; k++) TRY(add_move(work, h, order[i], k));
  }
  return OK;
}
