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
  term_counter counter;
  uint64_t listed; /* terms derived so far, which have a limit */
  placement where;
  const bool *excused; /* by cell, or NULL */
  uint32_t source;     /* the root, or for sendrecv the sender of the rank at hand */
  history history;     /* built for the first fault */
  blamer blamer;
  VECTOR(term) wanted; /* what the cell at hand should hold */
} checker;

static const cell_state *final_state(const checker *checker, uint32_t rank, buffer_kind buffer, uint32_t cell) {
  return &checker->flow
              ->cells[cell_of(&checker->graph->cells, &(operand){.rank = rank, .cell = cell, .buffer = buffer})];
}

/* Lists the first `most` terms of a value, in the order in which they are combined. */
static status expand(checker *checker, uint32_t index, uint32_t most) {
  checker->terms.count = checker->stack.count = 0;
  if (index != NONE) TRY(VECTOR_PUSH(&checker->memory, checker->stack, index));
  while (checker->stack.count && checker->terms.count < most) {
    const value *value = &checker->flow->values.at[checker->stack.at[--checker->stack.count]];
    if (value->terms == 1) {
      TRY(VECTOR_PUSH(&checker->memory, checker->terms, (term){value->rank, value->cell}));
    } else {
      TRY(VECTOR_PUSH(&checker->memory, checker->stack, value->right));
      TRY(VECTOR_PUSH(&checker->memory, checker->stack, value->left));
    }
  }
  return OK;
}

/* Whether a value with as many terms as there are ranks has the given cell of each rank's input once. */
static status is_full_sum(checker *checker, uint32_t index, uint32_t cell, bool *fits) {
  /* Many outputs hold copies of one sum, which is expanded only once. */
  *fits = true;
  if (checker->summed_cell[index] == cell) return OK;

  TRY(expand(checker, index, NONE));
  checker->stamp++;
  VECTOR_EACH (term, checker->terms) {
    if (term->segment != cell || checker->seen[term->rank] == checker->stamp) *fits = false;
    checker->seen[term->rank] = checker->stamp;
  }
  if (*fits) checker->summed_cell[index] = cell;
  return OK;
}

/* Whether a value is the wanted cell of one rank's input or, for ALL_RANKS, the sum of that cell over all ranks. */
static status holds(checker *checker, uint32_t index, term wanted, bool *fits) {
  *fits = false;
  if (index == NONE) return OK;

  const value *held = &checker->flow->values.at[index];
  if (wanted.rank != ALL_RANKS) {
    *fits = held->terms == 1 && held->rank == wanted.rank && held->cell == wanted.segment;
    return OK;
  }
  return held->terms == checker->plan->ranks ? is_full_sum(checker, index, wanted.segment, fits) : OK;
}

static phrase term_name(const plan *plan, term term) {
  if (term.rank != ALL_RANKS) return input_name(plan, term);
  return phrase_of("the sum of %s over all %u ranks", chunk_name(plan, BUFFER_INPUT, term.segment).text, plan->ranks);
}

/* Spells out a sum of `count` terms, of which the first `known` are given. */
static phrase sum_name(const plan *plan, const term *terms, uint32_t known, uint32_t count) {
  phrase text = phrase_of("%s", count ? "" : "nothing");
  for (uint32_t i = 0; terms && i < min_u32(known, MAX_TERMS_SHOWN); i++)
    text = phrase_of("%s%s%s", text.text, i ? " + " : "", term_name(plan, terms[i]).text);
  return count > MAX_TERMS_SHOWN ? phrase_of("%s + ... (%u terms)", text.text, count) : text;
}

static place last_write(const checker *checker, const cell_state *cell) {
  uint32_t index = checker->graph->nodes.at[cell->writer].step;
  return index == NONE ? checker->plan->place : checker->plan->steps.at[index].place;
}

static bool is_excused(const checker *checker, uint32_t rank, buffer_kind buffer, uint32_t cell) {
  return checker->excused && checker->excused[final_state(checker, rank, buffer, cell) - checker->flow->cells];
}

/* Finds the step to blame for a cell that does not hold the terms in checker->wanted. */
static status blame_cell(checker *checker, operand cell, blame *cause) {
  if (!checker->history.plan)
    TRY(history_build(&checker->memory, checker->plan, checker->graph->order, checker->where, &checker->history));
  uint32_t last = last_event(&checker->history, cell.rank, cell.buffer, cell.cell);
  TRY(find_blame(&checker->blamer, last, checker->wanted.at, checker->wanted.count, cause));
  if (cell.buffer == BUFFER_INPUT)
    *cause = (blame){.step = checker->history.events.at[last].step, .reason = {"writes over the input"}};
  return OK;
}

static const char *help_for(const checker *checker, operand cell, const blame *cause) {
  if (cell.buffer == BUFFER_INPUT) return "an out-of-place plan must leave its input as it found it";
  if (cause->step != NONE) return NULL;
  if (checker->where == IN_PLACE) return "no step writes this chunk";
  return "no step writes this chunk, and out of place the input is another buffer";
}

/* Reports a cell that does not hold the terms in checker->wanted, which `should` puts into words. */
static status report_wrong(checker *checker, operand cell, phrase should, severity level) {
  const plan *plan = checker->plan;
  if (checker->out->only_counts) {
    report(checker->out, level, FAULT_POSTCONDITION, NOWHERE, "%s", "");
    return OK;
  }

  blame cause;
  TRY(blame_cell(checker, cell, &cause));
  uint32_t held = final_state(checker, cell.rank, cell.buffer, cell.cell)->value;
  TRY(expand(checker, held, MAX_TERMS_SHOWN));
  phrase holding =
      sum_name(plan, checker->terms.at, checker->terms.count, held == NONE ? 0 : checker->flow->values.at[held].terms);

  place where = place_of_rank(cell.rank);
  where.line = plan->place.line;
  if (cause.step != NONE) where = plan->steps.at[cause.step].place;
  diagnostic *entry =
      report(checker->out, level, FAULT_POSTCONDITION, where, "%s of rank %u ends up holding %s, but should hold %s",
             chunk_name(plan, cell.buffer, cell.cell).text, cell.rank, holding.text, should.text);

  if (cause.step != NONE)
    add_remark(checker->out, entry, where,
               phrase_of("%s %s", place_name(plan->dialect, where).text, cause.reason.text).text);
  for (uint32_t i = 0; i < cause.carrier_count; i++) {
    place carrier = plan->steps.at[cause.carriers[i]].place;
    add_remark(checker->out, entry, carrier,
               phrase_of("having got it from %s", place_name(plan->dialect, carrier).text).text);
  }
  add_help(checker->out, entry, help_for(checker, cell, &cause));
  return OK;
}

/* Reports a cell for which `holds` is false. */
static status report_unlike(checker *checker, operand cell, term wanted, severity level) {
  if (has_heard_enough(checker->out, level, FAULT_POSTCONDITION)) return OK;

  checker->wanted.count = 0;
  if (wanted.rank == ALL_RANKS) {
    for (uint32_t rank = 0; rank < checker->plan->ranks; rank++)
      TRY(VECTOR_PUSH(&checker->memory, checker->wanted, (term){rank, wanted.segment}));
  } else {
    TRY(VECTOR_PUSH(&checker->memory, checker->wanted, wanted));
  }
  return report_wrong(checker, cell, term_name(checker->plan, wanted), level);
}

/* What the collective puts into a cell of a rank's output. `source` is the root, or for sendrecv the rank's sender. */
static term wanted_at(const plan *plan, uint32_t rank, uint32_t cell, uint32_t source) {
  const collective_shape *shape = &collectives[plan->collective];
  uint32_t segment_cells = plan->segment_chunks * plan->chunk_cells;
  term wanted = {.rank = source, .segment = cell % segment_cells};
  if (shape->reduces)
    wanted.rank = ALL_RANKS;
  else if (shape->wide_output)
    wanted.rank = cell / segment_cells;
  if (shape->wide_input) wanted.segment += rank * segment_cells;
  return wanted;
}

static bool belongs(const void *context, uint32_t rank, uint32_t cell, term held) {
  const checker *checker = context;
  if (checker->plan->collective == COLLECTIVE_CUSTOM || checker->plan->collective == COLLECTIVE_SENDRECV) return true;
  term wanted = wanted_at(checker->plan, rank, cell, checker->source);
  return wanted.segment == held.segment && (wanted.rank == ALL_RANKS || wanted.rank == held.rank);
}

/* Counts the wrong cells of a rank's output and, unless `quietly`, reports them. */
static status check_rank(checker *checker, uint32_t rank, uint32_t source, bool quietly, uint32_t *wrong) {
  *wrong = 0;
  checker->source = source;
  for (uint32_t cell = 0; cell < buffer_cells(checker->plan, rank, BUFFER_OUTPUT); cell++) {
    term wanted = wanted_at(checker->plan, rank, cell, source);
    bool fits = is_excused(checker, rank, BUFFER_OUTPUT, cell);
    if (!fits) TRY(holds(checker, final_state(checker, rank, BUFFER_OUTPUT, cell)->value, wanted, &fits));
    if (fits) continue;

    ++*wrong;
    if (!quietly)
      TRY(report_unlike(checker, (operand){.rank = rank, .cell = cell, .buffer = BUFFER_OUTPUT}, wanted,
                        SEVERITY_ERROR));
  }
  return OK;
}

/* The rank whose input begins this rank's output. */
static uint32_t first_source(const checker *checker, uint32_t rank) {
  uint32_t index = final_state(checker, rank, BUFFER_OUTPUT, 0)->value;
  return index != NONE && checker->flow->values.at[index].terms == 1 ? checker->flow->values.at[index].rank : 0;
}

/* No format names the root: it is the rank that fits, or for the diagnostic the one that fits best. */
static status find_root(checker *checker, uint32_t *root) {
  uint32_t least_wrong = NONE, wrong;
  for (uint32_t rank = 0; rank < checker->plan->ranks && least_wrong; rank++) {
    TRY(check_rank(checker, rank, NONE, true, &wrong));
    if (wrong < least_wrong) *root = rank;
    least_wrong = min_u32(least_wrong, wrong);
  }
  return OK;
}

static status check_collective(checker *checker, outcome *result) {
  const collective_shape *shape = &collectives[checker->plan->collective];
  uint32_t wrong;
  result->reduces = shape->reduces;
  if (shape->from_root) result->root = first_source(checker, 0);
  if (shape->to_root) TRY(find_root(checker, &result->root));

  for (uint32_t rank = 0; rank < checker->plan->ranks; rank++)
    if (!shape->to_root || rank == result->root) TRY(check_rank(checker, rank, result->root, false, &wrong));
  return OK;
}

/* In a sendrecv, each rank must get the whole input of one rank, and no two the same. */
static status check_permutation(checker *checker) {
  uint32_t *receivers, wrong;
  TRY(ARENA_INDICES(&checker->memory, receivers, checker->plan->ranks));
  for (uint32_t rank = 0; rank < checker->plan->ranks; rank++) {
    uint32_t source = first_source(checker, rank);
    TRY(check_rank(checker, rank, source, false, &wrong));
    if (wrong) continue;

    if (receivers[source] != NONE)
      report_error(checker->out, FAULT_POSTCONDITION, last_write(checker, final_state(checker, rank, BUFFER_OUTPUT, 0)),
                   "ranks %u and %u both receive the input of rank %u", receivers[source], rank, source);
    receivers[source] = rank;
  }
  return OK;
}

/* Leaves the terms of one output cell in checker->counter. */
static status count_output_terms(checker *checker, uint32_t rank, uint32_t cell) {
  TRY(count_terms(&checker->counter, final_state(checker, rank, BUFFER_OUTPUT, cell)->value));
  checker->listed += checker->counter.terms.count;
  if (checker->listed > limit_of(LIMIT_VISITS))
    return FAIL(ERROR_LIMIT, "the plan's result passes the limit of %u terms", limit_of(LIMIT_VISITS));
  return OK;
}

static bool same_terms(const counted_term *first, const counted_term *second, uint32_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (compare_terms(&first[i].term, &second[i].term) != 0 || first[i].times.wrapped != second[i].times.wrapped)
      return false;
  return true;
}

/* Adds the terms of one output segment to the outcome. */
static status derive_segment(checker *checker, arena *keep, uint32_t rank, uint32_t first_cell, outcome *result) {
  const term_counter *counter = &checker->counter;
  uint32_t first = result->terms.count;
  TRY(count_output_terms(checker, rank, first_cell));
  uint32_t count = counter->terms.count;
  VECTOR_EACH (each, counter->terms) {
    TRY(VECTOR_PUSH(keep, result->terms, *each));
    result->reduces |= count > 1 || each->times.rounded > 1;
  }

  /* If the cells of a segment differ, what it holds depends on where the runtime cuts it. It is then undefined, and
   * gets no terms. */
  for (uint32_t k = 1; count && k < counter->segment_cells; k++) {
    TRY(count_output_terms(checker, rank, first_cell + k));
    if (counter->terms.count != count || !same_terms(counter->terms.at, result->terms.at + first, count)) count = 0;
  }
  result->terms.count = first + count;
  return VECTOR_PUSH(keep, result->segment_first, result->terms.count);
}

/* Records what each output segment holds, for a plan whose collective does not say. */
static status derive(checker *checker, arena *keep, outcome *result) {
  const plan *plan = checker->plan;
  TRY(ARENA_NEW(keep, result->rank_first, plan->ranks));
  TRY(VECTOR_PUSH(keep, result->segment_first, 0));
  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    result->rank_first[rank] = result->segment_first.count - 1;
    for (uint32_t cell = 0; cell < buffer_cells(plan, rank, BUFFER_OUTPUT);
         cell += plan->segment_chunks * plan->chunk_cells)
      TRY(derive_segment(checker, keep, rank, cell, result));
  }
  return OK;
}

/* Checks the cell at `offset` of an output chunk against the `count` terms that the plan states for it. */
static status check_promise(checker *checker, const promised_term *first, uint32_t count, uint32_t offset) {
  const plan *plan = checker->plan;
  operand cell = {.rank = first->rank, .cell = first->chunk * plan->chunk_cells + offset, .buffer = BUFFER_OUTPUT};
  if (is_excused(checker, cell.rank, cell.buffer, cell.cell)) return OK;

  checker->wanted.count = 0;
  for (const promised_term *promise = first; promise < first + count; promise++)
    TRY(VECTOR_PUSH(&checker->memory, checker->wanted,
                    (term){promise->from_rank, promise->from_chunk * plan->chunk_cells + offset}));
  VECTOR_SORT(checker->wanted, compare_terms);

  /* One term more than is wanted shows a wrong sum, however many it has. */
  TRY(expand(checker, final_state(checker, cell.rank, cell.buffer, cell.cell)->value, count + 1));
  VECTOR_SORT(checker->terms, compare_terms);
  if (checker->terms.count == count && checker->wanted.at &&
      memcmp(checker->terms.at, checker->wanted.at, count * sizeof(term)) == 0)
    return OK;
  return report_wrong(checker, cell, sum_name(plan, checker->wanted.at, count, count), SEVERITY_ERROR);
}

/* The stated terms are sorted, so those of one output chunk stand together. */
static status check_promises(checker *checker) {
  const promised_term *all = checker->plan->promises.at;
  for (uint32_t first = 0, end = 0; first < checker->plan->promises.count; first = end) {
    while (end < checker->plan->promises.count && all[end].rank == all[first].rank &&
           all[end].chunk == all[first].chunk)
      end++;
    for (uint32_t k = 0; k < checker->plan->chunk_cells; k++) TRY(check_promise(checker, &all[first], end - first, k));
  }
  return OK;
}

/* Reports the first changed cell of each rank's input. */
static status check_input_intact(checker *checker) {
  const plan *plan = checker->plan;
  for (uint32_t rank = 0; rank < plan->ranks; rank++) {
    for (uint32_t cell = 0; cell < buffer_cells(plan, rank, BUFFER_INPUT); cell++) {
      bool fits = is_excused(checker, rank, BUFFER_INPUT, cell);
      if (!fits) TRY(holds(checker, final_state(checker, rank, BUFFER_INPUT, cell)->value, (term){rank, cell}, &fits));
      if (fits) continue;
      TRY(report_unlike(checker, (operand){.rank = rank, .cell = cell, .buffer = BUFFER_INPUT}, (term){rank, cell},
                        plan->may_change_input ? SEVERITY_WARNING : SEVERITY_ERROR));
      break;
    }
  }
  return OK;
}

static status check(checker *checker, arena *keep, outcome *result) {
  collective stated = checker->plan->collective;
  TRY(ARENA_INDICES(&checker->memory, checker->summed_cell, checker->flow->values.count));
  TRY(ARENA_NEW(&checker->memory, checker->seen, checker->plan->ranks));

  TRY(check_promises(checker));
  if (stated == COLLECTIVE_CUSTOM) return checker->excused ? OK : derive(checker, keep, result);

  /* A root or a permutation is found from the outputs, which cannot be done while another fault spoils them. */
  if (checker->excused && (stated == COLLECTIVE_SENDRECV || has_root(stated))) return OK;
  if (stated == COLLECTIVE_SENDRECV)
    TRY(check_permutation(checker));
  else
    TRY(check_collective(checker, result));
  if (checker->where == OUT_OF_PLACE) TRY(check_input_intact(checker));
  return stated == COLLECTIVE_SENDRECV && !has_errors(checker->out) ? derive(checker, keep, result) : OK;
}

status check_result(arena *keep, const graph *graph, const dataflow *flow, placement where, const bool *excused,
                    outcome *result, diagnostics *out) {
  checker checker = {.graph = graph, .plan = graph->plan, .flow = flow, .out = out, .where = where, .excused = excused};
  checker.blamer =
      (blamer){.work = &checker.memory, .history = &checker.history, .belongs = belongs, .context = &checker};
  checker.counter = (term_counter){
      .work = &checker.memory, .flow = flow, .segment_cells = graph->plan->segment_chunks * graph->plan->chunk_cells};
  *result = (outcome){.root = NONE};
  status checked = check(&checker, keep, result);
  arena_free(&checker.memory);
  return checked;
}

bool same_outcome(const outcome *first, const outcome *second) {
  if (first->root != second->root || first->terms.count != second->terms.count ||
      first->segment_first.count != second->segment_first.count)
    return false;
  return !first->terms.count || (same_terms(first->terms.at, second->terms.at, first->terms.count) &&
                                 memcmp(first->segment_first.at, second->segment_first.at,
                                        first->segment_first.count * sizeof(uint32_t)) == 0);
}
