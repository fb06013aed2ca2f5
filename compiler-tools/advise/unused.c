#include "compiler-tools/advise/advise.h"

static void need_buffer(const history *history, uint32_t rank, buffer_kind buffer, bool *needed) {
  for (uint32_t cell = 0; cell < buffer_cells(history->plan, rank, buffer); cell++) {
    uint32_t last = last_event(history, rank, buffer, cell);
    if (last != NONE) needed[last] = true;
  }
}

status advise_on_unused_work(arena *work, const history *history, uint32_t root, diagnostics *out) {
  const plan *plan = history->plan;
  bool *needed; /* by event */
  bool *useful; /* by step */
  TRY(ARENA_NEW(work, needed, history->events.count));
  TRY(ARENA_NEW(work, useful, plan->steps.count));

  /* Where the input is left as it was, a step that restores it is of use too. */
  bool keeps_input = history->where == OUT_OF_PLACE && !out->reported[SEVERITY_WARNING][FAULT_POSTCONDITION];
  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    if (keeps_input) need_buffer(history, rank, BUFFER_INPUT, needed);
    if (root == NONE || rank == root) need_buffer(history, rank, BUFFER_OUTPUT, needed);
  }

  /* Sources come before their events, so one pass backwards finds all that is needed. */
  for (uint32_t index = history->events.count; index--;) {
    const event *event = &history->events.at[index];
    if (!needed[index] || event->step == NONE) continue;
    useful[event->step] = true;
    for (uint32_t i = 0; i < event_sources(history, event); i++) needed[event_source(history, event, i)] = true;
  }

  VECTOR_EACH (step, plan->steps) {
    if (!step->destinations || useful[step - plan->steps.at]) continue;
    diagnostic *entry = report_warning(out, ADVICE_UNUSED, step->place, "no output depends on what %s writes",
                                       place_name(plan->dialect, step->place).text);
    add_help(out, entry, "remove it, unless it is there to order other steps");
  }
  return OK;
}
