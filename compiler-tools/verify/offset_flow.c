#include "compiler-tools/verify/offset_flow.h"

#include "compiler-tools/verify/offset_reach.h"

/* The copy of a node that touches a cell. Its offset starts at the cell's owner. */
typedef struct {
  uint32_t node, offset;
} access;

/* A read since a cell's last write. Those of one cell form a linked list. */
typedef struct {
  access by;
  uint32_t next;
} listed_read;

typedef struct {
  access writer;   /* its node is NONE before the first write */
  uint32_t reads;  /* the head of the list, or NONE */
  bool is_initial; /* it still holds the rank's own input */
} cell_accesses;

typedef struct {
  arena *work;
  const graph *graph;
  const plan *plan;
  dataflow *flow;
  offset_values *values;
  diagnostics *out;
  wait_log waits;
  uint32_t call;
  cell_accesses *copies; /* of all cells, once for each copy of scratch */
  cell_accesses *cells;  /* those of the present call */
  VECTOR(listed_read) reads;
} walker;

/* ---- The order of accesses. */

static cell_accesses *accesses_of(const walker *self, const operand *where) {
  return &self->cells[cell_of(&self->graph->cells, where)];
}

static access access_to(const walker *self, const operand *where, uint32_t node) {
  return (access){.node = node, .offset = grid_opposite(self->plan->grid, where->rank)};
}

/* Lists a conflict between an earlier access and one by `node`, unless the waits so far order it. */
static status require_order(walker *self, access earlier, uint32_t node, conflict added) {
  added.earlier = earlier.node;
  added.later = node;
  added.offset = (uint16_t)grid_add(self->plan->grid, earlier.offset, added.cell.rank);

  bool is_ordered;
  TRY(wait_log_orders(&self->waits, &added, &is_ordered));
  return is_ordered ? OK : VECTOR_PUSH(self->work, self->flow->conflicts, added);
}

/* What a rank's start or end writes needs no fence. */
static status follow_writer(walker *self, const operand *where, uint32_t node, bool writes) {
  const access writer = accesses_of(self, where)->writer;
  if (writer.node == NONE) return OK;

  const bool needs_fence = self->graph->nodes.at[writer.node].step != NONE;
  return require_order(
      self, writer, node,
      (conflict){.cell = *where, .earlier_writes = true, .later_writes = writes, .needs_fence = needs_fence});
}

static status note_read(walker *self, const operand *where, uint32_t node) {
  cell_accesses *cell = accesses_of(self, where);
  TRY(follow_writer(self, where, node, false));
  TRY(VECTOR_PUSH(self->work, self->reads, (listed_read){.by = access_to(self, where, node), .next = cell->reads}));
  cell->reads = self->reads.count - 1;
  return OK;
}

static status note_write(walker *self, const operand *where, uint32_t node) {
  cell_accesses *cell = accesses_of(self, where);
  TRY(follow_writer(self, where, node, true));
  for (uint32_t i = cell->reads; i != NONE; i = self->reads.at[i].next)
    TRY(require_order(self, self->reads.at[i].by, node, (conflict){.cell = *where, .later_writes = true}));

  *cell = (cell_accesses){.writer = access_to(self, where, node), .reads = NONE};
  return OK;
}

/* ---- Values. */

static value_copy *held_in(const walker *self, const operand *where) {
  return &self->values->held[cell_of(&self->graph->cells, where)];
}

static status add_value(walker *self, relative_value added, value_copy *own) {
  *own = (value_copy){.index = self->values->values.count};
  return VECTOR_PUSH(self->work, self->values->values, added);
}

static status combine(walker *self, value_copy left, value_copy right, value_copy *sum) {
  const relative_value *all = self->values->values.at;
  const uint32_t share = share_of(self->plan->grid, self->values, left);
  const relative_value made = {.left = left,
                               .right = right,
                               .terms =
                                   (uint32_t)min_u64((uint64_t)all[left.index].terms + all[right.index].terms, NONE),
                               .share = share == share_of(self->plan->grid, self->values, right) ? share : NONE};
  return add_value(self, made, sum);
}

static status read_value(walker *self, const step *step, const operand *source, value_copy *read) {
  *read = *held_in(self, source);
  read->maker = grid_add(self->plan->grid, read->maker, source->rank);
  if (read->index != NONE) return OK;

  report_error(self->out, FAULT_UNINITIALIZED, step->place, "%s reads %s, which nothing has written in this call",
               place_name(self->plan->dialect, step->place).text,
               chunk_name(self->plan, source->buffer, source->cell).text);
  return add_value(self, (relative_value){.terms = 1, .share = NONE}, read);
}

static void write_value(walker *self, const operand *destination, value_copy written) {
  const plan *plan = self->plan;
  written.maker = grid_subtract(plan->grid, written.maker, destination->rank);
  *held_in(self, destination) = written;

  /* Where the shares are the chunks of one segment, the last ones may be short, and any offset names them on some
   * rank. */
  const bool may_be_short = is_user_buffer(destination->buffer) && plan->segment_chunks > 1;
  if (may_be_short && share_of(plan->grid, self->values, written) != destination->cell)
    self->flow->borrows_short_chunks = true;
}

/* ---- The walk. */

static status walk_move(walker *self, uint32_t index) {
  const step *step = &self->plan->steps.at[index];
  const uint32_t node = access_node(self->graph, self->call, index, 0);
  uint8_t *marks = self->flow->marks.at + self->flow->marks.first[index];

  value_copy result = {0};
  for (uint32_t i = 0; i < step->sources; i++) {
    const operand *source = step_operand(self->plan, step, i);
    marks[i] = accesses_of(self, source)->is_initial ? MARK_RAW_INPUT : 0;
    TRY(note_read(self, source, node));

    value_copy read;
    TRY(read_value(self, step, source, &read));
    if (i == 0)
      result = read;
    else
      TRY(combine(self, result, read, &result));
  }
  const bool completes_sum = step->sources > 1 && self->values->values.at[result.index].terms == self->plan->ranks;
  marks[step->sources] = completes_sum ? MARK_FULL_SUM : 0;

  for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
    TRY(note_write(self, step_operand(self->plan, step, i), node));
    write_value(self, step_operand(self->plan, step, i), result);
  }
  return OK;
}

/* The start writes the user buffers. Scratch loses its values, and keeps the accesses of earlier calls. */
static status start_buffer(walker *self, buffer_kind buffer) {
  const access writer = {.node = is_user_buffer(buffer) ? self->graph->starts[self->call] : NONE};
  const bool is_fresh = is_user_buffer(buffer) || self->call < self->plan->scratch_copies;

  for (uint32_t k = 0; k < buffer_cells(self->plan, 0, buffer); k++) {
    const operand where = {.cell = k, .buffer = buffer};
    if (is_fresh)
      *accesses_of(self, &where) =
          (cell_accesses){.writer = writer, .reads = NONE, .is_initial = buffer == BUFFER_INPUT};
    *held_in(self, &where) = (value_copy){.index = NONE};
    if (buffer == BUFFER_INPUT) TRY(add_value(self, (relative_value){.terms = 1, .share = k}, held_in(self, &where)));
  }
  return OK;
}

/* The end hands the user buffers back, and in a lowered plan the scratch too, so it counts as a write to them. */
static status end_buffer(walker *self, buffer_kind buffer) {
  if (!is_user_buffer(buffer) && self->plan->calls != CALLS_BY_CREDITS) return OK;
  for (uint32_t k = 0; k < buffer_cells(self->plan, 0, buffer); k++)
    TRY(note_write(self, &(operand){.cell = k, .buffer = buffer}, self->graph->ends[self->call]));
  return OK;
}

static status walk_call(walker *self) {
  const plan *plan = self->plan;
  self->cells = self->copies + (size_t)(self->call % plan->scratch_copies) * self->graph->cells.count;
  self->values->values.count = 0;

  /* The input comes last, since in place it shares cells with the output. */
  for (buffer_kind buffer = BUFFER_KINDS; buffer--;) TRY(start_buffer(self, buffer));
  for (uint32_t i = 0; i < plan->steps.count; i++)
    if (plan->steps.at[self->graph->order[i]].cells) TRY(walk_move(self, self->graph->order[i]));
  for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) TRY(end_buffer(self, buffer));
  return OK;
}

static status walk_calls(walker *self) {
  const plan *plan = self->plan;
  TRY(make_room_for_marks(self->work, plan, &self->flow->marks));
  TRY(ARENA_NEW(self->work, self->values->held, self->graph->cells.count));
  TRY(ARENA_NEW(self->work, self->copies, (size_t)plan->scratch_copies * self->graph->cells.count));
  TRY(VECTOR_RESERVE(self->work, self->reads, self->graph->cells.count + 1));
  TRY(VECTOR_RESERVE(self->work, self->values->values, self->graph->cells.count + 1));
  for (self->call = 0; self->call < self->graph->calls; self->call++) TRY(walk_call(self));
  return OK;
}

status offset_flow_run(arena *work, const graph *graph, dataflow *flow, offset_values *values, diagnostics *out) {
  *flow = (dataflow){0};
  *values = (offset_values){0};
  walker self = {.work = work,
                 .graph = graph,
                 .plan = graph->plan,
                 .flow = flow,
                 .values = values,
                 .out = out,
                 .waits = {.graph = graph}};
  status result = walk_calls(&self);
  arena_free(&self.waits.memory);
  return result;
}
