#include "compiler-tools/verify/taint.h"

#include <string.h>

static void report_unwritten(const plan *plan, const event *event, uint32_t source, diagnostics *out) {
  const step *step = &plan->steps.at[event->step];
  const operand *operand = step_operand(plan, step, source);
  report_error(out, FAULT_UNINITIALIZED, step->place, "%s reads %s of rank %u, which nothing has written in this call",
               place_name(plan->dialect, step->place).text,
               chunk_name(plan, operand->buffer, operand->cell + event->cell).text, operand->rank);
}

/* Marks the cells that a suspect step writes, and that so may hold anything at any time. */
static void mark_contested(const history *history, const bool *suspect, bool *contested) {
  const plan *plan = history->plan;
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    const step *step = &plan->steps.at[index];
    if (!suspect[index]) continue;
    for (uint32_t i = step->sources; i < step_operand_count(step); i++)
      memset(contested + cell_of(&history->cells, step_operand(plan, step, i)), true, step->cells);
  }
}

/* An event is tainted if its step is suspect, or if it reads anything unwritten, contested or tainted. */
static void taint_events(const history *history, const bool *suspect, const bool *contested, bool *tainted,
                         diagnostics *out) {
  const plan *plan = history->plan;
  for (uint32_t index = 0; index < history->events.count; index++) {
    const event *event = &history->events.at[index];
    if (event->step == NONE) continue;

    tainted[index] = suspect[event->step];
    for (uint32_t i = 0; i < event_sources(history, event); i++) {
      uint32_t source = event_source(history, event, i);
      uint32_t cell = cell_of(&history->cells, step_operand(plan, &plan->steps.at[event->step], i)) + event->cell;
      if (source == NONE && !suspect[event->step] && !contested[cell]) report_unwritten(plan, event, i, out);
      if (source == NONE || tainted[source] || contested[cell]) tainted[index] = true;
    }
  }
}

status spread_taint(arena *work, const plan *plan, const uint32_t *order, uint32_t stuck, placement where,
                    const bool *suspect, bool **excused, diagnostics *out) {
  history history;
  bool *tainted, *stuck_ranks, *contested;
  TRY(history_build(work, plan, order, where, &history));
  TRY(ARENA_NEW(work, tainted, history.events.count));
  TRY(ARENA_NEW(work, stuck_ranks, plan->ranks));
  TRY(ARENA_NEW(work, contested, history.cells.count));

  for (uint32_t i = plan->steps.count - stuck; i < plan->steps.count; i++)
    stuck_ranks[step_rank(plan, &plan->steps.at[order[i]])] = true;
  mark_contested(&history, suspect, contested);
  taint_events(&history, suspect, contested, tainted, out);

  /* The contested cells are excused, and so are those of stuck ranks and those that end up tainted. */
  *excused = contested;
  uint32_t cell = 0;
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    for (; cell < history.cells.ranks[rank].end; cell++)
      if (stuck_ranks[rank] || (history.last[cell] != NONE && tainted[history.last[cell]])) (*excused)[cell] = true;
  return OK;
}
