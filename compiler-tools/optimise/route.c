/* A node's level is one more than its sources', and its step stands at that level. So an input has a step of level 0 if
 * it must be put anywhere, which is also how it is saved from being overwritten in place. */
#include <stdlib.h>

#include "compiler-tools/optimise/optimise.h"
#include "support/map.h"

typedef struct {
  uint32_t level;
  uint32_t targets;    /* the head of a list */
  uint32_t output;     /* of a copy: the output into which its source is written directly, or NONE */
  uint32_t overwriter; /* of an input: the node whose step writes over it, or NONE */
  uint32_t step;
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
  bool direct;
  node_route *routes;
  VECTOR(target) targets;
  map inputs;   /* by rank, and buffer and cell as resolved */
  map messages; /* by node and rank, the cell */
} router;

static operand output_operand(const flow_output *o) {
  return (operand){.rank = o->rank, .cell = o->cell, .buffer = BUFFER_OUTPUT};
}

static operand input_operand(const flow_node *n) {
  return (operand){.rank = n->rank, .cell = n->cell, .buffer = BUFFER_INPUT};
}

static uint64_t resolved_key(const router *r, operand named) {
  operand o = plan_resolve(r->plan, r->where, named);
  return pair_key(o.buffer, o.cell);
}

/* The input that some output needs and that lies under this one, or NONE. */
static uint32_t input_under(const router *r, const flow_output *o) {
  return map_get(&r->inputs, o->rank, resolved_key(r, output_operand(o)));
}

static status start_plan(router *r, optimised_plan *result) {
  plan *p = r->plan;
  TRY(plan_copy_header(p, r->flow->source));
  result->merged_chunks = r->flow->merged_cells / p->chunk_cells;
  p->segment_chunks /= result->merged_chunks;
  p->chunk_cells = 1;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    const uint32_t *chunks = p->buffers[rank].chunks;
    p->buffers[rank] =
        (rank_buffers){{chunks[BUFFER_INPUT] / result->merged_chunks, chunks[BUFFER_OUTPUT] / result->merged_chunks}};
    TRY(VECTOR_PUSH(&p->memory, p->lanes, (lane){rank}));
  }
  VECTOR_EACH (n, r->flow->nodes) {
    uint32_t *slot;
    if (n->sources) continue;
    TRY(map_slot(&r->memory, &r->inputs, n->rank, resolved_key(r, input_operand(n)), &slot));
    *slot = (uint32_t)(n - r->flow->nodes.at);
  }
  return OK;
}

/* No step of level 0 may write over an input, so such an output gets a copy of its own. */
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

/* The node whose step writes an output: where it can, the one on the rank that the value comes from. */
static uint32_t choose_writer(router *r, const flow_output *o) {
  const flow *f = r->flow;
  const flow_node *n = &f->nodes.at[o->node];
  if (!r->direct || n->sources != 1 || r->routes[o->node].output != NONE) return o->node;
  uint32_t source = *sources_of(f, n);
  if (f->nodes.at[source].rank == o->rank || (!r->routes[source].level && input_under(r, o) != NONE)) return o->node;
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

static bool reads_in_place(const router *r, uint32_t reader, uint32_t source) {
  const flow_node *n = &r->flow->nodes.at[source];
  uint32_t overwriter = r->routes[source].overwriter;
  if (n->sources || (!r->direct && n->rank != r->flow->nodes.at[reader].rank)) return false;
  return overwriter == NONE || overwriter == reader || r->routes[reader].level < r->routes[overwriter].level;
}

/* Finds where a node reads a source, and has the source's step put it there. */
static status route_source(router *r, uint32_t reader, uint32_t source, operand *from) {
  uint32_t rank = r->flow->nodes.at[reader].rank, *cell;
  if (r->routes[reader].output != NONE)
    return *from = output_operand(&r->flow->outputs.at[r->routes[reader].output]), OK;
  if (reads_in_place(r, reader, source)) return *from = input_operand(&r->flow->nodes.at[source]), OK;
  TRY(map_slot(&r->memory, &r->messages, source, rank, &cell));
  bool is_new = *cell == NONE;
  if (is_new) *cell = r->plan->buffers[rank].chunks[BUFFER_MESSAGES]++;
  *from = (operand){.rank = rank, .cell = *cell, .link = 1, .buffer = BUFFER_MESSAGES};
  return is_new ? add_target(r, source, *from) : OK;
}

static status route_sources(router *r, operand *froms) {
  const flow *f = r->flow;
  for (uint32_t n = 0; n < f->nodes.count; n++)
    for (uint32_t i = 0; i < f->nodes.at[n].sources; i++)
      TRY(route_source(r, n, sources_of(f, &f->nodes.at[n])[i], &froms[f->nodes.at[n].first_source + i]));
  return OK;
}

static status add_step(router *r, uint32_t node, const operand *froms, optimised_plan *result) {
  const flow_node *n = &r->flow->nodes.at[node];
  operand operands[LIMIT_OPERANDS] = {input_operand(n)};
  step s = step_new(STEP_MOVE, n->rank, n->place);
  s.cells = 1;
  s.sources = (uint16_t)max_u32(n->sources, 1);
  r->routes[node].step = r->plan->steps.count;
  for (uint32_t i = 0; i < n->sources; i++) {
    operands[i] = froms[n->first_source + i];
    edge order = {r->routes[sources_of(r->flow, n)[i]].step, r->plan->steps.count, .message = operands[i].link};
    if (operands[i].buffer != BUFFER_INPUT) TRY(VECTOR_PUSH(&r->plan->memory, r->plan->edges, order));
  }
  for (uint32_t t = r->routes[node].targets; t != NONE; t = r->targets.at[t].next) {
    if (step_operand_count(&s) == LIMIT_OPERANDS) return FAIL(ERROR_LIMIT, "a value goes to too many places");
    operands[s.sources + s.destinations++] = r->targets.at[t].operand;
  }
  TRY(VECTOR_PUSH(&r->plan->memory, result->levels, r->routes[node].level));
  return plan_add_step(r->plan, s, operands);
}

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
  for (uint32_t n = 0; n < r->flow->nodes.count; n++) {
    if (r->routes[n].targets == NONE) continue;
    uint32_t ranks = r->plan->ranks, to = r->targets.at[r->routes[n].targets].operand.rank;
    uint32_t distance = (to + ranks - 1 - r->flow->nodes.at[n].rank) % ranks;
    TRY(VECTOR_PUSH(&r->memory, turns, (turn){pair_key(r->routes[n].level, distance), n}));
  }
  VECTOR_SORT(turns, compare_turns);
  VECTOR_EACH (t, turns) TRY(add_step(r, t->node, froms, result));
  return OK;
}

static status route_all(router *r, optimised_plan *result) {
  const flow *f = r->flow;
  operand *froms;
  TRY(start_plan(r, result));
  TRY(delay_early_writes(r));
  TRY(ARENA_NEW(&r->memory, r->routes, f->nodes.count));
  TRY(ARENA_NEW(&r->memory, froms, f->sources.count));
  for (uint32_t n = 0; n < f->nodes.count; n++) {
    r->routes[n] = (node_route){0, NONE, NONE, NONE, NONE};
    for (uint32_t i = 0; i < f->nodes.at[n].sources; i++)
      r->routes[n].level = max_u32(r->routes[n].level, 1 + r->routes[sources_of(f, &f->nodes.at[n])[i]].level);
  }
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
