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
  uint16_t offset;  /* in a plan in offsets, from the rank of the later access to that of the earlier */
} conflict;

typedef VECTOR(conflict) conflict_list;

/* An edge without a fence is good enough where no write must be published. */
static inline uint8_t refused_for(const conflict *conflict, uint8_t refused) {
  return conflict->needs_fence ? refused : refused & (uint8_t)~WEAK_UNFENCED;
}

/* Whether `earlier` is `later`, or precedes it by the order of a lane or of a rank's start and end. */
bool plainly_before(const graph *graph, uint32_t earlier, uint32_t later);

/* Whether a path without a `refused` weakness orders a conflict. It looks only at lanes and at a few nodes near
 * `later`, so false means "not known". */
bool reach_nearby(const graph *graph, const conflict *conflict, uint8_t refused);

/* Removes the conflicts that a path orders. A path may not use an edge with a `refused` weakness, except that
 * WEAK_UNFENCED matters only where a fence is needed. Sorts the list. */
status reach_remove_ordered(const graph *graph, conflict_list *conflicts, uint8_t refused);

#endif
