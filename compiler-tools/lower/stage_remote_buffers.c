/* The copies stand right beside their move in the global order, so complete_order gives them all the edges they need.
 */
#include <string.h>

#include "compiler-tools/lower/lower.h"

static bool is_foreign(const plan *p, const step *s, const operand *o) {
  return is_user_buffer(o->buffer) && o->rank != step_rank(p, s);
}

/* Data goes to scratch of the rank that will read it, at the same position within a chunk. */
static status add_owners_copy(lowering *l, const step *s, uint32_t index) {
  plan *p = l->plan;
  bool is_source = index < s->sources;
  operand user = *step_operand(p, s, index),
          staged = {.rank = is_source ? step_rank(p, s) : user.rank, .buffer = BUFFER_SCRATCH};
  uint32_t within = user.cell % p->chunk_cells;
  staged.cell =
      within + reserve_chunks(p, staged.rank, BUFFER_SCRATCH, (uint32_t)divide_up(within + s->cells, p->chunk_cells));
  *step_operand(p, s, index) = staged;
  step copy = step_new(STEP_MOVE, partner_lane(l, s, user.rank), (place){NONE, user.rank, NONE, NONE, NONE});
  copy.sources = copy.destinations = 1;
  copy.cells = s->cells;
  return plan_add_step(p, copy, (operand[]){is_source ? user : staged, is_source ? staged : user});
}

status stage_remote_buffers(lowering *l) {
  plan *p = l->plan;
  if (!l->private_buffers) return OK;
  uint32_t count = p->steps.count, *new_index;
  step *steps;
  TRY(ARENA_NEW(&l->memory, steps, count));
  TRY(ARENA_NEW(&l->memory, new_index, count));
  memcpy(steps, p->steps.at, count * sizeof *steps);
  p->steps.count = 0;
  for (const step *s = steps; s < steps + count; s++) {
    for (uint32_t i = 0; i < s->sources; i++)
      if (is_foreign(p, s, step_operand(p, s, i))) TRY(add_owners_copy(l, s, i));
    new_index[s - steps] = p->steps.count;
    TRY(VECTOR_PUSH(&p->memory, p->steps, *s));
    for (uint32_t i = s->sources; i < step_operand_count(s); i++)
      if (is_foreign(p, s, step_operand(p, s, i))) TRY(add_owners_copy(l, s, i));
  }
  VECTOR_EACH (e, p->edges) *e = (edge){.from = new_index[e->from], .to = new_index[e->to]};
  return OK;
}
