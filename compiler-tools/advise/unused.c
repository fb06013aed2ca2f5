#include "compiler-tools/advise/advise.h"

/* Where the collective has a root, only that rank's output counts. */
status advise_on_unused_work(arena *work, const history *h, uint32_t root, diagnostics *out) {
  const plan *p = h->plan;
  bool *needed, *useful;
  TRY(ARENA_NEW(work, needed, h->events.count));
  TRY(ARENA_NEW(work, useful, p->steps.count));
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    for (buffer_kind buffer = h->where == IN_PLACE || p->may_change_input ? BUFFER_OUTPUT : BUFFER_INPUT;
         buffer <= BUFFER_OUTPUT; buffer++) {
      for (uint32_t cell = 0;
           (root == NONE || rank == root || buffer == BUFFER_INPUT) && cell < buffer_cells(p, rank, buffer); cell++)
        if (last_event(h, rank, buffer, cell) != NONE) needed[last_event(h, rank, buffer, cell)] = true;
    }
  }
  for (uint32_t index = h->events.count; index--;) {
    const event *e = &h->events.at[index];
    for (uint32_t i = 0; needed[index] && i < event_sources(h, e); i++)
      needed[event_source(h, e, i)] = useful[e->step] = true;
  }
  VECTOR_EACH (s, p->steps)
    if (s->destinations && !useful[s - p->steps.at])
      add_help(out,
               report_warning(out, ADVICE_UNUSED, s->place, "no output depends on what %s writes",
                              place_name(p->dialect, s->place).text),
               "remove it, unless it is there to order other steps");
  return OK;
}
