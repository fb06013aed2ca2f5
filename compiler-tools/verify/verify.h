/* The verifier, for plans as read and as lowered. Faults go to `out`; a status other than OK means that it could not
 * finish, for want of memory or with ERROR_LIMIT. */
#ifndef WEFT_VERIFY_VERIFY_H
#define WEFT_VERIFY_VERIFY_H

#include "compiler-tools/verify/result.h"

/* Once for each plan: matches sends and signals, finds an order of the steps, and adds the edges that follow from both.
 * The order is in the plan's arena. After an `unmatched` or `deadlock` fault, its last `stuck` steps cannot run. */
status verify_order(plan *plan, const uint32_t **order, uint32_t *stuck, diagnostics *out);

typedef struct {
  placement where;
  uint32_t calls;  /* so many in a row are verified together */
  uint32_t stuck;  /* as verify_order gave it; faults are looked for among the other steps */
  bool strict;     /* an order that is only weak is an error */
  bool races_only; /* the values are of no interest */
  bool explains;   /* a person will read the faults, so it is worth time to find what would mend them */
} verify_options;

typedef struct {
  graph graph;
  dataflow flow;
  outcome outcome;
} proof;

/* Finds races, reads of unwritten data and wrong results. The proof lives in `work`, except for its outcome, which
 * lives in `keep`. */
status verify_data(arena *work, arena *keep, const plan *plan, const uint32_t *order, verify_options options,
                   proof *result, diagnostics *out);
/* The same, for a caller that needs no more of the proof. */
status verify_once(arena *keep, const plan *plan, const uint32_t *order, verify_options options, outcome *result,
                   diagnostics *out);

#endif
