#include "compiler-tools/advise/advise.h"

static void need_buffer(const history *h, uint32_t rank, buffer_kind buffer, bool *needed) {
  for (uint32_t cell = 0; cell < buffer_cells(h->plan, rank, buffer); cell++) {
    uint32_t last = last_event(h, rank, buffer, cell);
    if (last != NONE) needed[last] = true;
  }
}

status advise_on_unused_work(arena *work, const history *h, uint32_t root, diagnostics *out) {
  const plan *p = h->plan;
  bool *needed; /* by event */
  bool *useful; /* by step */
  TRY(ARENA_NEW(work, needed, h->events.count));
  TRY(ARENA_NEW(work, useful, p->steps.count));

  /* Where the input must be left as it was, a step that restores it is of use too. */
  bool keeps_input = h->where == OUT_OF_PLACE && !p->may_change_input;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    if (keeps_input) need_buffer(h, rank, BUFFER_INPUT, needed);
    if (root == NONE || rank == root) need_buffer(h, rank, BUFFER_OUTPUT, needed);
  }

  /* Sources come before their events, so one pass backwards finds all that is needed. */
  for (uint32_t index = h->events.count; index--;) {
    const event *e = &h->events.at[index];
    if (!needed[index] || e->step == NONE) continue;
    useful[e->step] = true;
    for (uint32_t i = 0; i < event_sources(h, e); i++) needed[event_source(h, e, i)] = true;
  }

  VECTOR_EACH (s, p->steps) {
    if (!s->destinations || useful[s - p->steps.at]) continue;
    diagnostic *entry = report_warning(out, ADVICE_UNUSED, s->place, "no output depends on what %s writes",
                                       place_name(p->dialect, s->place).text);
    add_help(out, entry, "remove it, unless it is there to order other steps");
  }
  return OK;
}
