/* The dataflow of a plan in offsets. It walks the steps as if all ranks took each together, and keeps the cells of one
 * rank: to touch a cell of the peer at some offset is to have one's own touched by the peer at the opposite offset. */
#ifndef WEFT_VERIFY_OFFSET_FLOW_H
#define WEFT_VERIFY_OFFSET_FLOW_H

#include "compiler-tools/verify/dataflow.h"

/* The copy of a value that the rank at offset `maker` has made. Crossing a link changes only that offset. */
typedef struct {
  uint32_t index; /* among the values, or NONE for nothing */
  uint32_t maker;
} value_copy;

/* One chunk of input, if `terms` is 1, or else two values combined. Its offsets start at the rank that makes it. */
typedef struct {
  value_copy left, right;
  uint32_t terms; /* saturates */
  uint32_t share; /* the offset of the rank whose share all its terms are, or NONE if they differ or were not written */
} relative_value;

typedef struct {
  VECTOR(relative_value) values;
  value_copy *held; /* by cell, at the end of the last call */
} offset_values;

/* A copy's share, as an offset from the rank that holds it. */
static inline uint32_t share_of(rank_grid grid, const offset_values *all, value_copy copy) {
  const uint32_t share = all->values.at[copy.index].share;
  return share == NONE ? NONE : grid_add(grid, share, copy.maker);
}

/* Walks all calls of the graph, and reports `uninitialized` faults. It fills in the marks and `borrows_short_chunks` of
 * `flow`, and lists there the conflicts that no single edge orders. The results live in `work`. */
status offset_flow_run(arena *work, const graph *graph, dataflow *flow, offset_values *values, diagnostics *out);

#endif
