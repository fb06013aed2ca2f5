#include "compiler-tools/lower/lower.h"

#include "compiler-tools/ir/listing.h"

uint32_t partner_lane(const lowering *lowering, const step *step, uint32_t rank) {
  rank = written_rank(lowering->plan, rank);
  uint32_t position = step->lane - lowering->first_lane[step_rank(lowering->plan, step)];
  return lowering->first_lane[rank] + position % (lowering->first_lane[rank + 1] - lowering->first_lane[rank]);
}

uint32_t reserve_chunks(plan *plan, uint32_t rank, buffer_kind buffer, uint32_t chunks) {
  uint32_t *reserved = &plan->buffers[written_rank(plan, rank)].chunks[buffer];
  uint32_t first = *reserved;
  *reserved += chunks;
  return first * plan->chunk_cells;
}

status lower(lowering *state) {
  static const struct {
    const char *name;
    status (*run)(lowering *);
  } passes[] = {{"merge_lanes", merge_lanes},   {"flatten", flatten},         {"stage_switch", stage_switch},
                {"stage_remote", stage_remote}, {"add_entries", add_entries}, {"complete_order", complete_order},
                {"trim_edges", trim_edges},     {"add_credits", add_credits}};

  status result = plan_copy_header(state->plan, state->source);
  state->plan->calls = CALLS_BY_CREDITS;
  state->plan->scratch_copies = 2;
  state->plan->may_change_input = false;

  for (size_t i = 0; i < COUNT_OF(passes) && result == OK; i++) {
    if (passes[i].run == stage_switch && !state->target.multicast) continue;
    result = passes[i].run(state);
    if (result == OK) plan_list_after(passes[i].name, state->plan, state->target.listing);
  }
  arena_free(&state->memory);
  return result;
}
