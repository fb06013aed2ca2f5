#include "compiler-tools/lower/lower.h"

#include "compiler-tools/ir/listing.h"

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
  static const struct {
    const char *name;
    status (*run)(lowering *);
  } passes[] = {{"merge_lanes", merge_lanes},       {"flatten", flatten},
                {"stage_remote", stage_remote},     {"add_entries", add_entries},
                {"complete_order", complete_order}, {"trim_edges", trim_edges},
                {"add_credits", add_credits}};

  status result = plan_copy_header(l->plan, l->source);
  l->plan->calls = CALLS_BY_CREDITS;
  l->plan->scratch_copies = 2;
  l->plan->may_change_input = false;
  if (l->target.hosts) l->plan->messages_as_packets = false; /* a proxy sends data, and then a flag */

  for (size_t i = 0; i < COUNT_OF(passes) && result == OK; i++) {
    result = passes[i].run(l);
    if (result == OK) plan_list_after(passes[i].name, l->plan, l->target.listing);
  }
  arena_free(&l->memory);
  return result;
}
