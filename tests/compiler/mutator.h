/* Makes small random changes to a plan in offsets, as generated or as lowered. They keep every index in bounds. */
#ifndef WEFT_TESTS_MUTATOR_H
#define WEFT_TESTS_MUTATOR_H

#include "compiler-tools/ir/plan.h"

/* The next of a seed's random numbers, which is below `limit`. */
uint32_t draw(uint64_t *seed, uint32_t limit);

/* Makes one change. */
void mutate(plan *changed, uint64_t *seed);

#endif
