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
static status require_order(walker *w, conflict added) {
  conflict_list *list = &w->flow->conflicts;
  if (added.earlier == NONE) return OK;

  for (uint32_t back = 1; back <= min_u32(list->count, RECENT_CONFLICTS); back++) {
    const conflict *known = &list->at[list->count - back];
    if (known->earlier == added.earlier && known->later == added.later && (known->needs_fence || !added.needs_fence))
      return OK;
  }
  if (reach_nearby(w->graph, &added, WEAK_ANY)) return OK;
  return VECTOR_PUSH(w->work, *list, added);
}

/* Requires an access to follow the cell's last write, and to see it. */
static status follow_writer(walker *w, const cell_state *cell, uint32_t node, operand where, bool writes) {
  if (cell->writer == NONE) return OK;
  /* What a rank's start or end writes needs no fence, and neither does a packet that a poll has seen. */
  bool visible = w->graph->nodes.at[cell->writer].step == NONE || (cell->is_first_packet && cell->was_polled);
  return require_order(w, (conflict){.earlier = cell->writer,
                                     .later = node,
                                     .cell = where,
                                     .earlier_writes = true,
                                     .later_writes = writes,
                                     .needs_fence = !visible});
}

static status add_reader(walker *w, cell_state *cell, uint32_t node, bool writes) {
  if (cell->readers != NONE && w->readers.at[cell->readers].node == node) return OK;
  TRY(VECTOR_PUSH(w->work, w->readers, (reader){.node = node, .next = cell->readers, .writes = writes}));
  cell->readers = w->readers.count - 1;
  return OK;
}

/* Requires a write to follow all accesses since the last one, and makes it the cell's last. */
static status note_write(walker *w, cell_state *cell, uint32_t node, operand where) {
  /* A poll has seen the last write, and this one follows that poll below. */
  if (!cell->was_polled) TRY(follow_writer(w, cell, node, where, true));
  for (uint32_t i = cell->readers; i != NONE; i = w->readers.at[i].next) {
    const reader *access = &w->readers.at[i];
    TRY(require_order(w, (conflict){.earlier = access->node,
                                    .later = node,
                                    .cell = where,
                                    .earlier_writes = access->writes,
                                    .later_writes = true,
                                    .needs_fence = access->writes}));
  }

  *cell = (cell_state){.value = cell->value, .writer = node, .readers = NONE};
  return OK;
}

static cell_state *state_of(const walker *w, const operand *o) { return &w->flow->cells[cell_of(&w->graph->cells, o)]; }

static operand offset_by(const operand *o, uint32_t offset) {
  operand moved = *o;
  moved.cell += offset;
  return moved;
}

static status add_value(walker *w, value added, uint32_t *index) {
  *index = w->flow->values.count;
  return VECTOR_PUSH(w->work, w->flow->values, added);
}

static uint32_t segment_chunk_of(const plan *p, uint32_t cell) { return cell / p->chunk_cells % p->segment_chunks; }

static status add_input(walker *w, uint32_t rank, uint32_t cell, uint32_t *index) {
  value input = {.rank = rank,
                 .cell = cell,
                 .terms = 1,
                 .segment_chunk = segment_chunk_of(w->plan, cell),
                 .fingerprint = scramble(hash_next(rank, cell))};
  return add_value(w, input, index);
}

static status combine(walker *w, uint32_t left, uint32_t right, uint32_t *index) {
  const value *first = &w->flow->values.at[left];
  const value *second = &w->flow->values.at[right];
  value sum = {.left = left,
               .right = right,
               .terms = (uint32_t)min_u64((uint64_t)first->terms + second->terms, NONE),
               .segment_chunk = min_u32(first->segment_chunk, second->segment_chunk),
               .fingerprint = first->fingerprint + second->fingerprint};

  /* The formats take sums of the same terms to be equal. A lowered plan promises the same bits, so its fingerprints
   * also tell how the terms were grouped. */
  if (w->plan->calls == CALLS_BY_CREDITS) sum.fingerprint = scramble(sum.fingerprint);
  return add_value(w, sum, index);
}

static status read_cell(walker *w, const step *s, uint32_t node, operand where, uint32_t *result) {
  cell_state *cell = state_of(w, &where);
  /* A poll waits for a packet's first write by itself, so it needs no other order. */
  if (polls(s, &where) && cell->is_first_packet)
    cell->was_polled = true;
  else
    TRY(follow_writer(w, cell, node, where, false));
  TRY(add_reader(w, cell, node, false));

  *result = cell->value;
  if (*result != NONE) return OK;
  /* The walk goes on with a value that matches no input. */
  w->flow->unwritten_reads++;
  return add_input(w, where.rank, NONE, result);
}

static status write_cell(walker *w, uint32_t node, operand where, uint32_t written) {
  cell_state *cell = state_of(w, &where);
  const value *values = w->flow->values.at;
  bool packet = where.buffer == BUFFER_PACKETS, first = cell->value == NONE;

  /* Writing the same packet again changes nothing that a reader could see, so it conflicts as a read does. */
  if (packet && !first && values[cell->value].fingerprint == values[written].fingerprint) {
    TRY(follow_writer(w, cell, node, where, true));
    return add_reader(w, cell, node, true);
  }

  TRY(note_write(w, cell, node, where));
  cell->value = written;
  cell->is_first_packet = packet && first;
  if (is_user_buffer(where.buffer) && values[written].segment_chunk < segment_chunk_of(w->plan, where.cell))
    w->flow->borrows_short_chunks = true;
  return OK;
}

/* Carries out a step on the cell at `offset` in each of its operands. */
static status move_cell(walker *w, uint32_t index, uint32_t offset) {
  const step *s = &w->plan->steps.at[index];
  uint8_t *marks = (uint8_t *)marks_of(&w->flow->marks, s, index, offset);
  uint32_t node = access_node(w->graph, w->call, index, offset);

  uint32_t result = NONE;
  for (uint32_t i = 0; i < s->sources; i++) {
    operand source = offset_by(step_operand(w->plan, s, i), offset);
    uint32_t read;
    marks[i] = state_of(w, &source)->is_initial ? MARK_RAW_INPUT : 0;
    TRY(read_cell(w, s, node, source, &read));
    if (i == 0)
      result = read;
    else
      TRY(combine(w, result, read, &result));
  }
  bool completes_sum = s->sources > 1 && w->flow->values.at[result].terms == w->plan->ranks;
  marks[s->sources] = completes_sum ? MARK_FULL_SUM : 0;

  for (uint32_t i = s->sources; i < step_operand_count(s); i++)
    TRY(write_cell(w, node, offset_by(step_operand(w->plan, s, i), offset), result));
  return OK;
}

const operand *overlaps_itself(const graph *g, const step *s) {
  if (s->cells <= 1) return NULL;
  for (uint32_t destination = s->sources; destination < step_operand_count(s); destination++) {
    const operand *written = step_operand(g->plan, s, destination);
    uint32_t start = cell_of(&g->cells, written);
    for (uint32_t i = 0; i < destination; i++) {
      uint32_t other = cell_of(&g->cells, step_operand(g->plan, s, i));
      if (start != other && start < other + s->cells && other < start + s->cells) return written;
    }
  }
  return NULL;
}

static void check_own_overlap(const walker *w, const step *s) {
  const operand *written = overlaps_itself(w->graph, s);
  if (written)
    report_error(w->out, FAULT_RACE, s->place,
                 "%s writes from %s on, which overlaps another of its operands without being the same range",
                 place_name(w->plan->dialect, s->place).text, chunk_name(w->plan, written->buffer, written->cell).text);
}

/* Every call has user buffers of its own, which count as written by the rank's start. Scratch loses its values, but
 * keeps its last accesses, so that races between calls show. */
static status start_call(walker *w, uint32_t rank) {
  uint32_t start = w->graph->starts[(size_t)w->call * w->plan->ranks + rank];
  /* The input comes last, since in place it shares cells with the output. */
  for (buffer_kind buffer = BUFFER_KINDS; buffer--;) {
    cell_state *cells = state_of(w, &(operand){.rank = rank, .buffer = buffer});
    for (uint32_t k = 0; k < buffer_cells(w->plan, rank, buffer); k++) {
      if (is_user_buffer(buffer) || w->call < w->plan->scratch_copies)
        cells[k] = (cell_state){.writer = is_user_buffer(buffer) ? start : NONE, .readers = NONE};
      cells[k].value = NONE;
      cells[k].is_initial = buffer == BUFFER_INPUT;
      if (cells[k].is_initial) TRY(add_input(w, rank, k, &cells[k].value));
    }
  }
  return OK;
}

/* A rank's end hands the user buffers back to the caller, so it counts as a write to them. In a lowered plan it also
 * frees the scratch for other plans. */
static status end_call(walker *w, uint32_t rank) {
  uint32_t end = w->graph->ends[(size_t)w->call * w->plan->ranks + rank];
  for (buffer_kind buffer = 0; buffer < BUFFER_KINDS; buffer++) {
    if (!is_user_buffer(buffer) && w->plan->calls != CALLS_BY_CREDITS) break;
    for (uint32_t k = 0; k < buffer_cells(w->plan, rank, buffer); k++) {
      operand where = {.rank = rank, .cell = k, .buffer = buffer};
      cell_state *cell = state_of(w, &where);
      uint32_t last_writer = cell->writer;
      TRY(note_write(w, cell, end, where));
      if (is_user_buffer(buffer)) cell->writer = last_writer; /* diagnostics name the step that wrote last */
    }
  }
  return OK;
}

static status make_room_for_marks(walker *w) {
  step_marks *marks = &w->flow->marks;
  size_t count = 0;
  TRY(ARENA_NEW(w->work, marks->first, w->plan->steps.count));
  for (uint32_t i = 0; i < w->plan->steps.count; i++) {
    marks->first[i] = count;
    count += (size_t)w->plan->steps.at[i].cells * (w->plan->steps.at[i].sources + 1U);
  }
  return ARENA_NEW(w->work, marks->at, count);
}

/* Estimates a step's cost to the verifier. Each access may start a short search, and the operands of a step with
 * several cells are compared in pairs. */
static uint64_t work_of(const step *s) {
  enum { WORK_OF_AN_ACCESS = 8 };
  return 1 + step_operand_count(s) * ((uint64_t)s->cells * WORK_OF_AN_ACCESS + (s->cells > 1 ? s->destinations : 0));
}

static status walk_call(walker *w) {
  const plan *p = w->plan;
  cell_state **copy = &w->copies[w->call % p->scratch_copies];
  TRY(work_spend(w->graph->cells.count));
  if (!*copy) TRY(ARENA_NEW(w->work, *copy, w->graph->cells.count));
  w->flow->cells = *copy;
  w->flow->values.count = 0;

  for (uint32_t rank = 0; rank < p->ranks; rank++) TRY(start_call(w, rank));
  for (uint32_t i = 0; i < p->steps.count; i++) {
    uint32_t index = w->graph->order[i];
    progress_count("proving", i, p->steps.count);
    TRY(work_spend(work_of(&p->steps.at[index])));
    check_own_overlap(w, &p->steps.at[index]);
    for (uint32_t k = 0; k < p->steps.at[index].cells; k++) TRY(move_cell(w, index, k));
  }
  for (uint32_t rank = 0; rank < p->ranks; rank++) TRY(end_call(w, rank));
  return OK;
}

status dataflow_run(arena *work, const graph *g, dataflow *flow, diagnostics *out) {
  *flow = (dataflow){0};
  walker w = {.work = work, .graph = g, .plan = g->plan, .flow = flow, .out = out};
  TRY(make_room_for_marks(&w));
  TRY(VECTOR_RESERVE(work, w.readers, g->cells.count + 1));

  for (w.call = 0; w.call < g->calls; w.call++) TRY(walk_call(&w));
  return reach_remove_ordered(g, &flow->conflicts, WEAK_ANY);
}
