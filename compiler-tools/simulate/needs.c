#include "compiler-tools/simulate/needs.h"

#include <stdlib.h>

#include "compiler-tools/verify/schedule.h"

typedef struct {
  uint32_t step, operand;
} writing;

/* A message or a packet is needed from the step that first writes it. */
static status add_data_needs(arena *memory, arena *work, const checked_plan *c, needs *n) {
  const plan *p = &c->plan;
  cell_map cells;
  writing *writers;
  TRY(cell_map_build(work, p, OUT_OF_PLACE, &cells));
  TRY(ARENA_NEW(work, writers, cells.count));
  for (const uint32_t *index = c->order; index < c->order + p->steps.count - c->stuck; index++) {
    const step *s = &p->steps.at[*index];
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      const operand *o = step_operand(p, s, i);
      writing *first = &writers[cell_of(&cells, o)];
      for (writing *w = first; o->buffer >= BUFFER_PACKETS && w < first + s->cells; w++) {
        if (i >= s->sources && !w->operand) *w = (writing){*index, s->first_operand + i};
        if (i >= s->sources || !w->operand || s->queue != NONE || (w > first && w[-1].operand == w->operand)) continue;
        TRY(VECTOR_PUSH(memory, n->list,
                        (need){w->step, *index, w->operand, o->buffer == BUFFER_MESSAGES && !p->messages_as_packets}));
      }
    }
  }
  return OK;
}

static int compare_needs(const void *left, const void *right) {
  const need *a = left, *b = right;
  return compare_u64(pair_key(a->from, a->to), pair_key(b->from, b->to));
}

static status find(arena *memory, arena *work, const checked_plan *c, needs *n) {
  const plan *p = &c->plan;
  uint32_t *lasts;
  TRY(add_data_needs(memory, work, c, n));
  VECTOR_EACH (e, p->edges)
    if (e->from != NONE && !e->calls_back && !e->message)
      TRY(VECTOR_PUSH(memory, n->list, (need){e->from, e->to, NONE, !(e->weakness & WEAK_UNFENCED)}));
  VECTOR_SORT(n->list, compare_needs);
  TRY(ARENA_NEW(memory, n->first, (size_t)p->steps.count + 1));
  TRY(ARENA_NEW(memory, n->counts, p->steps.count));
  TRY(ARENA_INDICES(memory, n->following, p->steps.count));
  TRY(ARENA_INDICES(work, lasts, p->lanes.count));
  VECTOR_EACH (each, n->list) n->first[each->from + 1]++, n->counts[each->to]++;
  for (uint32_t s = 0; s < p->steps.count; s++) {
    uint32_t *last = &lasts[p->steps.at[s].lane];
    n->first[s + 1] += n->first[s];
    if (*last != NONE) n->following[*last] = s, n->counts[s]++;
    *last = s;
  }
  for (uint32_t i = p->steps.count - c->stuck; i < p->steps.count; i++) n->counts[c->order[i]] = NONE;
  return OK;
}

status needs_find(arena *memory, const checked_plan *checked, needs *n) {
  arena work = {0};
  *n = (needs){0};
  status result = find(memory, &work, checked, n);
  arena_free(&work);
  return result;
}
