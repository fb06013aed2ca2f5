/* Lowering, from a verified plan to one that the encoder can write out as it stands.
 *
 * The steps of a lowered plan stand in one global order in which they can all run, and every edge leads forward in
 * it. So any lanes can share a block, and any edge can be added, without a deadlock. Its steps are ordered whole within
 * a lane; it has no counters or links, and queues only for what a proxy sends. The first steps are the written ranks'
 * ENTER steps, and the last steps are one empty step for each lane. The passes are declared in the order in which they
 * run. */
#ifndef WEFT_LOWER_LOWER_H
#define WEFT_LOWER_LOWER_H

#include "compiler-tools/target.h"

typedef struct {
  const plan *source;
  const uint32_t *order; /* of the source's steps */
  compile_target target;

  arena memory;
  plan *plan;
  uint32_t *first_lane; /* by rank, and one more */
  uint32_t *lane_of;    /* by lane of the source */
} lowering;

/* Deals each rank's lanes out to at most `blocks`. */
status merge_lanes(lowering *lowering);
/* Copies the steps in order. Every message gets its own place in scratch or packets, so no send ever waits. */
status flatten(lowering *lowering);
/* Stages the operands of switch steps, unless they lie at one place in all arenas already. */
status stage_switch(lowering *lowering);
/* Stages all operands on other hosts and, with private buffers, those in other ranks' input and output. */
status stage_remote(lowering *lowering);
/* Makes each lane wait for a peer's entry before it touches that peer's user buffers. */
status add_entries(lowering *lowering);
/* Adds an edge for each conflict that the plan orders only weakly, or by a rule that the interpreters do not keep. */
status complete_order(lowering *lowering);
/* Removes edges that lanes and other edges imply, and relaxes those with no writes to publish. */
status trim_edges(lowering *lowering);
/* Lists the peers whose arenas each rank touches. */
status add_credits(lowering *lowering);

/* The lane of `rank` that serves a step of any rank. Lanes share that duty. */
uint32_t partner_lane(const lowering *lowering, const step *step, uint32_t rank);
/* Adds chunks to a buffer, and returns their first cell. */
uint32_t reserve_chunks(plan *plan, uint32_t rank, buffer_kind buffer, uint32_t chunks);

/* Runs all passes. The result is in `lowering->plan`, which the caller frees whatever the status. */
status lower(lowering *lowering);

#endif
