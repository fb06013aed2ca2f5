/* Finds the dependency that would mend a race. */
#ifndef WEFT_VERIFY_MEND_H
#define WEFT_VERIFY_MEND_H

#include "compiler-tools/ir/plan.h"

/* Remembers the dependencies that it has proposed. Zero it, and set the first three fields. */
typedef struct {
  const plan *plan;
  placement where;
  bool tries; /* both orders, within a budget, to see which gives the better result */
  VECTOR(edge) added;
  uint64_t spoilt, spent;
} mender;

/* `help` is left empty in a format that has no words for it. */
status mend_race(arena *work, mender *m, uint32_t earlier, uint32_t later, phrase *help);

#endif
