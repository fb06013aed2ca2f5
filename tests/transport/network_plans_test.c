/* Plans and built-in collectives between ranks that pose as hosts, or that all use the transport of WEFT_TRANSPORT. */
#include "runtime/select/builtin.h"
#include "support/settings.h"
#include "tests/support/suite.h"

/* The larger count takes several passes. */
enum { SCRATCH_BYTES = 256 << 10, SMALL_COUNT = 13, SLICED_COUNT = 20011 };

static job *start(void) {
  job *running = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 2, .scratch_bytes = SCRATCH_BYTES});
  const weft_comm *comm = running->at[0].comm;
  assert_non_null(comm->proxy);
  assert_int_equal(arena_map_uses_gpu_direct(&comm->arenas), on_gpu() && setting_is_given(SETTING_GPU_DIRECT));
  assert_int_equal(arena_map_is_on_gpu(&comm->arenas), on_gpu());
  return running;
}

static void run_small_and_sliced(job *running, trial call, uint64_t seed) {
  run_trial(running, call, (sample_options){.type = WEFT_I32, .count = SMALL_COUNT, .seed = seed});
  run_trial(running, call, (sample_options){.type = WEFT_F32, .count = SLICED_COUNT, .seed = seed});
}

static void the_shipped_plans_are_right(void **state) {
  (void)state;
  job *running = start();
  for (uint32_t index = 0; index < SHIPPED_PLANS; index++) {
    const weft_plan *tested = shipped_plan(index);
    run_small_and_sliced(running, (trial){.plan = tested, .where = some_placement(tested)}, index);
  }
}

static void the_built_in_collectives_are_right(void **state) {
  (void)state;
  job *running = start();
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
    algorithm_spec example = builtin_example(SHIPPED_RANKS, kind, kind % SHIPPED_RANKS);
    weft_plan *shape;
    EXPECT_OK(plan_generate(&example, &shape));
    run_small_and_sliced(running, (trial){.plan = shape, .where = OUT_OF_PLACE, .selects = true}, kind);
    weft_plan_free(shape);
  }
}

static void the_shipped_plans_are_right_with_packets_in_each_host(void **state) {
  (void)state;
  job *running = start();
  for (uint32_t index = 0; index < SHIPPED_PLANS; index++) {
    const weft_plan *tested = shipped_plan(index);
    for (protocol how = PROTOCOL_AS_WRITTEN; how <= PROTOCOL_PACKETS; how++) {
      job_use_protocol(running, how);
      run_small_and_sliced(running, (trial){.plan = tested, .where = some_placement(tested)}, index);
    }
  }
}

static bool has_networked_packets(const stored_program *stored) {
  const rank_program *own = &stored->program->ranks[stored->rank];
  for (const code_word *word = own->code; word < own->code + (size_t)own->lanes * own->lane_words; word++)
    if (word->operand.space == SPACE_PACKETS && word->operand.networked) return true;
  return false;
}

static void a_small_call_crosses_the_network_as_packets_only_if_that_is_asked_for(void **state) {
  (void)state;
  job *running = start();
  run_trial(running, (trial){.plan = shipped_plan(RING), .where = IN_PLACE, .selects = true},
            (sample_options){.type = WEFT_F32, .count = 2});

  bool has_sent_packets = false;
  VECTOR_EACH (stored, running->at->comm->programs.programs)
    has_sent_packets |= stored->program && has_networked_packets(stored);
  assert_int_equal(has_sent_packets, setting_is_given(SETTING_IB_PACKETS));
}

/* The last pass of some of these calls leaves the second replica nothing to send. Later calls use the same places. */
static void packets_are_right_after_a_pass_in_which_a_replica_has_none(void **state) {
  (void)state;
  job *running = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 2, .slice_bytes = 64});
  job_use_protocol(running, PROTOCOL_PACKETS);
  for (size_t count = 1; count < 100; count += 4)
    run_trial(running, (trial){.plan = shipped_plan(RING), .where = IN_PLACE},
              (sample_options){.type = WEFT_I32, .count = count, .seed = count});
}

TEST_SUITE(network_plans) {
  const test_case cases[] = {
      TEST(the_shipped_plans_are_right),
      TEST(the_built_in_collectives_are_right),
      TEST(the_shipped_plans_are_right_with_packets_in_each_host),
      TEST(a_small_call_crosses_the_network_as_packets_only_if_that_is_asked_for),
      TEST(packets_are_right_after_a_pass_in_which_a_replica_has_none),
  };
  return RUN_CASES(cases);
}
