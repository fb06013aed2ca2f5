/* What the NCCL interface says of a communicator and of a group, and the collectives that take a configuration. */
#include <string.h>

#include "tests/nccl/nccl_ranks.h"

enum { RANKS = 4, COUNT = 100, SHARES = RANKS * COUNT };

/* These are the layouts of NCCL 2.32's headers. */
_Static_assert(sizeof(nccl_estimate) == 24 && offsetof(nccl_estimate, microseconds) == 16, "ncclSimInfo_t");
_Static_assert(sizeof(nccl_call_config) == 72 && offsetof(nccl_call_config, launch_event) == 64, "ncclCollConfig_t");
_Static_assert(offsetof(nccl_properties, teams) == 40 && offsetof(nccl_properties, identity) == 56, "the properties");

static nccl_estimate new_estimate(void) {
  return (nccl_estimate){.size = sizeof(nccl_estimate), .magic = ESTIMATE_MAGIC, .microseconds = -1};
}

static status simulate_allreduces(job_rank *self, size_t calls, size_t count, float *microseconds) {
  nccl_estimate estimate = new_estimate();
  NCCL(ncclGroupStart());
  for (size_t i = 0; i < calls; i++) {
    int32_t *buffer = number_at(self, i * count);
    NCCL(ncclAllReduce(buffer, buffer, count, WEFT_I32, WEFT_SUM, self->guest, self->stream));
  }
  NCCL(ncclGroupSimulateEnd(&estimate));
  *microseconds = estimate.microseconds;
  return OK;
}

static status simulate_send(job_rank *self, size_t count, float *microseconds) {
  nccl_estimate estimate = new_estimate();
  NCCL(ncclGroupStart());
  NCCL(ncclSend(self->memory, count, WEFT_I32, 1, self->guest, self->stream));
  NCCL(ncclGroupSimulateEnd(&estimate));
  *microseconds = estimate.microseconds;
  return OK;
}

static status compare_estimates(job_rank *self) {
  float nothing, small, large, several, short_send, long_send;
  TRY(simulate_allreduces(self, 0, COUNT, &nothing));
  TRY(simulate_allreduces(self, 1, COUNT, &small));
  TRY(simulate_allreduces(self, 1, 200000, &large));
  TRY(simulate_allreduces(self, 16, COUNT, &several));
  TRY(simulate_send(self, COUNT, &short_send));
  TRY(simulate_send(self, 200000, &long_send));

  REQUIRE_THAT(nothing == 0 && small > 0 && large > 4 * small);
  REQUIRE_THAT(several > small && several < 16 * small);
  REQUIRE_THAT(short_send > 0 && long_send > 2 * short_send);
  return OK;
}

/* Only rank 0 simulates, so a call that ran would leave the ranks out of step. */
static status simulate(job_rank *self, void *context) {
  (void)context;
  TRY(put_numbers(self, 0, COUNT, 7));
  if (self->rank == 0) {
    TRY(compare_estimates(self));

    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(self->memory, self->memory, COUNT, WEFT_I32, WEFT_SUM, self->guest, self->stream));
    EXPECT_RESULT(ncclGroupSimulateEnd(&(nccl_estimate){0}), RESULT_INVALID_ARGUMENT, "NCCL_SIM_INFO_INITIALIZER");
    EXPECT_RESULT(ncclGroupEnd(), RESULT_INVALID_USAGE, "no group is open");
  }
  TRY(expect_numbers(self, 0, COUNT, 7));
  return expect_sum(self, self->guest, 10);
}

static void a_simulated_group_gives_a_time_and_does_not_run(void **state) {
  (void)state;
  with_guests(RANKS, simulate);
}

static void the_model_has_no_time_for_a_plan_as_written(void **state) {
  (void)state;
  job *j = start_job(RANKS, (weft_comm_options){.protocol = "as-written"});
  EXPECT_OK(job_reserve(j, COUNT));

  char *buffer = j->at[0].memory;
  weft_call call = {.size = sizeof call, .input = buffer, .output = buffer, .count = 1, .collective = WEFT_ALLREDUCE};
  double microseconds;
  EXPECT_ERROR(weft_estimate(j->at[0].comm, &call, 1, &microseconds), ERROR_UNAVAILABLE, "runs as written");
}

static status query(job_rank *self, void *context) {
  enum { UNTOUCHED = 0x55, OLDEST_BYTES = 40 };
  struct {
    nccl_properties known;
    char newer[88];
  } all;
  (void)context;

  memset(&all, UNTOUCHED, sizeof all);
  REQUIRE_THAT(ncclCommQueryProperties(self->guest, &all.known) == RESULT_INVALID_USAGE);
  all.known.magic = CONFIG_MAGIC;
  all.known.size = OLDEST_BYTES;
  NCCL(ncclCommQueryProperties(self->guest, &all.known));
  REQUIRE_THAT(all.known.rank == (int)self->rank && all.known.ranks == RANKS &&
               ((char *)&all)[OLDEST_BYTES] == UNTOUCHED);

  all.known.size = sizeof all;
  NCCL(ncclCommQueryProperties(self->guest, &all.known));
  REQUIRE_THAT(!all.known.has_device_api && !all.known.has_multimem && !all.known.gin_type);
  REQUIRE_THAT(!memcmp(all.newer, (char[sizeof all.newer]){0}, sizeof all.newer));
  REQUIRE_THAT(all.known.teams == (getenv("WEFT_TRANSPORT") ? RANKS : 1));

  uint64_t identities[RANKS];
  TRY(job_gather(self, &all.known.identity, identities, sizeof *identities));
  REQUIRE_THAT(identities[0] == all.known.identity && identities[0] != self->comm->info.identity);
  return OK;
}

static void the_properties_fill_a_struct_of_any_version_and_promise_no_device_api(void **state) {
  (void)state;
  with_guests(RANKS, query);
}

/* Each rank's input is its number plus one. The root is rank 2. */
static status call_each_with(job_rank *self, const nccl_call_config *config) {
  handle *h = self->guest;
  void *in = self->memory, *out = number_at(self, SHARES), *stream = self->stream;
  const size_t last_share = SHARES + (RANKS - 1) * COUNT;
  const bool is_root = self->rank == 2;
  TRY(put_numbers(self, 0, SHARES, (int32_t)self->rank + 1));

  NCCL(ncclAllReduceConfig(in, out, COUNT, WEFT_I32, WEFT_SUM, h, stream, config));
  TRY(expect_numbers(self, SHARES, COUNT, 10));
  NCCL(ncclReduceConfig(in, out, COUNT, WEFT_I32, WEFT_MAX, 2, h, stream, config));
  TRY(expect_numbers(self, SHARES, COUNT, is_root ? 4 : 10));
  NCCL(ncclBroadcastConfig(in, out, COUNT, WEFT_I32, 2, h, stream, config));
  TRY(expect_numbers(self, SHARES, COUNT, 3));
  NCCL(ncclReduceScatterConfig(in, out, COUNT, WEFT_I32, WEFT_PROD, h, stream, config));
  TRY(expect_numbers(self, SHARES, COUNT, 24));
  NCCL(ncclScatterConfig(in, out, COUNT, WEFT_I32, 2, h, stream, config));
  TRY(expect_numbers(self, SHARES, COUNT, 3));

  TRY(put_numbers(self, SHARES, SHARES, 0));
  NCCL(ncclGatherConfig(in, out, COUNT, WEFT_I32, 2, h, stream, config));
  TRY(expect_numbers(self, last_share, COUNT, is_root ? 4 : 0));
  NCCL(ncclAllGatherConfig(in, out, COUNT, WEFT_I32, h, stream, config));
  TRY(expect_numbers(self, last_share, COUNT, 4));

  TRY(put_numbers(self, (size_t)self->rank * COUNT, COUNT, -1));
  NCCL(ncclAlltoAllConfig(in, out, COUNT, WEFT_I32, h, stream, config));
  return expect_numbers(self, last_share, COUNT, self->rank == RANKS - 1 ? -1 : 4);
}

static status call_with_configurations(job_rank *self, void *context) {
  nccl_call_config hints = {.size = sizeof hints, .magic = CONFIG_MAGIC, .max_blocks = 1, .algorithms = "ring"};
  (void)context;
  TRY(call_each_with(self, NULL));
  TRY(call_each_with(self, &hints));

  /* An older caller's struct ends before the event. */
  hints.size = offsetof(nccl_call_config, launch_event);
  hints.launch_event = &hints;
  TRY(call_each_with(self, &hints));

  hints.magic = 0;
  EXPECT_RESULT(ncclAllGatherConfig(NULL, NULL, 0, WEFT_I8, self->guest, self->stream, &hints), RESULT_INVALID_ARGUMENT,
                "NCCL_COLLCONFIG_INITIALIZER");
  return OK;
}

static void each_collective_takes_a_configuration(void **state) {
  (void)state;
  with_guests(RANKS, call_with_configurations);
}

static void hold_stream(void *is_released) {
  while (!__atomic_load_n((bool *)is_released, __ATOMIC_ACQUIRE)) sched_yield();
}

/* An event that has never been recorded counts as done, so the stream is held up to show the record. */
static status await_launch_event(job_rank *self, const nccl_call_config *config) {
  device *gpu = self->device;
  bool is_released = false;
  TRY(gpu->backend->stream_call_host(gpu, self->stream, hold_stream, &is_released));
  nccl_result called =
      ncclAllReduceConfig(self->memory, self->memory, COUNT, WEFT_I32, WEFT_SUM, self->guest, self->stream, config);
  bool was_done = gpu->backend->event_is_done(gpu, config->launch_event);
  __atomic_store_n(&is_released, true, __ATOMIC_RELEASE);

  /* The peer has not called, so the kernel cannot have ended. */
  TRY(gpu->backend->event_synchronize(gpu, config->launch_event));
  REQUIRE_THAT(called == RESULT_SUCCESS && !was_done);
  return OK;
}

static status call_with_event(job_rank *self, void *context) {
  nccl_call_config config = {.size = sizeof config, .magic = CONFIG_MAGIC};
  (void)context;
  TRY(self->device->backend->event_create(self->device, &config.launch_event));

  NCCL(ncclGroupStart());
  for (int i = 0; i < 2; i++) NCCL(ncclAllGatherConfig(NULL, NULL, 0, WEFT_I8, self->guest, self->stream, &config));
  EXPECT_RESULT(ncclGroupEnd(), RESULT_INVALID_USAGE, "one launch event for each communicator");

  /* The first call uploads its program, which would wait for the held stream. */
  TRY(expect_sum(self, self->guest, 3));
  if (self->rank == 1) TRY(job_meet(self));
  TRY(await_launch_event(self, &config));
  if (self->rank == 0) TRY(job_meet(self));

  TRY(expect_numbers(self, 0, COUNT, 6));
  self->device->backend->event_destroy(self->device, config.launch_event);
  return OK;
}

static void the_launch_event_follows_earlier_work_and_does_not_wait_for_peers(void **state) {
  (void)state;
  with_guests(2, call_with_event);
}

TEST_SUITE(nccl_queries) {
  const test_case cases[] = {
      TEST(a_simulated_group_gives_a_time_and_does_not_run),
      TEST(the_model_has_no_time_for_a_plan_as_written),
      TEST(the_properties_fill_a_struct_of_any_version_and_promise_no_device_api),
      TEST(each_collective_takes_a_configuration),
      TEST(the_launch_event_follows_earlier_work_and_does_not_wait_for_peers, .gpu_only = true),
  };
  return RUN_CASES(cases);
}
