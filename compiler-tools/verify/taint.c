#include "compiler-tools/verify/taint.h"

#include <string.h>

static void report_unwritten(const plan *p, const event *e, uint32_t source, diagnostics *out) {
  const step *s = &p->steps.at[e->step];
  const operand *o = step_operand(p, s, source);
  report_error(out, FAULT_UNINITIALIZED, s->place, "%s reads %s of rank %u, which nothing has written in this call",
               place_name(p->dialect, s->place).text, chunk_name(p, o->buffer, o->cell + e->cell).text, o->rank);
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
  VECTOR_EACH (s, p->steps)
    for (uint32_t i = s->sources; suspect[s - p->steps.at] && i < step_operand_count(s); i++)
      memset(contested + cell_of(&h.cells, step_operand(p, s, i)), true, s->cells);
  VECTOR_EACH (e, h.events) {
    bool *own = &tainted[e - h.events.at];
    *own = e->step != NONE && suspect[e->step];
    for (uint32_t i = 0; i < event_sources(&h, e); i++) {
      uint32_t source = event_source(&h, e, i),
               cell = cell_of(&h.cells, step_operand(p, &p->steps.at[e->step], i)) + e->cell;
      if (source == NONE && !suspect[e->step] && !contested[cell]) report_unwritten(p, e, i, out);
      *own |= source == NONE || tainted[source] || contested[cell];
    }
  }
  for (uint32_t rank = 0, cell = 0; rank < p->ranks; rank++)
    for (; cell < h.cells.ranks[rank].end; cell++)
      contested[cell] |= stuck_ranks[rank] || (h.last[cell] != NONE && tainted[h.last[cell]]);
  *excused = contested;
  return OK;
}
