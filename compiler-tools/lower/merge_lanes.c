#include "compiler-tools/lower/lower.h"

status merge_lanes(lowering *l) {
  const plan *source = l->source;
  uint32_t *busy_lanes;
  TRY(ARENA_NEW(&l->memory, busy_lanes, source->ranks));
  TRY(ARENA_NEW(&l->memory, l->first_lane, (size_t)source->ranks + 1));
  TRY(ARENA_INDICES(&l->memory, l->lane_of, source->lanes.count));
  VECTOR_EACH (s, source->steps)
    if (l->lane_of[s->lane] == NONE) l->lane_of[s->lane] = busy_lanes[step_rank(source, s)]++ % l->target.blocks;
  for (uint32_t rank = 0; rank < source->ranks; rank++) {
    for (uint32_t i = 0; i < max_u32(1, min_u32(busy_lanes[rank], l->target.blocks)); i++)
      TRY(VECTOR_PUSH(&l->plan->memory, l->plan->lanes, (lane){rank}));
    l->first_lane[rank + 1] = l->plan->lanes.count;
  }
  for (uint32_t i = 0; i < source->lanes.count; i++)
    if (l->lane_of[i] != NONE) l->lane_of[i] += l->first_lane[source->lanes.at[i].rank];
  return OK;
}
