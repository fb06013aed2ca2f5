#include "compiler-tools/lower/lower.h"

status merge_lanes(lowering *l) {
  const plan *source = l->source;
  uint32_t *busy_lanes;
  TRY(ARENA_NEW(&l->memory, busy_lanes, source->ranks));
  TRY(ARENA_NEW(&l->memory, l->first_lane, (size_t)source->ranks + 1));
  TRY(ARENA_INDICES(&l->memory, l->lane_of, source->lanes.count));

  /* The lanes that have steps are dealt out round-robin, and are first numbered within their rank. */
  VECTOR_EACH (s, source->steps) {
    if (l->lane_of[s->lane] != NONE) continue;
    uint32_t rank = step_rank(source, s);
    l->lane_of[s->lane] = busy_lanes[rank] % l->target.blocks;
    busy_lanes[rank]++;
  }

  /* Even an idle rank has a lane, for its entry and exit. */
  for (uint32_t rank = 0; rank < source->ranks; rank++) {
    uint32_t lanes = max_u32(1, min_u32(busy_lanes[rank], l->target.blocks));
    for (uint32_t i = 0; i < lanes; i++) TRY(VECTOR_PUSH(&l->plan->memory, l->plan->lanes, (lane){rank}));
    l->first_lane[rank + 1] = l->plan->lanes.count;
  }

  for (uint32_t i = 0; i < source->lanes.count; i++)
    if (l->lane_of[i] != NONE) l->lane_of[i] += l->first_lane[source->lanes.at[i].rank];
  return OK;
}
