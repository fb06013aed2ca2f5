#include "compiler-tools/verify/taint.h"

#include <string.h>

static void report_unwritten(const plan *p, const event *e, uint32_t source, diagnostics *out) {
  const step *s = &p->steps.at[e->step];
  const operand *o = step_operand(p, s, source);
  report_error(out, FAULT_UNINITIALIZED, s->place, "%s reads %s of rank %u, which nothing has written in this call",
               place_name(p->dialect, s->place).text, chunk_name(p, o->buffer, o->cell + e->cell).text, o->rank);
}

/* Marks the cells that a suspect step writes, and that so may hold anything at any time. */
static void mark_contested(const history *h, const bool *suspect, bool *contested) {
  const plan *p = h->plan;
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    if (!suspect[index]) continue;
    for (uint32_t i = s->sources; i < step_operand_count(s); i++)
      memset(contested + cell_of(&h->cells, step_operand(p, s, i)), true, s->cells);
  }
}

/* An event is tainted if its step is suspect, or if it reads anything unwritten, contested or tainted. */
static void taint_events(const history *h, const bool *suspect, const bool *contested, bool *tainted,
                         diagnostics *out) {
  const plan *p = h->plan;
  for (uint32_t index = 0; index < h->events.count; index++) {
    const event *e = &h->events.at[index];
    if (e->step == NONE) continue;

    tainted[index] = suspect[e->step];
    for (uint32_t i = 0; i < event_sources(h, e); i++) {
      uint32_t source = event_source(h, e, i);
      uint32_t cell = cell_of(&h->cells, step_operand(p, &p->steps.at[e->step], i)) + e->cell;
      if (source == NONE && !suspect[e->step] && !contested[cell]) report_unwritten(p, e, i, out);
      if (source == NONE || tainted[source] || contested[cell]) tainted[index] = true;
    }
  }
}

status spread_taint(arena *work, const plan *p, const uint32_t *order, uint32_t stuck, placement where,
                    const bool *suspect, bool **excused, diagnostics *out) {
  history h;
  bool *tainted, *stuck_ranks, *contested;
  TRY(history_build(work, p, order, where, &h));
  TRY(ARENA_NEW(work, tainted, h.events.count));
  TRY(ARENA_NEW(work, stuck_ranks, p->ranks));
  TRY(ARENA_NEW(work, contested, h.cells.count));

  for (uint32_t i = p->steps.count - stuck; i < p->steps.count; i++)
    stuck_ranks[step_rank(p, &p->steps.at[order[i]])] = true;
  mark_contested(&h, suspect, contested);
  taint_events(&h, suspect, contested, tainted, out);

  /* The contested cells are excused, and so are those of stuck ranks and those that end up tainted. */
  *excused = contested;
  uint32_t cell = 0;
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    for (; cell < h.cells.ranks[rank].end; cell++)
      if (stuck_ranks[rank] || (h.last[cell] != NONE && tainted[h.last[cell]])) (*excused)[cell] = true;
  return OK;
}
