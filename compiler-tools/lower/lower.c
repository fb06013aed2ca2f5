#include "compiler-tools/lower/lower.h"

uint32_t partner_lane(const lowering *l, const step *s, uint32_t rank) {
  uint32_t position = s->lane - l->first_lane[step_rank(l->plan, s)];
  return l->first_lane[rank] + position % (l->first_lane[rank + 1] - l->first_lane[rank]);
}

uint32_t reserve_chunks(plan *p, uint32_t rank, buffer_kind buffer, uint32_t chunks) {
  uint32_t first = p->buffers[rank].chunks[buffer];
  p->buffers[rank].chunks[buffer] += chunks;
  return first * p->chunk_cells;
}

status lower(lowering *l) {
  static status (*const passes[])(lowering *) = {merge_lanes,    flatten,    stage_remote, add_entries,
                                                 complete_order, trim_edges, add_credits};
  status result = plan_copy_header(l->plan, l->source);
  l->plan->calls = CALLS_BY_CREDITS;
  l->plan->scratch_copies = 2;
  l->plan->may_change_input = false;
  if (l->hosts) l->plan->messages_as_packets = false; /* a proxy sends data, and then a flag */
  for (size_t i = 0; i < COUNT_OF(passes) && result == OK; i++) result = passes[i](l);
  arena_free(&l->memory);
  return result;
}
