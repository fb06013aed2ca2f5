#include "compiler-tools/lower/lower.h"

status merge_lanes(lowering *lowering) {
  const plan *source = lowering->source;
  uint32_t *busy_lanes;
  TRY(ARENA_NEW(&lowering->memory, busy_lanes, written_ranks(source)));
  TRY(ARENA_NEW(&lowering->memory, lowering->first_lane, (size_t)written_ranks(source) + 1));
  TRY(ARENA_INDICES(&lowering->memory, lowering->lane_of, source->lanes.count));

  /* The lanes that have steps are dealt out round-robin, and are first numbered within their rank. */
  VECTOR_EACH (step, source->steps) {
    if (lowering->lane_of[step->lane] != NONE) continue;
    uint32_t rank = step_rank(source, step);
    lowering->lane_of[step->lane] = busy_lanes[rank] % lowering->target.blocks;
    busy_lanes[rank]++;
  }

  /* Even an idle rank has a lane, for its entry and exit. */
  for (uint32_t rank = 0; rank < written_ranks(source); rank++) {
    uint32_t lanes = max_u32(1, min_u32(busy_lanes[rank], lowering->target.blocks));
    for (uint32_t i = 0; i < lanes; i++) TRY(VECTOR_PUSH(&lowering->plan->memory, lowering->plan->lanes, (lane){rank}));
    lowering->first_lane[rank + 1] = lowering->plan->lanes.count;
  }

  for (uint32_t i = 0; i < source->lanes.count; i++)
    if (lowering->lane_of[i] != NONE) lowering->lane_of[i] += lowering->first_lane[source->lanes.at[i].rank];
  return OK;
}
