/* Switch steps, which are moves that have `in_switch` bits. A communicator has one multicast address for each place in
 * its arenas, and an access to it reaches that place on all ranks. */
#ifndef WEFT_IR_SWITCH_STEPS_H
#define WEFT_IR_SWITCH_STEPS_H

#include "compiler-tools/ir/plan.h"

/* The step's bits if lowering can make multicast of it, and otherwise 0. */
uint8_t step_multicast_sides(const plan *plan, const step *step);
/* Those of all steps together. */
uint8_t plan_multicast_sides(const plan *plan);
bool plan_has_switch_steps(const plan *plan);

/* Whether one access can stand for the sources, if `side` is SWITCH_LOAD, or else for the destinations. With that bit
 * they must be one place in the arenas of all ranks, in their order, and without it one in the rank's own. */
bool is_one_access(const plan *plan, const step *step, uint8_t side);

#endif
