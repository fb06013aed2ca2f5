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

TEST_SUITE(network_plans) {
  const test_case cases[] = {
      TEST(the_shipped_plans_are_right),
      TEST(the_built_in_collectives_are_right),
      TEST(the_shipped_plans_are_right_with_packets_in_each_host),
  };
  return RUN_CASES(cases);
}
