/* Finds the dependency that would mend a race. */
#ifndef WEFT_VERIFY_MEND_H
#define WEFT_VERIFY_MEND_H

#include "compiler-tools/ir/plan.h"

/* Remembers the dependencies that it has proposed. Zero it, and set the first three fields. */
typedef struct {
  const plan *plan;
  placement where;
  bool tries_both_orders; /* within a budget, to see which gives the better result */
  VECTOR(edge) added;     /* the reversed orders that it has proposed */
  uint64_t damage;        /* how wrong the result is with those */
  uint64_t spent;         /* steps that its trials have run */
} mender;

/* Says how to order two steps that race. `help` is left empty in a format that has no words for it. */
status mend_race(arena *work, mender *mender, uint32_t earlier, uint32_t later, phrase *help);

#endif
