/* Jobs in a green context of 8 multiprocessors. The simulated GPU ends the program if their blocks do not fit. */
#include <stdlib.h>
#include <string.h>

#include "runtime/nccl/layer.h"
#include "tests/device/green_context.h"
#include "tests/support/suite.h"

enum { MULTIPROCESSORS = 8, PAIR = 2 };

/* Counts of floats. A large call takes all the blocks that it may, and a small one only a few. */
enum { SMALL_COUNT = 16, MEDIUM_COUNT = 1 << 15, LARGE_COUNT = 1 << 18 };

static green_context green;

static int end_job_and_context(void **state) {
  end_job(state);
  green_context_destroy(&green);
  return 0;
}

#define GREEN_TEST(function, ...) TEST(function, .tear_down = end_job_and_context, .gpu_only = true, __VA_ARGS__)

static void use_green_streams(job *ranks) {
  for (job_rank *rank = ranks->at; rank < ranks->at + ranks->local_ranks; rank++) {
    rank->device->backend->stream_destroy(rank->device, rank->stream);
    rank->stream = green_context_create_stream(&green);
  }
}

static job *start_in_green_context(uint32_t ranks) {
  green = green_context_create(MULTIPROCESSORS);
  green_context_enter(&green);
  job *started = start_job(ranks, (weft_comm_options){0});
  green_context_leave(&green);
  return started;
}

/* Only the streams are in the green context. */
static job *start_outside(uint32_t ranks, weft_comm_options options) {
  green = green_context_create(MULTIPROCESSORS);
  job *started = start_job(ranks, options);
  use_green_streams(started);
  return started;
}

static void run_collective(job *ranks, collective kind, size_t count) {
  /* The plan only tells the trial what result to expect. The call itself names none. */
  algorithm_spec wanted = {.collective = kind, .ranks = ranks->ranks, .lanes = 1};
  while (!algorithm_applies(kind, wanted.algorithm)) wanted.algorithm++;
  weft_plan *shape;
  EXPECT_OK(plan_generate(&wanted, &shape));

  run_trial(ranks, (trial){.plan = shape, .where = OUT_OF_PLACE, .selects = true},
            (sample_options){.type = WEFT_F32, .count = count});
  weft_plan_free(shape);
}

static void expect_large_call_to_fill_the_context(job *ranks) {
  run_collective(ranks, COLLECTIVE_ALLREDUCE, LARGE_COUNT);
  assert_int_equal(ranks->at[0].comm->enqueuer.last_launch.blocks, MULTIPROCESSORS / ranks->ranks);
}

static void a_job_runs_every_collective_in_the_green_context_where_it_was_made(void **state) {
  (void)state;
  job *ranks = start_in_green_context(process_count() ? process_count() : PAIR);
  use_green_streams(ranks);

  expect_large_call_to_fill_the_context(ranks);
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++)
    run_collective(ranks, kind, MEDIUM_COUNT);
}

static void an_option_fits_a_job_to_a_green_context_that_is_not_current(void **state) {
  (void)state;
  expect_large_call_to_fill_the_context(start_outside(PAIR, (weft_comm_options){.multiprocessors = MULTIPROCESSORS}));
}

static void a_communicator_outlives_its_green_context(void **state) {
  (void)state;
  job *ranks = start_in_green_context(PAIR);
  green_context_destroy(&green);
  expect_large_call_to_fill_the_context(ranks);
}

static weft_call sum_of_bytes(const job_rank *self, size_t count) {
  return (weft_call){.size = sizeof(weft_call),
                     .collective = WEFT_ALLREDUCE,
                     .input = self->memory,
                     .output = self->memory + count,
                     .count = count,
                     .type = WEFT_U8};
}

/* Rank 0 makes the call alone, since it is refused before it could wait for its peer. */
static void a_launch_that_cannot_be_resident_is_refused(void **state) {
  (void)state;
  enum { BLOCKS = 2 * MULTIPROCESSORS, BYTES = 8 << 20 };
  job *ranks = start_outside(PAIR, (weft_comm_options){.blocks = BLOCKS});
  run_collective(ranks, COLLECTIVE_ALLREDUCE, SMALL_COUNT);

  EXPECT_OK(job_reserve(ranks, (size_t)2 * BYTES));
  weft_call call = sum_of_bytes(&ranks->at[0], BYTES);
  EXPECT_ERROR(weft_run(ranks->at[0].comm, &call, ranks->at[0].stream), WEFT_ERROR_LIMIT,
               "needs 16 blocks at once, but its stream is in a green context of 8 multiprocessors");
  EXPECT_ERROR(weft_comm_check(ranks->at[1].comm), WEFT_ERROR_ABORTED, "aborted by rank 0");
}

static void a_call_on_the_default_stream_follows_the_work_of_the_green_context(void **state) {
  (void)state;
  enum { BYTES = 64, ROUNDS = 2 };
  job *alone = start_in_green_context(1);
  EXPECT_OK(job_reserve(alone, (size_t)2 * BYTES));
  job_rank *self = &alone->at[0];
  weft_call call = sum_of_bytes(self, BYTES);

  /* The first round also compiles, which may outlast the pause. */
  green_context_enter(&green);
  for (int round = 1; round <= ROUNDS; round++) {
    uint8_t wanted[BYTES], got[BYTES];
    memset(wanted, round, BYTES);
    default_stream_fill_late(self->memory, (uint8_t)round, BYTES);
    EXPECT_OK(weft_run(self->comm, &call, NULL));

    EXPECT_OK(self->device->backend->stream_synchronize(self->device, NULL));
    EXPECT_OK(self->device->backend->copy_blocking(self->device, got, call.output, BYTES));
    assert_memory_equal(got, wanted, BYTES);
  }
  green_context_leave(&green);
}

static void copy_first_byte_to_second(void *bytes) { memcpy((uint8_t *)bytes + 1, bytes, 1); }

static void a_host_function_on_the_default_stream_follows_the_work_of_the_green_context(void **state) {
  (void)state;
  enum { BYTES = 2, VALUE = 7 };
  device *gpu = start_in_green_context(1)->at[0].device;
  uint8_t *bytes;
  EXPECT_OK(gpu->backend->allocate_host(gpu, BYTES, (void **)&bytes));

  green_context_enter(&green);
  default_stream_fill_late(bytes, VALUE, 1);
  EXPECT_OK(gpu->backend->stream_call_host(gpu, NULL, copy_first_byte_to_second, bytes));
  EXPECT_OK(gpu->backend->stream_synchronize(gpu, NULL));
  green_context_leave(&green);

  assert_int_equal(bytes[1], VALUE);
  gpu->backend->release_host(gpu, bytes, BYTES);
}

#define EXPECT_NCCL(call) assert_int_equal(call, RESULT_SUCCESS)

/* The set-ups of a group run in other threads than the user's. The splits are made outside the context. */
static void nccl_communicators_and_their_splits_fit_the_green_context(void **state) {
  (void)state;
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  green = green_context_create(MULTIPROCESSORS);
  nccl_id id;
  handle *parents[PAIR], *children[PAIR];
  EXPECT_NCCL(ncclGetUniqueId(&id));

  green_context_enter(&green);
  EXPECT_NCCL(ncclGroupStart());
  for (int rank = 0; rank < PAIR; rank++) EXPECT_NCCL(ncclCommInitRank(&parents[rank], PAIR, id, rank));
  green_context_leave(&green);
  EXPECT_NCCL(ncclGroupEnd());

  EXPECT_NCCL(ncclGroupStart());
  for (int rank = 0; rank < PAIR; rank++) EXPECT_NCCL(ncclCommSplit(parents[rank], rank, 0, &children[rank], NULL));
  EXPECT_NCCL(ncclGroupEnd());

  for (int rank = 0; rank < PAIR; rank++) {
    assert_int_equal(parents[rank]->comm->blocks, MULTIPROCESSORS / PAIR);
    assert_int_equal(children[rank]->comm->blocks, MULTIPROCESSORS);
    EXPECT_NCCL(ncclCommDestroy(children[rank]));
    EXPECT_NCCL(ncclCommDestroy(parents[rank]));
  }
}

static status join_with_rank_1_limited(job_rank *self, void *id) {
  weft_comm_options options = {.size = sizeof options, .multiprocessors = self->rank == 1 ? MULTIPROCESSORS : 0};
  weft_comm *joined;
  TRY((status)weft_comm_create(id, (int)self->rank, PAIR, &options, &joined));

  uint32_t blocks = joined->blocks;
  TRY(job_meet(self));
  weft_comm_destroy(joined);
  REQUIRE_THAT(blocks == MULTIPROCESSORS / PAIR);
  return OK;
}

static void all_ranks_take_the_blocks_of_the_one_with_the_fewest_multiprocessors(void **state) {
  (void)state;
  weft_unique_id id;
  EXPECT_OK(weft_get_unique_id(&id));
  EXPECT_OK(job_each(start_job(PAIR, (weft_comm_options){0}), join_with_rank_1_limited, &id));
}

TEST_SUITE(green_context) {
  const test_case cases[] = {
      GREEN_TEST(a_job_runs_every_collective_in_the_green_context_where_it_was_made, .group = "job"),
      GREEN_TEST(an_option_fits_a_job_to_a_green_context_that_is_not_current),
      GREEN_TEST(a_communicator_outlives_its_green_context),
      GREEN_TEST(a_launch_that_cannot_be_resident_is_refused),
      GREEN_TEST(a_call_on_the_default_stream_follows_the_work_of_the_green_context),
      GREEN_TEST(a_host_function_on_the_default_stream_follows_the_work_of_the_green_context),
      GREEN_TEST(all_ranks_take_the_blocks_of_the_one_with_the_fewest_multiprocessors),
      GREEN_TEST(nccl_communicators_and_their_splits_fit_the_green_context),
  };
  return RUN_CASES(cases);
}
