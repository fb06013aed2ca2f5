/* Writes a plan in offsets out for all ranks, so that the ordinary verifier and encoder can judge it. */
#ifndef WEFT_TESTS_EXPANSION_H
#define WEFT_TESTS_EXPANSION_H

#include "compiler-tools/ir/plan.h"

/* `rank_at` gives the rank at each point of the grid. The plan must be lowered, or else have its links still unmatched.
 * Rank r gets the r-th copy of the lanes and of the steps. Free the result whatever the status. */
status expand_plan(const plan *relative, const uint32_t *rank_at, plan *expanded);

#endif
