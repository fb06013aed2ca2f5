/* Seeded random plans that are valid and state no collective: any lane moves any cells that have been written, also
 * those of other ranks, and every conflict has an edge. */
#ifndef WEFT_TESTS_RANDOM_PLAN_H
#define WEFT_TESTS_RANDOM_PLAN_H

#include "runtime/plans/plan.h"

status random_plan(uint32_t ranks, uint64_t seed, weft_plan **result);

#endif
