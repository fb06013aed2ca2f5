#include "compiler-tools/ir/switch_steps.h"

static bool has_packets(const plan *plan, const step *step) {
  for (uint32_t i = 0; i < step_operand_count(step); i++)
    if (step_operand(plan, step, i)->buffer == BUFFER_PACKETS) return true;
  return false;
}

static uint32_t count_of_side(const step *step, uint8_t side) {
  return side == SWITCH_LOAD ? step->sources : step->destinations;
}

static const operand *first_of_side(const plan *plan, const step *step, uint8_t side) {
  return step_operand(plan, step, side == SWITCH_LOAD ? 0 : step->sources);
}

/* A side in the switch has an operand on each rank, in their order, and any other has one on the step's own. */
static bool is_on_its_ranks(const plan *plan, const step *step, uint8_t side) {
  const bool is_multicast = step->in_switch & side;
  if (count_of_side(step, side) != (is_multicast ? plan->ranks : 1)) return false;

  for (uint32_t i = 0; i < count_of_side(step, side); i++)
    if (first_of_side(plan, step, side)[i].rank != (is_multicast ? i : step_rank(plan, step))) return false;
  return true;
}

bool is_one_access(const plan *plan, const step *step, uint8_t side) {
  /* The switch cannot wait for a packet, and so cannot sum any. It passes packets on as they are. */
  const buffer_kind buffer = has_packets(plan, step) ? BUFFER_PACKETS : BUFFER_SCRATCH;
  if (buffer == BUFFER_PACKETS && step->in_switch != SWITCH_STORE) return false;

  const operand *first = first_of_side(plan, step, side);
  for (uint32_t i = 0; i < count_of_side(step, side); i++)
    if (first[i].buffer != buffer || first[i].cell != first->cell) return false;
  return is_on_its_ranks(plan, step, side);
}

uint8_t step_multicast_sides(const plan *plan, const step *step) {
  if (!step->in_switch) return 0;

  /* Lowering can move plain data to the right place on its rank, but not packets. */
  if (has_packets(plan, step))
    return is_one_access(plan, step, SWITCH_LOAD) && is_one_access(plan, step, SWITCH_STORE) ? step->in_switch : 0;
  return is_on_its_ranks(plan, step, SWITCH_LOAD) && is_on_its_ranks(plan, step, SWITCH_STORE) ? step->in_switch : 0;
}

uint8_t plan_multicast_sides(const plan *plan) {
  uint8_t sides = 0;
  VECTOR_EACH (step, plan->steps) sides |= step_multicast_sides(plan, step);
  return sides;
}

bool plan_has_switch_steps(const plan *plan) {
  VECTOR_EACH (step, plan->steps)
    if (step->in_switch) return true;
  return false;
}
