#include "compiler-tools/verify/offset_form.h"

static bool has_plain_header(const plan *plan) {
  const bool has_shares = has_share_for_each_rank(plan->collective);
  if (has_root(plan->collective) || (!has_shares && plan->collective != COLLECTIVE_ALLREDUCE)) return false;
  if (plan->ranks != grid_points(plan->grid) || plan->ranks > MAX_GRID_POINTS) return false;
  if (plan->segment_chunks != (has_shares ? 1 : plan->ranks) || plan->chunk_cells != 1) return false;
  return !plan->messages_as_packets && !plan->counters.count && !plan->promises.count;
}

static bool is_one_ranks_program(const plan *plan) {
  VECTOR_EACH (each_lane, plan->lanes)
    if (each_lane->rank != 0) return false;
  VECTOR_EACH (ends, plan->links)
    if (ends->receiver != 0) return false;
  return true;
}

static bool is_plain_operand(const plan *plan, const operand *named) {
  if (named->buffer == BUFFER_PACKETS) return false;
  if (named->rank == 0 || named->buffer == BUFFER_MESSAGES) return true;
  return named->buffer == BUFFER_SCRATCH && plan->calls == CALLS_BY_CREDITS;
}

static bool is_plain_step(const plan *plan, const step *step) {
  if (step->cells > 1 || step->agent == BY_CELL || step->thread != 0) return false;
  for (uint32_t i = 0; i < step_operand_count(step); i++)
    if (!is_plain_operand(plan, step_operand(plan, step, i))) return false;
  return true;
}

status check_offset_form(const plan *plan) {
  if (!has_plain_header(plan) || !is_one_ranks_program(plan))
    return FAIL(ERROR_LIMIT, "a plan of this kind cannot be verified in offsets");

  VECTOR_EACH (step, plan->steps)
    if (!is_plain_step(plan, step))
      return FAIL(ERROR_LIMIT, "%s cannot be verified in offsets", place_name(plan->dialect, step->place).text);
  return OK;
}
