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

static bool needs_proxy(const lowering *lowering, uint32_t rank, uint32_t peer) {
  return plan_needs_proxy(lowering->plan, &lowering->target, rank, peer);
}

static bool is_out_of_reach(const lowering *lowering, const step *step, const operand *operand) {
  uint32_t rank = step_rank(lowering->plan, step);
  if (needs_proxy(lowering, rank, operand->rank)) return true;
  return lowering->target.private_buffers && is_user_buffer(operand->buffer) && operand->rank != rank;
}

/* Reserves room in a rank's arena for an operand of a step. It starts at the same position within a chunk as `like`. */
static operand fresh_place(plan *plan, uint32_t rank, buffer_kind buffer, const step *step, operand like) {
  uint32_t within = like.cell % plan->chunk_cells,
           chunks = (uint32_t)divide_up(within + step->cells, plan->chunk_cells);
  return (operand){.rank = rank, .cell = within + reserve_chunks(plan, rank, buffer, chunks), .buffer = buffer};
}

static operand fresh_scratch(plan *plan, uint32_t rank, const step *step, operand like) {
  return fresh_place(plan, rank, BUFFER_SCRATCH, step, like);
}

/* Adds a copy that `rank` makes on behalf of a step. One to another host is a request to the proxy. */
static status add_copy(stager *stager, const step *each_step, uint32_t rank, operand from, operand to) {
  place where = rank == step_rank(stager->plan, each_step) ? each_step->place : place_of_rank(rank);
  step copy = step_new(STEP_MOVE, partner_lane(stager->lowering, each_step, rank), where);
  copy.sources = copy.destinations = 1;
  copy.cells = each_step->cells;
  if (needs_proxy(stager->lowering, rank, to.rank)) {
    copy.agent = BY_ONE_THREAD;
    copy.queue = stager->plan->queues++;
  }
  return plan_add_step(stager->plan, copy, (operand[]){from, to});
}

static status add_edge(stager *stager, uint32_t from, uint32_t to) {
  return VECTOR_PUSH(&stager->plan->memory, stager->edges, (edge){.from = from, .to = to});
}

/* Has the owner of a source put it into the scratch of the step's rank, from where the step then reads it. */
static status fetch_source(stager *stager, const step *step, uint32_t index) {
  plan *plan = stager->plan;
  operand source = *step_operand(plan, step, index);
  operand staged = fresh_scratch(plan, step_rank(plan, step), step, source);
  *step_operand(plan, step, index) = staged;
  if (!needs_proxy(stager->lowering, source.rank, staged.rank))
    return add_copy(stager, step, source.rank, source, staged);

  /* A lowered plan sends only from scratch. The edge from that send gets its end once the step itself has a number. */
  operand outbox = fresh_scratch(plan, source.rank, step, source);
  TRY(add_copy(stager, step, source.rank, source, outbox));
  TRY(add_edge(stager, plan->steps.count, NONE));
  return add_copy(stager, step, source.rank, outbox, staged);
}

/* Has a step write into the scratch of a destination's owner, who then copies it into place. A message needs no such
 * copy, since it has a place of its own in scratch already. All that goes to other hosts is sent from one `outbox`,
 * which has the buffer BUFFER_KINDS until it is reserved. It holds packets if the messages do. */
static status deliver_result(stager *stager, const step *step, uint32_t old_index, operand *destination,
                             operand *outbox) {
  plan *plan = stager->plan;
  uint32_t rank = step_rank(plan, step);
  operand target = *destination;
  bool is_message = target.link != 0;
  bool by_proxy = needs_proxy(stager->lowering, rank, target.rank);
  operand inbox = is_message ? target : fresh_scratch(plan, target.rank, step, target);

  if (by_proxy && outbox->buffer == BUFFER_KINDS) *outbox = fresh_place(plan, rank, inbox.buffer, step, target);
  *destination = by_proxy ? *outbox : inbox;
  if (by_proxy) TRY(add_copy(stager, step, rank, *outbox, inbox));
  uint32_t sender = plan->steps.count - 1;

  if (is_message) {
    uint32_t *known;
    TRY(map_slot(&stager->lowering->memory, &stager->message_sends, old_index, target.rank, &known));
    *known = sender;
    return OK;
  }
  if (by_proxy) TRY(add_edge(stager, sender, plan->steps.count));
  return add_copy(stager, step, target.rank, inbox, target);
}

/* The step has been put back as `new_index`. It keeps one destination for all those on other hosts. */
static status deliver_results(stager *stager, const step *step, uint32_t old_index, uint32_t new_index) {
  plan *plan = stager->plan;
  operand outbox = {.buffer = BUFFER_KINDS};
  uint32_t kept = 0;

  for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
    operand destination = *step_operand(plan, step, i);
    bool shares_outbox =
        outbox.buffer != BUFFER_KINDS && needs_proxy(stager->lowering, step_rank(plan, step), destination.rank);
    if (is_out_of_reach(stager->lowering, step, &destination))
      TRY(deliver_result(stager, step, old_index, &destination, &outbox));
    if (!shares_outbox) *step_operand(plan, step, step->sources + kept++) = destination;
  }
  plan->steps.at[new_index].destinations = (uint16_t)kept;
  return OK;
}

static status stage_step(stager *stager, const step *step, uint32_t old_index, uint32_t *new_index) {
  plan *plan = stager->plan;
  uint32_t first_edge = stager->edges.count;
  for (uint32_t i = 0; i < step->sources; i++)
    if (is_out_of_reach(stager->lowering, step, step_operand(plan, step, i))) TRY(fetch_source(stager, step, i));

  *new_index = plan->steps.count;
  for (uint32_t i = first_edge; i < stager->edges.count; i++) stager->edges.at[i].to = *new_index;
  TRY(VECTOR_PUSH(&plan->memory, plan->steps, *step));
  return deliver_results(stager, step, old_index, *new_index);
}

/* Gives the old edges their new numbers. Between hosts only those of messages stay, and start at the proxy's send. The
 * others are dropped: no memory is shared there any more, so they order nothing. */
static status renumber_edges(stager *stager, const uint32_t *new_index) {
  plan *plan = stager->plan;
  VECTOR_EACH (old, plan->edges) {
    edge moved = {.from = new_index[old->from], .to = new_index[old->to], .offset = old->offset};
    if (edge_needs_proxy(plan, &stager->lowering->target, &moved)) {
      if (!old->message) continue;
      moved.from = map_get(&stager->message_sends, old->from, waiting_rank(plan, &moved));
    }
    TRY(VECTOR_PUSH(&plan->memory, stager->edges, moved));
  }

  plan->edges.count = 0;
  VECTOR_EACH (edge, stager->edges) TRY(VECTOR_PUSH(&plan->memory, plan->edges, *edge));
  return OK;
}

status stage_remote(lowering *lowering) {
  plan *plan = lowering->plan;
  if (!lowering->target.private_buffers && !lowering->target.hosts) return OK;

  /* The steps are taken out, and put back one by one with their copies around them. */
  uint32_t count = plan->steps.count;
  uint32_t *new_index;
  step *old_steps;
  TRY(ARENA_NEW(&lowering->memory, old_steps, count));
  TRY(ARENA_NEW(&lowering->memory, new_index, count));
  memcpy(old_steps, plan->steps.at, count * sizeof *old_steps);
  plan->steps.count = 0;

  stager stager = {.lowering = lowering, .plan = plan};
  for (uint32_t i = 0; i < count; i++) TRY(stage_step(&stager, &old_steps[i], i, &new_index[i]));
  return renumber_edges(&stager, new_index);
}
