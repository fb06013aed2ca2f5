/* What lowering adds, and that the second verification notices where any of it is missing. */
#include "compiler-tools/lower/lower.h"
#include "tests/support/cases.h"
#include "tests/support/shipped_plans.h"

static plan lowered(uint32_t index, uint32_t blocks) {
  const checked_plan *source = &shipped_plan(index)->checked;
  plan result;
  lowering l = {.source = &source->plan,
                .order = source->order,
                .target = {.where = some_placement(shipped_plan(index)), .blocks = blocks},
                .plan = &result};
  EXPECT_OK(lower(&l));
  return result;
}

/* Frees the plan. */
static fault_kind verdict_over_three_calls(plan *p) {
  arena work = {0};
  diagnostics out = {0};
  const uint32_t *order;
  proof found;
  verify_options options = {.where = p->serves[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE, .calls = 3, .strict = true};
  EXPECT_OK(verify_order(p, &order, &options.stuck, &out));
  if (!options.stuck) EXPECT_OK(verify_data(&work, &work, p, order, options, &found, &out));
  fault_kind kind = first_fault(&out, SEVERITY_ERROR);
  diagnostics_free(&out);
  arena_free(&work);
  plan_free(p);
  return kind;
}

static void lanes_are_merged_to_fit_the_budget(void **state) {
  (void)state;
  for (uint32_t blocks = 1; blocks <= 5; blocks++) {
    plan p = lowered(ALLTOALL, blocks);
    assert_int_equal(p.lanes.count, SHIPPED_RANKS * min_u32(blocks, 4));
    assert_int_equal(verdict_over_three_calls(&p), FAULT_NONE);
  }
}

static void without_credits_a_root_overruns_its_receiver(void **state) {
  (void)state;
  plan p = lowered(BROADCAST, 1);
  p.credits.count = 0;
  assert_int_equal(verdict_over_three_calls(&p), FAULT_RACE);
}

static void without_fences_a_bulk_message_races(void **state) {
  (void)state;
  plan p = lowered(RING, 1);
  VECTOR_EACH (e, p.edges) e->weakness = WEAK_UNFENCED;
  assert_int_equal(verdict_over_three_calls(&p), FAULT_RACE);
}

static void without_handshakes_a_peers_buffer_races(void **state) {
  (void)state;
  plan p = lowered(DIRECT, 1);
  p.edges.count = 0;
  assert_int_equal(verdict_over_three_calls(&p), FAULT_RACE);
}

static uint32_t count_instructions(uint32_t index, opcode wanted, uint8_t flags) {
  const program *code;
  uint32_t count = 0;
  EXPECT_OK(plan_program((weft_plan *)shipped_plan(index),
                         (compile_target){some_placement(shipped_plan(index)), .blocks = 1}, 0, &code));
  for (const code_word *at = code->ranks[0].code; at->op.opcode != OPCODE_END; at = next_instruction(at))
    count += at->op.opcode == wanted && (at->op.flags & flags) == flags;
  return count;
}

static void ll_plans_use_packets_and_simple_plans_use_fences(void **state) {
  (void)state;
  assert_int_equal(count_instructions(ALLTOALL, OPCODE_MOVE, MOVE_PACKETS), 6);
  assert_int_equal(count_instructions(ALLTOALL, OPCODE_POST, 0), 0);
  assert_int_equal(count_instructions(RING, OPCODE_MOVE, MOVE_PACKETS), 0);
  assert_int_equal(count_instructions(RING, OPCODE_POST, POST_RELEASE), 6);
}

static void a_direct_plan_posts_only_its_exit_and_with_a_fence(void **state) {
  (void)state;
  assert_int_equal(count_instructions(DIRECT, OPCODE_POST, 0), 1);
  assert_int_equal(count_instructions(DIRECT, OPCODE_POST, POST_RELEASE), 1);
}

TEST_SUITE(lowering) {
  const test_case cases[] = {
      TEST(lanes_are_merged_to_fit_the_budget),
      TEST(without_credits_a_root_overruns_its_receiver),
      TEST(without_fences_a_bulk_message_races),
      TEST(without_handshakes_a_peers_buffer_races),
      TEST(ll_plans_use_packets_and_simple_plans_use_fences),
      TEST(a_direct_plan_posts_only_its_exit_and_with_a_fence),
  };
  return RUN_CASES(cases);
}
