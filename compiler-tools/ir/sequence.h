/* Finds what each step of a sequence must wait for, so that it may run on many lanes and still mean the same. */
#ifndef WEFT_IR_SEQUENCE_H
#define WEFT_IR_SEQUENCE_H

#include "compiler-tools/ir/plan.h"

/* A link in a cell's list of accesses. `next` is an index into `readers`, or NONE. */
typedef struct {
  uint32_t step, next;
} sequence_access;

/* Zero it and set the plan, whose header must be complete. Free its arena at the end. */
typedef struct {
  const plan *plan;
  arena memory;
  VECTOR(sequence_access) * buffers; /* by rank and kind, then cell: the last writer, and a list of the readers since */
  uint64_t cells, visits;            /* so far, for the limits */
  VECTOR(sequence_access) readers;
  index_vector before; /* the steps found so far, perhaps more than once; the caller empties it */
} sequence;

/* Notes that a step touches some cells, and adds the earlier steps that it conflicts with in any placement. */
status sequence_touch(sequence *sequence, uint32_t step_index, operand first, uint32_t cells, bool writes);

#endif
