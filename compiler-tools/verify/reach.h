/* Answers many questions of the form "does this node happen before that one?". */
#ifndef WEFT_VERIFY_REACH_H
#define WEFT_VERIFY_REACH_H

#include "compiler-tools/verify/graph.h"

/* Two accesses to one cell, at least one of them a write, which therefore must be ordered. */
typedef struct {
  uint32_t earlier, later; /* nodes */
  operand cell;
  bool earlier_writes, later_writes;
  bool needs_fence; /* the order must also publish the earlier write */
} conflict;

typedef VECTOR(conflict) conflict_list;

/* Whether a path without a `refused` weakness orders a conflict. It looks only at lanes and at a few nodes near
 * `later`, so false means "not known". */
bool reach_nearby(const graph *graph, const conflict *conflict, uint8_t refused);

/* Removes the conflicts that a path orders. A path may not use an edge with a `refused` weakness, except that
 * WEAK_UNFENCED matters only where a fence is needed. Sorts the list. */
status reach_remove_ordered(const graph *graph, conflict_list *conflicts, uint8_t refused);

#endif
