#include "compiler-tools/verify/result.h"

#include <stdlib.h>
#include <string.h>

enum { ALL_RANKS = NONE, MAX_TERMS_SHOWN = 6 };

typedef struct {
  arena memory;
  const graph *graph;
  const plan *plan;
  const dataflow *flow;
  diagnostics *out;
  uint32_t *summed_cell; /* by value: the input cell whose full sum it was found to be */
  uint32_t *seen, stamp; /* by rank: it has a term in the sum at hand if its entry equals `stamp` */
  index_vector stack;
  VECTOR(term) terms; /* of the value last expanded, with cells in place of segments */
  uint64_t expanded;  /* terms listed so far, which have a limit */
  placement where;
  const bool *excused; /* by cell, or NULL */
  uint32_t source;     /* the root, or for sendrecv the sender of the rank at hand */
  history history;     /* built for the first fault */
  blamer blamer;
  VECTOR(term) wanted; /* what the cell at hand should hold */
} checker;

static const cell_state *final_state(const checker *c, uint32_t rank, buffer_kind buffer, uint32_t cell) {
  return &c->flow->cells[cell_of(&c->graph->cells, &(operand){.rank = rank, .cell = cell, .buffer = buffer})];
}

/* Lists the first `most` terms of a value, in the order in which they are combined. */
static status expand(checker *c, uint32_t index, uint32_t most) {
  c->terms.count = c->stack.count = 0;
  if (index != NONE) TRY(VECTOR_PUSH(&c->memory, c->stack, index));
  while (c->stack.count && c->terms.count < most) {
    const value *v = &c->flow->values.at[c->stack.at[--c->stack.count]];
    if (v->terms == 1) {
      TRY(VECTOR_PUSH(&c->memory, c->terms, (term){v->rank, v->cell}));
    } else {
      TRY(VECTOR_PUSH(&c->memory, c->stack, v->right));
      TRY(VECTOR_PUSH(&c->memory, c->stack, v->left));
    }
  }
  return OK;
}

/* Whether a value with as many terms as there are ranks has the given cell of each rank's input once. */
static status is_full_sum(checker *c, uint32_t index, uint32_t cell, bool *fits) {
  /* Many outputs hold copies of one sum, which is expanded only once. */
  *fits = true;
  if (c->summed_cell[index] == cell) return OK;

  TRY(expand(c, index, NONE));
  c->stamp++;
  VECTOR_EACH (t, c->terms) {
    if (t->segment != cell || c->seen[t->rank] == c->stamp) *fits = false;
    c->seen[t->rank] = c->stamp;
  }
  if (*fits) c->summed_cell[index] = cell;
  return OK;
}

/* Whether a value is the wanted cell of one rank's input or, for ALL_RANKS, the sum of that cell over all ranks. */
static status holds(checker *c, uint32_t index, term wanted, bool *fits) {
  *fits = false;
  if (index == NONE) return OK;

  const value *held = &c->flow->values.at[index];
  if (wanted.rank != ALL_RANKS) {
    *fits = held->terms == 1 && held->rank == wanted.rank && held->cell == wanted.segment;
    return OK;
  }
  return held->terms == c->plan->ranks ? is_full_sum(c, index, wanted.segment, fits) : OK;
}

static phrase term_name(const plan *p, term t) {
  if (t.rank != ALL_RANKS) return input_name(p, t);
  return phrase_of("the sum of %s over all %u ranks", chunk_name(p, BUFFER_INPUT, t.segment).text, p->ranks);
}

/* Spells out a sum of `count` terms, of which the first `known` are given. */
static phrase sum_name(const plan *p, const term *terms, uint32_t known, uint32_t count) {
  phrase text = phrase_of("%s", count ? "" : "nothing");
  for (uint32_t i = 0; terms && i < min_u32(known, MAX_TERMS_SHOWN); i++)
    text = phrase_of("%s%s%s", text.text, i ? " + " : "", term_name(p, terms[i]).text);
  return count > MAX_TERMS_SHOWN ? phrase_of("%s + ... (%u terms)", text.text, count) : text;
}

static place last_write(const checker *c, const cell_state *cell) {
  uint32_t index = c->graph->nodes.at[cell->writer].step;
  return index == NONE ? c->plan->place : c->plan->steps.at[index].place;
}

static bool is_excused(const checker *c, uint32_t rank, buffer_kind buffer, uint32_t cell) {
  return c->excused && c->excused[final_state(c, rank, buffer, cell) - c->flow->cells];
}

/* Finds the step to blame for a cell that does not hold the terms in c->wanted. */
static status blame_cell(checker *c, operand cell, blame *cause) {
  if (!c->history.plan) TRY(history_build(&c->memory, c->plan, c->graph->order, c->where, &c->history));
  uint32_t last = last_event(&c->history, cell.rank, cell.buffer, cell.cell);
  TRY(find_blame(&c->blamer, last, c->wanted.at, c->wanted.count, cause));
  if (cell.buffer == BUFFER_INPUT)
    *cause = (blame){.step = c->history.events.at[last].step, .reason = {"writes over the input"}};
  return OK;
}

static const char *help_for(const checker *c, operand cell, const blame *cause) {
  if (cell.buffer == BUFFER_INPUT) return "an out-of-place plan must leave its input as it found it";
  if (cause->step != NONE) return NULL;
  if (c->where == IN_PLACE) return "no step writes this chunk";
  return "no step writes this chunk, and out of place the input is another buffer";
}

/* Reports a cell that does not hold the terms in c->wanted, which `should` puts into words. */
static status report_wrong(checker *c, operand cell, phrase should, severity level) {
  const plan *p = c->plan;
  if (c->out->only_counts) {
    report(c->out, level, FAULT_POSTCONDITION, NOWHERE, "%s", "");
    return OK;
  }

  blame cause;
  TRY(blame_cell(c, cell, &cause));
  uint32_t held = final_state(c, cell.rank, cell.buffer, cell.cell)->value;
  TRY(expand(c, held, MAX_TERMS_SHOWN));
  phrase holding = sum_name(p, c->terms.at, c->terms.count, held == NONE ? 0 : c->flow->values.at[held].terms);

  place where = place_of_rank(cell.rank);
  where.line = p->place.line;
  if (cause.step != NONE) where = p->steps.at[cause.step].place;
  diagnostic *entry =
      report(c->out, level, FAULT_POSTCONDITION, where, "%s of rank %u ends up holding %s, but should hold %s",
             chunk_name(p, cell.buffer, cell.cell).text, cell.rank, holding.text, should.text);

  if (cause.step != NONE)
    add_remark(c->out, entry, where, phrase_of("%s %s", place_name(p->dialect, where).text, cause.reason.text).text);
  for (uint32_t i = 0; i < cause.carrier_count; i++) {
    place carrier = p->steps.at[cause.carriers[i]].place;
    add_remark(c->out, entry, carrier, phrase_of("having got it from %s", place_name(p->dialect, carrier).text).text);
  }
  add_help(c->out, entry, help_for(c, cell, &cause));
  return OK;
}

/* Reports a cell for which `holds` is false. */
static status report_unlike(checker *c, operand cell, term wanted, severity level) {
  if (has_heard_enough(c->out, level, FAULT_POSTCONDITION)) return OK;

  c->wanted.count = 0;
  if (wanted.rank == ALL_RANKS) {
    for (uint32_t rank = 0; rank < c->plan->ranks; rank++)
      TRY(VECTOR_PUSH(&c->memory, c->wanted, (term){rank, wanted.segment}));
  } else {
    TRY(VECTOR_PUSH(&c->memory, c->wanted, wanted));
  }
  return report_wrong(c, cell, term_name(c->plan, wanted), level);
}

/* What the collective puts into a cell of a rank's output. `source` is the root, or for sendrecv the rank's sender. */
static term wanted_at(const plan *p, uint32_t rank, uint32_t cell, uint32_t source) {
  const collective_shape *shape = &collectives[p->collective];
  uint32_t segment_cells = p->segment_chunks * p->chunk_cells;
  term wanted = {.rank = source, .segment = cell % segment_cells};
  if (shape->reduces)
    wanted.rank = ALL_RANKS;
  else if (shape->wide_output)
    wanted.rank = cell / segment_cells;
  if (shape->wide_input) wanted.segment += rank * segment_cells;
  return wanted;
}

static bool belongs(const void *context, uint32_t rank, uint32_t cell, term held) {
  const checker *c = context;
  if (c->plan->collective == COLLECTIVE_CUSTOM || c->plan->collective == COLLECTIVE_SENDRECV) return true;
  term wanted = wanted_at(c->plan, rank, cell, c->source);
  return wanted.segment == held.segment && (wanted.rank == ALL_RANKS || wanted.rank == held.rank);
}

/* Counts the wrong cells of a rank's output and, unless `quietly`, reports them. */
static status check_rank(checker *c, uint32_t rank, uint32_t source, bool quietly, uint32_t *wrong) {
  *wrong = 0;
  c->source = source;
  for (uint32_t cell = 0; cell < buffer_cells(c->plan, rank, BUFFER_OUTPUT); cell++) {
    term wanted = wanted_at(c->plan, rank, cell, source);
    bool fits = is_excused(c, rank, BUFFER_OUTPUT, cell);
    if (!fits) TRY(holds(c, final_state(c, rank, BUFFER_OUTPUT, cell)->value, wanted, &fits));
    if (fits) continue;

    ++*wrong;
    if (!quietly)
      TRY(report_unlike(c, (operand){.rank = rank, .cell = cell, .buffer = BUFFER_OUTPUT}, wanted, SEVERITY_ERROR));
  }
  return OK;
}

/* The rank whose input begins this rank's output. */
static uint32_t first_source(const checker *c, uint32_t rank) {
  uint32_t index = final_state(c, rank, BUFFER_OUTPUT, 0)->value;
  return index != NONE && c->flow->values.at[index].terms == 1 ? c->flow->values.at[index].rank : 0;
}

/* No format names the root: it is the rank that fits, or for the diagnostic the one that fits best. */
static status find_root(checker *c, uint32_t *root) {
  uint32_t least_wrong = NONE, wrong;
  for (uint32_t rank = 0; rank < c->plan->ranks && least_wrong; rank++) {
    TRY(check_rank(c, rank, NONE, true, &wrong));
    if (wrong < least_wrong) *root = rank;
    least_wrong = min_u32(least_wrong, wrong);
  }
  return OK;
}

static status check_collective(checker *c, outcome *result) {
  const collective_shape *shape = &collectives[c->plan->collective];
  uint32_t wrong;
  result->reduces = shape->reduces;
  if (shape->from_root) result->root = first_source(c, 0);
  if (shape->to_root) TRY(find_root(c, &result->root));

  for (uint32_t rank = 0; rank < c->plan->ranks; rank++)
    if (!shape->to_root || rank == result->root) TRY(check_rank(c, rank, result->root, false, &wrong));
  return OK;
}

/* In a sendrecv, each rank must get the whole input of one rank, and no two the same. */
static status check_permutation(checker *c) {
  uint32_t *receivers, wrong;
  TRY(ARENA_INDICES(&c->memory, receivers, c->plan->ranks));
  for (uint32_t rank = 0; rank < c->plan->ranks; rank++) {
    uint32_t source = first_source(c, rank);
    TRY(check_rank(c, rank, source, false, &wrong));
    if (wrong) continue;

    if (receivers[source] != NONE)
      report_error(c->out, FAULT_POSTCONDITION, last_write(c, final_state(c, rank, BUFFER_OUTPUT, 0)),
                   "ranks %u and %u both receive the input of rank %u", receivers[source], rank, source);
    receivers[source] = rank;
  }
  return OK;
}

/* Leaves the terms of one output cell in c->terms, sorted, in units of so many cells. */
static status sorted_terms(checker *c, uint32_t rank, uint32_t cell, uint32_t unit) {
  uint32_t index = final_state(c, rank, BUFFER_OUTPUT, cell)->value;
  if (index != NONE) c->expanded += c->flow->values.at[index].terms;
  if (c->expanded > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the plan's result passes the limit of %u terms", limit_of(LIMIT_VISITS));

  TRY(expand(c, index, NONE));
  VECTOR_EACH (t, c->terms) t->segment /= unit;
  VECTOR_SORT(c->terms, compare_terms);
  return OK;
}

/* Adds the terms of one output segment to the outcome. */
static status derive_segment(checker *c, arena *keep, uint32_t rank, uint32_t first_cell, outcome *result) {
  uint32_t first = result->terms.count, cells = c->plan->segment_chunks * c->plan->chunk_cells;
  TRY(sorted_terms(c, rank, first_cell, cells));
  VECTOR_EACH (t, c->terms) TRY(VECTOR_PUSH(keep, result->terms, *t));
  uint32_t count = c->terms.count;
  result->reduces |= count > 1;

  /* If the cells of a segment differ, what it holds depends on where the runtime cuts it. It is then undefined, and
   * gets no terms. */
  for (uint32_t k = 1; count && k < cells; k++) {
    TRY(sorted_terms(c, rank, first_cell + k, cells));
    if (c->terms.count != count || memcmp(c->terms.at, result->terms.at + first, count * sizeof(term)) != 0) count = 0;
  }
  result->terms.count = first + count;
  return VECTOR_PUSH(keep, result->segment_first, result->terms.count);
}

/* Records what each output segment holds, for a plan whose collective does not say. */
static status derive(checker *c, arena *keep, outcome *result) {
  const plan *p = c->plan;
  TRY(ARENA_NEW(keep, result->rank_first, p->ranks));
  TRY(VECTOR_PUSH(keep, result->segment_first, 0));
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    result->rank_first[rank] = result->segment_first.count - 1;
    for (uint32_t cell = 0; cell < buffer_cells(p, rank, BUFFER_OUTPUT); cell += p->segment_chunks * p->chunk_cells)
      TRY(derive_segment(c, keep, rank, cell, result));
  }
  return OK;
}

/* Checks the cell at `offset` of an output chunk against the `count` terms that the plan states for it. */
static status check_promise(checker *c, const promised_term *first, uint32_t count, uint32_t offset) {
  const plan *p = c->plan;
  operand cell = {.rank = first->rank, .cell = first->chunk * p->chunk_cells + offset, .buffer = BUFFER_OUTPUT};
  if (is_excused(c, cell.rank, cell.buffer, cell.cell)) return OK;

  c->wanted.count = 0;
  for (const promised_term *t = first; t < first + count; t++)
    TRY(VECTOR_PUSH(&c->memory, c->wanted, (term){t->from_rank, t->from_chunk * p->chunk_cells + offset}));
  VECTOR_SORT(c->wanted, compare_terms);

  TRY(sorted_terms(c, cell.rank, cell.cell, 1));
  if (c->terms.count == count && c->wanted.at && memcmp(c->terms.at, c->wanted.at, count * sizeof(term)) == 0)
    return OK;
  return report_wrong(c, cell, sum_name(p, c->wanted.at, count, count), SEVERITY_ERROR);
}

/* The stated terms are sorted, so those of one output chunk stand together. */
static status check_promises(checker *c) {
  const promised_term *all = c->plan->promises.at;
  for (uint32_t first = 0, end = 0; first < c->plan->promises.count; first = end) {
    while (end < c->plan->promises.count && all[end].rank == all[first].rank && all[end].chunk == all[first].chunk)
      end++;
    for (uint32_t k = 0; k < c->plan->chunk_cells; k++) TRY(check_promise(c, &all[first], end - first, k));
  }
  return OK;
}

/* Reports the first changed cell of each rank's input. */
static status check_input_intact(checker *c) {
  const plan *p = c->plan;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    for (uint32_t cell = 0; cell < buffer_cells(p, rank, BUFFER_INPUT); cell++) {
      bool fits = is_excused(c, rank, BUFFER_INPUT, cell);
      if (!fits) TRY(holds(c, final_state(c, rank, BUFFER_INPUT, cell)->value, (term){rank, cell}, &fits));
      if (fits) continue;
      TRY(report_unlike(c, (operand){.rank = rank, .cell = cell, .buffer = BUFFER_INPUT}, (term){rank, cell},
                        p->may_change_input ? SEVERITY_WARNING : SEVERITY_ERROR));
      break;
    }
  }
  return OK;
}

static status check(checker *c, arena *keep, outcome *result) {
  collective stated = c->plan->collective;
  const collective_shape *shape = &collectives[stated];
  TRY(ARENA_INDICES(&c->memory, c->summed_cell, c->flow->values.count));
  TRY(ARENA_NEW(&c->memory, c->seen, c->plan->ranks));

  TRY(check_promises(c));
  if (stated == COLLECTIVE_CUSTOM) return c->excused ? OK : derive(c, keep, result);

  /* A root or a permutation is found from the outputs, which cannot be done while another fault spoils them. */
  if (c->excused && (stated == COLLECTIVE_SENDRECV || shape->from_root || shape->to_root)) return OK;
  if (stated == COLLECTIVE_SENDRECV)
    TRY(check_permutation(c));
  else
    TRY(check_collective(c, result));
  if (c->where == OUT_OF_PLACE) TRY(check_input_intact(c));
  return stated == COLLECTIVE_SENDRECV && !has_errors(c->out) ? derive(c, keep, result) : OK;
}

status check_result(arena *keep, const graph *g, const dataflow *flow, placement where, const bool *excused,
                    outcome *result, diagnostics *out) {
  checker c = {.graph = g, .plan = g->plan, .flow = flow, .out = out, .where = where, .excused = excused};
  c.blamer = (blamer){.work = &c.memory, .history = &c.history, .belongs = belongs, .context = &c};
  *result = (outcome){.root = NONE};
  status checked = check(&c, keep, result);
  arena_free(&c.memory);
  return checked;
}

bool same_outcome(const outcome *a, const outcome *b) {
  if (a->root != b->root || a->terms.count != b->terms.count || a->segment_first.count != b->segment_first.count)
    return false;
  return !a->terms.count ||
         (memcmp(a->terms.at, b->terms.at, a->terms.count * sizeof(term)) == 0 &&
          memcmp(a->segment_first.at, b->segment_first.at, a->segment_first.count * sizeof(uint32_t)) == 0);
}
