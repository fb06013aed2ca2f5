/* Finds the collective that a plan's steps compute, by verifying them as each collective in turn. Both functions take a
 * plan whose steps can all run in `order`. */
#ifndef WEFT_COMPILER_RECOGNISE_H
#define WEFT_COMPILER_RECOGNISE_H

#include "compiler-tools/verify/verify.h"

/* Makes a custom plan one of the collective that it computes, if that says all that the plan does. */
status adopt_computed_collective(plan *plan, const uint32_t *order);

/* For a plan with a wrong result: if it computes another collective than it states, its first fault says so. */
status point_out_wrong_collective(const plan *plan, const uint32_t *order, diagnostics *out);

#endif
