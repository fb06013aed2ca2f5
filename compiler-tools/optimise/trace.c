#include "compiler-tools/optimise/flow.h"
#include "support/map.h"

typedef struct {
  arena memory;
  flow *flow;
  cell_map cells;
  uint32_t *held; /* by cell, the node that it holds, which is on the cell's rank */
  map arrivals;   /* by node and rank, the node's copy on that rank */
} tracer;

static uint32_t *held_in(const tracer *t, const operand *o, uint32_t offset) {
  return &t->held[cell_of(&t->cells, o) + offset];
}

/* Gives the node that stands for a value on a rank. A value crosses to each other rank only once. */
static status bring_to(tracer *t, uint32_t node, uint32_t rank, place where, uint32_t *result) {
  *result = node;
  if (t->flow->nodes.at[node].rank == rank) return OK;

  uint32_t *known;
  TRY(map_slot(&t->memory, &t->arrivals, node, rank, &known));
  if (*known == NONE) {
    flow_node copy = {.rank = rank, .sources = 1, .place = where.rank == rank ? where : place_of_rank(rank)};
    TRY(flow_add(t->flow, copy, &node, known));
  }
  *result = *known;
  return OK;
}

/* A value that a peer has written has no step of its own rank to name in diagnostics, so it takes its first reader. */
static void note_reader(const tracer *t, uint32_t node, place where) {
  flow_node *n = &t->flow->nodes.at[node];
  if (n->rank == where.rank && n->place.step == NONE) n->place = where;
}

static status trace_cell(tracer *t, const step *s, uint32_t offset) {
  const plan *p = t->flow->source;
  uint32_t sources[LIMIT_OPERANDS] = {0}, rank = step_rank(p, s);
  for (uint32_t i = 0; i < s->sources; i++) {
    TRY(bring_to(t, *held_in(t, step_operand(p, s, i), offset), rank, s->place, &sources[i]));
    note_reader(t, sources[i], s->place);
  }

  uint32_t result = sources[0];
  if (s->sources > 1)
    TRY(flow_add(t->flow, (flow_node){.rank = rank, .sources = s->sources, .place = s->place}, sources, &result));

  for (uint32_t i = s->sources; i < step_operand_count(s); i++)
    TRY(bring_to(t, result, step_operand(p, s, i)->rank, s->place, held_in(t, step_operand(p, s, i), offset)));
  return OK;
}

static status add_inputs(tracer *t, uint32_t rank) {
  const operand input = {.rank = rank, .buffer = BUFFER_INPUT};
  for (uint32_t cell = 0; cell < buffer_cells(t->flow->source, rank, BUFFER_INPUT); cell++) {
    flow_node node = {.rank = rank, .cell = cell, .place = place_of_rank(rank)};
    TRY(flow_add(t->flow, node, NULL, held_in(t, &input, cell)));
  }
  return OK;
}

static status add_outputs(tracer *t, uint32_t rank) {
  const plan *p = t->flow->source;
  for (uint32_t cell = 0; cell < buffer_cells(p, rank, BUFFER_OUTPUT); cell++) {
    uint32_t node = *held_in(t, &(operand){.rank = rank, .buffer = BUFFER_OUTPUT}, cell);
    if (node != NONE)
      TRY(VECTOR_PUSH(&t->flow->memory, t->flow->outputs, (flow_output){.rank = rank, .cell = cell, .node = node}));
  }
  return OK;
}

static status trace(tracer *t, const checked_plan *source, placement where) {
  const plan *p = &source->plan;
  TRY(cell_map_build(&t->memory, p, where, &t->cells));
  TRY(ARENA_INDICES(&t->memory, t->held, t->cells.count));
  for (uint32_t rank = 0; rank < p->ranks; rank++) TRY(add_inputs(t, rank));

  for (uint32_t i = 0; i < p->steps.count; i++) {
    const step *s = &p->steps.at[source->order[i]];
    if (!s->sources) continue;
    for (uint32_t k = 0; k < s->cells; k++) TRY(trace_cell(t, s, k));
  }

  /* In a reduce or a gather, only the root's output counts. */
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    if (!collectives[p->collective].to_root || rank == source->outcomes[where].root) TRY(add_outputs(t, rank));
  return flow_prune(t->flow);
}

status flow_trace(const checked_plan *source, placement where, flow *f) {
  *f = (flow){.source = &source->plan, .merged_cells = 1};
  tracer t = {.flow = f};
  status result = trace(&t, source, where);
  arena_free(&t.memory);
  return result;
}
