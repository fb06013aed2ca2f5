/* Staged calls of many passes on a GPU: their kernel, and the credits that their flags imply. */
#include "support/clock.h"
#include "tests/interpreter/kernel_names.h"
#include "tests/support/suite.h"

enum { BLOCKS = 2, MEMORY_BYTES = 1 << 20 };

/* Ranks of one process would reach each other's buffers. */
static job *start_staging_job(uint32_t ranks, size_t slice_bytes) {
  job *running =
      start_job(ranks, (weft_comm_options){.blocks = BLOCKS, .slice_bytes = slice_bytes, .protocol = "bulk"});
  for (uint32_t rank = 0; rank < ranks; rank++) ((peer_table *)running->at[rank].comm->peers)->common = PAIR_MAPS_ARENA;
  return running;
}

/* The odd ranks take the general kernel, so that the two meet in one call. */
static void run_in_both_kernels(job *running, const weft_plan *tested, sample_options options) {
  const uint32_t row = row_named("multi_pass");
  const uint64_t before = comm_kernel_launches(running->at->comm, row);
  for (uint32_t rank = 1; rank < running->ranks; rank += 2) comm_allow_kernels(running->at[rank].comm, 0);

  run_trial(running, (trial){.plan = tested, .where = options.seed % PLACEMENTS}, options);
  assert_int_equal(comm_kernel_launches(running->at->comm, row), before + 1);
}

/* A block's share is a whole stretch of the deepest loop and a part of one, and the last slice is short. */
static void sums_and_averages_of_any_number_of_sources_are_right(void **state) {
  (void)state;
  static const uint32_t rank_counts[] = {2, 3, 5, 9};
  static const weft_type sum_types[] = {WEFT_F32, WEFT_F16, WEFT_BF16};
  static const weft_op operators[] = {WEFT_SUM, WEFT_AVG, WEFT_PREMUL_SUM};

  for (uint32_t i = 0; i < COUNT_OF(rank_counts); i++) {
    const size_t slice_bytes = (size_t)BLOCKS * (rank_counts[i] <= 3 ? 140 : 20) << 10;
    job *running = start_staging_job(rank_counts[i], slice_bytes);
    weft_plan *reducescatter = built_in_plan(COLLECTIVE_REDUCESCATTER, ALGORITHM_ONE_SHOT, rank_counts[i]);
    for (uint32_t k = 0; k < COUNT_OF(operators); k++) {
      const weft_type type = sum_types[(i + k) % COUNT_OF(sum_types)];
      const size_t count = (2 * slice_bytes - VECTOR_BYTES) / type_bytes(type);
      run_in_both_kernels(running, reducescatter,
                          (sample_options){.type = type, .op = operators[k], .count = count, .seed = k});
    }
    weft_plan_free(reducescatter);
  }
}

/* A ring's flags imply no credits, since a rank hears only from its neighbour. */
static void the_kernel_runs_plans_with_and_without_implied_credits(void **state) {
  (void)state;
  enum { RANKS = 4, SLICE_BYTES = 24 << 10, COUNT = SLICE_BYTES / sizeof(float) * RANKS * 5 - 4 };
  static const algorithm methods[] = {ALGORITHM_TWO_SHOT, ALGORITHM_RING, ALGORITHM_TWO_SHOT};
  job *running = start_staging_job(RANKS, SLICE_BYTES);
  for (uint32_t i = 0; i < COUNT_OF(methods); i++) {
    weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, methods[i], RANKS);
    run_in_both_kernels(running, allreduce, (sample_options){.type = WEFT_F32, .count = COUNT, .seed = i});
    weft_plan_free(allreduce);
  }
}

enum { CALLS = 12 };

static status run_back_to_back(job_rank *self, void *context) {
  const trial *trials = context;
  for (uint32_t i = 0; i < CALLS; i++) TRY(trial_load(&trials[i], self));
  TRY(job_meet(self));

  for (uint32_t i = 0; i < CALLS; i++) {
    const weft_call call = trial_call(&trials[i], self);
    if (i % self->job->ranks == self->rank) sleep_ns(2000000);
    TRY((status)weft_run(self->comm, &call, self->stream));
  }
  for (uint32_t i = 0; i < CALLS; i++) TRY(trial_check(&trials[i], self));
  return OK;
}

/* The calls have from one pass to many, and lay out the halves differently. A broadcast's root waits for nobody, so
 * only the credits that the call before it has left hold it back. */
static void other_calls_may_follow_one_whose_credits_are_implied(void **state) {
  (void)state;
  enum { RANKS = 3, SLICE_BYTES = 512 };
  job *running = start_staging_job(RANKS, SLICE_BYTES);
  weft_plan *plans[] = {built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, RANKS),
                        built_in_plan(COLLECTIVE_BROADCAST, ALGORITHM_ONE_SHOT, RANKS)};
  sample samples[CALLS];
  trial trials[CALLS];
  for (uint32_t i = 0; i < CALLS; i++) {
    const size_t count = (size_t)(1 + i / 2) * RANKS * SLICE_BYTES / sizeof(int32_t);
    EXPECT_OK(sample_random(plans[i % 2], IN_PLACE, (sample_options){.type = WEFT_I32, .count = count, .seed = i},
                            &samples[i]));
    trials[i] = (trial){.plan = plans[i % 2], .sample = &samples[i], .where = IN_PLACE, .base = (size_t)i << 16};
  }

  EXPECT_OK(job_reserve(running, MEMORY_BYTES));
  EXPECT_OK(job_each(running, run_back_to_back, trials));
  for (uint32_t i = 0; i < CALLS; i++) arena_free(&samples[i].memory);
  for (size_t i = 0; i < COUNT_OF(plans); i++) weft_plan_free(plans[i]);
}

static char *last_flag_of_half(const job_rank *self, uint64_t half) {
  const arena_map *arenas = &self->comm->arenas;
  return halves_of(arenas->own) + half * arenas->layout.half_bytes + arenas->layout.packet_bytes - sizeof(uint64_t);
}

/* Makes the rank look as if its flags were about to start over, and leaves one in each half. */
static status skip_to_end_of_period(job_rank *self, void *context) {
  (void)context;
  const uint64_t pass = FLAG_PERIOD - 4, opened = pass - 1, flag = flag_word_of(1);
  control_block *control = control_of(self->comm->arenas.own);
  for (uint32_t block = 0; block < BLOCKS; block++)
    TRY(copy_and_wait(self, &control->next_pass[block], &pass, sizeof pass));
  for (uint32_t rank = 0; rank < self->job->ranks; rank++)
    TRY(copy_and_wait(self, &control->peers[rank].progress.opened, &opened, sizeof opened));
  for (uint64_t half = 0; half < 2; half++) TRY(copy_and_wait(self, last_flag_of_half(self, half), &flag, sizeof flag));
  return OK;
}

static status expect_cleared_flags(job_rank *self, void *context) {
  (void)context;
  for (uint64_t half = 0; half < 2; half++) {
    uint64_t flag;
    TRY(copy_and_wait(self, &flag, last_flag_of_half(self, half), sizeof flag));
    REQUIRE_THAT(flag == 0);
  }
  return OK;
}

static void flags_are_cleared_when_they_start_over_within_such_a_call(void **state) {
  (void)state;
  enum { RANKS = 2, SLICE_BYTES = 512, PASSES = 10 };
  job *running = start_staging_job(RANKS, SLICE_BYTES);
  weft_plan *allreduce = built_in_plan(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, RANKS);

  EXPECT_OK(job_each(running, skip_to_end_of_period, NULL));
  run_trial(running, (trial){.plan = allreduce, .where = IN_PLACE},
            (sample_options){.type = WEFT_U8, .count = (size_t)PASSES * RANKS * SLICE_BYTES});
  EXPECT_OK(job_each(running, expect_cleared_flags, NULL));
  weft_plan_free(allreduce);
}

TEST_SUITE(long_staged) {
  const test_case cases[] = {
      TEST(sums_and_averages_of_any_number_of_sources_are_right, .gpu_only = true),
      TEST(the_kernel_runs_plans_with_and_without_implied_credits, .gpu_only = true),
      TEST(other_calls_may_follow_one_whose_credits_are_implied, .gpu_only = true),
      TEST(flags_are_cleared_when_they_start_over_within_such_a_call, .gpu_only = true),
  };
  return RUN_CASES(cases);
}
