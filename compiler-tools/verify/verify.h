/* The verifier, for plans as read and as lowered. Faults go to `out`; a status other than OK means that it could not
 * finish, for want of memory or with ERROR_LIMIT. */
#ifndef WEFT_VERIFY_VERIFY_H
#define WEFT_VERIFY_VERIFY_H

#include "compiler-tools/verify/result.h"

/* Once for each plan: matches sends and signals, finds an order of the steps, and adds the edges that follow from both.
 * The order, in the plan's arena, is NULL after an `unmatched` or `deadlock` fault. */
status verify_order(plan *p, const uint32_t **order, diagnostics *out);

typedef struct {
  placement where;
  uint32_t calls;
  bool strict;     /* an order that is only weak is an error */
  bool races_only; /* the values are of no interest */
} verify_options;

typedef struct {
  graph graph;
  dataflow flow;
  outcome outcome;
} proof;

/* Finds the other faults. The proof lives in `work`, except for its outcome, which lives in `keep`. */
status verify_data(arena *work, arena *keep, const plan *p, const uint32_t *order, verify_options options,
                   proof *result, diagnostics *out);

#endif
