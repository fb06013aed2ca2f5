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

/* Makes the next node follow `from`. A node's edges are added before the node itself. */
static status add_edge_from(builder *b, uint32_t from, uint8_t weakness) {
  return from == NONE ? OK : VECTOR_PUSH(b->work, b->graph->edges, (graph_edge){from, weakness});
}

/* The list's last entry is always the node that is being made. */
static uint32_t next_node(const builder *b) { return b->graph->nodes.count - 1; }

/* Completes the next node, and opens another. */
static status add_node(builder *b, uint32_t step_index, uint32_t lane_index, uint32_t rank) {
  graph *g = b->graph;
  graph_node *node = &g->nodes.at[next_node(b)];
  *node = (graph_node){.first_edge = node->first_edge,
                       .step = step_index,
                       .lane = lane_index,
                       .phase = lane_index == NONE ? 0 : b->lanes[lane_index].phase,
                       .rank = rank,
                       .call = b->call};
  return VECTOR_PUSH(b->work, g->nodes, (graph_node){.first_edge = g->edges.count});
}

static status add_lane_node(builder *b, uint32_t index) {
  const step *s = &b->plan->steps.at[index];
  return add_node(b, index, s->lane, step_rank(b->plan, s));
}

static step_nodes *nodes_of(const builder *b, uint32_t call, uint32_t index) {
  return &b->graph->steps[(size_t)call * b->plan->steps.count + index];
}

/* Makes the next node follow the steps that the plan's edges name, where their call is in the graph. */
static status add_incoming_edges(builder *b, uint32_t index) {
  for (uint32_t i = b->incoming.first[index]; i < b->incoming.first[index + 1]; i++) {
    const edge *e = &b->incoming.at[i];
    if (e->from != NONE && e->calls_back <= b->call)
      TRY(add_edge_from(b, nodes_of(b, b->call - e->calls_back, e->from)->done, e->weakness));
  }
  return OK;
}

/* Makes the next node follow all that a lane has done. */
static status add_lane_edges(builder *b, lane_state *l) {
  TRY(add_edge_from(b, l->barrier, 0));
  VECTOR_EACH (node, l->since) TRY(add_edge_from(b, *node, 0));
  l->since.count = 0;
  return OK;
}

/* Makes the next node follow the writers of the packets that it polls at one cell of a step. It becomes the writer of
 * those that it is first to write. */
static status link_packets(builder *b, const step *s, uint32_t offset) {
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(b->plan, s, i);
    if (o->buffer != BUFFER_PACKETS) continue;
    uint32_t *writer = &b->packet_writers[cell_of(&b->graph->cells, o) + offset];
    if (i < s->sources && polls(s, o)) TRY(add_edge_from(b, *writer, WEAK_UNFENCED));
    if (i >= s->sources && *writer == NONE) *writer = next_node(b);
  }
  return OK;
}

static bool has_packets(const plan *p, const step *s) {
  for (uint32_t i = 0; i < step_operand_count(s); i++)
    if (step_operand(p, s, i)->buffer == BUFFER_PACKETS) return true;
  return false;
}

/* A packet orders only its own cell, so a step with several cells of packets gets an opening node and then a node for
 * each cell. The next node, which closes the step, follows them all. */
static status add_cell_nodes(builder *b, uint32_t index, step_nodes *nodes) {
  const step *s = &b->plan->steps.at[index];
  uint32_t opening = next_node(b);
  TRY(add_lane_node(b, index));

  nodes->access = next_node(b);
  for (uint32_t k = 0; k < s->cells; k++) {
    TRY(add_edge_from(b, opening, 0));
    TRY(link_packets(b, s, k));
    TRY(add_lane_node(b, index));
  }

  for (uint32_t k = 0; k < s->cells; k++) TRY(add_edge_from(b, nodes->access + k, 0));
  return OK;
}

/* Adds a step that is BY_LANE. */
static status add_whole_step(builder *b, uint32_t index, step_nodes *nodes) {
  const step *s = &b->plan->steps.at[index];
  lane_state *l = &b->lanes[s->lane];
  TRY(add_lane_edges(b, l));
  TRY(add_incoming_edges(b, index));
  l->phase++;

  nodes->per_cell = s->cells > 1 && has_packets(b->plan, s);
  if (nodes->per_cell) {
    TRY(add_cell_nodes(b, index, nodes));
  } else {
    nodes->access = next_node(b);
    TRY(link_packets(b, s, 0));
  }

  nodes->done = next_node(b);
  TRY(add_lane_node(b, index));
  l->barrier = nodes->done;
  l->phase++;
  return OK;
}

/* Adds a node that follows the lane's last barrier and the previous node of the same thread. `thread` and `position`
 * together say which thread of the lane that is. */
static status add_thread_node(builder *b, uint32_t index, uint32_t thread, uint64_t position) {
  uint32_t lane_index = b->plan->steps.at[index].lane, *latest;
  lane_state *l = &b->lanes[lane_index];
  TRY(map_slot(&b->memory, &b->threads, pair_key(lane_index, thread), position, &latest));
  TRY(add_edge_from(b, *latest != NONE && *latest > l->barrier ? *latest : l->barrier, 0));

  *latest = next_node(b);
  TRY(VECTOR_PUSH(&b->memory, l->since, *latest));
  return add_lane_node(b, index);
}

/* Adds a step that is BY_CELL. Two such steps give a cell to the same thread if they have the same layout, start at the
 * same place in a chunk, and have it at the same offset. */
static status add_spread_step(builder *b, uint32_t index, step_nodes *nodes) {
  const step *s = &b->plan->steps.at[index];
  *nodes = (step_nodes){.access = next_node(b), .done = NONE, .per_cell = true};
  uint32_t start = step_operand(b->plan, s, 0)->cell % b->plan->chunk_cells;
  for (uint32_t k = 0; k < s->cells; k++) {
    TRY(link_packets(b, s, k));
    TRY(add_thread_node(b, index, s->thread, pair_key(start, k)));
  }
  return OK;
}

/* Adds the node at which a queue carries out the request that a lane has just issued. It belongs to no lane. */
static status add_request(builder *b, uint32_t index, step_nodes *nodes) {
  const step *s = &b->plan->steps.at[index];
  TRY(add_edge_from(b, b->lanes[s->lane].control, 0));

  /* A request that another lane queued comes first only in this schedule. */
  uint32_t tail = b->queue_tails[s->queue];
  bool same_lane = tail == NONE || b->plan->steps.at[b->graph->nodes.at[tail].step].lane == s->lane;
  TRY(add_edge_from(b, tail, same_lane ? 0 : WEAK_SHARED));
  for (uint32_t k = 0; k < s->cells; k++) TRY(link_packets(b, s, k));

  nodes->access = nodes->done = next_node(b);
  b->queue_tails[s->queue] = nodes->done;
  b->queue_ranks[s->queue] = step_rank(b->plan, s);
  return add_node(b, index, NONE, step_rank(b->plan, s));
}

/* Adds a step that is BY_ONE_THREAD. */
static status add_control_step(builder *b, uint32_t index, step_nodes *nodes) {
  const uint64_t no_cell = UINT64_MAX; /* a position that no step by cell has */
  const step *s = &b->plan->steps.at[index];
  lane_state *l = &b->lanes[s->lane];
  if (s->kind == STEP_FLUSH) TRY(add_edge_from(b, b->queue_tails[s->queue], 0));
  TRY(add_incoming_edges(b, index));
  TRY(add_edge_from(b, l->control, WEAK_LOCKSTEP));

  nodes->access = nodes->done = next_node(b);
  l->control = nodes->done;
  TRY(add_thread_node(b, index, s->thread, no_cell));

  bool is_request = s->queue != NONE && s->kind != STEP_FLUSH;
  return is_request ? add_request(b, index, nodes) : OK;
}

/* A rank's start follows its end of the last call. In a lowered plan it follows only the call before that, but also on
 * the peers whose credits it needs. */
static status add_starts(builder *b) {
  const plan *p = b->plan;
  graph *g = b->graph;
  uint32_t lag = p->calls == CALLS_BY_CREDITS ? 2 : 1;
  const uint32_t *ended = b->call >= lag ? &g->ends[(size_t)(b->call - lag) * p->ranks] : NULL;
  uint32_t *starts = &g->starts[(size_t)b->call * p->ranks];

  uint32_t credit = 0; /* the credits are sorted by rank */
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    if (ended) {
      TRY(add_edge_from(b, ended[rank], 0));
      for (; credit < p->credits.count && p->credits.at[credit].rank == rank; credit++)
        TRY(add_edge_from(b, ended[p->credits.at[credit].peer], 0));
    }
    starts[rank] = next_node(b);
    TRY(add_node(b, NONE, NONE, rank));
  }

  for (uint32_t i = 0; i < p->lanes.count; i++) {
    b->lanes[i].barrier = starts[p->lanes.at[i].rank];
    b->lanes[i].control = NONE;
  }
  for (uint32_t cell = 0; cell < g->cells.count; cell++) b->packet_writers[cell] = NONE;
  return OK;
}

/* A rank's end follows all its lanes. It follows its queues only weakly, since nothing waits for them to empty. */
static status add_ends(builder *b) {
  const plan *p = b->plan;

  /* Each rank gets a linked list of its lanes and queues. The queues are numbered after the lanes. */
  uint32_t *heads, *next;
  TRY(ARENA_INDICES(&b->memory, heads, p->ranks));
  TRY(ARENA_NEW(&b->memory, next, (size_t)p->lanes.count + p->queues));
  for (uint32_t i = 0; i < p->lanes.count + p->queues; i++) {
    uint32_t rank = i < p->lanes.count ? p->lanes.at[i].rank : b->queue_ranks[i - p->lanes.count];
    next[i] = heads[rank];
    heads[rank] = i;
  }

  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    TRY(add_edge_from(b, b->graph->starts[(size_t)b->call * p->ranks + rank], 0));
    for (uint32_t i = heads[rank]; i != NONE; i = next[i]) {
      if (i < p->lanes.count)
        TRY(add_lane_edges(b, &b->lanes[i]));
      else
        TRY(add_edge_from(b, b->queue_tails[i - p->lanes.count], WEAK_UNDRAINED));
    }
    b->graph->ends[(size_t)b->call * p->ranks + rank] = next_node(b);
    TRY(add_node(b, NONE, NONE, rank));
  }
  return OK;
}

static status build(builder *b) {
  static status (*const add_by_agent[])(builder *, uint32_t, step_nodes *) = {
      [BY_LANE] = add_whole_step, [BY_ONE_THREAD] = add_control_step, [BY_CELL] = add_spread_step};
  const plan *p = b->plan;
  graph *g = b->graph;

  TRY(plan_incoming_edges(&b->memory, p, &b->incoming));
  TRY(ARENA_NEW(&b->memory, b->lanes, p->lanes.count));
  TRY(ARENA_INDICES(&b->memory, b->queue_tails, p->queues));
  TRY(ARENA_NEW(&b->memory, b->queue_ranks, p->queues));
  TRY(ARENA_NEW(&b->memory, b->packet_writers, g->cells.count));

  TRY(VECTOR_PUSH(b->work, g->nodes, (graph_node){0}));
  for (b->call = 0; b->call < g->calls; b->call++) {
    TRY(add_starts(b));
    for (uint32_t i = 0; i < p->steps.count; i++) {
      progress_count("ordering", i, p->steps.count);
      uint32_t index = g->order[i];
      TRY(add_by_agent[p->steps.at[index].agent](b, index, nodes_of(b, b->call, index)));
    }
    TRY(add_ends(b));
  }
  return OK;
}

status graph_build(arena *work, const plan *p, const uint32_t *order, placement where, uint32_t calls, graph *g) {
  *g = (graph){.plan = p, .order = order, .calls = calls};
  TRY(cell_map_build(work, p, where, &g->cells));
  TRY(ARENA_NEW(work, g->steps, (size_t)calls * p->steps.count));
  TRY(ARENA_NEW(work, g->starts, (size_t)calls * p->ranks));
  TRY(ARENA_NEW(work, g->ends, (size_t)calls * p->ranks));

  builder b = {.work = work, .graph = g, .plan = p};
  status result = build(&b);
  arena_free(&b.memory);
  return result;
}
