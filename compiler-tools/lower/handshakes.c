/* What a rank needs from a peer before it touches that peer's memory: its entry, and a credit for its arena. */
#include <stdlib.h>

#include "compiler-tools/lower/lower.h"
#include "support/map.h"

/* Adds a pair to a set, and tells whether it is new there. */
static status first_time(lowering *l, map *seen, uint32_t who, uint32_t peer, bool *first) {
  uint32_t *slot;
  TRY(map_slot(&l->memory, seen, who, peer, &slot));
  *first = *slot == NONE;
  *slot = 0;
  return OK;
}

status add_entries(lowering *l) {
  plan *p = l->plan;
  map seen = {0};
  for (uint32_t index = 0; index < p->steps.count; index++) {
    const step *s = &p->steps.at[index];
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      const operand *o = step_operand(p, s, i);
      if (!is_user_buffer(o->buffer) || o->rank == step_rank(p, s)) continue;

      /* Step r is the ENTER step of rank r. It has no writes to publish. */
      bool first;
      TRY(first_time(l, &seen, s->lane, o->rank, &first));
      if (first)
        TRY(VECTOR_PUSH(&p->memory, p->edges, (edge){.from = o->rank, .to = index, .weakness = WEAK_UNFENCED}));
    }
  }
  return OK;
}

static status add_credit(lowering *l, map *seen, uint32_t rank, uint32_t peer) {
  bool first = false;
  if (peer != rank) TRY(first_time(l, seen, rank, peer, &first));
  return first ? VECTOR_PUSH(&l->plan->memory, l->plan->credits, (rank_pair){rank, peer}) : OK;
}

static int compare_pairs(const void *left, const void *right) {
  const rank_pair *a = left, *b = right;
  return compare_u64(pair_key(a->rank, a->peer), pair_key(b->rank, b->peer));
}

/* Any operand on a peer needs a credit, since even the end of a short user chunk may lie in the peer's arena. So does
 * any edge to a peer, whose flag lies there. */
status add_credits(lowering *l) {
  plan *p = l->plan;
  map seen = {0};
  VECTOR_EACH (s, p->steps)
    for (uint32_t i = 0; i < step_operand_count(s); i++)
      TRY(add_credit(l, &seen, step_rank(p, s), step_operand(p, s, i)->rank));
  VECTOR_EACH (e, p->edges)
    TRY(add_credit(l, &seen, step_rank(p, &p->steps.at[e->from]), step_rank(p, &p->steps.at[e->to])));
  VECTOR_SORT(p->credits, compare_pairs);
  return OK;
}
