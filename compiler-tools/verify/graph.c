#include "compiler-tools/verify/graph.h"

#include "compiler-tools/verify/schedule.h"
#include "support/map.h"
#include "support/progress.h"

/* A step by the whole lane acts as a barrier among the lane's threads. Between two such steps, threads run freely. */
typedef struct {
  uint32_t barrier;   /* the latest node that the whole lane has passed */
  uint32_t control;   /* the latest node of a step by one thread */
  uint32_t phase;     /* grows before and after each barrier */
  index_vector since; /* the nodes of threads since `barrier` */
} lane_state;

typedef struct {
  arena memory, *work;
  graph *graph;
  const plan *plan;
  incoming_edges incoming;
  uint32_t call;
  lane_state *lanes;
  uint32_t *queue_tails;    /* by queue, the node of its latest request */
  uint32_t *queue_ranks;    /* by queue */
  uint32_t *packet_writers; /* by cell, the node of this call's first write */
  map threads;              /* the latest node of a thread */
} builder;

/* Makes the next node follow another. A node's edges are added before the node itself. */
static status add_edge(builder *builder, graph_edge in) {
  return in.from == NONE ? OK : VECTOR_PUSH(builder->work, builder->graph->edges, in);
}

static status add_edge_from(builder *builder, uint32_t from, uint8_t weakness) {
  return add_edge(builder, (graph_edge){.from = from, .weakness = weakness});
}

/* The list's last entry is always the node that is being made. */
static uint32_t next_node(const builder *builder) { return builder->graph->nodes.count - 1; }

/* Completes the next node, and opens another. */
static status add_node(builder *builder, uint32_t step_index, uint32_t lane_index, uint32_t rank) {
  graph *graph = builder->graph;
  graph_node *node = &graph->nodes.at[next_node(builder)];
  *node = (graph_node){.first_edge = node->first_edge,
                       .step = step_index,
                       .lane = lane_index,
                       .phase = lane_index == NONE ? 0 : builder->lanes[lane_index].phase,
                       .rank = rank,
                       .call = builder->call};
  return VECTOR_PUSH(builder->work, graph->nodes, (graph_node){.first_edge = graph->edges.count});
}

static status add_lane_node(builder *builder, uint32_t index) {
  const step *step = &builder->plan->steps.at[index];
  return add_node(builder, index, step->lane, step_rank(builder->plan, step));
}

static step_nodes *nodes_of(const builder *builder, uint32_t call, uint32_t index) {
  return &builder->graph->steps[(size_t)call * builder->plan->steps.count + index];
}

/* Makes the next node follow the steps that the plan's edges name, where their call is in the graph. */
static status add_incoming_edges(builder *builder, uint32_t index) {
  for (uint32_t i = builder->incoming.first[index]; i < builder->incoming.first[index + 1]; i++) {
    const edge *edge = &builder->incoming.at[i];
    if (edge->from == NONE || edge->calls_back > builder->call) continue;
    uint32_t from = nodes_of(builder, builder->call - edge->calls_back, edge->from)->done;
    TRY(add_edge(builder, (graph_edge){.from = from, .weakness = edge->weakness, .offset = edge->offset}));
  }
  return OK;
}

/* Makes the next node follow all that a lane has done. */
static status add_lane_edges(builder *builder, lane_state *lane_state) {
  TRY(add_edge_from(builder, lane_state->barrier, 0));
  VECTOR_EACH (node, lane_state->since) TRY(add_edge_from(builder, *node, 0));
  lane_state->since.count = 0;
  return OK;
}

/* Makes the next node follow the writers of the packets that it polls at one cell of a step. It becomes the writer of
 * those that it is first to write. */
static status link_packets(builder *builder, const step *step, uint32_t offset) {
  for (uint32_t i = 0; i < step_operand_count(step); i++) {
    const operand *operand = step_operand(builder->plan, step, i);
    if (operand->buffer != BUFFER_PACKETS) continue;
    uint32_t *writer = &builder->packet_writers[cell_of(&builder->graph->cells, operand) + offset];
    if (i < step->sources && polls(step, operand)) TRY(add_edge_from(builder, *writer, WEAK_UNFENCED));
    if (i >= step->sources && *writer == NONE) *writer = next_node(builder);
  }
  return OK;
}

static bool has_packets(const plan *plan, const step *step) {
  for (uint32_t i = 0; i < step_operand_count(step); i++)
    if (step_operand(plan, step, i)->buffer == BUFFER_PACKETS) return true;
  return false;
}

/* A packet orders only its own cell, so a step with several cells of packets gets an opening node and then a node for
 * each cell. The next node, which closes the step, follows them all. */
static status add_cell_nodes(builder *builder, uint32_t index, step_nodes *nodes) {
  const step *step = &builder->plan->steps.at[index];
  uint32_t opening = next_node(builder);
  TRY(add_lane_node(builder, index));

  nodes->access = next_node(builder);
  for (uint32_t k = 0; k < step->cells; k++) {
    TRY(add_edge_from(builder, opening, 0));
    TRY(link_packets(builder, step, k));
    TRY(add_lane_node(builder, index));
  }

  for (uint32_t k = 0; k < step->cells; k++) TRY(add_edge_from(builder, nodes->access + k, 0));
  return OK;
}

/* Adds a step that is BY_LANE. */
static status add_whole_step(builder *builder, uint32_t index, step_nodes *nodes) {
  const step *step = &builder->plan->steps.at[index];
  lane_state *lane_state = &builder->lanes[step->lane];
  TRY(add_lane_edges(builder, lane_state));
  TRY(add_incoming_edges(builder, index));
  lane_state->phase++;

  nodes->per_cell = step->cells > 1 && has_packets(builder->plan, step);
  if (nodes->per_cell) {
    TRY(add_cell_nodes(builder, index, nodes));
  } else {
    nodes->access = next_node(builder);
    TRY(link_packets(builder, step, 0));
  }

  nodes->done = next_node(builder);
  TRY(add_lane_node(builder, index));
  lane_state->barrier = nodes->done;
  lane_state->phase++;
  return OK;
}

/* Adds a node that follows the lane's last barrier and the previous node of the same thread. `thread` and `position`
 * together say which thread of the lane that is. */
static status add_thread_node(builder *builder, uint32_t index, uint32_t thread, uint64_t position) {
  uint32_t lane_index = builder->plan->steps.at[index].lane, *latest;
  lane_state *lane_state = &builder->lanes[lane_index];
  TRY(map_slot(&builder->memory, &builder->threads, pair_key(lane_index, thread), position, &latest));
  TRY(add_edge_from(builder, *latest != NONE && *latest > lane_state->barrier ? *latest : lane_state->barrier, 0));

  *latest = next_node(builder);
  TRY(VECTOR_PUSH(&builder->memory, lane_state->since, *latest));
  return add_lane_node(builder, index);
}

/* Adds a step that is BY_CELL. Two such steps give a cell to the same thread if they have the same layout, start at the
 * same place in a chunk, and have it at the same offset. */
static status add_spread_step(builder *builder, uint32_t index, step_nodes *nodes) {
  const step *step = &builder->plan->steps.at[index];
  *nodes = (step_nodes){.access = next_node(builder), .done = NONE, .per_cell = true};
  uint32_t start = step_operand(builder->plan, step, 0)->cell % builder->plan->chunk_cells;
  for (uint32_t k = 0; k < step->cells; k++) {
    TRY(link_packets(builder, step, k));
    TRY(add_thread_node(builder, index, step->thread, pair_key(start, k)));
  }
  return OK;
}

/* Adds the node at which a queue carries out the request that a lane has just issued. It belongs to no lane. */
static status add_request(builder *builder, uint32_t index, step_nodes *nodes) {
  const step *step = &builder->plan->steps.at[index];
  TRY(add_edge_from(builder, builder->lanes[step->lane].control, 0));

  /* A request that another lane queued comes first only in this schedule. */
  uint32_t tail = builder->queue_tails[step->queue];
  bool same_lane = tail == NONE || builder->plan->steps.at[builder->graph->nodes.at[tail].step].lane == step->lane;
  TRY(add_edge_from(builder, tail, same_lane ? 0 : WEAK_SHARED));
  for (uint32_t k = 0; k < step->cells; k++) TRY(link_packets(builder, step, k));

  nodes->access = nodes->done = next_node(builder);
  builder->queue_tails[step->queue] = nodes->done;
  builder->queue_ranks[step->queue] = step_rank(builder->plan, step);
  return add_node(builder, index, NONE, step_rank(builder->plan, step));
}

/* Adds a step that is BY_ONE_THREAD. */
static status add_control_step(builder *builder, uint32_t index, step_nodes *nodes) {
  const uint64_t no_cell = UINT64_MAX; /* a position that no step by cell has */
  const step *step = &builder->plan->steps.at[index];
  lane_state *lane_state = &builder->lanes[step->lane];
  if (step->kind == STEP_FLUSH) TRY(add_edge_from(builder, builder->queue_tails[step->queue], 0));
  TRY(add_incoming_edges(builder, index));
  TRY(add_edge_from(builder, lane_state->control, WEAK_LOCKSTEP));

  nodes->access = nodes->done = next_node(builder);
  lane_state->control = nodes->done;
  TRY(add_thread_node(builder, index, step->thread, no_cell));

  bool is_request = step->queue != NONE && step->kind != STEP_FLUSH;
  return is_request ? add_request(builder, index, nodes) : OK;
}

static graph_edge credit_edge(const plan *plan, const uint32_t *ended, uint32_t peer) {
  return is_in_offsets(plan) ? (graph_edge){.from = ended[0], .offset = (uint16_t)peer}
                             : (graph_edge){.from = ended[peer]};
}

/* A rank's start follows its end of the last call. In a lowered plan it follows only the call before that, but also on
 * the peers whose credits it needs. */
static status add_starts(builder *builder) {
  const plan *plan = builder->plan;
  graph *graph = builder->graph;
  uint32_t lag = plan->calls == CALLS_BY_CREDITS ? 2 : 1;
  const uint32_t *ended =
      builder->call >= lag ? &graph->ends[(size_t)(builder->call - lag) * written_ranks(plan)] : NULL;
  uint32_t *starts = &graph->starts[(size_t)builder->call * written_ranks(plan)];

  uint32_t credit = 0; /* the credits are sorted by rank */
  for (uint32_t rank = 0; rank < written_ranks(plan); rank++) {
    if (ended) {
      TRY(add_edge_from(builder, ended[rank], 0));
      for (; credit < plan->credits.count && plan->credits.at[credit].rank == rank; credit++)
        TRY(add_edge(builder, credit_edge(plan, ended, plan->credits.at[credit].peer)));
    }
    starts[rank] = next_node(builder);
    TRY(add_node(builder, NONE, NONE, rank));
  }

  for (uint32_t i = 0; i < plan->lanes.count; i++) {
    builder->lanes[i].barrier = starts[plan->lanes.at[i].rank];
    builder->lanes[i].control = NONE;
  }
  for (uint32_t cell = 0; cell < graph->cells.count; cell++) builder->packet_writers[cell] = NONE;
  return OK;
}

/* A rank's end follows all its lanes. It follows its queues only weakly, since nothing waits for them to empty. */
static status add_ends(builder *builder) {
  const plan *plan = builder->plan;

  /* Each rank gets a linked list of its lanes and queues. The queues are numbered after the lanes. */
  uint32_t *heads, *next;
  TRY(ARENA_INDICES(&builder->memory, heads, written_ranks(plan)));
  TRY(ARENA_NEW(&builder->memory, next, (size_t)plan->lanes.count + plan->queues));
  for (uint32_t i = 0; i < plan->lanes.count + plan->queues; i++) {
    uint32_t rank = i < plan->lanes.count ? plan->lanes.at[i].rank : builder->queue_ranks[i - plan->lanes.count];
    next[i] = heads[rank];
    heads[rank] = i;
  }

  for (uint32_t rank = 0; rank < written_ranks(plan); rank++) {
    TRY(add_edge_from(builder, builder->graph->starts[(size_t)builder->call * written_ranks(plan) + rank], 0));
    for (uint32_t i = heads[rank]; i != NONE; i = next[i]) {
      if (i < plan->lanes.count)
        TRY(add_lane_edges(builder, &builder->lanes[i]));
      else
        TRY(add_edge_from(builder, builder->queue_tails[i - plan->lanes.count], WEAK_UNDRAINED));
    }
    builder->graph->ends[(size_t)builder->call * written_ranks(plan) + rank] = next_node(builder);
    TRY(add_node(builder, NONE, NONE, rank));
  }
  return OK;
}

static status build(builder *state) {
  static status (*const add_by_agent[])(builder *, uint32_t, step_nodes *) = {
      [BY_LANE] = add_whole_step, [BY_ONE_THREAD] = add_control_step, [BY_CELL] = add_spread_step};
  const plan *plan = state->plan;
  graph *graph = state->graph;

  TRY(plan_incoming_edges(&state->memory, plan, &state->incoming));
  TRY(ARENA_NEW(&state->memory, state->lanes, plan->lanes.count));
  TRY(ARENA_INDICES(&state->memory, state->queue_tails, plan->queues));
  TRY(ARENA_NEW(&state->memory, state->queue_ranks, plan->queues));
  TRY(ARENA_NEW(&state->memory, state->packet_writers, graph->cells.count));

  TRY(VECTOR_PUSH(state->work, graph->nodes, (graph_node){0}));
  for (state->call = 0; state->call < graph->calls; state->call++) {
    TRY(add_starts(state));
    for (uint32_t i = 0; i < plan->steps.count; i++) {
      progress_count("ordering", i, plan->steps.count);
      uint32_t index = graph->order[i];
      TRY(add_by_agent[plan->steps.at[index].agent](state, index, nodes_of(state, state->call, index)));
    }
    TRY(add_ends(state));
  }
  return OK;
}

status graph_build(arena *work, const plan *plan, const uint32_t *order, placement where, uint32_t calls,
                   graph *built) {
  *built = (graph){.plan = plan, .order = order, .calls = calls};
  TRY(cell_map_build(work, plan, where, &built->cells));
  TRY(ARENA_NEW(work, built->steps, (size_t)calls * plan->steps.count));
  TRY(ARENA_NEW(work, built->starts, (size_t)calls * written_ranks(plan)));
  TRY(ARENA_NEW(work, built->ends, (size_t)calls * written_ranks(plan)));

  builder builder = {.work = work, .graph = built, .plan = plan};
  status result = build(&builder);
  arena_free(&builder.memory);
  return result;
}
