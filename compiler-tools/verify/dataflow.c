#include "compiler-tools/verify/dataflow.h"

#include "compiler-tools/verify/schedule.h"
#include "support/progress.h"

/* A new conflict is compared with so many of the latest, which catches the repeats among one step's cells. */
enum { RECENT_CONFLICTS = 4 };

/* An access since a cell's last write, which the next write must follow. A cell's readers form a linked list. */
typedef struct {
  uint32_t node, next;
  bool writes; /* it wrote the same packet again */
} reader;

typedef struct {
  arena *work;
  const graph *graph;
  const plan *plan;
  dataflow *flow;
  diagnostics *out;
  uint32_t call;
  cell_state *copies[2]; /* of all cells; calls take turns */
  VECTOR(reader) readers;
} walker;

/* Lists a conflict, unless a short search shows that the graph orders it. The list is searched fully at the end. */
static status require_order(walker *walker, conflict added) {
  conflict_list *list = &walker->flow->conflicts;
  if (added.earlier == NONE) return OK;

  for (uint32_t back = 1; back <= min_u32(list->count, RECENT_CONFLICTS); back++) {
    const conflict *known = &list->at[list->count - back];
    if (known->earlier == added.earlier && known->later == added.later && (known->needs_fence || !added.needs_fence))
      return OK;
  }
  if (reach_nearby(walker->graph, &added, WEAK_ANY)) return OK;
  return VECTOR_PUSH(walker->work, *list, added);
}

/* Requires an access to follow the cell's last write, and to see it. */
static status follow_writer(walker *walker, const cell_state *cell, uint32_t node, operand where, bool writes) {
  if (cell->writer == NONE) return OK;
  /* What a rank's start or end writes needs no fence, and neither does a packet that a poll has seen. */
  bool visible = walker->graph->nodes.at[cell->writer].step == NONE || (cell->is_first_packet && cell->was_polled);
  return require_order(walker, (conflict){.earlier = cell->writer,
                                          .later = node,
                                          .cell = where,
                                          .earlier_writes = true,
                                          .later_writes = writes,
                                          .needs_fence = !visible});
}

static status add_reader(walker *walker, cell_state *cell, uint32_t node, bool writes) {
  if (cell->readers != NONE && walker->readers.at[cell->readers].node == node) return OK;
  TRY(VECTOR_PUSH(walker->work, walker->readers, (reader){.node = node, .next = cell->readers, .writes = writes}));
  cell->readers = walker->readers.count - 1;
  return OK;
}

/* Requires a write to follow all accesses since the last one, and makes it the cell's last. */
static status note_write(walker *walker, cell_state *cell, uint32_t node, operand where) {
  /* A poll has seen the last write, and this one follows that poll below. */
  if (!cell->was_polled) TRY(follow_writer(walker, cell, node, where, true));
  for (uint32_t i = cell->readers; i != NONE; i = walker->readers.at[i].next) {
    const reader *access = &walker->readers.at[i];
    TRY(require_order(walker, (conflict){.earlier = access->node,
                                         .later = node,
                                         .cell = where,
                                         .earlier_writes = access->writes,
                                         .later_writes = true,
                                         .needs_fence = access->writes}));
  }

  *cell = (cell_state){.value = cell->value, .writer = node, .readers = NONE};
  return OK;
}

static cell_state *state_of(const walker *walker, const operand *operand) {
  return &walker->flow->cells[cell_of(&walker->graph->cells, operand)];
}

static operand offset_by(const operand *each_operand, uint32_t offset) {
  operand moved = *each_operand;
  moved.cell += offset;
  return moved;
}

static status add_value(walker *walker, value added, uint32_t *index) {
  *index = walker->flow->values.count;
  return VECTOR_PUSH(walker->work, walker->flow->values, added);
}

static uint32_t segment_chunk_of(const plan *plan, uint32_t cell) {
  return cell / plan->chunk_cells % plan->segment_chunks;
}

static status add_input(walker *walker, uint32_t rank, uint32_t cell, uint32_t *index) {
  value input = {.rank = rank,
                 .cell = cell,
                 .terms = 1,
                 .segment_chunk = segment_chunk_of(walker->plan, cell),
                 .fingerprint = scramble(hash_next(rank, cell))};
  return add_value(walker, input, index);
}

static status combine(walker *walker, uint32_t left, uint32_t right, uint32_t *index) {
  const value *first = &walker->flow->values.at[left];
  const value *second = &walker->flow->values.at[right];
  value sum = {.left = left,
               .right = right,
               .terms = (uint32_t)min_u64((uint64_t)first->terms + second->terms, NONE),
               .segment_chunk = min_u32(first->segment_chunk, second->segment_chunk),
               .fingerprint = first->fingerprint + second->fingerprint};

  /* The formats take sums of the same terms to be equal. A lowered plan promises the same bits, so its fingerprints
   * also tell how the terms were grouped. */
  if (walker->plan->calls == CALLS_BY_CREDITS) sum.fingerprint = scramble(sum.fingerprint);
  return add_value(walker, sum, index);
}

static status read_cell(walker *walker, const step *step, uint32_t node, operand where, uint32_t *result) {
  cell_state *cell = state_of(walker, &where);
  /* A poll waits for a packet's first write by itself, so it needs no other order. */
  if (polls(step, &where) && cell->is_first_packet)
    cell->was_polled = true;
  else
    TRY(follow_writer(walker, cell, node, where, false));
  TRY(add_reader(walker, cell, node, false));

  *result = cell->value;
  if (*result != NONE) return OK;
  /* The walk goes on with a value that matches no input. */
  walker->flow->unwritten_reads++;
  return add_input(walker, where.rank, NONE, result);
}

static status write_cell(walker *walker, uint32_t node, operand where, uint32_t written) {
  cell_state *cell = state_of(walker, &where);
  const value *values = walker->flow->values.at;
  bool packet = where.buffer == BUFFER_PACKETS, first = cell->value == NONE;

  /* Writing the same packet again changes nothing that a reader could see, so it conflicts as a read does. */
  if (packet && !first && values[cell->value].fingerprint == values[written].fingerprint) {
    TRY(follow_writer(walker, cell, node, where, true));
    return add_reader(walker, cell, node, true);
  }

  TRY(note_write(walker, cell, node, where));
  cell->value = written;
  cell->is_first_packet = packet && first;
  if (is_user_buffer(where.buffer) && values[written].segment_chunk < segment_chunk_of(walker->plan, where.cell))
    walker->flow->borrows_short_chunks = true;
  return OK;
}

/* Whether a destination is the step's only source, under either name that it has in place. Such a copy changes nothing,
 * and counts as a read. That does not hold where calls share memory: MSCCL++ counts it as a write, and in a lowered
 * plan it may scale the data. */
static bool copies_onto_itself(const walker *walker, const step *step, const operand *destination) {
  return walker->plan->calls == CALLS_PRIVATE && step->sources == 1 && destination->buffer != BUFFER_PACKETS &&
         state_of(walker, destination) == state_of(walker, step_operand(walker->plan, step, 0));
}

/* Carries out a step on the cell at `offset` in each of its operands. */
static status move_cell(walker *walker, uint32_t index, uint32_t offset) {
  const step *step = &walker->plan->steps.at[index];
  uint8_t *marks = (uint8_t *)marks_of(&walker->flow->marks, step, index, offset);
  uint32_t node = access_node(walker->graph, walker->call, index, offset);

  uint32_t result = NONE;
  for (uint32_t i = 0; i < step->sources; i++) {
    operand source = offset_by(step_operand(walker->plan, step, i), offset);
    uint32_t read;
    marks[i] = state_of(walker, &source)->is_initial ? MARK_RAW_INPUT : 0;
    TRY(read_cell(walker, step, node, source, &read));
    if (i == 0)
      result = read;
    else
      TRY(combine(walker, result, read, &result));
  }
  bool completes_sum = step->sources > 1 && walker->flow->values.at[result].terms == walker->plan->ranks;
  marks[step->sources] = completes_sum ? MARK_FULL_SUM : 0;

  for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
    const operand *destination = step_operand(walker->plan, step, i);
    if (!copies_onto_itself(walker, step, destination))
      TRY(write_cell(walker, node, offset_by(destination, offset), result));
  }
  return OK;
}

const operand *overlaps_itself(const graph *graph, const step *step) {
  if (step->cells <= 1) return NULL;
  for (uint32_t destination = step->sources; destination < step_operand_count(step); destination++) {
    const operand *written = step_operand(graph->plan, step, destination);
    uint32_t start = cell_of(&graph->cells, written);
    for (uint32_t i = 0; i < destination; i++) {
      uint32_t other = cell_of(&graph->cells, step_operand(graph->plan, step, i));
      if (start != other && start < other + step->cells && other < start + step->cells) return written;
    }
  }
  return NULL;
}

static void check_own_overlap(const walker *walker, const step *step) {
  const operand *written = overlaps_itself(walker->graph, step);
  if (written)
    report_error(walker->out, FAULT_RACE, step->place,
                 "%s writes from %s on, which overlaps another of its operands without being the same range",
                 place_name(walker->plan->dialect, step->place).text,
                 chunk_name(walker->plan, written->buffer, written->cell).text);
}

/* Every call has user buffers of its own, which count as written by the rank's start. Scratch loses its values, but
 * keeps its last accesses, so that races between calls show. */
static status start_call(walker *walker, uint32_t rank) {
  uint32_t start = walker->graph->starts[(size_t)walker->call * walker->plan->ranks + rank];
  /* The input comes last, since in place it shares cells with the output. */
  for (buffer_kind buffer = BUFFER_KINDS; buffer--;) {
    cell_state *cells = state_of(walker, &(operand){.rank = rank, .buffer = buffer});
    for (uint32_t k = 0; k < buffer_cells(walker->plan, rank, buffer); k++) {
      if (is_user_buffer(buffer) || walker->call < walker->plan->scratch_copies)
        cells[k] = (cell_state){.writer = is_user_buffer(buffer) ? start : NONE, .readers = NONE};
      cells[k].value = NONE;
      cells[k].is_initial = buffer == BUFFER_INPUT;
      if (cells[k].is_initial) TRY(add_input(walker, rank, k, &cells[k].value));
    }
  }
  return OK;
}

/* A rank's end hands the user buffers back to the caller, so it counts as a write to them. In a lowered plan it also
 * frees the scratch for other plans. */
static status end_call(walker *walker, uint32_t rank) {
  uint32_t end = walker->graph->ends[(size_t)walker->call * walker->plan->ranks + rank];
  for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) {
    if (!is_user_buffer(buffer) && walker->plan->calls != CALLS_BY_CREDITS) break;
    for (uint32_t k = 0; k < buffer_cells(walker->plan, rank, buffer); k++) {
      operand where = {.rank = rank, .cell = k, .buffer = buffer};
      cell_state *cell = state_of(walker, &where);
      uint32_t last_writer = cell->writer;
      TRY(note_write(walker, cell, end, where));
      if (is_user_buffer(buffer)) cell->writer = last_writer; /* diagnostics name the step that wrote last */
    }
  }
  return OK;
}

status make_room_for_marks(arena *work, const plan *plan, step_marks *marks) {
  size_t count = 0;
  TRY(ARENA_NEW(work, marks->first, plan->steps.count));
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    marks->first[i] = count;
    count += (size_t)plan->steps.at[i].cells * (plan->steps.at[i].sources + 1U);
  }
  return ARENA_NEW(work, marks->at, count);
}

/* Estimates a step's cost to the verifier. Each access may start a short search, and the operands of a step with
 * several cells are compared in pairs. */
static uint64_t work_of(const step *step) {
  enum { WORK_OF_AN_ACCESS = 8 };
  return 1 + step_operand_count(step) *
                 ((uint64_t)step->cells * WORK_OF_AN_ACCESS + (step->cells > 1 ? step->destinations : 0));
}

static status walk_call(walker *walker) {
  const plan *plan = walker->plan;
  cell_state **copy = &walker->copies[walker->call % plan->scratch_copies];
  TRY(work_spend(walker->graph->cells.count));
  if (!*copy) TRY(ARENA_NEW(walker->work, *copy, walker->graph->cells.count));
  walker->flow->cells = *copy;
  walker->flow->values.count = 0;

  for (uint32_t rank = 0; rank < plan->ranks; rank++) TRY(start_call(walker, rank));
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    uint32_t index = walker->graph->order[i];
    progress_count("proving", i, plan->steps.count);
    TRY(work_spend(work_of(&plan->steps.at[index])));
    check_own_overlap(walker, &plan->steps.at[index]);
    for (uint32_t k = 0; k < plan->steps.at[index].cells; k++) TRY(move_cell(walker, index, k));
  }
  for (uint32_t rank = 0; rank < plan->ranks; rank++) TRY(end_call(walker, rank));
  return OK;
}

status dataflow_run(arena *work, const graph *graph, dataflow *flow, diagnostics *out) {
  *flow = (dataflow){0};
  walker walker = {.work = work, .graph = graph, .plan = graph->plan, .flow = flow, .out = out};
  TRY(make_room_for_marks(work, graph->plan, &flow->marks));
  TRY(VECTOR_RESERVE(work, walker.readers, graph->cells.count + 1));

  for (walker.call = 0; walker.call < graph->calls; walker.call++) TRY(walk_call(&walker));
  return reach_remove_ordered(graph, &flow->conflicts, WEAK_ANY);
}
