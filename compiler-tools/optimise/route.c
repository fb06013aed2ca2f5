/* Turns a flow back into steps. Each node whose value must be put somewhere gets one step, which writes it to all those
 * places. Inputs are at level 0, and any other node is one level above its highest source. An input that would be
 * overwritten in place before it is read is saved by its step at level 0. */
#include <stdlib.h>

#include "compiler-tools/optimise/optimise.h"
#include "support/map.h"

typedef struct {
  uint32_t level;
  uint32_t readers;    /* the nodes that have it as a source */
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
  const compile_target *machine;
  placement where;
  delivery way;
  node_route *routes; /* by node */
  VECTOR(target) targets;
  map inputs;   /* by rank and resolved_key, the input node that lies there */
  map messages; /* by node and rank, the cell of that rank which holds it */
} router;

static operand output_operand(const flow_output *output) {
  return (operand){.rank = output->rank, .cell = output->cell, .buffer = BUFFER_OUTPUT};
}

static operand input_operand(const flow_node *node) {
  return (operand){.rank = node->rank, .cell = node->cell, .buffer = BUFFER_INPUT};
}

static bool needs_proxy(const router *router, uint32_t rank, uint32_t peer) {
  return target_needs_proxy(router->machine, rank, peer);
}

static bool reaches_buffers_of(const router *router, uint32_t rank, uint32_t owner) {
  return rank == owner || (router->way == DELIVER_DIRECTLY && !needs_proxy(router, rank, owner));
}

/* Identifies a cell of a rank's user buffers, by whichever name it has in place. */
static uint64_t resolved_key(const router *router, operand named) {
  operand operand = plan_resolve(router->plan, router->where, named);
  return pair_key(operand.buffer, operand.cell);
}

/* The input node whose memory an output shares, or NONE. */
static uint32_t input_under(const router *router, const flow_output *output) {
  return map_get(&router->inputs, output->rank, resolved_key(router, output_operand(output)));
}

/* The new plan has merged chunks of one cell each, no scratch yet, and one lane on each rank. */
static status start_plan(router *router, optimised_plan *result) {
  plan *plan = router->plan;
  TRY(plan_copy_header(plan, router->flow->source));
  result->merged_chunks = router->flow->merged_cells / plan->chunk_cells;
  plan->segment_chunks /= result->merged_chunks;
  plan->chunk_cells = 1;

  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    rank_buffers merged = {0};
    merged.chunks[BUFFER_INPUT] = plan->buffers[rank].chunks[BUFFER_INPUT] / result->merged_chunks;
    merged.chunks[BUFFER_OUTPUT] = plan->buffers[rank].chunks[BUFFER_OUTPUT] / result->merged_chunks;
    plan->buffers[rank] = merged;
    TRY(VECTOR_PUSH(&plan->memory, plan->lanes, (lane){rank}));
  }
  return OK;
}

static status index_inputs(router *router) {
  VECTOR_EACH (node, router->flow->nodes) {
    if (node->sources) continue;
    uint32_t *slot;
    TRY(map_slot(&router->memory, &router->inputs, node->rank, resolved_key(router, input_operand(node)), &slot));
    *slot = (uint32_t)(node - router->flow->nodes.at);
  }
  return OK;
}

/* No step of level 0 may write over an input. So an output that takes one input and lies over another gets a copy in
 * between, which is a level later. */
static status delay_early_writes(router *router) {
  flow *flow = router->flow;
  VECTOR_EACH (output, flow->outputs) {
    uint32_t node = output->node, under = input_under(router, output);
    if (flow->nodes.at[node].sources || under == NONE || under == node) continue;
    TRY(flow_add(flow, (flow_node){.rank = output->rank, .sources = 1, .place = flow->nodes.at[node].place}, &node,
                 &output->node));
  }
  return OK;
}

static status add_target(router *router, uint32_t node, operand to) {
  TRY(VECTOR_PUSH(&router->memory, router->targets, (target){to, router->routes[node].targets}));
  router->routes[node].targets = router->targets.count - 1;
  return OK;
}

/* Where all data starts on the root, the root would make every copy while the others wait. So a rank loads for itself
 * what no other rank needs from there. */
static bool is_loaded_by_reader(const router *router, uint32_t source) {
  const node_route *route = &router->routes[source];
  return collectives[router->plan->collective].from_root && route->level == 0 && route->readers == 1;
}

/* The node whose step writes an output. If the output is a copy from another rank, that rank as a rule stores it there
 * directly. */
static uint32_t choose_writer(router *router, const flow_output *output) {
  const flow *flow = router->flow;
  const flow_node *node = &flow->nodes.at[output->node];
  if (router->way != DELIVER_DIRECTLY) return output->node;
  if (node->sources != 1 || router->routes[output->node].output != NONE) return output->node;

  uint32_t source = *sources_of(flow, node);
  uint32_t sender = flow->nodes.at[source].rank;
  if (sender == output->rank || !reaches_buffers_of(router, sender, output->rank)) return output->node;

  bool would_write_early = router->routes[source].level == 0 && input_under(router, output) != NONE;
  if (would_write_early || is_loaded_by_reader(router, source)) return output->node;

  router->routes[output->node].output = (uint32_t)(output - flow->outputs.at);
  return source;
}

static status route_outputs(router *router) {
  VECTOR_EACH (output, router->flow->outputs) {
    uint32_t writer = choose_writer(router, output), under = input_under(router, output);
    if (under != NONE && under != output->node) router->routes[under].overwriter = writer;
    TRY(add_target(router, writer, output_operand(output)));
  }
  return OK;
}

/* Whether a node can read a source straight from an input buffer: one that it can reach, and that is not overwritten
 * before the read. */
static bool reads_in_place(const router *router, uint32_t reader, uint32_t source) {
  const flow_node *node = &router->flow->nodes.at[source];
  uint32_t overwriter = router->routes[source].overwriter;
  bool can_reach = reaches_buffers_of(router, router->flow->nodes.at[reader].rank, node->rank);
  if (node->sources || !can_reach) return false;
  return overwriter == NONE || overwriter == reader || router->routes[reader].level < router->routes[overwriter].level;
}

/* Finds where a node reads a source, and has the source's step put it there. */
static status route_source(router *router, uint32_t reader, uint32_t source, operand *from) {
  if (router->routes[reader].output != NONE) {
    *from = output_operand(&router->flow->outputs.at[router->routes[reader].output]);
    return OK;
  }
  if (reads_in_place(router, reader, source)) {
    *from = input_operand(&router->flow->nodes.at[source]);
    return OK;
  }

  /* Otherwise it comes as a message, which all readers on one rank share. If they pull it, all readers do. */
  const bool is_pulled = router->way == DELIVER_BY_PULL && router->routes[source].readers > 1;
  const uint32_t rank = router->flow->nodes.at[is_pulled ? source : reader].rank;
  uint32_t *cell;
  TRY(map_slot(&router->memory, &router->messages, source, rank, &cell));
  bool is_new = *cell == NONE;
  if (is_new) *cell = router->plan->buffers[rank].chunks[BUFFER_MESSAGES]++;
  *from = (operand){.rank = rank, .cell = *cell, .link = 1, .buffer = BUFFER_MESSAGES};
  return is_new ? add_target(router, source, *from) : OK;
}

/* `froms` gets an operand for each entry of the flow's `sources` that lies on another host, or for each other one. */
static status route_sources(router *router, bool on_other_hosts, operand *froms) {
  const flow *flow = router->flow;
  for (uint32_t index = 0; index < flow->nodes.count; index++) {
    const flow_node *node = &flow->nodes.at[index];
    for (uint32_t i = 0; i < node->sources; i++) {
      const uint32_t source = sources_of(flow, node)[i];
      if (needs_proxy(router, node->rank, flow->nodes.at[source].rank) != on_other_hosts) continue;
      TRY(route_source(router, index, source, &froms[node->first_source + i]));
    }
  }
  return OK;
}

static status add_step(router *router, uint32_t index, const operand *froms, optimised_plan *result) {
  const flow_node *node = &router->flow->nodes.at[index];
  node_route *own = &router->routes[index];
  own->step = router->plan->steps.count;
  step move = step_new(STEP_MOVE, node->rank, node->place);
  move.cells = 1;
  move.sources = (uint16_t)max_u32(node->sources, 1);

  /* An input's step reads that input. Any other waits for the steps that put its sources in place. */
  operand operands[LIMIT_OPERANDS] = {input_operand(node)};
  for (uint32_t i = 0; i < node->sources; i++) {
    operands[i] = froms[node->first_source + i];
    if (operands[i].buffer == BUFFER_INPUT) continue;
    edge order = {.from = router->routes[sources_of(router->flow, node)[i]].step,
                  .to = own->step,
                  .message = operands[i].link != 0};
    TRY(VECTOR_PUSH(&router->plan->memory, router->plan->edges, order));
  }

  for (uint32_t i = own->targets; i != NONE; i = router->targets.at[i].next) {
    if (step_operand_count(&move) == LIMIT_OPERANDS) return FAIL(ERROR_LIMIT, "a value goes to too many places");
    operands[step_operand_count(&move)] = router->targets.at[i].operand;
    move.destinations++;
  }

  TRY(VECTOR_PUSH(&router->plan->memory, result->levels, own->level));
  return plan_add_step(router->plan, move, operands);
}

/* A node's place in the order of steps. */
typedef struct {
  uint64_t key;
  uint32_t node;
} turn;

static int compare_turns(const void *left, const void *right) {
  const turn *first = left, *second = right;
  return first->key == second->key ? compare_u64(first->node, second->node) : compare_u64(first->key, second->key);
}

/* The rank from which a node's step pulls its first source, or else the one to which it writes. One on another host
 * comes before all others, since it is the same in every way of delivery. */
static uint32_t partner_of(const router *router, uint32_t index, const operand *froms) {
  const flow_node *node = &router->flow->nodes.at[index];
  for (uint32_t i = router->routes[index].targets; i != NONE; i = router->targets.at[i].next)
    if (needs_proxy(router, node->rank, router->targets.at[i].operand.rank)) return router->targets.at[i].operand.rank;

  const bool pulls = router->way == DELIVER_BY_PULL && node->sources && froms[node->first_source].rank != node->rank;
  return pulls ? froms[node->first_source].rank : router->targets.at[router->routes[index].targets].operand.rank;
}

/* Within a level, each rank begins with its next neighbour, so that no rank is the first partner of all. */
static status add_steps(router *router, const operand *froms, optimised_plan *result) {
  VECTOR(turn) turns = {0};
  uint32_t ranks = router->plan->ranks;
  for (uint32_t node = 0; node < router->flow->nodes.count; node++) {
    if (router->routes[node].targets == NONE) continue;
    uint32_t distance = (partner_of(router, node, froms) + ranks - 1 - router->flow->nodes.at[node].rank) % ranks;
    TRY(VECTOR_PUSH(&router->memory, turns,
                    (turn){.key = pair_key(router->routes[node].level, distance), .node = node}));
  }
  VECTOR_SORT(turns, compare_turns);
  VECTOR_EACH (turn, turns) TRY(add_step(router, turn->node, froms, result));
  return OK;
}

static status find_levels(router *router) {
  const flow *flow = router->flow;
  TRY(ARENA_NEW(&router->memory, router->routes, flow->nodes.count));
  for (uint32_t index = 0; index < flow->nodes.count; index++) {
    const flow_node *node = &flow->nodes.at[index];
    uint32_t level = 0;
    for (uint32_t i = 0; i < node->sources; i++) {
      node_route *source = &router->routes[sources_of(flow, node)[i]];
      level = max_u32(level, 1 + source->level);
      source->readers++;
    }
    router->routes[index] =
        (node_route){.level = level, .targets = NONE, .output = NONE, .overwriter = NONE, .step = NONE};
  }
  return OK;
}

static status route_all(router *router, optimised_plan *result) {
  TRY(start_plan(router, result));
  TRY(index_inputs(router));
  TRY(delay_early_writes(router));
  TRY(find_levels(router));

  /* Outputs come first, since they decide which inputs are overwritten and when. */
  operand *froms;
  TRY(ARENA_NEW(&router->memory, froms, router->flow->sources.count));
  TRY(route_outputs(router));
  TRY(route_sources(router, true, froms));
  TRY(route_sources(router, false, froms));
  return add_steps(router, froms, result);
}

status route(flow *flow, const compile_target *machine, placement where, delivery way, optimised_plan *result) {
  router router = {.flow = flow, .plan = &result->plan, .machine = machine, .where = where, .way = way};
  status outcome = route_all(&router, result);
  arena_free(&router.memory);
  return outcome;
}
