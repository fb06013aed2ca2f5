/* Long runs of calls that no rank waits between, with one rank that falls behind. WEFT_TEST_CALLS sets their length. */
#include "support/clock.h"
#include "tests/support/suite.h"

/* A round's calls each have their own buffers, so that they can be enqueued back to back and checked afterwards. */
enum { ROUND = 50, SLOW_RANK = 2, SLOT_BYTES = 1 << 17 };

typedef struct {
  bool graphs;
  trial trials[ROUND];
  sample samples[ROUND];
  uint32_t order[ROUND];
  void *graph[SHIPPED_RANKS][ROUND];
} round_of_calls;

static status run_round(job_rank *self, void *context) {
  round_of_calls *r = context;
  void **graphs = r->graph[self->rank];
  for (uint32_t i = 0; i < ROUND; i++) {
    weft_call call = trial_call(&r->trials[i], self);
    if (r->graphs && !graphs[i]) TRY(capture_calls(self, &call, 1, &graphs[i]));
    TRY(trial_load(&r->trials[i], self));
  }
  TRY(job_meet(self));
  for (uint32_t k = 0; k < ROUND; k++) {
    uint32_t i = r->order[k];
    weft_call call = trial_call(&r->trials[i], self);
    if (self->rank == SLOW_RANK && i % 4 == 0) sleep_ns(200000);
    TRY(r->graphs ? self->device->backend->graph_launch(self->device, graphs[i], self->stream)
                  : (status)weft_run(self->comm, &call, self->stream));
  }
  for (uint32_t i = 0; i < ROUND; i++) TRY(trial_check(&r->trials[i], self));
  return OK;
}

/* Graphs keep their plan and size from round to round; the data and the order are always new. */
static void deal_round(round_of_calls *r, uint64_t number) {
  for (uint32_t i = 0; i < ROUND; i++) {
    uint64_t shape = scramble(hash_next(r->graphs ? 0 : number, i)), fresh = scramble(hash_next(number + 1, i));
    const weft_plan *p = shipped_plan(shape % SHIPPED_PLANS);
    size_t count = 1 + (shape >> 8) % (UINT64_C(2) << (shape >> 40) % 11);
    arena_free(&r->samples[i].memory);
    EXPECT_OK(sample_random(p, some_placement(p),
                            (sample_options){shape >> 50 & 1 ? WEFT_I32 : WEFT_F32, WEFT_SUM, count, fresh, false},
                            &r->samples[i]));
    r->trials[i] =
        (trial){.plan = p, .sample = &r->samples[i], .where = some_placement(p), .base = (size_t)i * SLOT_BYTES};
    uint32_t other = (uint32_t)(fresh % (i + 1));
    r->order[i] = r->order[other];
    r->order[other] = i;
  }
}

static void run_sequence(bool graphs) {
  round_of_calls r = {.graphs = graphs};
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = on_gpu() ? 4 : 2, .slice_bytes = 1024});
  job_register(j, 1);
  EXPECT_OK(job_reserve(j, (size_t)ROUND * SLOT_BYTES));
  for (uint64_t number = 0; number < test_setting("CALLS", 10000) / ROUND; number++) {
    deal_round(&r, number);
    job_use_protocol(j, (protocol)((number + PROTOCOLS) % (PROTOCOLS + 1)));
    EXPECT_OK(job_each(j, run_round, &r));
  }
  for (uint32_t i = 0; i < ROUND; i++) {
    arena_free(&r.samples[i].memory);
    for (job_rank *self = j->at; graphs && self < j->at + j->local_ranks; self++)
      self->device->backend->graph_destroy(self->device, r.graph[self->rank][i]);
  }
}

static void a_random_sequence_of_eager_calls_is_right(void **state) {
  (void)state;
  run_sequence(false);
}

static void a_random_sequence_of_graph_replays_is_right(void **state) {
  (void)state;
  run_sequence(true);
}

static status run_with_a_late_rank(job_rank *self, void *context) {
  weft_call call = trial_call(context, self);
  TRY(trial_load(context, self));
  if (self->rank == SLOW_RANK % self->job->ranks) sleep_ns(20000000);
  TRY((status)weft_run(self->comm, &call, self->stream));
  return trial_check(context, self);
}

/* The packets of one call stay where they are for a whole period of passes, which use only flags. Unless they were
 * cleared, the same call would then take them for those of the late rank. The period ends inside a launch for one
 * half of the arena, and between launches for the other. */
static void stale_packets_are_not_taken_when_the_flags_wrap(void **state) {
  (void)state;
  for (uint32_t lead = 0; lead < 2; lead++) {
    job *j = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 1, .slice_bytes = 1024, .protocol = "as-written"});
    trial packets = {.plan = shipped_plan(PACKETS), .where = OUT_OF_PLACE},
          filler = {.plan = shipped_plan(BROADCAST), .where = IN_PLACE};
    sample_options call = {.type = WEFT_U8, .count = 1024, .seed = 1};
    const size_t pass = 2 * call.count, before_wrap = FLAG_PERIOD - FIRST_PASS - 2;
    if (lead) run_trial(j, filler, (sample_options){.type = WEFT_U8, .count = pass});
    run_trial(j, packets, call);
    run_trial(j, filler, (sample_options){.type = WEFT_U8, .count = pass * (lead ? before_wrap : FLAG_PERIOD - 2)});
    run_trial(j, filler, (sample_options){.type = WEFT_U8, .count = pass * (lead ? FLAG_PERIOD - 1 - before_wrap : 1)});
    sample fresh;
    call.seed = 2;
    EXPECT_OK(sample_random(packets.plan, packets.where, call, &fresh));
    packets.sample = &fresh;
    EXPECT_OK(job_each(j, run_with_a_late_rank, &packets));
    arena_free(&fresh.memory);
  }
}

static status repeat_call(job_rank *self, void *context) {
  weft_call call = trial_call(context, self);
  for (uint32_t i = 1; i < FLAG_PERIOD; i++) TRY((status)weft_run(self->comm, &call, self->stream));
  return job_finish_calls(self);
}

/* The same for the small calls that have kernels of their own: short ones leave the packets of a long one alone. */
static void stale_packets_are_not_taken_by_optimised_calls_either(void **state) {
  (void)state;
  job *j = start_job(2, (weft_comm_options){.protocol = "packets"});
  weft_plan *p;
  sample data[3];
  trial trials[3];
  EXPECT_OK(plan_generate(
      &(algorithm_spec){.collective = COLLECTIVE_ALLREDUCE, .algorithm = ALGORITHM_ONE_SHOT, .ranks = 2, .lanes = 1},
      &p));
  for (uint64_t i = 0; i < COUNT_OF(data); i++) {
    EXPECT_OK(sample_random(p, OUT_OF_PLACE, (sample_options){.type = WEFT_I32, .count = i == 1 ? 1 : 64, .seed = i},
                            &data[i]));
    trials[i] = (trial){.plan = p, .sample = &data[i]};
  }
  EXPECT_OK(trial_run(&trials[0], j));
  EXPECT_OK(job_each(j, repeat_call, &trials[1]));
  EXPECT_OK(job_each(j, run_with_a_late_rank, &trials[2]));
  for (size_t i = 0; i < COUNT_OF(data); i++) arena_free(&data[i].memory);
  weft_plan_free(p);
}

TEST_SUITE(endurance) {
  const test_case cases[] = {
      TEST(a_random_sequence_of_eager_calls_is_right, .group = "random"),
      TEST(stale_packets_are_not_taken_when_the_flags_wrap),
      TEST(stale_packets_are_not_taken_by_optimised_calls_either),
      TEST(a_random_sequence_of_graph_replays_is_right, .group = "random", .gpu_only = true),
  };
  return RUN_CASES(cases);
}
