#include "compiler-tools/verify/result.h"

#include <stdlib.h>
#include <string.h>

enum { ALL_RANKS = NONE, MOST_TERMS_SHOWN = 6 };

typedef struct {
  arena memory;
  const graph *graph;
  const plan *plan;
  const dataflow *flow;
  diagnostics *out;
  uint32_t *summed_cell; /* by value: the input cell whose full sum it was found to be */
  uint32_t *seen, stamp; /* by rank */
  index_vector stack;
  VECTOR(term) terms; /* of the value last expanded, with cells in place of segments */
  uint64_t expanded;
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

/* Whether a value is one cell of input: of one rank, or of ALL_RANKS, each once. */
static status holds(checker *c, uint32_t index, term wanted, bool *fits) {
  const value *v = index == NONE ? NULL : &c->flow->values.at[index];
  *fits = v && v->terms == (wanted.rank == ALL_RANKS ? c->plan->ranks : 1);
  if (*fits && wanted.rank != ALL_RANKS) *fits = v->rank == wanted.rank && v->cell == wanted.segment;
  if (!*fits || wanted.rank != ALL_RANKS || c->summed_cell[index] == wanted.segment) return OK;
  TRY(expand(c, index, NONE));
  c->stamp++;
  VECTOR_EACH (t, c->terms) {
    *fits &= t->segment == wanted.segment && c->seen[t->rank] != c->stamp;
    c->seen[t->rank] = c->stamp;
  }
  if (*fits) c->summed_cell[index] = wanted.segment;
  return OK;
}

static phrase term_name(const plan *p, term t) {
  phrase chunk = chunk_name(p, BUFFER_INPUT, t.segment);
  if (t.rank == ALL_RANKS) return phrase_of("the sum of %s over all %u ranks", chunk.text, p->ranks);
  return phrase_of("%s of rank %u", chunk.text, t.rank);
}

static status describe(checker *c, uint32_t index, phrase *text) {
  *text = phrase_of("%s", index == NONE ? "nothing" : "");
  TRY(expand(c, index, MOST_TERMS_SHOWN));
  VECTOR_EACH (t, c->terms)
    *text = phrase_of("%s%s%s", text->text, t == c->terms.at ? "" : " + ", term_name(c->plan, *t).text);
  if (c->stack.count) *text = phrase_of("%s + ... (%u terms)", text->text, c->flow->values.at[index].terms);
  return OK;
}

static place last_write(const checker *c, const cell_state *cell) {
  uint32_t index = c->graph->nodes.at[cell->writer].step;
  return index == NONE ? c->plan->place : c->plan->steps.at[index].place;
}

static status report_wrong(checker *c, uint32_t rank, buffer_kind buffer, uint32_t cell, term wanted, severity level) {
  const cell_state *state = final_state(c, rank, buffer, cell);
  phrase held;
  TRY(describe(c, state->value, &held));
  place where = last_write(c, state);
  if (where.rank == NONE) where.rank = rank;
  diagnostic *entry =
      report(c->out, level, FAULT_POSTCONDITION, where, "%s of rank %u ends up holding %s, but should hold %s",
             chunk_name(c->plan, buffer, cell).text, rank, held.text, term_name(c->plan, wanted).text);
  if (buffer == BUFFER_INPUT) add_help(c->out, entry, "an out-of-place plan must leave its input as it found it");
  return OK;
}

/* `source` is the root, or for sendrecv the rank's sender. */
static term wanted_at(const plan *p, uint32_t rank, uint32_t cell, uint32_t source) {
  const collective_shape *shape = &collectives[p->collective];
  uint32_t segment = p->segment_chunks * p->chunk_cells;
  uint32_t from = shape->reduces ? ALL_RANKS : shape->wide_output ? cell / segment : source;
  return (term){from, (shape->wide_input ? rank * segment : 0) + cell % segment};
}

static uint32_t output_cells(const plan *p, uint32_t rank) {
  return p->buffers[rank].chunks[BUFFER_OUTPUT] * p->chunk_cells;
}

static status check_rank(checker *c, uint32_t rank, uint32_t source, bool quietly, uint32_t *wrong) {
  *wrong = 0;
  for (uint32_t cell = 0; cell < output_cells(c->plan, rank); cell++) {
    term wanted = wanted_at(c->plan, rank, cell, source);
    bool fits;
    TRY(holds(c, final_state(c, rank, BUFFER_OUTPUT, cell)->value, wanted, &fits));
    if (!fits && !quietly && *wrong < DIAGNOSTICS_KEPT)
      TRY(report_wrong(c, rank, BUFFER_OUTPUT, cell, wanted, SEVERITY_ERROR));
    *wrong += !fits;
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

static status check_permutation(checker *c) {
  uint32_t *receivers, wrong;
  TRY(ARENA_INDICES(&c->memory, receivers, c->plan->ranks));
  for (uint32_t rank = 0; rank < c->plan->ranks; rank++) {
    uint32_t source = first_source(c, rank);
    TRY(check_rank(c, rank, source, false, &wrong));
    if (!wrong && receivers[source] != NONE)
      report_error(c->out, FAULT_POSTCONDITION, last_write(c, final_state(c, rank, BUFFER_OUTPUT, 0)),
                   "ranks %u and %u both receive the input of rank %u", receivers[source], rank, source);
    if (!wrong) receivers[source] = rank;
  }
  return OK;
}

static int compare_terms(const void *left, const void *right) {
  const term *a = left, *b = right;
  return compare_u64(pair_key(a->rank, a->segment), pair_key(b->rank, b->segment));
}

/* Leaves the terms of one output cell in c->terms, as sorted segments. */
static status segment_terms(checker *c, uint32_t rank, uint32_t cell) {
  uint32_t index = final_state(c, rank, BUFFER_OUTPUT, cell)->value;
  if (index != NONE && (c->expanded += c->flow->values.at[index].terms) > LIMIT_VISITS)
    return FAIL(ERROR_LIMIT, "the plan's result passes the limit of %d terms", LIMIT_VISITS);
  TRY(expand(c, index, NONE));
  VECTOR_EACH (t, c->terms) t->segment /= c->plan->segment_chunks * c->plan->chunk_cells;
  VECTOR_SORT(c->terms, compare_terms);
  return OK;
}

/* Where the parts of a segment differ, what it holds depends on where the runtime cuts it: it is undefined. */
static status derive_segment(checker *c, arena *keep, uint32_t rank, uint32_t first_cell, outcome *result) {
  uint32_t first = result->terms.count;
  TRY(segment_terms(c, rank, first_cell));
  VECTOR_EACH (t, c->terms) TRY(VECTOR_PUSH(keep, result->terms, *t));
  uint32_t count = c->terms.count;
  result->reduces |= count > 1;
  for (uint32_t k = 1; count && k < c->plan->segment_chunks * c->plan->chunk_cells; k++) {
    TRY(segment_terms(c, rank, first_cell + k));
    if (c->terms.count != count || memcmp(c->terms.at, result->terms.at + first, count * sizeof(term)) != 0) count = 0;
  }
  result->terms.count = first + count;
  return VECTOR_PUSH(keep, result->segment_first, result->terms.count);
}

static status derive(checker *c, arena *keep, outcome *result) {
  const plan *p = c->plan;
  TRY(ARENA_NEW(keep, result->rank_first, p->ranks));
  TRY(VECTOR_PUSH(keep, result->segment_first, 0));
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    result->rank_first[rank] = result->segment_first.count - 1;
    for (uint32_t cell = 0; cell < output_cells(p, rank); cell += p->segment_chunks * p->chunk_cells)
      TRY(derive_segment(c, keep, rank, cell, result));
  }
  return OK;
}

static status check_input_intact(checker *c) {
  const plan *p = c->plan;
  for (uint32_t rank = 0; rank < p->ranks; rank++) {
    for (uint32_t cell = 0; cell < p->buffers[rank].chunks[BUFFER_INPUT] * p->chunk_cells; cell++) {
      bool fits;
      TRY(holds(c, final_state(c, rank, BUFFER_INPUT, cell)->value, (term){rank, cell}, &fits));
      if (fits) continue;
      TRY(report_wrong(c, rank, BUFFER_INPUT, cell, (term){rank, cell},
                       p->may_change_input ? SEVERITY_WARNING : SEVERITY_ERROR));
      break;
    }
  }
  return OK;
}

static status check(checker *c, arena *keep, placement where, outcome *result) {
  collective stated = c->plan->collective;
  TRY(ARENA_INDICES(&c->memory, c->summed_cell, c->flow->values.count));
  TRY(ARENA_NEW(&c->memory, c->seen, c->plan->ranks));
  if (stated == COLLECTIVE_CUSTOM) return derive(c, keep, result);
  TRY(stated == COLLECTIVE_SENDRECV ? check_permutation(c) : check_collective(c, result));
  if (where == OUT_OF_PLACE) TRY(check_input_intact(c));
  return stated == COLLECTIVE_SENDRECV && !has_errors(c->out) ? derive(c, keep, result) : OK;
}

status check_result(arena *keep, const graph *g, const dataflow *flow, placement where, outcome *result,
                    diagnostics *out) {
  checker c = {.graph = g, .plan = g->plan, .flow = flow, .out = out};
  *result = (outcome){.root = NONE};
  status checked = check(&c, keep, where, result);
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
