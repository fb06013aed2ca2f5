/* What a plan in offsets may contain. The proofs in offsets rely on it. */
#ifndef WEFT_VERIFY_OFFSET_FORM_H
#define WEFT_VERIFY_OFFSET_FORM_H

#include "compiler-tools/ir/plan.h"

/* Gives ERROR_LIMIT unless all of this holds:
 * - The collective has no root, and each user buffer is one chunk, or one chunk for each rank.
 * - There are no cells, packets, counters or stated results, and all lanes and receivers are those of rank 0.
 * - A move is one chunk long, and the steps of a lane are in one order, whichever threads run them.
 * - A step touches no peer's user buffer. Until the plan is lowered, it reaches peers only by messages. */
status check_offset_form(const plan *plan);

#endif
