/* Checks what the output of a plan in offsets holds against its collective. */
#ifndef WEFT_VERIFY_OFFSET_RESULT_H
#define WEFT_VERIFY_OFFSET_RESULT_H

#include "compiler-tools/verify/offset_flow.h"

/* Reports the first `postcondition` fault of each user buffer. The terms of a sum are counted exactly. All chunks of an
 * allreduce must be copies of one sum, since ranks that each made their own would add in different orders. */
status check_offset_result(arena *work, const graph *graph, const offset_values *values, placement where,
                           diagnostics *out);

#endif
