/* Windows, puts, signals and waits. Pinned host memory stands for a window that other processes cannot map, so puts
 * into it are relayed, as all are between hosts. */
#include <string.h>

#include "tests/support/suite.h"

enum { RANKS = 4, GUARD = 0xee, LONG_BYTES = (5 << 20) + 3 /* more than an outbox holds */ };

typedef enum { MAPPABLE, PINNED, MEMORY_KINDS } memory_kind;

typedef struct {
  memory_kind kind;
  char *memory;
  size_t size;
  weft_window *window;
} test_window;

static job *start(size_t bytes) {
  job *j = start_job(RANKS, (weft_comm_options){.scratch_bytes = 1 << 20, .suspendable = 1});
  EXPECT_OK(job_reserve(j, bytes));
  return j;
}

static status fill(job_rank *self, char *memory, size_t size, int value) {
  char *host = malloc(size);
  REQUIRE_THAT(host);
  memset(host, value, size);
  status result = copy_and_wait(self, memory, host, size);
  free(host);
  return result;
}

static status open_window(job_rank *self, memory_kind kind, size_t size, test_window *made) {
  *made = (test_window){.kind = kind, .size = size};
  TRY(kind == PINNED ? self->device->backend->allocate_host(self->device, size, (void **)&made->memory)
                     : (status)weft_mem_alloc(self->comm, size, (void **)&made->memory));
  TRY(fill(self, made->memory, size, GUARD));
  return (status)weft_window_create(self->comm, made->memory, size, &made->window);
}

static status close_window(job_rank *self, const test_window *closed) {
  TRY(job_finish_calls(self));
  TRY(job_meet(self));
  weft_window_destroy(closed->window);
  if (closed->kind == PINNED)
    self->device->backend->release_host(self->device, closed->memory, closed->size);
  else
    TRY((status)weft_mem_free(self->comm, closed->memory));
  return job_meet(self);
}

static weft_one_sided_call put_of(const test_window *to, uint32_t peer, size_t offset, const void *input,
                                  size_t bytes) {
  return (weft_one_sided_call){.size = sizeof(weft_one_sided_call),
                               .kind = WEFT_PUT,
                               .peer = (int)peer,
                               .input = input,
                               .bytes = bytes,
                               .window = to->window,
                               .offset = offset};
}

static weft_one_sided_call signal_of(uint32_t peer) {
  return (weft_one_sided_call){.size = sizeof(weft_one_sided_call), .kind = WEFT_SIGNAL, .peer = (int)peer};
}

static weft_one_sided_call wait_of(uint32_t peer, size_t signals) {
  return (weft_one_sided_call){
      .size = sizeof(weft_one_sided_call), .kind = WEFT_WAIT, .peer = (int)peer, .signals = signals};
}

static status run(job_rank *self, const weft_one_sided_call *calls, size_t count) {
  return (status)weft_run_one_sided(self->comm, calls, count, self->stream);
}

static status run_one(job_rank *self, weft_one_sided_call call) { return run(self, &call, 1); }

static uint32_t next_rank(const job_rank *self) { return (self->rank + 1) % RANKS; }
static uint32_t previous_rank(const job_rank *self) { return (self->rank + RANKS - 1) % RANKS; }

static char pattern(uint32_t rank, size_t index) { return (char)scramble(hash_next(rank, index)); }

/* The rank's memory is the source of its puts. */
static status write_pattern(job_rank *self, uint32_t seed, size_t size) {
  for (size_t i = 0; i < size; i++) self->mirror[i] = pattern(seed, i);
  return self->mirror == self->memory ? OK : copy_and_wait(self, self->memory, self->mirror, size);
}

/* Expects a rank's pattern from `first` on, or with a seed of NONE the guard. */
static status expect_bytes(job_rank *self, const char *memory, size_t size, uint32_t seed, size_t first) {
  char *host = malloc(size + 1);
  REQUIRE_THAT(host);
  status result = copy_and_wait(self, host, memory, size);
  for (size_t i = 0; result == OK && i < size; i++)
    if (host[i] != (seed == NONE ? (char)GUARD : pattern(seed, first + i)))
      result = FAIL(ERROR_INTERNAL, "rank %u: byte %zu of %zu from seed %d is wrong", self->rank, i, size, (int)seed);
  free(host);
  return result;
}

static status barrier(job_rank *self) {
  weft_one_sided_call calls[2 * RANKS];
  for (uint32_t peer = 0; peer < RANKS; peer++) {
    calls[peer] = signal_of(peer);
    calls[RANKS + peer] = wait_of(peer, 1);
  }
  return run(self, calls, COUNT_OF(calls));
}

enum { SHARE_BYTES = 300000 };

static status exchange_with_all(job_rank *self, const test_window *to, size_t bytes, size_t from, size_t offset) {
  weft_one_sided_call calls[2 * RANKS];
  for (uint32_t peer = 0; peer < RANKS; peer++) {
    calls[peer] = put_of(to, peer, (size_t)self->rank * SHARE_BYTES + offset, self->memory + from, bytes);
    calls[RANKS + peer] = wait_of(peer, 1);
  }
  TRY(fill(self, to->memory, to->size, GUARD));
  TRY(barrier(self));
  TRY(run(self, calls, COUNT_OF(calls)));

  for (uint32_t peer = 0; peer < RANKS; peer++) {
    const char *share = to->memory + (size_t)peer * SHARE_BYTES;
    TRY(expect_bytes(self, share, offset, NONE, 0));
    TRY(expect_bytes(self, share + offset, bytes, peer, from));
    TRY(expect_bytes(self, share + offset + bytes, 64, NONE, 0));
  }
  return OK;
}

static status put_in_all_shapes(job_rank *self, void *context) {
  static const size_t shapes[][3] = {{0, 0, 0},    {1, 0, 0},     {8, 8, 24},     {4099, 3, 0},
                                     {4096, 0, 5}, {70001, 7, 9}, {290000, 0, 16}};
  (void)context;
  TRY(write_pattern(self, self->rank, SHARE_BYTES));

  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    test_window to;
    TRY(open_window(self, kind, (size_t)RANKS * SHARE_BYTES, &to));
    const bool cannot_be_mapped = kind == PINNED && process_count();
    REQUIRE_THAT(!self->comm->windows.relay == !(cannot_be_mapped || self->comm->proxy));
    for (uint32_t peer = 0; peer < RANKS; peer++) {
      const bool is_mapped = !cannot_be_mapped && !peer_table_needs_proxy(self->comm->peers, self->rank, peer);
      REQUIRE_THAT(peer == self->rank || (to.window->parts[peer].address != 0) == is_mapped);
    }

    for (size_t i = 0; i < COUNT_OF(shapes); i++)
      TRY(exchange_with_all(self, &to, shapes[i][0], shapes[i][1], shapes[i][2]));
    TRY(close_window(self, &to));
  }
  return OK;
}

static void a_put_of_any_size_and_alignment_writes_its_bytes_and_no_others(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(SHARE_BYTES), put_in_all_shapes, NULL));
}

/* Both put before either waits, and they meet on the host in between. */
static status put_while_peer_is_idle(job_rank *self, void *context) {
  (void)context;
  const uint32_t peer = RANKS - 1 - self->rank;
  const bool takes_part = self->rank == 0 || peer == 0;
  if (takes_part) TRY(write_pattern(self, self->rank, LONG_BYTES));

  test_window to;
  TRY(open_window(self, PINNED, takes_part ? LONG_BYTES : 1, &to));
  if (takes_part) TRY(run_one(self, put_of(&to, peer, 0, self->memory, LONG_BYTES)));
  TRY(job_finish_calls(self));
  TRY(job_meet(self));

  if (takes_part) TRY(expect_bytes(self, to.memory, LONG_BYTES, peer, 0));
  if (takes_part) TRY(run_one(self, wait_of(peer, 1)));
  return close_window(self, &to);
}

static void a_long_put_needs_no_call_of_its_target(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(LONG_BYTES), put_while_peer_is_idle, NULL));
}

enum { PUTS = 50, PUT_BYTES = 40000 };

/* The puts go to two windows in turn, and each overwrites the last. So the first signal that follows the long put,
 * which may be relayed, must not pass it. */
static status put_in_order(job_rank *self, void *context) {
  (void)context;
  test_window to[MEMORY_KINDS];
  TRY(write_pattern(self, self->rank, SHARE_BYTES));
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) TRY(open_window(self, kind, SHARE_BYTES, &to[kind]));

  weft_one_sided_call calls[PUTS] = {put_of(&to[PINNED], next_rank(self), 0, self->memory, SHARE_BYTES),
                                     signal_of(next_rank(self)), wait_of(previous_rank(self), 1)};
  TRY(run(self, calls, 3));
  TRY(expect_bytes(self, to[PINNED].memory, SHARE_BYTES, previous_rank(self), 0));
  TRY(run_one(self, wait_of(previous_rank(self), 1)));
  TRY(barrier(self));

  for (size_t i = 0; i < PUTS; i++)
    calls[i] = put_of(&to[i % MEMORY_KINDS], next_rank(self), 0, self->memory + i, PUT_BYTES);
  TRY(run(self, calls, PUTS));
  TRY(run_one(self, wait_of(previous_rank(self), PUTS)));
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
    TRY(expect_bytes(self, to[kind].memory, PUT_BYTES, previous_rank(self), PUTS - MEMORY_KINDS + kind));

  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) TRY(close_window(self, &to[kind]));
  return OK;
}

static void puts_and_signals_to_one_peer_keep_their_order_whichever_way_they_take(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(SHARE_BYTES), put_in_order, NULL));
}

/* Rank 0's data goes round the ring, and each rank passes on what its wait has seen arrive. */
static status run_ring(job_rank *self, const test_window *to) {
  const weft_one_sided_call first[] = {put_of(to, 1, 0, self->memory, PUT_BYTES), wait_of(RANKS - 1, 1)};
  const weft_one_sided_call others[] = {wait_of(previous_rank(self), 1),
                                        put_of(to, next_rank(self), 0, to->memory, PUT_BYTES)};
  return run(self, self->rank == 0 ? first : others, 2);
}

static status capture_ring(job_rank *self, const test_window *to, void **graph) {
  TRY(self->device->backend->capture_begin(self->device, self->stream));
  TRY(run_ring(self, to));
  return self->device->backend->capture_end(self->device, self->stream, graph);
}

/* A signal is left over during the suspension. */
static status suspend_and_resume(job_rank *self) {
  TRY(run_one(self, signal_of(next_rank(self))));
  TRY((status)weft_comm_suspend(self->comm));
  REQUIRE_THAT(run_one(self, signal_of(0)) == ERROR_UNAVAILABLE);
  TRY((status)weft_comm_resume(self->comm));
  return run_one(self, wait_of(previous_rank(self), 1));
}

static status pass_round(job_rank *self, void *context) {
  (void)context;
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    test_window to;
    void *graph = NULL;
    TRY(open_window(self, kind, PUT_BYTES, &to));
    if (on_gpu()) TRY(capture_ring(self, &to, &graph));

    for (uint32_t round = 0; round < 4; round++) {
      TRY(write_pattern(self, self->rank ? NONE : round, PUT_BYTES));
      TRY(graph && round != 1 ? self->device->backend->graph_launch(self->device, graph, self->stream)
                              : run_ring(self, &to));
      TRY(expect_bytes(self, to.memory, PUT_BYTES, round, 0));
      TRY(round == 2 ? suspend_and_resume(self) : job_meet(self));
    }
    if (graph) self->device->backend->graph_destroy(self->device, graph);
    TRY(close_window(self, &to));
  }
  return OK;
}

static void a_put_follows_the_wait_before_it_in_calls_in_graphs_and_after_a_suspension(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(PUT_BYTES), pass_round, NULL));
}

/* A good put comes first, and must not run. */
static status expect_refusal(job_rank *self, const test_window *to, weft_one_sided_call wrong, const char *words) {
  const weft_one_sided_call calls[] = {put_of(to, next_rank(self), 0, self->memory, 1), wrong};
  REQUIRE_THAT(run(self, calls, COUNT_OF(calls)) == ERROR_ARGUMENT);
  REQUIRE_THAT(strstr(error_message(), words));
  return OK;
}

static status make_wrong_calls(job_rank *self, void *context) {
  (void)context;
  test_window to;
  REQUIRE_THAT(run_one(self, signal_of(0)) == ERROR_UNAVAILABLE);
  REQUIRE_THAT(weft_window_create(self->comm, self->rank == 2 ? NULL : self->memory, 1, &to.window) ==
               WEFT_ERROR_ARGUMENT);
  REQUIRE_THAT(!to.window && strstr(error_message(), self->rank == 2 ? "is NULL" : "rank 2 could not make a window"));

  TRY(open_window(self, MAPPABLE, 100 + self->rank, &to));
  TRY(expect_refusal(self, &to, put_of(&to, 1, 2, self->memory, 100), "which has 101 on rank 1"));
  TRY(expect_refusal(self, &to, put_of(&to, 1, SIZE_MAX, self->memory, 2), "passes the end of the window"));
  TRY(expect_refusal(self, &to, put_of(&to, RANKS, 0, self->memory, 1), "peer 4 is not among"));
  TRY(expect_refusal(self, &to, put_of(&to, 1, 0, NULL, 1), "input of a put is NULL"));
  TRY(expect_refusal(self, &to, put_of(&(test_window){0}, 1, 0, self->memory, 1), "needs a window"));
  TRY(expect_refusal(self, &to, put_of(&to, self->rank, 0, to.memory + 1, 2), "overlaps its own input"));
  REQUIRE_THAT(weft_deregister(self->comm, to.memory) == WEFT_ERROR_ARGUMENT);

  TRY(barrier(self));
  TRY(expect_bytes(self, to.memory, to.size, NONE, 0));
  TRY(close_window(self, &to));
  REQUIRE_THAT(run_one(self, put_of(&to, 0, 0, self->memory, 1)) == ERROR_ARGUMENT);
  return OK;
}

static void wrong_calls_are_refused_and_change_nothing(void **state) {
  (void)state;
  EXPECT_OK(job_each(start(PUT_BYTES), make_wrong_calls, NULL));
}

static status make_empty_window(job_rank *self, void *context) {
  weft_window *left_to_communicator;
  (void)context;
  return (status)weft_window_create(self->comm, NULL, 0, &left_to_communicator);
}

/* Set-up must not meet the short deadline, so that is put in afterwards. The one signal that comes is too few. */
static void a_wait_ends_at_the_deadline_and_names_its_peer(void **state) {
  (void)state;
  if (process_count()) skip();
  job *j = start(1);
  EXPECT_OK(job_each(j, make_empty_window, NULL));
  EXPECT_OK(run_one(&j->at[2], signal_of(1)));
  EXPECT_OK(job_finish_calls(&j->at[2]));

  static rank_info hurried;
  hurried = j->at[1].comm->info;
  hurried.call_timeout_ns = 200000000;
  j->at[1].comm->windows.context.info = &hurried;
  run_one(&j->at[1], wait_of(2, 2));
  EXPECT_ERROR(job_finish_calls(&j->at[1]), ERROR_TIMEOUT, "rank 1 was waiting for a signal from rank 2");
}

static status open_small_window(job_rank *self, void *windows) {
  return open_window(self, MAPPABLE, 1, (test_window *)windows + self->rank);
}

static void a_relayed_put_into_a_window_that_is_gone_ends_the_communicator(void **state) {
  (void)state;
  if (process_count()) skip();
  job *j = start(1);
  if (!j->at->comm->proxy) skip();
  test_window to[RANKS];
  EXPECT_OK(job_each(j, open_small_window, to));

  weft_window_destroy(to[1].window);
  run_one(j->at, put_of(to, 1, 0, j->at->memory, 1));
  EXPECT_ERROR(job_finish_calls(j->at), ERROR_ABORTED, "aborted by rank 1");

  /* The abort goes out just before the error sticks. */
  relay_stop(j->at[1].comm->windows.relay);
  EXPECT_ERROR(weft_comm_check(j->at[1].comm), ERROR_ARGUMENT, "a window that rank 1 has destroyed");
}

static status put_between_gpus(job_rank *self, void *context) {
  (void)context;
  test_window to;
  TRY(write_pattern(self, self->rank, SHARE_BYTES));
  TRY(open_window(self, MAPPABLE, (size_t)RANKS * SHARE_BYTES, &to));
  TRY(exchange_with_all(self, &to, PUT_BYTES, 0, 0));
  TRY(close_window(self, &to));

  TRY(open_window(self, PINNED, 1, &to));
  REQUIRE_THAT(run_one(self, put_of(&to, next_rank(self), 0, self->memory, 1)) == ERROR_UNAVAILABLE);
  return close_window(self, &to);
}

static void gpus_of_one_clique_put_only_into_memory_that_they_reach(void **state) {
  (void)state;
  job *j = start(SHARE_BYTES);
  if (!j->at->comm->registry.checks_each_buffer) skip();
  EXPECT_OK(job_each(j, put_between_gpus, NULL));
}

TEST_SUITE(window) {
  const test_case cases[] = {
      TEST(a_put_of_any_size_and_alignment_writes_its_bytes_and_no_others),
      TEST(a_long_put_needs_no_call_of_its_target),
      TEST(puts_and_signals_to_one_peer_keep_their_order_whichever_way_they_take),
      TEST(a_put_follows_the_wait_before_it_in_calls_in_graphs_and_after_a_suspension),
      TEST(wrong_calls_are_refused_and_change_nothing),
      TEST(a_wait_ends_at_the_deadline_and_names_its_peer),
      TEST(a_relayed_put_into_a_window_that_is_gone_ends_the_communicator),
      TEST(gpus_of_one_clique_put_only_into_memory_that_they_reach, .group = "several", .gpu_only = true),
  };
  return RUN_CASES(cases);
}
