/* Makes the order that counters give explicit: adds an edge to each wait from the signals that end it in the
 * first `count` steps of `order`. */
#ifndef WEFT_VERIFY_COUNTERS_H
#define WEFT_VERIFY_COUNTERS_H

#include "compiler-tools/ir/plan.h"

/* The edges go into the plan's arena, and all else into `work`. */
status counters_to_edges(arena *work, plan *plan, const uint32_t *order, uint32_t count);

#endif
