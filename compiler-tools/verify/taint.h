/* Tells the faults that stand by themselves from those that only follow from another. */
#ifndef WEFT_VERIFY_TAINT_H
#define WEFT_VERIFY_TAINT_H

#include "compiler-tools/ir/diagnostics.h"
#include "compiler-tools/verify/history.h"

/* Reports the `uninitialized` reads of steps that are not `suspect`. Marks the cells whose last value has passed
 * through either kind of step, and the buffers of ranks with one of the last `stuck` steps of the order. */
status spread_taint(arena *work, const plan *plan, const uint32_t *order, uint32_t stuck, placement where,
                    const bool *suspect, bool **excused, diagnostics *out);

#endif
