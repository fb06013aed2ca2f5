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

static bool exit_of_direct_allreduce_releases(algorithm shots) {
  const algorithm_spec spec = {.collective = COLLECTIVE_ALLREDUCE, .algorithm = shots, .ranks = 4, .lanes = 1};
  weft_plan *sum;
  const program *code;
  EXPECT_OK(plan_generate(&spec, &sum));
  EXPECT_OK(
      plan_program(sum, (compile_target){.where = OUT_OF_PLACE, .blocks = 1, .protocol = PROTOCOL_BULK}, 0, &code));
  assert_true(code->ranks[0].properties & PROPERTY_UNORDERED_DIRECT);

  const code_word *at = code->ranks[0].code;
  while (at->op.opcode != OPCODE_POST && at->op.opcode != OPCODE_END) at = next_instruction(at);
  assert_int_equal(at->op.opcode, OPCODE_POST);
  const bool releases = at->op.flags & POST_RELEASE;
  weft_plan_free(sum);
  return releases;
}

static void a_plan_that_only_reads_its_peers_posts_its_exit_without_a_fence(void **state) {
  (void)state;
  assert_false(exit_of_direct_allreduce_releases(ALGORITHM_ONE_SHOT));
  assert_true(exit_of_direct_allreduce_releases(ALGORITHM_TWO_SHOT));
}

/* An allgather in packets, in which rank 0 sends to rank 1 on its host, and to ranks 2 and 3 on another. The program
 * belongs to the plan, which the caller frees. */
static const program *allgather_on_two_hosts(bool has_network_packets, weft_plan **gather) {
  static const uint32_t hosts[] = {0, 0, 2, 2};
  const algorithm_spec spec = {
      .collective = COLLECTIVE_ALLGATHER, .algorithm = ALGORITHM_ONE_SHOT, .ranks = 4, .lanes = 1};
  const compile_target target = {.where = OUT_OF_PLACE,
                                 .blocks = 1,
                                 .private_buffers = true,
                                 .hosts = hosts,
                                 .topology = 1,
                                 .protocol = PROTOCOL_PACKETS,
                                 .has_network_packets = has_network_packets};

  const program *code;
  EXPECT_OK(plan_generate(&spec, gather));
  EXPECT_OK(plan_program(*gather, target, 0, &code));
  return code;
}

static void packets_stay_in_a_host_and_one_outbox_serves_all_other_hosts(void **state) {
  (void)state;
  weft_plan *gather;
  const program *code = allgather_on_two_hosts(false, &gather);

  uint32_t packets = 0, outboxes = 0, inboxes = 0, flags = 0;
  for (const code_word *at = code->ranks[0].code; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    for (uint32_t i = 0; i < at->op.operands; i++) {
      const bytecode_operand named = first_operand(at)[i].operand;
      const bool is_moved = at->op.opcode == OPCODE_MOVE;
      packets += named.space == SPACE_PACKETS;
      inboxes += is_moved && named.networked && i < at->op.sources;
      outboxes += is_moved && named.networked && i >= at->op.sources;
      flags += at->op.opcode == OPCODE_WAIT && named.networked;
    }
  }
  assert_int_equal(packets, 2);
  assert_int_equal(outboxes, 1);
  assert_int_equal(inboxes, 2);
  assert_int_equal(flags, 2);
  assert_int_equal(code->ranks[0].requests, 4);
  weft_plan_free(gather);
}

static void packets_between_hosts_take_one_request_each_and_no_flag(void **state) {
  (void)state;
  weft_plan *gather;
  const program *code = allgather_on_two_hosts(true, &gather);

  assert_int_equal(code->ranks[0].requests, 2);
  assert_int_equal(code->flag_slots, 0);
  assert_int_equal(code->scratch_chunks, 0);
  weft_plan_free(gather);
}

static plan lowered_for_multicast(void) {
  const checked_plan *source = &shipped_plan(SWITCH)->checked;
  plan result;
  lowering job = {.source = &source->plan,
                  .order = source->order,
                  .target = {.where = IN_PLACE, .blocks = 4, .private_buffers = true, .multicast = true},
                  .plan = &result};
  EXPECT_OK(lower(&job));
  return result;
}

static step *first_switch_step(const plan *p) {
  VECTOR_EACH (each, p->steps)
    if (each->in_switch) return each;
  return NULL;
}

static void switch_steps_stay_only_for_multicast(void **state) {
  (void)state;
  plan p = lowered(SWITCH, 4);
  assert_null(first_switch_step(&p));
  plan_free(&p);

  p = lowered_for_multicast();
  assert_non_null(first_switch_step(&p));
  assert_int_equal(verdict_over_three_calls(&p), FAULT_NONE);
}

/* Otherwise the ranks would take turns. */
static void scratch_is_filled_before_the_first_switch_step_and_emptied_after_the_last(void **state) {
  (void)state;
  plan p = lowered_for_multicast();
  enum { FILLING, SUMMING, EMPTYING } phase = FILLING;
  VECTOR_EACH (each, p.steps) {
    if (each->kind != STEP_MOVE) continue;
    const bool fills = is_user_buffer(step_operand(&p, each, 0)->buffer);
    const unsigned own_phase = each->in_switch ? SUMMING : fills ? FILLING : EMPTYING;
    assert_true(own_phase >= phase);
    phase = own_phase;
  }
  assert_int_equal(phase, EMPTYING);
  plan_free(&p);
}

static void the_verifier_covers_what_a_multicast_access_touches(void **state) {
  (void)state;
  plan p = lowered_for_multicast();
  p.edges.count = 0;
  assert_int_equal(verdict_over_three_calls(&p), FAULT_RACE);

  p = lowered_for_multicast();
  first_switch_step(&p)->destinations--;
  assert_int_equal(verdict_over_three_calls(&p), FAULT_BOUNDS);

  p = lowered_for_multicast();
  step_operand(&p, first_switch_step(&p), 1)->buffer = BUFFER_INPUT;
  assert_int_equal(verdict_over_three_calls(&p), FAULT_BOUNDS);
}

TEST_SUITE(lowering) {
  const test_case cases[] = {
      TEST(lanes_are_merged_to_fit_the_budget),
      TEST(without_credits_a_root_overruns_its_receiver),
      TEST(without_fences_a_bulk_message_races),
      TEST(without_handshakes_a_peers_buffer_races),
      TEST(ll_plans_use_packets_and_simple_plans_use_fences),
      TEST(a_direct_plan_posts_only_its_exit_and_with_a_fence),
      TEST(a_plan_that_only_reads_its_peers_posts_its_exit_without_a_fence),
      TEST(packets_stay_in_a_host_and_one_outbox_serves_all_other_hosts),
      TEST(packets_between_hosts_take_one_request_each_and_no_flag),
      TEST(switch_steps_stay_only_for_multicast),
      TEST(scratch_is_filled_before_the_first_switch_step_and_emptied_after_the_last),
      TEST(the_verifier_covers_what_a_multicast_access_touches),
  };
  return RUN_CASES(cases);
}
