#include "compiler-tools/verify/terms.h"

#include <stdlib.h>

static void add_times(multiplicity *sum, multiplicity more) {
  sum->wrapped += more.wrapped;
  sum->rounded += more.rounded;
}

static status reach(term_counter *counter, uint32_t index) {
  if (counter->is_reached[index]) return OK;
  counter->is_reached[index] = true;
  return VECTOR_PUSH(counter->work, counter->reached, index);
}

static int compare_descending(const void *left, const void *right) {
  return compare_u64(*(const uint32_t *)right, *(const uint32_t *)left);
}

/* Lists the values that lead to one, each once and before its own parts. A sum's index is above those of its parts. */
static status find_parts(term_counter *counter, uint32_t index) {
  counter->reached.count = 0;
  TRY(reach(counter, index));
  for (uint32_t i = 0; i < counter->reached.count; i++) {
    const value *sum = &counter->flow->values.at[counter->reached.at[i]];
    if (sum->terms == 1) continue;
    TRY(reach(counter, sum->left));
    TRY(reach(counter, sum->right));
  }
  VECTOR_SORT(counter->reached, compare_descending);
  return work_spend(counter->reached.count);
}

/* A value is in the whole as often as all the sums that it is a part of. */
static status hand_down(term_counter *counter, uint32_t index) {
  const value *part = &counter->flow->values.at[index];
  multiplicity times = counter->times[index];
  counter->times[index] = (multiplicity){0};
  counter->is_reached[index] = false;

  if (part->terms == 1) {
    term input = {.rank = part->rank, .segment = part->cell / counter->segment_cells};
    return VECTOR_PUSH(counter->work, counter->terms, (counted_term){.term = input, .times = times});
  }
  add_times(&counter->times[part->left], times);
  add_times(&counter->times[part->right], times);
  return OK;
}

/* Sorts the terms, and joins the cells of one segment. A counted term begins with its term. */
static void merge_equal_terms(term_counter *counter) {
  counted_term *terms = counter->terms.at;
  uint32_t kept = 0;
  VECTOR_SORT(counter->terms, compare_terms);
  VECTOR_EACH (each, counter->terms) {
    if (kept && compare_terms(&terms[kept - 1], each) == 0)
      add_times(&terms[kept - 1].times, each->times);
    else
      terms[kept++] = *each;
  }
  counter->terms.count = kept;
}

status count_terms(term_counter *counter, uint32_t index) {
  if (counter->terms.count && counter->counted == index) return OK;
  counter->terms.count = 0;
  counter->counted = index;
  if (index == NONE) return OK;

  if (!counter->times) {
    TRY(ARENA_NEW(counter->work, counter->times, counter->flow->values.count));
    TRY(ARENA_NEW(counter->work, counter->is_reached, counter->flow->values.count));
  }
  TRY(find_parts(counter, index));

  counter->times[index] = (multiplicity){.wrapped = 1, .rounded = 1};
  VECTOR_EACH (part, counter->reached) TRY(hand_down(counter, *part));
  merge_equal_terms(counter);
  return OK;
}
