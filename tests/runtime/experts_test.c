/* Dispatch and combine, against the plain loops of experts_reference.c. */
#include <string.h>

#include "interpreter/protocol/shortening.h"
#include "runtime/inference/experts.h"
#include "tests/runtime/experts_reference.h"

enum { ROUNDS = 2 };

static const weft_type row_types[] = {WEFT_BF16, WEFT_F16, WEFT_F32};

static weft_dispatch_call dispatch_of(const rank_run *run) {
  char *memory = run->self->memory;
  return (weft_dispatch_call){.size = sizeof(weft_dispatch_call),
                              .tokens = tokens_of(run, run->self->rank),
                              .input = array_in(run, memory, INPUT),
                              .experts = (const int64_t *)array_in(run, memory, CHOICES),
                              .rows = array_in(run, memory, ROWS),
                              .scales = (float *)array_in(run, memory, SCALES),
                              .counts = (int32_t *)array_in(run, memory, COUNTS),
                              .handle = array_in(run, memory, HANDLE)};
}

static status dispatch_and_combine(const rank_run *run) {
  char *memory = run->self->memory;
  const weft_dispatch_call out = dispatch_of(run);
  const weft_combine_call back = {.size = sizeof back,
                                  .tokens = out.tokens,
                                  .rows = array_in(run, memory, RESULTS),
                                  .weights = (const float *)array_in(run, memory, WEIGHTS),
                                  .handle = out.handle,
                                  .output = array_in(run, memory, OUTPUT)};
  TRY((status)weft_experts_dispatch(run->exchange, &out, run->self->stream));
  return (status)weft_experts_combine(run->exchange, &back, run->self->stream);
}

static status launch_round(rank_run *run) {
  if (!run->test.is_captured || !on_gpu()) return dispatch_and_combine(run);

  device *gpu = run->self->device;
  if (!run->graph) {
    TRY(gpu->backend->capture_begin(gpu, run->self->stream));
    TRY(dispatch_and_combine(run));
    TRY(gpu->backend->capture_end(gpu, run->self->stream, &run->graph));
  }
  return gpu->backend->graph_launch(gpu, run->graph, run->self->stream);
}

static status upload_inputs(rank_run *run) {
  write_inputs(run);
  return copy_and_wait(run->self, run->self->memory, run->expected, run->offsets[ARRAYS]);
}

/* Everything but the handle is compared, so rows past an expert's count must be untouched. */
static status run_round(rank_run *run) {
  TRY(upload_inputs(run));
  TRY(launch_round(run));
  TRY(copy_and_wait(run->self, run->found, run->self->memory, run->offsets[ARRAYS]));

  write_expected_outputs(run);
  for (int array = 0; array < HANDLE; array++)
    for (size_t i = run->offsets[array]; i < run->offsets[array + 1]; i++)
      if (run->found[i] != run->expected[i])
        return FAIL(ERROR_INTERNAL, "byte %zu of array %d is wrong", i - run->offsets[array], array);

  REQUIRE_THAT(array_in(run, run->found, HANDLE)[weft_experts_handle_bytes(run->exchange)] == GARBAGE);
  return OK;
}

static status expect_fault(rank_run *run) {
  static const char *const messages[] = {
      [TOO_LARGE_INDEX] =
          "token 1 of rank 2 names expert 4294967296 as its choice 1, but an index must be from -1 to 7",
      [NEGATIVE_INDEX] = "token 1 of rank 2 names expert -2 as its choice 1",
      [TOO_MANY_TOKENS] = "rank 2 has 6 tokens, which overflows the max_tokens of 5",
      [TOO_MANY_REPEATS] = "rank 2 names expert 3 more than 5 times"};
  const status expected = run->test.fault >= TOO_MANY_TOKENS ? ERROR_LIMIT : ERROR_ARGUMENT;
  TRY(upload_inputs(run));

  const weft_dispatch_call call = dispatch_of(run);
  status result = (status)weft_experts_dispatch(run->exchange, &call, run->self->stream);
  if (on_gpu()) {
    REQUIRE_THAT((result != OK) == (run->test.fault == TOO_MANY_TOKENS && run->self->rank == FAULTY_RANK));
    TRY(run->self->device->backend->stream_synchronize(run->self->device, run->self->stream));
    result = (status)weft_comm_check(run->self->comm);
  }
  REQUIRE_THAT(result == expected && strstr(weft_last_error(), messages[run->test.fault]));
  return OK;
}

static rank_run begin_run(job_rank *self, const experts_case *test) {
  const size_t ranks = self->job->ranks;
  return (rank_run){.test = *test,
                    .self = self,
                    .ranks = ranks,
                    .local_experts = test->options.experts / ranks,
                    .rows_of_expert = ranks * test->options.max_tokens,
                    .groups = divide_up(test->options.hidden, GROUP)};
}

static status run_rounds(rank_run *run) {
  TRY((status)weft_experts_create(run->self->comm, &run->test.options, &run->exchange));
  lay_out_arrays(run, weft_experts_handle_bytes(run->exchange));
  REQUIRE_THAT(run->offsets[ARRAYS] <= run->self->size);
  TRY(ARENA_NEW(&run->memory, run->expected, run->offsets[ARRAYS]));
  TRY(ARENA_NEW(&run->memory, run->found, run->offsets[ARRAYS]));
  TRY(job_meet(run->self)); /* an allocation may wait for the call of a rank that shares the GPU */
  if (run->test.fault) return expect_fault(run);

  for (int round = 0; round < ROUNDS; round++) {
    run->test.seed = scramble(run->test.seed + 1);
    TRY(run_round(run));

    /* Under compute-sanitizer, a wait for one stream's launches also waits for the kernels of all other streams. So a
     * rank that began its next round early would block the very peer that its kernel waits for. */
    if (test_setting("MEMCHECK", 0)) TRY(job_meet(run->self));
  }
  return job_meet(run->self);
}

static void end_run(rank_run *run) {
  if (run->graph) run->self->device->backend->graph_destroy(run->self->device, run->graph);
  weft_experts_destroy(run->exchange);
  arena_free(&run->memory);
}

static status try_case(job_rank *self, void *context) {
  rank_run run = begin_run(self, context);
  status result = run_rounds(&run);
  end_run(&run);
  return result;
}

static void reserve_for(job *running, const experts_case *test) {
  enum { HANDLE_ROOM = 64 << 10 };
  rank_run measured = begin_run(running->at, test);
  lay_out_arrays(&measured, HANDLE_ROOM);
  EXPECT_OK(job_reserve(running, measured.offsets[ARRAYS]));
}

static void run_case(job *running, experts_case test) {
  test.options.size = sizeof test.options;
  reserve_for(running, &test);
  if (job_each(running, try_case, &test) != OK)
    fail_msg("%u ranks, seed %d, hidden %zu: %s", running->ranks, (int)test.seed, test.options.hidden, error_message());
}

static experts_case case_of(uint32_t seed, uint32_t ranks) {
  static const uint32_t sizes[] = {1, 30, 128, 333, 1040};
  const size_t experts = (size_t)ranks * (2 + seed % 3);
  return (experts_case){.seed = seed,
                        .options = {.experts = experts,
                                    .max_tokens = seed % 7 == 0 ? 35 : 1 + scramble(seed) % 9,
                                    .hidden = sizes[seed % COUNT_OF(sizes)],
                                    .top_k = 1 + scramble(seed + 1) % min_u64(experts, 6),
                                    .type = row_types[seed % COUNT_OF(row_types)],
                                    .as_fp8 = seed % 7 >= 4,
                                    .rounds_scales = seed % 7 == 6},
                        .routing = seed % ROUTINGS,
                        .shift = seed % 6 == 5,
                        .is_captured = seed % 3 == 1};
}

static void every_shape_and_routing_gives_the_bits_of_a_plain_loop(void **state) {
  (void)state;
  job *running = start_job(4, (weft_comm_options){.blocks = 2});
  for (uint32_t seed = 0; seed < (on_gpu() ? 10 : 60); seed++) run_case(running, case_of(seed, 4));
}

static void any_number_of_ranks_may_have_experts(void **state) {
  (void)state;
  if (process_count()) skip();
  static const uint32_t counts[] = {1, 2, 3, 5};
  for (uint32_t i = 0; i < COUNT_OF(counts); i++)
    run_case(start_job(counts[i], (weft_comm_options){0}), case_of(5 * i + 3, counts[i]));
}

/* Few of the choices go to any one rank, so the segments are far from full. */
static experts_case sparse_case(uint32_t seed, const weft_plan *named) {
  return (experts_case){
      .seed = seed,
      .options = {.plan = named, .experts = 16, .max_tokens = 12, .hidden = 264, .top_k = 4, .type = WEFT_BF16},
      .routing = seed % 2 ? SKEWED : UNIFORM};
}

static void shortened_segments_arrive_under_every_protocol_and_in_many_passes(void **state) {
  (void)state;
  job *running = start_job(4, (weft_comm_options){.blocks = 3, .slice_bytes = 8192});
  for (protocol how = 0; how < PROTOCOLS; how++) {
    job_use_protocol(running, how);
    run_case(running, sparse_case(2 * how, NULL));
  }
}

static void a_users_alltoall_carries_the_tokens(void **state) {
  (void)state;
  job *running = start_job(SHIPPED_RANKS, (weft_comm_options){0});
  run_case(running, sparse_case(0, shipped_plan(ALLTOALL)));
  job_use_protocol(running, PROTOCOL_AS_WRITTEN);
  run_case(running, sparse_case(1, shipped_plan(ALLTOALL)));
}

/* Each rank has one token, whose choices are all on rank 0. The sent buffer is garbage but for that, and the received
 * one starts as zeros, so it shows all that has crossed. */
static status dispatch_one_token(rank_run *run) {
  static const int64_t choices[] = {0, 1, 2, 3};
  job_rank *self = run->self;
  TRY((status)weft_experts_create(self->comm, &run->test.options, &run->exchange));
  TRY(job_meet(self));
  lay_out_arrays(run, weft_experts_handle_bytes(run->exchange));

  const size_t row_bytes = token_bytes(&run->exchange->shape);
  const size_t size = run->rows_of_expert * message_bytes(&run->exchange->shape);
  TRY(ARENA_NEW(&run->memory, run->found, size));
  memset(run->found, GARBAGE, size);
  TRY(copy_and_wait(self, run->exchange->sent, run->found, size));
  TRY(copy_and_wait(self, array_in(run, self->memory, INPUT), run->found, row_bytes));
  TRY(copy_and_wait(self, array_in(run, self->memory, CHOICES), choices, sizeof choices));

  weft_dispatch_call call = dispatch_of(run);
  call.tokens = 1;
  TRY((status)weft_experts_dispatch(run->exchange, &call, self->stream));
  TRY(copy_and_wait(self, run->found, run->exchange->received, size));

  size_t crossed = 0;
  for (size_t i = 0; i < size; i++) crossed += run->found[i] == GARBAGE;
  REQUIRE_THAT(crossed >= run->ranks * row_bytes && crossed < run->ranks * 2 * row_bytes);
  return job_meet(self);
}

static status count_crossing_bytes(job_rank *self, void *context) {
  rank_run run = begin_run(self, context);
  status result = dispatch_one_token(&run);
  end_run(&run);
  return result;
}

static void a_token_crosses_to_a_rank_once_and_empty_room_does_not(void **state) {
  (void)state;
  experts_case test = {
      .options = {
          .size = sizeof test.options, .experts = 16, .max_tokens = 8, .hidden = 2048, .top_k = 4, .type = WEFT_F16}};
  job *running = start_job(4, (weft_comm_options){.blocks = 2});
  reserve_for(running, &test);
  EXPECT_OK(job_each(running, count_crossing_bytes, &test));
}

static void a_shortened_item_keeps_its_passes_and_covers_what_is_needed(void **state) {
  (void)state;
  const work_item full = {.segment_bytes = 1000000,
                          .chunk_bytes = 333344,
                          .slice_bytes = 70016,
                          .share_bytes = 10112,
                          .replicas = 7,
                          .chunk_cells = 1};
  const uint64_t rounding = UINT64_C(3) * 5 * 7 * LINE_BYTES; /* of 3 chunks, in 5 passes of 7 replicas */

  for (uint64_t needed = 0; needed <= full.segment_bytes; needed += 1000) {
    work_item item = full;
    shorten_item(&item, needed);
    assert_int_equal(divide_up(item.chunk_bytes, item.slice_bytes), 5);
    assert_int_equal(divide_up(item.slice_bytes, item.share_bytes), 7);
    assert_true(item.slice_bytes <= full.slice_bytes);
    assert_in_range(3 * item.chunk_bytes, needed, needed + rounding);
  }
}

/* On the CPU the communicator goes on afterwards. */
static void a_bad_index_or_an_overflow_is_named_on_every_rank(void **state) {
  (void)state;
  for (planted_fault fault = TOO_LARGE_INDEX; fault <= TOO_MANY_REPEATS; fault++) {
    job *running = start_job(4, (weft_comm_options){0});
    experts_case test = {.options = {.experts = 8, .max_tokens = 5, .hidden = 16, .top_k = 2, .type = WEFT_F16},
                         .fault = fault};
    run_case(running, test);

    test.fault = NO_FAULT;
    if (!on_gpu()) run_case(running, test);
  }
}

static void wrong_plans_and_options_are_refused(void **state) {
  (void)state;
  weft_comm *comm = start_job(SHIPPED_RANKS, (weft_comm_options){0})->at->comm;
  const weft_experts_options good = {
      .size = sizeof good, .experts = 8, .max_tokens = 4, .hidden = 8, .top_k = 2, .type = WEFT_BF16};
  weft_experts_options options;
  weft_experts *made;

#define REFUSES(change, code, words)                                                                                   \
  options = good;                                                                                                      \
  (change);                                                                                                            \
  EXPECT_ERROR(weft_experts_create(comm, &options, &made), code, words);                                               \
  assert_null(made)

  REFUSES(options.plan = shipped_plan(RING), WEFT_ERROR_ARGUMENT, "needs an alltoall");
  REFUSES(options.experts = 6, WEFT_ERROR_ARGUMENT, "6 experts cannot be shared equally among 4 ranks");
  REFUSES(options.top_k = 0, WEFT_ERROR_ARGUMENT, "`top_k` is 0");
  REFUSES(options.max_tokens = SIZE_MAX, WEFT_ERROR_LIMIT, "`max_tokens`");
  REFUSES(options.type = WEFT_E4M3, WEFT_ERROR_ARGUMENT, "f16, bf16 or f32");
  REFUSES(options.rounds_scales = 1, WEFT_ERROR_ARGUMENT, "needs `as_fp8`");
#undef REFUSES

  EXPECT_OK(weft_experts_create(comm, &good, &made));
  EXPECT_ERROR(weft_experts_dispatch(made, &(weft_dispatch_call){.size = sizeof(weft_dispatch_call)}, NULL),
               WEFT_ERROR_ARGUMENT, "`rows` is NULL");
  EXPECT_ERROR(weft_experts_combine(made, &(weft_combine_call){.size = sizeof(weft_combine_call), .tokens = 5}, NULL),
               WEFT_ERROR_LIMIT, "5 tokens");
  weft_experts_destroy(made);
}

TEST_SUITE(experts) {
  const test_case cases[] = {
      TEST(every_shape_and_routing_gives_the_bits_of_a_plain_loop, .group = "arithmetic"),
      TEST(shortened_segments_arrive_under_every_protocol_and_in_many_passes, .group = "ways"),
      TEST(a_users_alltoall_carries_the_tokens, .group = "ways"),
      TEST(a_token_crosses_to_a_rank_once_and_empty_room_does_not, .group = "ways"),
      TEST(any_number_of_ranks_may_have_experts),
      TEST(a_shortened_item_keeps_its_passes_and_covers_what_is_needed),
      TEST(a_bad_index_or_an_overflow_is_named_on_every_rank),
      TEST(wrong_plans_and_options_are_refused),
  };
  return RUN_CASES(cases);
}
