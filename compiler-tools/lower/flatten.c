#include "compiler-tools/lower/lower.h"

/* Where a rank's messages and the copy of its input start, in cells. */
typedef struct {
  uint32_t messages, input_copy;
} rank_layout;

static buffer_kind message_buffer(const plan *p) { return p->messages_as_packets ? BUFFER_PACKETS : BUFFER_SCRATCH; }

static status add_marker(lowering *l, step_kind kind, uint32_t lane_index) {
  return plan_add_step(l->plan, step_new(kind, lane_index, place_of_rank(l->plan->lanes.at[lane_index].rank)), NULL);
}

/* Adds a step that copies a rank's whole input to `to`. It takes its lane and place from the rank's ENTER step. */
static status copy_input(lowering *l, operand to) {
  step copy = l->plan->steps.at[to.rank];
  copy.kind = STEP_MOVE;
  copy.sources = copy.destinations = 1;
  copy.cells = buffer_cells(l->plan, to.rank, BUFFER_INPUT);
  return plan_add_step(l->plan, copy, (operand[]){{.rank = to.rank, .buffer = BUFFER_INPUT}, to});
}

static status stage_inputs(lowering *l, rank_layout *layouts) {
  plan *p = l->plan;
  if (l->target.where == IN_PLACE) {
    /* A lone rank that reduces in place may have no step at all, but must still read its input once to scale it. */
    bool must_scale = p->ranks == 1 && collectives[p->collective].reduces && l->target.protocol == PROTOCOL_AS_WRITTEN;
    return must_scale ? copy_input(l, (operand){.buffer = BUFFER_INPUT}) : OK;
  }

  /* An out-of-place call leaves its input alone, so a plan that writes there works on a copy. */
  VECTOR_EACH (s, l->source->steps) {
    for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
      const operand *written = step_operand(l->source, s, i);
      uint32_t rank = written->rank;
      if (written->buffer != BUFFER_INPUT || layouts[rank].input_copy != NONE) continue;
      layouts[rank].input_copy = reserve_chunks(p, rank, BUFFER_SCRATCH, p->buffers[rank].chunks[BUFFER_INPUT]);
      TRY(copy_input(l, (operand){.rank = rank, .cell = layouts[rank].input_copy, .buffer = BUFFER_SCRATCH}));
    }
  }
  return OK;
}

/* Gives an operand of the source its place in the lowered plan. A message keeps a `link` of 1 as its mark. */
static operand relocate(const lowering *l, const rank_layout *layout, operand o) {
  if (o.buffer == BUFFER_MESSAGES)
    return (operand){.rank = o.rank, .cell = layout->messages + o.cell, .link = 1, .buffer = message_buffer(l->plan)};
  if (o.buffer == BUFFER_INPUT && layout->input_copy != NONE)
    return (operand){.rank = o.rank, .cell = layout->input_copy + o.cell, .buffer = BUFFER_SCRATCH};
  return plan_resolve(l->plan, l->target.where, o);
}

/* In place, a copy to the output may be a copy onto itself, which is dropped. In a reduction it stays, since it may
 * have to scale the data. */
static void drop_own_destination(plan *p, step *s) {
  if (s->sources != 1 || collectives[p->collective].reduces) return;
  const operand *source = step_operand(p, s, 0);
  for (uint32_t i = s->sources; i < step_operand_count(s); i++) {
    operand *to = step_operand(p, s, i);
    if (is_user_buffer(to->buffer) && to->buffer == source->buffer && to->rank == source->rank &&
        to->cell == source->cell) {
      *to = *step_operand(p, s, step_operand_count(s) - 1);
      s->destinations--;
    }
  }
}

/* Copies a step as one by the whole lane. Signals and waits become empty steps, since edges say what they order. A
 * queued request is carried out where it is issued, which is one of the orders that its queue allows. */
static status copy_step(lowering *l, const rank_layout *layouts, const step *from) {
  step copy = step_new(from->kind == STEP_MOVE ? STEP_MOVE : STEP_EMPTY, l->lane_of[from->lane], from->place);
  copy.sources = from->sources;
  copy.destinations = from->destinations;
  copy.cells = from->cells;
  uint32_t first = l->plan->operands.count;
  TRY(plan_add_step(l->plan, copy, from->sources ? step_operand(l->source, from, 0) : NULL));

  for (uint32_t i = first; i < l->plan->operands.count; i++) {
    operand *o = &l->plan->operands.at[i];
    *o = relocate(l, &layouts[o->rank], *o);
  }
  if (from->sources) drop_own_destination(l->plan, &l->plan->steps.at[l->plan->steps.count - 1]);
  return OK;
}

/* Finds, for each step of the source, whether it is a move or follows one within its call. */
static status find_moves_before(lowering *l, bool *follows_move) {
  incoming_edges incoming;
  bool *lane_follows_move;
  TRY(plan_incoming_edges(&l->memory, l->source, &incoming));
  TRY(ARENA_NEW(&l->memory, lane_follows_move, l->source->lanes.count));

  for (const uint32_t *index = l->order; index < l->order + l->source->steps.count; index++) {
    const step *s = &l->source->steps.at[*index];
    lane_follows_move[s->lane] |= s->kind == STEP_MOVE;
    for (uint32_t i = incoming.first[*index]; i < incoming.first[*index + 1]; i++)
      lane_follows_move[s->lane] |= !incoming.at[i].calls_back && follows_move[incoming.at[i].from];
    follows_move[*index] = lane_follows_move[s->lane];
  }
  return OK;
}

/* Three kinds of edge are left out. Credits keep calls apart, and packets order themselves. An edge that follows no
 * move only says that a rank has entered the call, which its entry says too. */
static status copy_edges(lowering *l, const uint32_t *new_index) {
  bool *follows_move;
  TRY(ARENA_NEW(&l->memory, follows_move, l->source->steps.count));
  TRY(find_moves_before(l, follows_move));

  VECTOR_EACH (e, l->source->edges)
    if (!e->calls_back && follows_move[e->from] && !(e->message && l->plan->messages_as_packets))
      TRY(VECTOR_PUSH(&l->plan->memory, l->plan->edges,
                      (edge){.from = new_index[e->from], .to = new_index[e->to], .message = e->message}));
  return OK;
}

status flatten(lowering *l) {
  plan *p = l->plan;
  rank_layout *layouts;
  uint32_t *new_index;
  TRY(ARENA_NEW(&l->memory, layouts, p->ranks));
  TRY(ARENA_NEW(&l->memory, new_index, l->source->steps.count));

  /* Each rank's messages move to the end of its scratch or packets, and the rank gets its ENTER step. */
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    uint32_t *messages = &p->buffers[rank].chunks[BUFFER_MESSAGES];
    layouts[rank] =
        (rank_layout){.messages = reserve_chunks(p, rank, message_buffer(p), *messages), .input_copy = NONE};
    *messages = 0;
    TRY(add_marker(l, STEP_ENTER, l->first_lane[rank]));
  }

  TRY(stage_inputs(l, layouts));
  for (uint32_t i = 0; i < l->source->steps.count; i++) {
    new_index[l->order[i]] = p->steps.count;
    TRY(copy_step(l, layouts, &l->source->steps.at[l->order[i]]));
  }

  /* Each lane closes with an empty step, at which the rank's end can wait for its peers. */
  for (uint32_t i = 0; i < p->lanes.count; i++) TRY(add_marker(l, STEP_EMPTY, i));
  return copy_edges(l, new_index);
}
