/* Operands that a rank cannot reach go through fresh scratch, which their owner fills or empties. Between hosts a proxy
 * sends that scratch: a queued step, which only its own edges order, since it lands some time after it is issued.
 * The new steps stand right beside their move in the global order, so complete_order gives them the other edges. */
#include <string.h>

#include "compiler-tools/lower/lower.h"
#include "support/map.h"

typedef struct {
  lowering *lowering;
  plan *plan;
  VECTOR(edge) edges; /* between the steps as they are numbered anew */
  map message_sends;  /* by the old number of a step and the receiver, the step that sends its message */
} stager;

static bool needs_proxy(const lowering *l, uint32_t rank, uint32_t peer) {
  return target_needs_proxy(&l->target, rank, peer);
}

static bool is_out_of_reach(const lowering *l, const step *s, const operand *o) {
  uint32_t rank = step_rank(l->plan, s);
  return needs_proxy(l, rank, o->rank) || (is_user_buffer(o->buffer) && o->rank != rank);
}

/* Reserves scratch on a rank for an operand of a step. It starts at the same position within a chunk as `like`. */
static operand fresh_scratch(plan *p, uint32_t rank, const step *s, operand like) {
  uint32_t within = like.cell % p->chunk_cells, chunks = (uint32_t)divide_up(within + s->cells, p->chunk_cells);
  return (operand){
      .rank = rank, .cell = within + reserve_chunks(p, rank, BUFFER_SCRATCH, chunks), .buffer = BUFFER_SCRATCH};
}

/* Adds a copy that `rank` makes on behalf of a step. One to another host is a request to the proxy. */
static status add_copy(stager *t, const step *s, uint32_t rank, operand from, operand to) {
  place where = rank == step_rank(t->plan, s) ? s->place : place_of_rank(rank);
  step copy = step_new(STEP_MOVE, partner_lane(t->lowering, s, rank), where);
  copy.sources = copy.destinations = 1;
  copy.cells = s->cells;
  if (needs_proxy(t->lowering, rank, to.rank)) {
    copy.agent = BY_ONE_THREAD;
    copy.queue = t->plan->queues++;
  }
  return plan_add_step(t->plan, copy, (operand[]){from, to});
}

static status add_edge(stager *t, uint32_t from, uint32_t to) {
  return VECTOR_PUSH(&t->plan->memory, t->edges, (edge){.from = from, .to = to});
}

/* Has the owner of a source put it into the scratch of the step's rank, from where the step then reads it. */
static status fetch_source(stager *t, const step *s, uint32_t index) {
  plan *p = t->plan;
  operand source = *step_operand(p, s, index);
  operand staged = fresh_scratch(p, step_rank(p, s), s, source);
  *step_operand(p, s, index) = staged;
  if (!needs_proxy(t->lowering, source.rank, staged.rank)) return add_copy(t, s, source.rank, source, staged);

  /* A proxy sends only from scratch. The edge from that send gets its end once the step itself has a number. */
  operand outbox = fresh_scratch(p, source.rank, s, source);
  TRY(add_copy(t, s, source.rank, source, outbox));
  TRY(add_edge(t, p->steps.count, NONE));
  return add_copy(t, s, source.rank, outbox, staged);
}

/* Has a step write into the scratch of a destination's owner, who then copies it into place. A message needs no such
 * copy, since it has a place of its own in scratch already. */
static status deliver_result(stager *t, const step *s, uint32_t old_index, uint32_t index) {
  plan *p = t->plan;
  uint32_t rank = step_rank(p, s);
  operand target = *step_operand(p, s, index);
  bool is_message = target.link != 0;
  bool by_proxy = needs_proxy(t->lowering, rank, target.rank);
  operand inbox = is_message ? target : fresh_scratch(p, target.rank, s, target);

  operand written = by_proxy ? fresh_scratch(p, rank, s, target) : inbox;
  *step_operand(p, s, index) = written;
  if (by_proxy) TRY(add_copy(t, s, rank, written, inbox));
  uint32_t sender = p->steps.count - 1;

  if (is_message) {
    uint32_t *known;
    TRY(map_slot(&t->lowering->memory, &t->message_sends, old_index, target.rank, &known));
    *known = sender;
    return OK;
  }
  if (by_proxy) TRY(add_edge(t, sender, p->steps.count));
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

/* Gives the old edges their new numbers. Between hosts only those of messages stay, and start at the proxy's send. The
 * others are dropped: no memory is shared there any more, so they order nothing. */
static status renumber_edges(stager *t, const step *old_steps, const uint32_t *new_index) {
  plan *p = t->plan;
  VECTOR_EACH (e, p->edges) {
    uint32_t sender = step_rank(p, &old_steps[e->from]), receiver = step_rank(p, &old_steps[e->to]);
    if (!needs_proxy(t->lowering, sender, receiver))
      TRY(add_edge(t, new_index[e->from], new_index[e->to]));
    else if (e->message)
      TRY(add_edge(t, map_get(&t->message_sends, e->from, receiver), new_index[e->to]));
  }

  p->edges.count = 0;
  VECTOR_EACH (e, t->edges) TRY(VECTOR_PUSH(&p->memory, p->edges, *e));
  return OK;
}

status stage_remote(lowering *l) {
  plan *p = l->plan;
  if (!l->target.private_buffers) return OK;

  /* The steps are taken out, and put back one by one with their copies around them. */
  uint32_t count = p->steps.count;
  uint32_t *new_index;
  step *old_steps;
  TRY(ARENA_NEW(&l->memory, old_steps, count));
  TRY(ARENA_NEW(&l->memory, new_index, count));
  memcpy(old_steps, p->steps.at, count * sizeof *old_steps);
  p->steps.count = 0;

  stager t = {.lowering = l, .plan = p};
  for (uint32_t i = 0; i < count; i++) TRY(stage_step(&t, &old_steps[i], i, &new_index[i]));
  return renumber_edges(&t, old_steps, new_index);
}
