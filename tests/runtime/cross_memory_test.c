/* CPU ranks in SHIPPED_RANKS processes, which copy straight between their plain buffers. */
#include <stdlib.h>
#include <sys/mman.h>

#include "interpreter/protocol/p2p.h"
#include "support/clock.h"
#include "tests/support/random_plan.h"
#include "tests/support/suite.h"

enum { RANKS = SHIPPED_RANKS };

static bool has_cross_memory(const job *ranks) {
  return peer_table_all_can(ranks->at->comm->peers, PAIR_COPIES_ANY_BUFFER);
}

static job *start_with_setting(const char *value, weft_comm_options options) {
  setenv("WEFT_CROSS_MEMORY", value, 1);
  job *ranks = start_job(RANKS, options);
  unsetenv("WEFT_CROSS_MEMORY");
  return ranks;
}

/* A container or Yama may forbid it. */
static job *start(weft_comm_options options) {
  job *ranks = start_with_setting("1", options);
  if (!has_cross_memory(ranks)) skip();
  return ranks;
}

/* Has the model prefer such copies at any size. */
static job *start_eager(weft_comm_options options) {
  options.protocol = "bulk";
  job *ranks = start(options);
  machine_model *model = &ranks->at->comm->selector->context.model;
  model->system_call = -1e9;
  return ranks;
}

static bool has_offered_plain_buffer(const job *ranks) {
  const weft_comm *comm = ranks->at->comm;
  const work_item *item = comm->enqueuer.builder.items.at;
  const uint64_t *plain = comm->registry.all_memory.shifts;
  return item->shifts[BUFFER_INPUT] == plain || item->shifts[BUFFER_OUTPUT] == plain;
}

static weft_plan *generated(collective kind, algorithm method) {
  weft_plan *p;
  EXPECT_OK(plan_generate(
      &(algorithm_spec){
          .collective = kind, .algorithm = method, .ranks = RANKS, .root = 1, .lanes = 1, .host_ranks = 2},
      &p));
  return p;
}

/* The counts leave chunks empty, end within a vector, and need several pieces of the bounce buffer. */
static void every_algorithm_is_right_at_any_count_and_alignment(void **state) {
  (void)state;
  static const size_t counts[] = {1, 1021, 90001};
  job *ranks = start_eager((weft_comm_options){.blocks = 2});
  uint32_t calls = 0, offers = 0;

  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
    for (algorithm method = 0; method < ALGORITHM_COUNT; method++) {
      if (!algorithm_applies(kind, method)) continue;
      weft_plan *p = generated(kind, method);
      for (uint32_t i = 0; i < PLACEMENTS * COUNT_OF(counts); i++) {
        uint64_t seed = scramble(calls++);
        run_trial(
            ranks, (trial){.plan = p, .where = i % PLACEMENTS, .input_shift = seed % 2, .odd_rank_shift = seed / 2 % 2},
            (sample_options){seed / 4 % ELEMENT_TYPES, seed / 64 % OPERATORS, counts[i / PLACEMENTS], seed, false});
        offers += has_offered_plain_buffer(ranks);
      }
      weft_plan_free(p);
    }
  }
  assert_in_range(offers, calls / 2, calls);
}

/* Such plans also read back what they have written to peers, past the end of a short buffer too. */
static void random_plans_give_the_bits_of_staging_beside_registered_buffers(void **state) {
  (void)state;
  enum { PLANS = 60 };
  job *ranks = start_eager((weft_comm_options){0});
  uint32_t offers = 0;

  for (uint64_t seed = 0; seed < PLANS; seed++) {
    weft_plan *p;
    EXPECT_OK(random_plan(RANKS, seed, &p));
    job_register(ranks, seed % 3 ? 0 : 3);
    expect_same_bits(ranks, p, seed % 2 ? WEFT_F32 : WEFT_BF16, 1 + scramble(seed) % (seed % 8 ? 900 : 200000));
    offers += has_offered_plain_buffer(ranks);
    weft_plan_free(p);
  }
  assert_in_range(offers, PLANS / 4, PLANS);
}

static bool allgather_offers(job *ranks, size_t count) {
  weft_plan *p = generated(COLLECTIVE_ALLGATHER, ALGORITHM_ONE_SHOT);
  run_trial(ranks, (trial){.plan = p, .where = IN_PLACE}, (sample_options){.type = WEFT_U8, .count = count});
  weft_plan_free(p);
  return has_cross_memory(ranks) && has_offered_plain_buffer(ranks);
}

static void only_calls_that_repay_the_system_calls_use_it(void **state) {
  (void)state;
  job *ranks = start((weft_comm_options){0});
  assert_false(allgather_offers(ranks, 8 << 10));
  assert_true(allgather_offers(ranks, 256 << 10));
}

static void one_rank_that_forbids_it_has_all_stage(void **state) {
  (void)state;
  const uint32_t rank = start((weft_comm_options){0})->at->rank;
  job *ranks = start_with_setting(rank == 2 ? "0" : "1", (weft_comm_options){0});
  assert_false(has_cross_memory(ranks));
  assert_false(allgather_offers(ranks, 256 << 10));
}

static void one_rank_that_wants_it_spares_all_the_timing(void **state) {
  (void)state;
  const uint32_t rank = start((weft_comm_options){0})->at->rank;
  assert_true(allgather_offers(start_with_setting(rank == 2 ? "1" : "auto", (weft_comm_options){0}), 256 << 10));
}

/* Which way is faster depends on the machine. */
static void ranks_that_time_it_come_to_one_choice(void **state) {
  (void)state;
  start((weft_comm_options){0});
  job *ranks = start_with_setting("auto", (weft_comm_options){0});

  bool own = has_cross_memory(ranks), all[RANKS];
  EXPECT_OK(comm_allgather(ranks->at->comm, &own, all, sizeof own));
  for (uint32_t rank = 0; rank < RANKS; rank++) assert_int_equal(all[rank], own);
  assert_int_equal(allgather_offers(ranks, 256 << 10), own);
}

static void an_arena_that_is_too_small_to_time_keeps_it(void **state) {
  (void)state;
  start((weft_comm_options){0});
  assert_true(has_cross_memory(start_with_setting("auto", (weft_comm_options){.scratch_bytes = 256 << 10})));
}

/* The root of this scatter never touches the segment that only rank 3 reads. */
static void a_copy_that_is_refused_is_named_and_ends_all_ranks(void **state) {
  (void)state;
  const size_t segment = 1 << 16;
  job_rank *self = start_eager((weft_comm_options){0})->at;
  EXPECT_OK(job_reserve(self->job, (RANKS + 1) * segment));
  if (self->rank == 0) assert_int_equal(mprotect(self->memory + 3 * segment, segment, PROT_NONE), 0);

  weft_call call = {
      sizeof call, NULL, self->memory, self->memory + RANKS * segment, segment, WEFT_U8, .collective = WEFT_SCATTER};
  status result = (status)weft_run(self->comm, &call, NULL);
  if (self->rank == 3) {
    EXPECT_ERROR(result, ERROR_SYSTEM, "cannot copy from or to the buffer of rank 0: Bad address; WEFT_CROSS_MEMORY=0");
    return;
  }

  /* Ranks 1 and 2 may have had their segments before the failure. */
  while (result == OK) result = (status)weft_comm_check(self->comm);
  EXPECT_ERROR(result, ERROR_ABORTED, "aborted by rank 3");
}

/* ---- Sends. */

/* The latest pass in which the rank before this one wrote straight into its buffer, plus one. */
static uint64_t latest_direct_pass(const job_rank *self) {
  const launch *work = &self->comm->enqueuer.builder.launch;
  p2p_queue queue = {.channel =
                         CONTROL_BYTES + 2 * work->half_bytes + (uint64_t)work->pair_stripes * work->channel_bytes};
  const uint64_t *passes = channel_at(work->arena, &queue)->direct_passes;
  uint64_t latest = 0;
  for (uint32_t i = 0; i < LEASE_PIECES; i++) latest = max_u64(latest, passes[i]);
  return latest;
}

typedef enum { RECEIVER_FIRST, SENDER_FIRST, SENDER_DONE_FIRST } arrival;

/* Each even rank sends to the next. Returns, on a receiver, whether any of it came directly. */
static bool send_in_pairs(job_rank *self, size_t size, arrival order) {
  enum { GUARD = 64, HEAD_START_NS = 300000000 };
  bool sends = self->rank % 2 == 0;
  uint64_t direct_before = latest_direct_pass(self);
  unsigned char *buffer = malloc(size + GUARD);
  for (size_t i = 0; i < size + GUARD; i++) buffer[i] = sends ? (unsigned char)(1 + (i + size) % 251) : 0;

  EXPECT_OK(job_meet(self));
  if (order == (sends ? RECEIVER_FIRST : SENDER_FIRST)) sleep_ns(HEAD_START_NS);
  if (order == SENDER_DONE_FIRST && !sends) EXPECT_OK(job_meet(self));
  weft_call call = {sizeof call,
                    NULL,
                    buffer,
                    buffer,
                    size,
                    WEFT_U8,
                    .collective = sends ? WEFT_SEND : WEFT_RECEIVE,
                    .peer = (int)(self->rank ^ 1)};
  EXPECT_OK(weft_run(self->comm, &call, NULL));
  if (order == SENDER_DONE_FIRST && sends) EXPECT_OK(job_meet(self));

  for (size_t i = 0; !sends && i < size + GUARD; i++)
    if (buffer[i] != (i < size ? 1 + (i + size) % 251 : 0)) fail_msg("byte %zu of %zu is %d", i, size, buffer[i]);
  free(buffer);
  return latest_direct_pass(self) > direct_before;
}

static void a_long_send_goes_straight_into_a_buffer_that_is_waiting(void **state) {
  (void)state;
  job_rank *self = start((weft_comm_options){0})->at;
  bool receives = self->rank % 2;
  assert_int_equal(send_in_pairs(self, 3000001, RECEIVER_FIRST), receives);
  assert_false(send_in_pairs(self, 30001, RECEIVER_FIRST));
  /* The channel holds the first two slices, and the others find the buffer. */
  assert_int_equal(send_in_pairs(self, 5000003, SENDER_FIRST), receives);
}

static void a_send_that_fits_the_channel_still_needs_no_receiver(void **state) {
  (void)state;
  job_rank *self = start((weft_comm_options){0})->at;
  assert_false(send_in_pairs(self, 1500001, SENDER_DONE_FIRST));
}

static void a_buffer_of_another_size_is_a_mismatch_and_is_not_written(void **state) {
  (void)state;
  enum { SENT = 200000, RECEIVED = 100000, HEAD_START_NS = 100000000 };
  job_rank *self = start((weft_comm_options){0})->at;
  static char buffer[SENT];
  if (self->rank == 0) buffer[0] = buffer[SENT - 1] = 1;
  EXPECT_OK(job_meet(self));

  weft_call call = {sizeof call, NULL, buffer, buffer, RECEIVED, WEFT_U8, .collective = WEFT_RECEIVE, .peer = 0};
  if (self->rank == 1) {
    EXPECT_ERROR(weft_run(self->comm, &call, NULL), ERROR_MISMATCH, "disagree");
    assert_int_equal(buffer[0] + buffer[SENT - 1], 0);
    return;
  }

  call = (weft_call){sizeof call, NULL, buffer, buffer, SENT, WEFT_U8, .collective = WEFT_SEND, .peer = 1};
  sleep_ns(HEAD_START_NS);
  status result = self->rank == 0 ? (status)weft_run(self->comm, &call, NULL) : OK;
  while (result == OK) result = (status)weft_comm_check(self->comm);
  assert_int_equal(result, ERROR_MISMATCH);
}

TEST_SUITE(cross_memory) {
  const test_case cases[] = {
      TEST(every_algorithm_is_right_at_any_count_and_alignment),
      TEST(random_plans_give_the_bits_of_staging_beside_registered_buffers),
      TEST(only_calls_that_repay_the_system_calls_use_it),
      TEST(one_rank_that_forbids_it_has_all_stage),
      TEST(one_rank_that_wants_it_spares_all_the_timing),
      TEST(ranks_that_time_it_come_to_one_choice),
      TEST(an_arena_that_is_too_small_to_time_keeps_it),
      TEST(a_copy_that_is_refused_is_named_and_ends_all_ranks),
      TEST(a_long_send_goes_straight_into_a_buffer_that_is_waiting),
      TEST(a_send_that_fits_the_channel_still_needs_no_receiver),
      TEST(a_buffer_of_another_size_is_a_mismatch_and_is_not_written),
  };
  return RUN_CASES(cases);
}
