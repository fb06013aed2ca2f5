#include "compiler-tools/ir/switch_steps.h"
#include "compiler-tools/lower/lower.h"
#include "support/map.h"

/* Where a rank's messages and the copy of its input start, in cells. As a rule a proxy sends data and then a flag, so
 * a message between hosts lies in scratch even where the others are packets. */
typedef struct {
  uint32_t packet_messages, plain_messages, input_copy;
  map from_other_hosts; /* where messages are packets, the cells of those that are not */
} rank_layout;

static bool is_packets(const plan *plan, const rank_layout *layout, operand message) {
  return plan->messages_as_packets && map_get(&layout->from_other_hosts, message.cell, 0) == NONE;
}

static status find_messages_between_hosts(lowering *lowering, rank_layout *layouts) {
  const plan *source = lowering->source;
  if (!source->messages_as_packets || !lowering->target.hosts || target_sends_packets(&lowering->target)) return OK;

  VECTOR_EACH (step, source->steps) {
    for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
      const operand *sent = step_operand(source, step, i);
      if (sent->buffer != BUFFER_MESSAGES) continue;
      if (!target_needs_proxy(&lowering->target, step_rank(source, step), sent->rank)) continue;

      for (uint32_t cell = sent->cell; cell < sent->cell + step->cells; cell++) {
        uint32_t *mark;
        TRY(map_slot(&lowering->memory, &layouts[sent->rank].from_other_hosts, cell, 0, &mark));
        *mark = 0;
      }
    }
  }
  return OK;
}

/* Moves a rank's messages to the end of its scratch and its packets. They keep their numbers in both. */
static void place_messages(plan *plan, uint32_t rank, rank_layout *layout) {
  uint32_t *chunks = &plan->buffers[rank].chunks[BUFFER_MESSAGES];
  if (plan->messages_as_packets) layout->packet_messages = reserve_chunks(plan, rank, BUFFER_PACKETS, *chunks);
  if (!plan->messages_as_packets || layout->from_other_hosts.count)
    layout->plain_messages = reserve_chunks(plan, rank, BUFFER_SCRATCH, *chunks);
  *chunks = 0;
}

static status add_marker(lowering *lowering, step_kind kind, uint32_t lane_index) {
  return plan_add_step(lowering->plan,
                       step_new(kind, lane_index, place_of_rank(lowering->plan->lanes.at[lane_index].rank)), NULL);
}

/* Adds a step that copies a rank's whole input to `to`. It takes its lane and place from the rank's ENTER step. */
static status copy_input(lowering *lowering, operand to) {
  step copy = lowering->plan->steps.at[to.rank];
  copy.kind = STEP_MOVE;
  copy.sources = copy.destinations = 1;
  copy.cells = buffer_cells(lowering->plan, to.rank, BUFFER_INPUT);
  return plan_add_step(lowering->plan, copy, (operand[]){{.rank = to.rank, .buffer = BUFFER_INPUT}, to});
}

static status stage_inputs(lowering *lowering, rank_layout *layouts) {
  plan *plan = lowering->plan;
  if (lowering->target.where == IN_PLACE) {
    /* A lone rank that reduces in place may have no step at all, but must still read its input once to scale it. */
    bool must_scale =
        plan->ranks == 1 && collectives[plan->collective].reduces && lowering->target.protocol == PROTOCOL_AS_WRITTEN;
    return must_scale ? copy_input(lowering, (operand){.buffer = BUFFER_INPUT}) : OK;
  }

  /* An out-of-place call leaves its input alone, so a plan that writes there works on a copy. */
  VECTOR_EACH (step, lowering->source->steps) {
    for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
      const operand *written = step_operand(lowering->source, step, i);
      uint32_t rank = written->rank;
      if (written->buffer != BUFFER_INPUT || layouts[rank].input_copy != NONE) continue;
      layouts[rank].input_copy = reserve_chunks(plan, rank, BUFFER_SCRATCH, plan->buffers[rank].chunks[BUFFER_INPUT]);
      TRY(copy_input(lowering, (operand){.rank = rank, .cell = layouts[rank].input_copy, .buffer = BUFFER_SCRATCH}));
    }
  }
  return OK;
}

/* Gives an operand of the source its place in the lowered plan. A message keeps a `link` of 1 as its mark. */
static operand relocate(const lowering *lowering, const rank_layout *layout, operand each_operand) {
  if (each_operand.buffer == BUFFER_MESSAGES) {
    const bool as_packets = is_packets(lowering->plan, layout, each_operand);
    return (operand){.rank = each_operand.rank,
                     .cell = (as_packets ? layout->packet_messages : layout->plain_messages) + each_operand.cell,
                     .link = 1,
                     .buffer = as_packets ? BUFFER_PACKETS : BUFFER_SCRATCH};
  }
  if (each_operand.buffer == BUFFER_INPUT && layout->input_copy != NONE)
    return (operand){
        .rank = each_operand.rank, .cell = layout->input_copy + each_operand.cell, .buffer = BUFFER_SCRATCH};
  return plan_resolve(lowering->plan, lowering->target.where, each_operand);
}

/* In place, a copy to the output may be a copy onto itself, which is dropped. In a reduction it stays, since it may
 * have to scale the data, and so it does in the switch, which writes to all ranks. */
static void drop_own_destination(plan *plan, step *step) {
  if (step->sources != 1 || step->in_switch || collectives[plan->collective].reduces) return;
  const operand *source = step_operand(plan, step, 0);
  for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
    operand *to = step_operand(plan, step, i);
    if (is_user_buffer(to->buffer) && to->buffer == source->buffer && to->rank == source->rank &&
        to->cell == source->cell) {
      *to = *step_operand(plan, step, step_operand_count(step) - 1);
      step->destinations--;
    }
  }
}

/* Copies a step as one by the whole lane. Signals and waits become empty steps, since edges say what they order. A
 * queued request is carried out where it is issued, which is one of the orders that its queue allows. */
static status copy_step(lowering *lowering, const rank_layout *layouts, const step *from) {
  step copy = step_new(from->kind == STEP_MOVE ? STEP_MOVE : STEP_EMPTY, lowering->lane_of[from->lane], from->place);
  copy.sources = from->sources;
  copy.destinations = from->destinations;
  copy.cells = from->cells;
  if (lowering->target.multicast) copy.in_switch = step_multicast_sides(lowering->source, from);
  uint32_t first = lowering->plan->operands.count;
  TRY(plan_add_step(lowering->plan, copy, from->sources ? step_operand(lowering->source, from, 0) : NULL));

  for (uint32_t i = first; i < lowering->plan->operands.count; i++) {
    operand *operand = &lowering->plan->operands.at[i];
    *operand = relocate(lowering, &layouts[written_rank(lowering->plan, operand->rank)], *operand);
  }
  if (from->sources) drop_own_destination(lowering->plan, &lowering->plan->steps.at[lowering->plan->steps.count - 1]);
  return OK;
}

/* Finds, for each step of the source, whether it is a move or follows one within its call. */
static status find_moves_before(lowering *lowering, bool *follows_move) {
  incoming_edges incoming;
  bool *lane_follows_move;
  TRY(plan_incoming_edges(&lowering->memory, lowering->source, &incoming));
  TRY(ARENA_NEW(&lowering->memory, lane_follows_move, lowering->source->lanes.count));

  for (const uint32_t *index = lowering->order; index < lowering->order + lowering->source->steps.count; index++) {
    const step *step = &lowering->source->steps.at[*index];
    lane_follows_move[step->lane] |= step->kind == STEP_MOVE;
    for (uint32_t i = incoming.first[*index]; i < incoming.first[*index + 1]; i++)
      lane_follows_move[step->lane] |= !incoming.at[i].calls_back && follows_move[incoming.at[i].from];
    follows_move[*index] = lane_follows_move[step->lane];
  }
  return OK;
}

static bool is_edge_of_packets(const lowering *lowering, const edge *order) {
  if (!order->message || !lowering->plan->messages_as_packets) return false;
  return target_sends_packets(&lowering->target) || !edge_needs_proxy(lowering->source, &lowering->target, order);
}

/* Three kinds of edge are left out. Credits keep calls apart, and packets order themselves. An edge that follows no
 * move only says that a rank has entered the call, which its entry says too. */
static status copy_edges(lowering *lowering, const uint32_t *new_index) {
  bool *follows_move;
  TRY(ARENA_NEW(&lowering->memory, follows_move, lowering->source->steps.count));
  TRY(find_moves_before(lowering, follows_move));

  VECTOR_EACH (each_edge, lowering->source->edges)
    if (!each_edge->calls_back && follows_move[each_edge->from] && !is_edge_of_packets(lowering, each_edge))
      TRY(VECTOR_PUSH(&lowering->plan->memory, lowering->plan->edges,
                      (edge){.from = new_index[each_edge->from],
                             .to = new_index[each_edge->to],
                             .message = each_edge->message,
                             .offset = each_edge->offset}));
  return OK;
}

status flatten(lowering *lowering) {
  plan *plan = lowering->plan;
  rank_layout *layouts;
  uint32_t *new_index;
  TRY(ARENA_NEW(&lowering->memory, layouts, written_ranks(plan)));
  TRY(ARENA_NEW(&lowering->memory, new_index, lowering->source->steps.count));

  TRY(find_messages_between_hosts(lowering, layouts));
  for (uint32_t rank = 0; rank < written_ranks(plan); rank++) {
    layouts[rank].input_copy = NONE;
    place_messages(plan, rank, &layouts[rank]);
    TRY(add_marker(lowering, STEP_ENTER, lowering->first_lane[rank]));
  }

  TRY(stage_inputs(lowering, layouts));
  for (uint32_t i = 0; i < lowering->source->steps.count; i++) {
    new_index[lowering->order[i]] = plan->steps.count;
    TRY(copy_step(lowering, layouts, &lowering->source->steps.at[lowering->order[i]]));
  }

  /* Each lane closes with an empty step, at which the rank's end can wait for its peers. */
  for (uint32_t i = 0; i < plan->lanes.count; i++) TRY(add_marker(lowering, STEP_EMPTY, i));
  return copy_edges(lowering, new_index);
}
