#include "compiler-tools/lower/lower.h"

/* Where a rank's messages and the copy of its input start, in cells. */
typedef struct {
  uint32_t messages, input_copy;
} rank_layout;

static buffer_kind message_buffer(const plan *plan) {
  return plan->messages_as_packets ? BUFFER_PACKETS : BUFFER_SCRATCH;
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
  if (each_operand.buffer == BUFFER_MESSAGES)
    return (operand){.rank = each_operand.rank,
                     .cell = layout->messages + each_operand.cell,
                     .link = 1,
                     .buffer = message_buffer(lowering->plan)};
  if (each_operand.buffer == BUFFER_INPUT && layout->input_copy != NONE)
    return (operand){
        .rank = each_operand.rank, .cell = layout->input_copy + each_operand.cell, .buffer = BUFFER_SCRATCH};
  return plan_resolve(lowering->plan, lowering->target.where, each_operand);
}

/* In place, a copy to the output may be a copy onto itself, which is dropped. In a reduction it stays, since it may
 * have to scale the data. */
static void drop_own_destination(plan *plan, step *step) {
  if (step->sources != 1 || collectives[plan->collective].reduces) return;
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

/* Three kinds of edge are left out. Credits keep calls apart, and packets order themselves. An edge that follows no
 * move only says that a rank has entered the call, which its entry says too. */
static status copy_edges(lowering *lowering, const uint32_t *new_index) {
  bool *follows_move;
  TRY(ARENA_NEW(&lowering->memory, follows_move, lowering->source->steps.count));
  TRY(find_moves_before(lowering, follows_move));

  VECTOR_EACH (each_edge, lowering->source->edges)
    if (!each_edge->calls_back && follows_move[each_edge->from] &&
        !(each_edge->message && lowering->plan->messages_as_packets))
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

  /* Each rank's messages move to the end of its scratch or packets, and the rank gets its ENTER step. */
  for (uint32_t rank = 0; rank < written_ranks(plan); rank++) {
    uint32_t *messages = &plan->buffers[rank].chunks[BUFFER_MESSAGES];
    layouts[rank] =
        (rank_layout){.messages = reserve_chunks(plan, rank, message_buffer(plan), *messages), .input_copy = NONE};
    *messages = 0;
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
