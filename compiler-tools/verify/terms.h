/* Lists the distinct terms of a sum, and how often each is in it. A sum that is added to itself doubles its terms with
 * each step, so the work follows the values that lead to a sum, and not its terms. */
#ifndef WEFT_VERIFY_TERMS_H
#define WEFT_VERIFY_TERMS_H

#include "compiler-tools/verify/blame.h"
#include "compiler-tools/verify/dataflow.h"

/* How often a sum holds a term. */
typedef struct {
  uint64_t wrapped; /* modulo 2^64, which is exact for every integer type */
  double rounded;
} multiplicity;

typedef struct {
  term term;
  multiplicity times;
} counted_term;

/* Zero it, and set the first three fields. Each count reuses the memory of the last. */
typedef struct {
  arena *work;
  const dataflow *flow;
  uint32_t segment_cells; /* the inputs of so many neighbouring cells are one term */

  multiplicity *times;  /* by value; all are 0 between counts */
  bool *is_reached;     /* likewise */
  index_vector reached; /* the values that lead to the sum at hand */
  uint32_t counted;     /* the value whose terms these are, if there are any */
  VECTOR(counted_term) terms;
} term_counter;

/* Leaves the terms of a value in `terms`, sorted. The value NONE has none. */
status count_terms(term_counter *counter, uint32_t index);

#endif
