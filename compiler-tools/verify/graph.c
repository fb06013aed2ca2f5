#include "compiler-tools/verify/graph.h"

#include <string.h>

#include "compiler-tools/verify/schedule.h"
#include "support/map.h"
#include "support/progress.h"

typedef struct {
  uint32_t meeting; /* the latest node that the whole lane has passed */
  uint32_t control; /* the latest one-thread node */
  uint32_t phase;
  index_vector since; /* nodes after `meeting` */
} lane_state;

typedef struct {
  arena memory, *work;
  graph *graph;
  const plan *plan;
  incoming_edges incoming;
  uint32_t call;
  lane_state *lanes;
  uint32_t *queue_tails, *queue_ranks;
  uint32_t *packet_writers; /* by cell, the node of this call's first write */
  map threads;              /* the latest node of a thread */
} builder;

/* Edges are added first, and belong to the next node. */
static status after(builder *b, uint32_t from, uint8_t weakness) {
  return from == NONE ? OK : VECTOR_PUSH(b->work, b->graph->edges, (graph_edge){from, weakness});
}

static uint32_t next_node(const builder *b) { return b->graph->nodes.count - 1; }

static status add_node(builder *b, uint32_t step_index, uint32_t lane_index, uint32_t rank) {
  graph *g = b->graph;
  graph_node *node = &g->nodes.at[next_node(b)];
  *node = (graph_node){
      node->first_edge, step_index, lane_index, lane_index == NONE ? 0 : b->lanes[lane_index].phase, rank, b->call};
  return VECTOR_PUSH(b->work, g->nodes, (graph_node){.first_edge = g->edges.count});
}

static status add_lane_node(builder *b, uint32_t index) {
  const step *s = &b->plan->steps.at[index];
  return add_node(b, index, s->lane, step_rank(b->plan, s));
}

static step_nodes *nodes_of(const builder *b, uint32_t call, uint32_t index) {
  return &b->graph->steps[(size_t)call * b->plan->steps.count + index];
}

static status after_incoming(builder *b, uint32_t index) {
  for (uint32_t i = b->incoming.first[index]; i < b->incoming.first[index + 1]; i++) {
    const edge *e = &b->incoming.at[i];
    if (e->from != NONE && e->calls_back <= b->call)
      TRY(after(b, nodes_of(b, b->call - e->calls_back, e->from)->done, e->weakness));
  }
  return OK;
}

static status after_lane(builder *b, lane_state *l) {
  TRY(after(b, l->meeting, 0));
  VECTOR_EACH (node, l->since) TRY(after(b, *node, 0));
  l->since.count = 0;
  return OK;
}

/* Orders the next node after the polled packets of one cell, and makes it the writer of those that it is first to
 * write. */
static status link_packets(builder *b, const step *s, uint32_t offset) {
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(b->plan, s, i);
    if (o->buffer != BUFFER_PACKETS) continue;
    uint32_t *writer = &b->packet_writers[cell_of(&b->graph->cells, o) + offset];
    if (i < s->sources && polls(s, o)) TRY(after(b, *writer, WEAK_UNFENCED));
    if (i >= s->sources && *writer == NONE) *writer = next_node(b);
  }
  return OK;
}

static bool has_packets(const plan *p, const step *s) {
  for (uint32_t i = 0; i < step_operand_count(s); i++)
    if (step_operand(p, s, i)->buffer == BUFFER_PACKETS) return true;
  return false;
}

/* A packet orders only its own cell, so a step with several cells of packets has a node for each, between two more. */
static status add_whole_step(builder *b, uint32_t index, step_nodes *nodes) {
  const step *s = &b->plan->steps.at[index];
  lane_state *l = &b->lanes[s->lane];
  TRY(after_lane(b, l));
  TRY(after_incoming(b, index));
  l->phase++;
  nodes->per_cell = s->cells > 1 && has_packets(b->plan, s);
  if (nodes->per_cell) {
    uint32_t begin = next_node(b);
    TRY(add_lane_node(b, index));
    nodes->access = next_node(b);
    for (uint32_t k = 0; k < s->cells; k++) {
      TRY(after(b, begin, 0));
      TRY(link_packets(b, s, k));
      TRY(add_lane_node(b, index));
    }
    for (uint32_t k = 0; k < s->cells; k++) TRY(after(b, nodes->access + k, 0));
  } else {
    nodes->access = next_node(b);
    TRY(link_packets(b, s, 0));
  }
  l->meeting = nodes->done = next_node(b);
  TRY(add_lane_node(b, index));
  l->phase++;
  return OK;
}

/* Adds a node after the lane's last meeting and after the previous node of the thread that the keys name. */
static status add_thread_node(builder *b, uint32_t index, uint32_t thread, uint64_t position) {
  uint32_t lane_index = b->plan->steps.at[index].lane, *latest;
  lane_state *l = &b->lanes[lane_index];
  TRY(map_slot(&b->memory, &b->threads, pair_key(lane_index, thread), position, &latest));
  TRY(after(b, *latest != NONE && *latest > l->meeting ? *latest : l->meeting, 0));
  *latest = next_node(b);
  TRY(VECTOR_PUSH(&b->memory, l->since, *latest));
  return add_lane_node(b, index);
}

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

static status add_control_step(builder *b, uint32_t index, step_nodes *nodes) {
  const step *s = &b->plan->steps.at[index];
  lane_state *l = &b->lanes[s->lane];
  if (s->kind == STEP_FLUSH) TRY(after(b, b->queue_tails[s->queue], 0));
  TRY(after_incoming(b, index));
  TRY(after(b, l->control, WEAK_LOCKSTEP));
  l->control = nodes->access = nodes->done = next_node(b);
  TRY(add_thread_node(b, index, s->thread, UINT64_MAX));
  if (s->queue == NONE || s->kind == STEP_FLUSH) return OK;

  /* The request itself. One that another lane queued comes first only in this schedule. */
  uint32_t tail = b->queue_tails[s->queue];
  bool own = tail == NONE || b->plan->steps.at[b->graph->nodes.at[tail].step].lane == s->lane;
  TRY(after(b, l->control, 0));
  TRY(after(b, tail, own ? 0 : WEAK_SHARED));
  for (uint32_t k = 0; k < s->cells; k++) TRY(link_packets(b, s, k));
  b->queue_tails[s->queue] = nodes->access = nodes->done = next_node(b);
  b->queue_ranks[s->queue] = step_rank(b->plan, s);
  return add_node(b, index, NONE, step_rank(b->plan, s));
}

static status add_starts(builder *b) {
  const plan *p = b->plan;
  graph *g = b->graph;
  uint32_t lag = p->calls == CALLS_BY_CREDITS ? 2 : 1, credit = 0;
  const uint32_t *ended = b->call >= lag ? &g->ends[(size_t)(b->call - lag) * p->ranks] : NULL;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    if (ended) TRY(after(b, ended[rank], 0));
    for (; ended && credit < p->credits.count && p->credits.at[credit].rank == rank; credit++)
      TRY(after(b, ended[p->credits.at[credit].peer], 0));
    g->starts[(size_t)b->call * p->ranks + rank] = next_node(b);
    TRY(add_node(b, NONE, NONE, rank));
  }
  for (uint32_t l = 0; l < p->lanes.count; l++) {
    b->lanes[l].meeting = g->starts[(size_t)b->call * p->ranks + p->lanes.at[l].rank];
    b->lanes[l].control = NONE;
  }
  memset(b->packet_writers, 0xff, g->cells.count * sizeof *b->packet_writers);
  return OK;
}

static status add_ends(builder *b) {
  const plan *p = b->plan;
  uint32_t *heads, *next; /* lists, by rank, of lanes and then queues */
  TRY(ARENA_INDICES(&b->memory, heads, p->ranks));
  TRY(ARENA_NEW(&b->memory, next, (size_t)p->lanes.count + p->queues));
  for (uint32_t i = 0; i < p->lanes.count + p->queues; i++) {
    uint32_t rank = i < p->lanes.count ? p->lanes.at[i].rank : b->queue_ranks[i - p->lanes.count];
    next[i] = heads[rank];
    heads[rank] = i;
  }
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    TRY(after(b, b->graph->starts[(size_t)b->call * p->ranks + rank], 0));
    for (uint32_t i = heads[rank]; i != NONE; i = next[i])
      TRY(i < p->lanes.count ? after_lane(b, &b->lanes[i])
                             : after(b, b->queue_tails[i - p->lanes.count], WEAK_UNDRAINED));
    b->graph->ends[(size_t)b->call * p->ranks + rank] = next_node(b);
    TRY(add_node(b, NONE, NONE, rank));
  }
  return OK;
}

static status build(builder *b) {
  static status (*const add[])(builder *, uint32_t, step_nodes *) = {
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
      TRY(add[p->steps.at[g->order[i]].agent](b, g->order[i], nodes_of(b, b->call, g->order[i])));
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
