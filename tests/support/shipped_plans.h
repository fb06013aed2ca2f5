/* The plans of plans/, for C tests. This module owns them, and only the thread that runs the cases may call it. */
#ifndef WEFT_TESTS_SHIPPED_PLANS_H
#define WEFT_TESTS_SHIPPED_PLANS_H

#include "runtime/plans/plan.h"

/* All are for SHIPPED_RANKS ranks. The first REDUCING_PLANS of them reduce. */
enum { SHIPPED_PLANS = 8, SHIPPED_RANKS = 4 };
enum { RING, REDUCESCATTER, DIRECT, PACKETS, SWITCH, REDUCING_PLANS, ALLTOALL = REDUCING_PLANS, BROADCAST, ALLGATHER };

/* Loads a shipped plan on first use. */
const weft_plan *shipped_plan(uint32_t index);

/* A placement that the plan serves. */
placement some_placement(const weft_plan *tested);

/* Frees those that have been loaded. */
void free_shipped_plans(void);

#endif
