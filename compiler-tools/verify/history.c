#include "compiler-tools/verify/history.h"

#include "support/progress.h"

static status add_move(arena *work, history *history, uint32_t index, uint32_t offset) {
  const step *step = &history->plan->steps.at[index];
  event move = {
      .step = index, .rank = step_rank(history->plan, step), .cell = offset, .first_source = history->sources.count};
  TRY(VECTOR_PUSH(work, history->events, move));
  for (uint32_t i = 0; i < step_operand_count(step); i++) {
    uint32_t *last = &history->last[cell_of(&history->cells, step_operand(history->plan, step, i)) + offset];
    if (i < step->sources)
      TRY(VECTOR_PUSH(work, history->sources, *last));
    else
      *last = history->events.count - 1;
  }
  return OK;
}

status history_build(arena *work, const plan *plan, const uint32_t *order, placement where, history *result) {
  *result = (history){.plan = plan, .where = where};
  TRY(cell_map_build(work, plan, where, &result->cells));
  TRY(ARENA_INDICES(work, result->last, result->cells.count));

  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    for (uint32_t cell = 0; cell < buffer_cells(plan, rank, BUFFER_INPUT); cell++) {
      result->last[result->cells.ranks[rank].first[BUFFER_INPUT] + cell] = result->events.count;
      TRY(VECTOR_PUSH(work, result->events, (event){.step = NONE, .rank = rank, .cell = cell}));
    }
  }

  for (uint32_t i = 0; i < plan->steps.count; i++) {
    progress_count("tracing", i, plan->steps.count);
    for (uint32_t k = 0; k < plan->steps.at[order[i]].cells; k++) TRY(add_move(work, result, order[i], k));
  }
  return OK;
}
