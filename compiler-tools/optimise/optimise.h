/* The optimiser. It takes a plan apart into its flow of values, and builds it again with no more copies and waits than
 * one protocol needs. The result is an ordinary plan, which is lowered and verified like any other. */
#ifndef WEFT_OPTIMISE_OPTIMISE_H
#define WEFT_OPTIMISE_OPTIMISE_H

#include "compiler-tools/optimise/flow.h"
#include "compiler-tools/target.h"

/* Steps stand level by level, and a step needs only those of lower levels. They all work on one chunk. */
typedef struct {
  plan plan;
  index_vector levels;    /* by step */
  uint32_t merged_chunks; /* of the source, in one of the plan's */
} optimised_plan;

/* Gives ERROR_LIMIT for a plan that is better run as written. Free the plan whatever the status. */
status optimise(const checked_plan *source, const compile_target *target, optimised_plan *result);

/* The passes after those of flow.h. */

/* How a value comes to another rank. */
typedef enum {
  DELIVER_BY_PUSH, /* as a message in the reader's arena */
  DELIVER_BY_PULL, /* the same, but a value with several readers has one message, in its own rank's arena */
  DELIVER_DIRECTLY /* by loads and stores of a host's user buffers, wherever no input is overwritten too early */
} delivery;

/* Gives each value a step and a way to its readers. Each rank has one lane. The messages between hosts have the
 * same places and the same order in every way of delivery. */
status route(flow *flow, const compile_target *machine, placement where, delivery way, optimised_plan *result);
/* Takes the place of the flow and of `route` for a plan in offsets, whose generator has fused its steps already. It
 * puts them into one lane, and gives them levels. */
status keep_steps(const checked_plan *source, optimised_plan *result);
/* Deals out a rank's steps to at most `lanes`. Those that share memory stay together, so no lane waits for another of
 * its rank. */
status deal_lanes(optimised_plan *optimised, placement where, uint32_t lanes);
/* Makes a lane wait once at the start of a level, for all peers together, and signal once at its end. */
status gather_waits(optimised_plan *optimised, const compile_target *target);

#endif
