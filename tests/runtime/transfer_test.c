/* Sends, receives, uneven all-to-alls and groups. A byte of a message follows from its ends, its number and its
 * place. */
#include <string.h>

#include "interpreter/protocol/p2p.h"
#include "support/clock.h"
#include "tests/support/suite.h"

enum { MEMORY_BYTES = 16 << 20, OUTPUT_START = MEMORY_BYTES / 2, UNTOUCHED = 0xa5, MAX_CALLS = 2048, MAX_PEERS = 33 };

typedef struct {
  uint32_t messages; /* from each rank to each */
  size_t most_bytes;
  uint64_t seed;
  bool as_alltoallv, with_offsets, with_collectives, from_graph;
} exchange;

typedef struct {
  weft_call calls[MAX_CALLS + 16];
  size_t call_count;
  size_t counts[2][MAX_PEERS], offsets[2][MAX_PEERS];
  char expected[MEMORY_BYTES - OUTPUT_START];
} script;

static job *start(uint32_t ranks, weft_comm_options options) {
  job *j = start_job(process_count() ? process_count() : ranks, options);
  EXPECT_OK(job_reserve(j, MEMORY_BYTES));
  return j;
}

/* A quarter are empty, and the others spread evenly over the powers of two. */
static size_t length_of_message(const exchange *e, uint64_t name) {
  return name % 4 ? (name >> 8) % (e->most_bytes >> (name >> 2) % 16 | 1) : 0;
}

static uint64_t message_name(const exchange *e, uint32_t from, uint32_t to, uint32_t number) {
  return scramble(hash_next(hash_next(e->seed, pair_key(from, to)), number));
}

static void write_message(char *at, uint64_t name, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) at[i] = (char)((name + i) * 0x9e3779b97f4a7c15U >> 56);
}

/* Each rank lists its peers and directions in an order of its own. */
static void write_script(const exchange *e, job_rank *self, script *s) {
  uint32_t ranks = self->job->ranks;
  size_t used[2] = {0, 0};
  for (uint32_t k = 0; k < 2 * ranks * e->messages; k++) {
    uint32_t turn = (k + (e->as_alltoallv && !e->with_offsets ? 0 : 3 * self->rank)) % (2 * ranks), peer = turn / 2,
             sends = turn % 2;
    uint64_t name = message_name(e, sends ? self->rank : peer, sends ? peer : self->rank, k / (2 * ranks));
    size_t bytes = length_of_message(e, name), at = used[sends];
    write_message((sends ? self->mirror : s->expected) + at, name, bytes);
    s->counts[sends][peer] = bytes;
    s->offsets[sends][peer] = at;
    used[sends] += bytes + (e->as_alltoallv && !e->with_offsets ? 0 : name % 3 * 16);
    s->calls[s->call_count++] = (weft_call){sizeof(weft_call),
                                            NULL,
                                            self->memory + at,
                                            self->memory + OUTPUT_START + at,
                                            bytes,
                                            WEFT_U8,
                                            .collective = sends ? WEFT_SEND : WEFT_RECEIVE,
                                            .peer = (int)peer};
  }
  if (!e->as_alltoallv) return;
  s->call_count = 1;
  s->calls[0] = (weft_call){sizeof(weft_call),
                            NULL,
                            self->memory,
                            self->memory + OUTPUT_START,
                            0,
                            WEFT_U8,
                            .collective = WEFT_ALLTOALLV,
                            .input_counts = s->counts[1],
                            .output_counts = s->counts[0],
                            .input_offsets = e->with_offsets ? s->offsets[1] : NULL,
                            .output_offsets = e->with_offsets ? s->offsets[0] : NULL};
}

/* They sum bytes at the very end of the output. */
static void add_collectives(job_rank *self, script *s) {
  for (size_t back = 1; back <= 16; back++) {
    char *at = self->memory + MEMORY_BYTES - back;
    s->calls[s->call_count++] = (weft_call){sizeof(weft_call), NULL, at, at, 1, WEFT_U8, .collective = WEFT_ALLREDUCE};
    s->expected[sizeof s->expected - back] = (char)(UNTOUCHED * self->job->ranks);
  }
}

static status copy_memory(job_rank *self, char *to, const char *from) {
  return to == from ? job_finish_calls(self) : copy_and_wait(self, to, from, MEMORY_BYTES);
}

static status play_script(const exchange *e, job_rank *self, script *s) {
  void *graph = NULL;
  memset(s->expected, UNTOUCHED, sizeof s->expected);
  write_script(e, self, s);
  if (e->with_collectives) add_collectives(self, s);
  if (e->from_graph) TRY(capture_calls(self, s->calls, s->call_count, &graph));
  for (int round = 0; round < 2; round++) {
    memset(self->mirror + OUTPUT_START, UNTOUCHED, sizeof s->expected);
    TRY(copy_memory(self, self->memory, self->mirror));
    TRY(job_meet(self));
    TRY(graph ? self->device->backend->graph_launch(self->device, graph, self->stream)
              : (status)weft_run_group(self->comm, s->calls, s->call_count, self->stream));
    TRY(job_meet(self));
    TRY(copy_memory(self, self->mirror, self->memory));
    REQUIRE_THAT(memcmp(self->mirror + OUTPUT_START, s->expected, sizeof s->expected) == 0);
  }
  if (graph) self->device->backend->graph_destroy(self->device, graph);
  return OK;
}

static status run_exchange(job_rank *self, void *context) {
  script *s = calloc(1, sizeof *s);
  status result = s ? play_script(context, self, s) : ERROR_MEMORY;
  free(s);
  return result;
}

static void sends_and_receives_progress_together_on_any_blocks(void **state) {
  (void)state;
  for (int blocks = 1; blocks <= 16; blocks *= 4) {
    job *j = start(3, (weft_comm_options){.blocks = on_gpu() ? blocks : 1 + blocks / 4,
                                          .scratch_bytes = blocks == 1 ? 64 << 10 : 0});
    EXPECT_OK(job_each(j, run_exchange, &(exchange){3, 1 << 20, (uint64_t)blocks, .with_collectives = blocks == 4}));
  }
}

static void uneven_all_to_alls_are_right_at_any_rank_count(void **state) {
  (void)state;
  static const uint32_t counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, MAX_PEERS};
  for (size_t i = 0; i < (process_count() ? 1 : COUNT_OF(counts)) && counts[i] <= test_setting("RANKS", MAX_PEERS);
       i++) {
    job *j = start(counts[i], (weft_comm_options){.scratch_bytes = 4 << 20});
    for (int offsets = 0; offsets < 2; offsets++)
      EXPECT_OK(job_each(j, run_exchange, &(exchange){1, 8000000 / j->ranks, i + 1, true, .with_offsets = offsets}));
  }
}

/* With so little scratch a block has one lease, for which its receives take turns. Fewer ranks would have no pool. */
static job *start_with_one_lease(int blocks) {
  const uint32_t ranks = 1 + 4 * (uint32_t)blocks;
  if (process_count() && process_count() != ranks) skip();

  job *j = start(ranks, (weft_comm_options){.blocks = blocks, .scratch_bytes = 256 << 10});
  assert_int_equal(j->at->comm->arenas.layout.pool.block_leases, 1);
  return j;
}

static void long_messages_of_many_ranks_share_the_pool(void **state) {
  (void)state;
  for (int blocks = 1; blocks <= (process_count() ? 1 : 2); blocks++) {
    exchange many = {.messages = 3, .most_bytes = 400 << 10, .seed = (uint64_t)blocks, .from_graph = on_gpu()};
    EXPECT_OK(job_each(start_with_one_lease(blocks), run_exchange, &many));
  }
}

static void the_pool_has_pieces_of_128k_up_to_the_most_ranks(void **state) {
  (void)state;
  enum { SCRATCH_BYTES = 64 << 20, BLOCKS = 32 };
  const arena_layout few = arena_layout_for(SCRATCH_BYTES, 8, BLOCKS, true);
  assert_int_equal(few.pool.piece_bytes, 0);

  for (uint32_t ranks = 128; ranks <= MAX_RANKS; ranks *= 2) {
    const arena_layout many = arena_layout_for(SCRATCH_BYTES, ranks, BLOCKS, true);
    assert_int_equal(many.pool.piece_bytes, 128 << 10);
    assert_true(many.signals_start - many.pool.start <= many.half_bytes);
  }
}

static void a_group_of_two_thousand_calls_is_right_also_from_a_graph(void **state) {
  (void)state;
  job *j = start(4, (weft_comm_options){.blocks = 2});
  for (int graph = 0; graph <= on_gpu(); graph++)
    EXPECT_OK(job_each(j, run_exchange,
                       &(exchange){MAX_CALLS / 2 / j->ranks, 40000, 7, .with_collectives = true, .from_graph = graph}));
  EXPECT_OK(job_each(j, run_exchange, &(exchange){1, 40000, 8, .with_collectives = false}));
}

static weft_call message(job_rank *self, weft_collective direction, int peer, size_t count) {
  return (weft_call){sizeof(weft_call),       NULL,        self->memory, self->memory, count, WEFT_I32,
                     .collective = direction, .peer = peer};
}

static status run_and_wait(job_rank *self, weft_call call) {
  TRY((status)weft_run(self->comm, &call, self->stream));
  return job_finish_calls(self);
}

static status pass_counter(job_rank *self, uint32_t value, size_t count) {
  uint32_t held = self->rank ? 0 : value;
  char *last = self->memory + (count - 1) * sizeof held;
  TRY(copy_and_wait(self, last, &held, sizeof held));
  TRY(run_and_wait(self, message(self, self->rank ? WEFT_RECEIVE : WEFT_SEND, !self->rank, count)));
  TRY(copy_and_wait(self, &held, last, sizeof held));
  REQUIRE_THAT(held == value);
  return OK;
}

/* The last packet of the first message lies untouched for a whole period of shorter ones. */
static status outlast_the_flags(job_rank *self, void *context) {
  (void)context;
  if (self->rank > 1) return OK;
  weft_call calls[1024];
  for (size_t i = 0; i < COUNT_OF(calls); i++)
    calls[i] = message(self, self->rank ? WEFT_RECEIVE : WEFT_SEND, !self->rank, 1);
  TRY(pass_counter(self, 1, 8));
  for (size_t left = FLAG_PERIOD - 1; left; left -= min_u64(left, COUNT_OF(calls)))
    TRY((status)weft_run_group(self->comm, calls, min_u64(left, COUNT_OF(calls)), self->stream));
  if (self->rank == 0) sleep_ns(20000000);
  return pass_counter(self, 2, 8);
}

static void two_ranks_go_on_alone_past_the_wrap_of_their_flags(void **state) {
  (void)state;
  job *j = start(3, (weft_comm_options){.blocks = 1});
  EXPECT_OK(job_each(j, outlast_the_flags, NULL));
  EXPECT_OK(job_each(j, run_exchange, &(exchange){1, 4000, 9, .with_collectives = true}));
}

static status expect_failure(status result, status code, const char *words) {
  return result == code && strstr(error_message(), words)
             ? OK
             : FAIL(ERROR_INTERNAL, "got status %d: %s", result, error_message());
}

static status disagree(job_rank *self, void *context) {
  weft_call call = message(self, self->rank ? WEFT_RECEIVE : WEFT_SEND, !self->rank, 100);
  uint32_t held = self->rank;
  TRY(copy_and_wait(self, self->memory, &held, sizeof held));
  TRY(job_meet(self));
  if (self->rank == 0) {
    call.count = *(const size_t *)context;
    call.type = call.count == 100 ? WEFT_F32 : WEFT_I32;
    status sent = run_and_wait(self, call);
    return sent == ERROR_MISMATCH ? OK : sent;
  }
  if (self->rank > 1) return OK;
  sleep_ns(100000000);
  TRY(expect_failure(run_and_wait(self, call), ERROR_MISMATCH, "as rank 1 found of rank 0"));
  TRY(self->device->backend->copy_blocking(self->device, &held, self->memory, sizeof held));
  REQUIRE_THAT(held == 1);
  return OK;
}

static void a_receive_of_another_count_or_type_consumes_nothing(void **state) {
  (void)state;
  size_t counts[] = {0, 99, 100, 1000000};
  for (size_t i = 0; i < COUNT_OF(counts); i++)
    EXPECT_OK(job_each(start(2, (weft_comm_options){0}), disagree, &counts[i]));
}

/* No short hash of the size could tell all such pairs apart. */
static status send_314_receive_517(job_rank *self, void *context) {
  (void)context;
  if (self->rank > 1) return OK;
  status result =
      run_and_wait(self, message(self, self->rank ? WEFT_RECEIVE : WEFT_SEND, !self->rank, self->rank ? 517 : 314));
  return self->rank ? expect_failure(result, ERROR_MISMATCH, "disagree") : OK;
}

static void a_send_and_its_receive_compare_their_exact_sizes(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(2, (weft_comm_options){0}), send_314_receive_517, NULL));
}

/* Each of two ranks finishes eight sends, of several sizes, before it receives any. */
static status send_ahead(job_rank *self, void *context) {
  enum { AHEAD = 8 };
  (void)context;
  for (uint32_t round = 0; round < 3 && self->rank < 2; round++) {
    for (uint32_t number = 0; number < 2 * AHEAD; number++) {
      const size_t count = 1 + 37 * (number % AHEAD);
      const bool sends = number < AHEAD;
      uint32_t held = sends ? 100 * round + number : 0;
      char *last = self->memory + (count - 1) * sizeof held;

      TRY(copy_and_wait(self, last, &held, sizeof held));
      TRY(run_and_wait(self, message(self, sends ? WEFT_SEND : WEFT_RECEIVE, !self->rank, count)));
      TRY(copy_and_wait(self, &held, last, sizeof held));
      REQUIRE_THAT(held == 100 * round + number % AHEAD);
    }
  }
  return OK;
}

static void eight_short_sends_complete_before_their_receives(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(2, (weft_comm_options){0}), send_ahead, NULL));
}

enum { POOLED_BYTES = 1 << 20 };

/* Rank 1 sends only once rank 0 has had all of rank 2's message, so that must not wait for the one lease. */
static status receive_from_a_late_rank_and_a_prompt_one(job_rank *self, void *context) {
  (void)context;
  const size_t count = POOLED_BYTES / sizeof(int32_t);
  weft_call to_first = message(self, WEFT_SEND, 0, count);
  if (self->rank == 1) {
    TRY(run_and_wait(self, message(self, WEFT_RECEIVE, 2, 1)));
    return run_and_wait(self, to_first);
  }
  if (self->rank == 2) {
    TRY(run_and_wait(self, to_first));
    return run_and_wait(self, message(self, WEFT_SEND, 1, 1));
  }
  if (self->rank != 0) return OK;

  weft_call both[] = {message(self, WEFT_RECEIVE, 1, count), message(self, WEFT_RECEIVE, 2, count)};
  both[1].output = self->memory + OUTPUT_START;
  TRY((status)weft_run_group(self->comm, both, COUNT_OF(both), self->stream));
  TRY(job_finish_calls(self));

  /* Rank 2 is so many ranks behind. Its message has taken one half, and then whole pieces. */
  const arena_layout *layout = &self->comm->arenas.layout;
  const size_t channel =
      CONTROL_BYTES + 2 * layout->half_bytes + (size_t)(self->job->ranks - 2) * layout->channel_bytes;
  channel_state found;
  TRY(copy_and_wait(self, &found, self->comm->arenas.own + channel, sizeof found));
  REQUIRE_THAT(found.passes[RECEIVING_RANK] ==
               1 + divide_up(POOLED_BYTES - layout->channel_half, layout->pool.piece_bytes));
  return OK;
}

static void a_receive_holds_no_lease_until_its_sender_has_called(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_with_one_lease(1), receive_from_a_late_rank_and_a_prompt_one, NULL));
}

static status wait_in_vain(job_rank *self, void *context) {
  (void)context;
  if (self->rank) return sleep_ns(1500000000), OK;
  weft_call own = message(self, WEFT_SEND, 0, 4), pair[] = {own, message(self, WEFT_RECEIVE, 0, 5)};
  TRY(expect_failure(run_and_wait(self, own), ERROR_ARGUMENT, "must be in one group"));
  TRY(expect_failure((status)weft_run_group(self->comm, pair, 2, self->stream), ERROR_ARGUMENT,
                     "16 bytes, but receives 20"));
  TRY(expect_failure(run_and_wait(self, message(self, WEFT_SEND, -1, 4)), ERROR_ARGUMENT, "peer -1"));
  TRY(expect_failure(run_and_wait(self, message(self, WEFT_SEND, 1, SIZE_MAX)), ERROR_ARGUMENT, "too large"));
  TRY(expect_failure(run_and_wait(self, message(self, WEFT_ALLTOALLV, 0, 0)), ERROR_ARGUMENT, "input_counts"));
  return expect_failure(run_and_wait(self, message(self, WEFT_RECEIVE, 1, 4)), ERROR_TIMEOUT,
                        "rank 0 was waiting for rank 1 in a send or receive");
}

static void wrong_calls_are_refused_and_a_missing_sender_is_named(void **state) {
  (void)state;
  job *j = start(2, (weft_comm_options){0});
  j->at->comm->enqueuer.builder.launch.timeout_ns = 500000000;
  EXPECT_OK(job_each(j, wait_in_vain, NULL));
}

TEST_SUITE(transfer) {
  const test_case cases[] = {
      TEST(sends_and_receives_progress_together_on_any_blocks, .group = "progress"),
      TEST(uneven_all_to_alls_are_right_at_any_rank_count, .group = "all_to_all"),
      TEST(long_messages_of_many_ranks_share_the_pool, .group = "progress"),
      TEST(a_receive_holds_no_lease_until_its_sender_has_called, .group = "progress"),
      TEST(the_pool_has_pieces_of_128k_up_to_the_most_ranks),
      TEST(a_group_of_two_thousand_calls_is_right_also_from_a_graph, .group = "matching"),
      TEST(two_ranks_go_on_alone_past_the_wrap_of_their_flags),
      TEST(a_receive_of_another_count_or_type_consumes_nothing, .group = "matching"),
      TEST(a_send_and_its_receive_compare_their_exact_sizes, .group = "matching"),
      TEST(eight_short_sends_complete_before_their_receives, .group = "matching"),
      TEST(wrong_calls_are_refused_and_a_missing_sender_is_named),
  };
  return RUN_CASES(cases);
}
