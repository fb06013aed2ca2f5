/* Operands that a rank cannot reach go through fresh scratch, which their owner fills or empties. Between hosts a proxy
 * sends that scratch: a queued step, which only its own edges order, since it lands some time after it is issued.
 * The new steps stand right beside their move in the global order, so complete_order gives them the other edges. */
#include <string.h>

#include "compiler-tools/lower/lower.h"
#include "support/map.h"

typedef struct {
  lowering *lowering;
  plan *plan;
  VECTOR(edge) edges;
  map message_sends; /* by the old number of a step, and the receiver */
} stager;

static bool apart(const lowering *l, uint32_t a, uint32_t b) { return target_needs_proxy(&l->target, a, b); }

static bool is_out_of_reach(const lowering *l, const step *s, const operand *o) {
  uint32_t rank = step_rank(l->plan, s);
  return apart(l, rank, o->rank) || (is_user_buffer(o->buffer) && o->rank != rank);
}

/* It starts at the same position within a chunk as `like`. */
static operand fresh_scratch(plan *p, uint32_t rank, const step *s, operand like) {
  uint32_t within = like.cell % p->chunk_cells, chunks = (uint32_t)divide_up(within + s->cells, p->chunk_cells);
  return (operand){
      .rank = rank, .cell = within + reserve_chunks(p, rank, BUFFER_SCRATCH, chunks), .buffer = BUFFER_SCRATCH};
}

static status add_copy(stager *t, const step *s, uint32_t rank, operand from, operand to) {
  step copy = step_new(STEP_MOVE, partner_lane(t->lowering, s, rank),
                       rank == step_rank(t->plan, s) ? s->place : (place){NONE, rank, NONE, NONE, NONE});
  copy.sources = copy.destinations = 1;
  copy.cells = s->cells;
  if (apart(t->lowering, rank, to.rank)) {
    copy.agent = BY_ONE_THREAD;
    copy.queue = t->plan->queues++;
  }
  return plan_add_step(t->plan, copy, (operand[]){from, to});
}

static status add_edge(stager *t, uint32_t from, uint32_t to) {
  return VECTOR_PUSH(&t->plan->memory, t->edges, (edge){.from = from, .to = to});
}

/* The edge from a send is completed once the move itself has a number. */
static status fetch_source(stager *t, const step *s, uint32_t index) {
  plan *p = t->plan;
  operand source = *step_operand(p, s, index), staged = fresh_scratch(p, step_rank(p, s), s, source);
  *step_operand(p, s, index) = staged;
  if (!apart(t->lowering, source.rank, staged.rank)) return add_copy(t, s, source.rank, source, staged);
  operand outbox = fresh_scratch(p, source.rank, s, source);
  TRY(add_copy(t, s, source.rank, source, outbox));
  TRY(add_edge(t, p->steps.count, NONE));
  return add_copy(t, s, source.rank, outbox, staged);
}

/* A message has a place of its own already. */
static status deliver_result(stager *t, const step *s, uint32_t old_index, uint32_t index) {
  plan *p = t->plan;
  uint32_t rank = step_rank(p, s), *send;
  operand target = *step_operand(p, s, index), inbox = target.link ? target : fresh_scratch(p, target.rank, s, target);
  operand written = apart(t->lowering, rank, target.rank) ? fresh_scratch(p, rank, s, target) : inbox;
  *step_operand(p, s, index) = written;
  if (written.rank == rank) TRY(add_copy(t, s, rank, written, inbox));
  if (target.link) {
    TRY(map_slot(&t->lowering->memory, &t->message_sends, old_index, target.rank, &send));
    *send = p->steps.count - 1;
    return OK;
  }
  if (written.rank == rank) TRY(add_edge(t, p->steps.count - 1, p->steps.count));
  return add_copy(t, s, target.rank, inbox, target);
}

static status stage_step(stager *t, const step *s, uint32_t old_index, uint32_t *new_index) {
  plan *p = t->plan;
  uint32_t first_edge = t->edges.count;
  for (uint32_t i = 0; i < s->sources; i++)
    if (is_out_of_reach(t->lowering, s, step_operand(p, s, i))) TRY(fetch_source(t, s, i));
  *new_index = p->steps.count;
  for (uint32_t i = first_edge; i < t->edges.count; i++) t->edges.at[i].to = *new_index;
  TRY(VECTOR_PUSH(&p->memory, p->steps, *s));
  for (uint32_t i = s->sources; i < step_operand_count(s); i++)
    if (is_out_of_reach(t->lowering, s, step_operand(p, s, i))) TRY(deliver_result(t, s, old_index, i));
  return OK;
}

/* Other edges between hosts are dropped: no memory is shared there any more, so they order nothing. */
status stage_remote(lowering *l) {
  plan *p = l->plan;
  if (!l->target.private_buffers) return OK;
  stager t = {.lowering = l, .plan = p};
  uint32_t count = p->steps.count, *new_index;
  step *steps;
  TRY(ARENA_NEW(&l->memory, steps, count));
  TRY(ARENA_NEW(&l->memory, new_index, count));
  memcpy(steps, p->steps.at, count * sizeof *steps);
  p->steps.count = 0;
  for (uint32_t i = 0; i < count; i++) TRY(stage_step(&t, &steps[i], i, &new_index[i]));
  VECTOR_EACH (e, p->edges) {
    uint32_t receiver = step_rank(p, &steps[e->to]);
    if (!apart(l, step_rank(p, &steps[e->from]), receiver))
      TRY(add_edge(&t, new_index[e->from], new_index[e->to]));
    else if (e->message)
      TRY(add_edge(&t, map_get(&t.message_sends, e->from, receiver), new_index[e->to]));
  }
  p->edges.count = 0;
  VECTOR_EACH (e, t.edges) TRY(VECTOR_PUSH(&p->memory, p->edges, *e));
  return OK;
}
