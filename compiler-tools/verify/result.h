/* Checks what the outputs hold against the plan's collective or stated result, and derives what those leave open. */
#ifndef WEFT_VERIFY_RESULT_H
#define WEFT_VERIFY_RESULT_H

#include "compiler-tools/verify/terms.h"

typedef struct {
  uint32_t root; /* or NONE */
  bool reduces;  /* some output combines inputs */
  /* Only for COLLECTIVE_CUSTOM and COLLECTIVE_SENDRECV: the distinct input segments that make up each output segment.
   * The segments of rank r start at rank_first[r]; one with no terms is undefined. */
  uint32_t *rank_first;
  index_vector segment_first; /* by segment, and one more: where its terms start */
  VECTOR(counted_term) terms;
} outcome;

/* Reports `postcondition` faults, except in the cells that are `excused`, which may be NULL. The outcome's memory comes
 * from `keep`. */
status check_result(arena *keep, const graph *graph, const dataflow *flow, placement where, const bool *excused,
                    outcome *result, diagnostics *out);

/* Whether two plans of one collective have the same root and the same derived result. */
bool same_outcome(const outcome *first, const outcome *second);

#endif
