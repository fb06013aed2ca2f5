/* Turns a flow back into steps. Each node whose value must be put somewhere gets one step, which writes it to all those
 * places. Inputs are at level 0, and any other node is one level above its highest source. An input that would be
 * overwritten in place before it is read is saved by its step at level 0. */
#include <stdlib.h>

#include "compiler-tools/optimise/optimise.h"
#include "support/map.h"

typedef struct {
  uint32_t level;
  uint32_t targets;    /* the head of the list of places that its step writes, or NONE */
  uint32_t output;     /* of a copy: the output into which its source is written directly, or NONE */
  uint32_t overwriter; /* of an input: the node whose step writes over it, or NONE */
  uint32_t step;       /* once it has been added */
} node_route;

typedef struct {
  operand operand;
  uint32_t next;
} target;

typedef struct {
  arena memory;
  flow *flow;
  plan *plan;
  placement where;
  bool direct;        /* ranks may load from and store to each other's user buffers */
  node_route *routes; /* by node */
  VECTOR(target) targets;
  map inputs;   /* by rank and resolved_key, the input node that lies there */
  map messages; /* by node and rank, the cell in which that rank receives it */
} router;

static operand output_operand(const flow_output *o) {
  return (operand){.rank = o->rank, .cell = o->cell, .buffer = BUFFER_OUTPUT};
}

static operand input_operand(const flow_node *n) {
  return (operand){.rank = n->rank, .cell = n->cell, .buffer = BUFFER_INPUT};
}

/* Identifies a cell of a rank's user buffers, by whichever name it has in place. */
static uint64_t resolved_key(const router *r, operand named) {
  operand o = plan_resolve(r->plan, r->where, named);
  return pair_key(o.buffer, o.cell);
}

/* The input node whose memory an output shares, or NONE. */
static uint32_t input_under(const router *r, const flow_output *o) {
  return map_get(&r->inputs, o->rank, resolved_key(r, output_operand(o)));
}

/* The new plan has merged chunks of one cell each, no scratch yet, and one lane on each rank. */
static status start_plan(router *r, optimised_plan *result) {
  plan *p = r->plan;
  TRY(plan_copy_header(p, r->flow->source));
  result->merged_chunks = r->flow->merged_cells / p->chunk_cells;
  p->segment_chunks /= result->merged_chunks;
  p->chunk_cells = 1;

  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    rank_buffers merged = {0};
    merged.chunks[BUFFER_INPUT] = p->buffers[rank].chunks[BUFFER_INPUT] / result->merged_chunks;
    merged.chunks[BUFFER_OUTPUT] = p->buffers[rank].chunks[BUFFER_OUTPUT] / result->merged_chunks;
    p->buffers[rank] = merged;
    TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){rank}));
  }
  return OK;
}

static status index_inputs(router *r) {
  VECTOR_EACH (n, r->flow->nodes) {
    if (n->sources) continue;
    uint32_t *slot;
    TRY(map_slot(&r->memory, &r->inputs, n->rank, resolved_key(r, input_operand(n)), &slot));
    *slot = (uint32_t)(n - r->flow->nodes.at);
  }
  return OK;
}

/* No step of level 0 may write over an input. So an output that takes one input and lies over another gets a copy in
 * between, which is a level later. */
static status delay_early_writes(router *r) {
  flow *f = r->flow;
  VECTOR_EACH (o, f->outputs) {
    uint32_t node = o->node, under = input_under(r, o);
    if (f->nodes.at[node].sources || under == NONE || under == node) continue;
    TRY(flow_add(f, (flow_node){.rank = o->rank, .sources = 1, .place = f->nodes.at[node].place}, &node, &o->node));
  }
  return OK;
}

static status add_target(router *r, uint32_t node, operand to) {
  TRY(VECTOR_PUSH(&r->memory, r->targets, (target){to, r->routes[node].targets}));
  r->routes[node].targets = r->targets.count - 1;
  return OK;
}

/* The node whose step writes an output. If the output is a copy from another rank, that rank stores it there directly
 * where it can. */
static uint32_t choose_writer(router *r, const flow_output *o) {
  const flow *f = r->flow;
  const flow_node *n = &f->nodes.at[o->node];
  if (!r->direct || n->sources != 1 || r->routes[o->node].output != NONE) return o->node;

  uint32_t source = *sources_of(f, n);
  bool is_local = f->nodes.at[source].rank == o->rank;
  bool would_write_early = r->routes[source].level == 0 && input_under(r, o) != NONE;
  if (is_local || would_write_early) return o->node;

  r->routes[o->node].output = (uint32_t)(o - f->outputs.at);
  return source;
}

static status route_outputs(router *r) {
  VECTOR_EACH (o, r->flow->outputs) {
    uint32_t writer = choose_writer(r, o), under = input_under(r, o);
    if (under != NONE && under != o->node) r->routes[under].overwriter = writer;
    TRY(add_target(r, writer, output_operand(o)));
  }
  return OK;
}

/* Whether a node can read a source straight from an input buffer: one that it can reach, and that is not overwritten
 * before the read. */
static bool reads_in_place(const router *r, uint32_t reader, uint32_t source) {
  const flow_node *n = &r->flow->nodes.at[source];
  uint32_t overwriter = r->routes[source].overwriter;
  if (n->sources || (!r->direct && n->rank != r->flow->nodes.at[reader].rank)) return false;
  return overwriter == NONE || overwriter == reader || r->routes[reader].level < r->routes[overwriter].level;
}

/* Finds where a node reads a source, and has the source's step put it there. */
static status route_source(router *r, uint32_t reader, uint32_t source, operand *from) {
  if (r->routes[reader].output != NONE) {
    *from = output_operand(&r->flow->outputs.at[r->routes[reader].output]);
    return OK;
  }
  if (reads_in_place(r, reader, source)) {
    *from = input_operand(&r->flow->nodes.at[source]);
    return OK;
  }

  /* Otherwise it comes as a message, which all readers on one rank share. */
  uint32_t rank = r->flow->nodes.at[reader].rank;
  uint32_t *cell;
  TRY(map_slot(&r->memory, &r->messages, source, rank, &cell));
  bool is_new = *cell == NONE;
  if (is_new) *cell = r->plan->buffers[rank].chunks[BUFFER_MESSAGES]++;
  *from = (operand){.rank = rank, .cell = *cell, .link = 1, .buffer = BUFFER_MESSAGES};
  return is_new ? add_target(r, source, *from) : OK;
}

/* `froms` gets an operand for each entry of the flow's `sources`. */
static status route_sources(router *r, operand *froms) {
  const flow *f = r->flow;
  for (uint32_t index = 0; index < f->nodes.count; index++) {
    const flow_node *node = &f->nodes.at[index];
    for (uint32_t i = 0; i < node->sources; i++)
      TRY(route_source(r, index, sources_of(f, node)[i], &froms[node->first_source + i]));
  }
  return OK;
}

static status add_step(router *r, uint32_t index, const operand *froms, optimised_plan *result) {
  const flow_node *node = &r->flow->nodes.at[index];
  node_route *own = &r->routes[index];
  own->step = r->plan->steps.count;
  step move = step_new(STEP_MOVE, node->rank, node->place);
  move.cells = 1;
  move.sources = (uint16_t)max_u32(node->sources, 1);

  /* An input's step reads that input. Any other waits for the steps that put its sources in place. */
  operand operands[LIMIT_OPERANDS] = {input_operand(node)};
  for (uint32_t i = 0; i < node->sources; i++) {
    operands[i] = froms[node->first_source + i];
    if (operands[i].buffer == BUFFER_INPUT) continue;
    edge order = {
        .from = r->routes[sources_of(r->flow, node)[i]].step, .to = own->step, .message = operands[i].link != 0};
    TRY(VECTOR_PUSH(&r->plan->memory, r->plan->edges, order));
  }

  for (uint32_t i = own->targets; i != NONE; i = r->targets.at[i].next) {
    if (step_operand_count(&move) == LIMIT_OPERANDS) return FAIL(ERROR_LIMIT, "a value goes to too many places");
    operands[step_operand_count(&move)] = r->targets.at[i].operand;
    move.destinations++;
  }

  TRY(VECTOR_PUSH(&r->plan->memory, result->levels, own->level));
  return plan_add_step(r->plan, move, operands);
}

/* A node's place in the order of steps. */
typedef struct {
  uint64_t key;
  uint32_t node;
} turn;

static int compare_turns(const void *left, const void *right) {
  const turn *a = left, *b = right;
  return a->key == b->key ? compare_u64(a->node, b->node) : compare_u64(a->key, b->key);
}

/* Within a level, each rank first serves its next neighbour, so that no rank gets all first messages. */
static status add_steps(router *r, const operand *froms, optimised_plan *result) {
  VECTOR(turn) turns = {0};
  uint32_t ranks = r->plan->ranks;
  for (uint32_t node = 0; node < r->flow->nodes.count; node++) {
    if (r->routes[node].targets == NONE) continue;
    uint32_t to = r->targets.at[r->routes[node].targets].operand.rank;
    uint32_t distance = (to + ranks - 1 - r->flow->nodes.at[node].rank) % ranks;
    TRY(VECTOR_PUSH(&r->memory, turns, (turn){.key = pair_key(r->routes[node].level, distance), .node = node}));
  }
  VECTOR_SORT(turns, compare_turns);
  VECTOR_EACH (t, turns) TRY(add_step(r, t->node, froms, result));
  return OK;
}

static status find_levels(router *r) {
  const flow *f = r->flow;
  TRY(ARENA_NEW(&r->memory, r->routes, f->nodes.count));
  for (uint32_t index = 0; index < f->nodes.count; index++) {
    const flow_node *node = &f->nodes.at[index];
    uint32_t level = 0;
    for (uint32_t i = 0; i < node->sources; i++) level = max_u32(level, 1 + r->routes[sources_of(f, node)[i]].level);
    r->routes[index] = (node_route){.level = level, .targets = NONE, .output = NONE, .overwriter = NONE, .step = NONE};
  }
  return OK;
}

static status route_all(router *r, optimised_plan *result) {
  TRY(start_plan(r, result));
  TRY(index_inputs(r));
  TRY(delay_early_writes(r));
  TRY(find_levels(r));

  /* Outputs come first, since they decide which inputs are overwritten and when. */
  operand *froms;
  TRY(ARENA_NEW(&r->memory, froms, r->flow->sources.count));
  TRY(route_outputs(r));
  TRY(route_sources(r, froms));
  return add_steps(r, froms, result);
}

status route(flow *f, placement where, bool direct, optimised_plan *result) {
  router r = {.flow = f, .plan = &result->plan, .where = where, .direct = direct};
  status outcome = route_all(&r, result);
  arena_free(&r.memory);
  return outcome;
}
