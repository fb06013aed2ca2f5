#include "compiler-tools/optimise/flow.h"
#include "support/map.h"

typedef struct {
  arena memory;
  flow *flow;
  cell_map cells;
  uint32_t *held; /* by cell, the node that it holds, which is on the cell's rank */
  map arrivals;   /* by node and rank, the node's copy on that rank */
} tracer;

static uint32_t *held_in(const tracer *tracer, const operand *operand, uint32_t offset) {
  return &tracer->held[cell_of(&tracer->cells, operand) + offset];
}

/* Gives the node that stands for a value on a rank. A value crosses to each other rank only once. */
static status bring_to(tracer *tracer, uint32_t node, uint32_t rank, place where, uint32_t *result) {
  *result = node;
  if (tracer->flow->nodes.at[node].rank == rank) return OK;

  uint32_t *known;
  TRY(map_slot(&tracer->memory, &tracer->arrivals, node, rank, &known));
  if (*known == NONE) {
    flow_node copy = {.rank = rank, .sources = 1, .place = where.rank == rank ? where : place_of_rank(rank)};
    TRY(flow_add(tracer->flow, copy, &node, known));
  }
  *result = *known;
  return OK;
}

/* A value that a peer has written has no step of its own rank to name in diagnostics, so it takes its first reader. */
static void note_reader(const tracer *tracer, uint32_t node, place where) {
  flow_node *each_node = &tracer->flow->nodes.at[node];
  if (each_node->rank == where.rank && each_node->place.step == NONE) each_node->place = where;
}

static status trace_cell(tracer *tracer, const step *step, uint32_t offset) {
  const plan *plan = tracer->flow->source;
  uint32_t sources[LIMIT_OPERANDS] = {0}, rank = step_rank(plan, step);
  for (uint32_t i = 0; i < step->sources; i++) {
    TRY(bring_to(tracer, *held_in(tracer, step_operand(plan, step, i), offset), rank, step->place, &sources[i]));
    note_reader(tracer, sources[i], step->place);
  }

  uint32_t result = sources[0];
  if (step->sources > 1)
    TRY(flow_add(tracer->flow, (flow_node){.rank = rank, .sources = step->sources, .place = step->place}, sources,
                 &result));

  for (uint32_t i = step->sources; i < step_operand_count(step); i++)
    TRY(bring_to(tracer, result, step_operand(plan, step, i)->rank, step->place,
                 held_in(tracer, step_operand(plan, step, i), offset)));
  return OK;
}

static status add_inputs(tracer *tracer, uint32_t rank) {
  const operand input = {.rank = rank, .buffer = BUFFER_INPUT};
  for (uint32_t cell = 0; cell < buffer_cells(tracer->flow->source, rank, BUFFER_INPUT); cell++) {
    flow_node node = {.rank = rank, .cell = cell, .place = place_of_rank(rank)};
    TRY(flow_add(tracer->flow, node, NULL, held_in(tracer, &input, cell)));
  }
  return OK;
}

static status add_outputs(tracer *tracer, uint32_t rank) {
  const plan *plan = tracer->flow->source;
  for (uint32_t cell = 0; cell < buffer_cells(plan, rank, BUFFER_OUTPUT); cell++) {
    uint32_t node = *held_in(tracer, &(operand){.rank = rank, .buffer = BUFFER_OUTPUT}, cell);
    if (node != NONE)
      TRY(VECTOR_PUSH(&tracer->flow->memory, tracer->flow->outputs,
                      (flow_output){.rank = rank, .cell = cell, .node = node}));
  }
  return OK;
}

static status trace(tracer *tracer, const checked_plan *source, placement where) {
  const plan *plan = &source->plan;
  TRY(cell_map_build(&tracer->memory, plan, where, &tracer->cells));
  TRY(ARENA_INDICES(&tracer->memory, tracer->held, tracer->cells.count));
  for (uint32_t rank = 0; rank < plan->ranks; rank++) TRY(add_inputs(tracer, rank));

  for (uint32_t i = 0; i < plan->steps.count; i++) {
    const step *step = &plan->steps.at[source->order[i]];
    if (!step->sources) continue;
    for (uint32_t k = 0; k < step->cells; k++) TRY(trace_cell(tracer, step, k));
  }

  /* In a reduce or a gather, only the root's output counts. */
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    if (!collectives[plan->collective].to_root || rank == source->outcomes[where].root) TRY(add_outputs(tracer, rank));
  return flow_prune(tracer->flow);
}

status flow_trace(const checked_plan *source, placement where, flow *traced) {
  *traced = (flow){.source = &source->plan, .merged_cells = 1};
  tracer tracer = {.flow = traced};
  status result = trace(&tracer, source, where);
  arena_free(&tracer.memory);
  return result;
}
