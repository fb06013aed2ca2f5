/* Ranks that join by a unique id, here as threads. WEFT_TEST_CYCLES sets how often a communicator is made and
 * destroyed. */
#include <string.h>
#include <sys/resource.h>

#include "runtime/bootstrap/rendezvous.h"
#include "support/clock.h"
#include "tests/support/suite.h"

enum { RANKS = SHIPPED_RANKS };

typedef struct joiner {
  uint32_t rank, ranks;
  weft_comm_options options;
  weft_unique_id *id;
  status (*task)(struct joiner *self, job *j); /* or NULL */
  status result;
  bool absent;
  char message[ERROR_MESSAGE_BYTES];
} joiner;

static void *join(void *argument) {
  joiner *self = argument;
  job j;
  self->result = job_join(&j, self->id, self->rank, self->ranks, &self->options);
  if (self->result == OK && self->task) self->result = self->task(self, &j);
  snprintf(self->message, sizeof self->message, "%s", error_message());
  job_end(&j);
  return NULL;
}

static void cast(joiner *all, weft_unique_id *id, status (*task)(joiner *, job *)) {
  EXPECT_OK(weft_get_unique_id(id));
  for (uint32_t rank = 0; rank < RANKS; rank++)
    all[rank] = (joiner){
        rank, RANKS, {sizeof(weft_comm_options), .timeout_seconds = 60, .scratch_bytes = 1 << 20}, id, .task = task};
}

static void expect_of_all(joiner *all, status code, const char *words) {
  pthread_t threads[RANKS];
  for (uint32_t rank = 0; rank < RANKS; rank++)
    if (!all[rank].absent) assert_int_equal(pthread_create(&threads[rank], NULL, join, &all[rank]), 0);
  for (uint32_t rank = 0; rank < RANKS; rank++)
    if (!all[rank].absent) pthread_join(threads[rank], NULL);
  for (uint32_t rank = 0; rank < RANKS; rank++) {
    error_set("%s", all[rank].message);
    if (!all[rank].absent) EXPECT_ERROR(all[rank].result, code, words);
  }
}

static status run_shipped_plans(joiner *self, job *j) {
  (void)self;
  status result = job_reserve(j, 1 << 20);
  for (uint32_t index = 0; index < SHIPPED_PLANS && result == OK; index++) {
    sample s;
    trial t = {.plan = shipped_plan(index), .sample = &s, .where = some_placement(shipped_plan(index))};
    result = sample_random(t.plan, t.where, (sample_options){WEFT_F32, WEFT_PREMUL_SUM, 20011, index, false}, &s);
    if (result == OK) result = trial_run(&t, j);
    arena_free(&s.memory);
  }
  return result;
}

static void ranks_that_join_by_an_id_run_every_kind_of_plan(void **state) {
  (void)state;
  joiner all[RANKS];
  weft_unique_id id;
  for (uint32_t index = 0; index < SHIPPED_PLANS; index++) shipped_plan(index);
  cast(all, &id, run_shipped_plans);
  expect_of_all(all, OK, "");
}

static status expect_named_scratch(joiner *self, job *j) {
  (void)self;
  REQUIRE_THAT(j->at[0].comm->options.scratch_bytes == 64 << 20);
  return OK;
}

/* Otherwise the others would take more in a large job. */
static void ranks_that_name_no_scratch_follow_one_that_names_the_usual(void **state) {
  (void)state;
  joiner all[RANKS];
  weft_unique_id id;
  cast(all, &id, expect_named_scratch);
  for (uint32_t rank = 0; rank < RANKS; rank++) all[rank].options.scratch_bytes = rank == 2 ? 64 << 20 : 0;
  expect_of_all(all, OK, "");

  cast(all, &id, NULL);
  all[1].options.scratch_bytes = 0;
  expect_of_all(all, ERROR_MISMATCH, "rank 1 differs from rank 2 in its WEFT_SCRATCH_BYTES");
}

static void set_up_names_the_rank_that_differs_or_is_missing(void **state) {
  (void)state;
  joiner all[RANKS];
  weft_unique_id id;
  const weft_plan *extra = shipped_plan(RING);
  cast(all, &id, NULL);
  all[0].options.plans = &extra;
  all[0].options.plan_count = 1;
  expect_of_all(all, ERROR_MISMATCH, "rank 0 differs from rank 2 in its plans");
  cast(all, &id, NULL);
  all[3].options.slice_bytes = 64;
  expect_of_all(all, ERROR_MISMATCH, "rank 3 differs from rank 0 in its WEFT_SLICE_BYTES");
  cast(all, &id, NULL);
  all[1].options.batch_invariant = 1;
  expect_of_all(all, ERROR_MISMATCH, "rank 1 differs from rank 2 in its WEFT_BATCH_INVARIANT");
  cast(all, &id, NULL);
  all[2].options.plan_count = 1;
  expect_of_all(all, ERROR_ARGUMENT, "plan 0 of the options is NULL");
  cast(all, &id, NULL);
  all[2].rank = 1;
  expect_of_all(all, ERROR_MISMATCH, "two ranks say that they are rank 1");
  cast(all, &id, NULL);
  all[2].absent = true;
  for (uint32_t rank = 0; rank < RANKS; rank++) all[rank].options.timeout_seconds = 1;
  expect_of_all(all, ERROR_TIMEOUT, "rank 2 has not joined");
}

/* The server lingers after the id has expired, so ranks that come soon afterwards are told what has happened. */
static void ranks_that_come_after_the_id_has_expired_are_told_so(void **state) {
  (void)state;
  const uint64_t lifetime_ns = 1000000;
  rendezvous_address point;
  EXPECT_OK(rendezvous_start(lifetime_ns, &point));
  sleep_ns(2 * lifetime_ns);

  weft_unique_id id = {{0}};
  memcpy(&id, &point, sizeof point);
  joiner all[RANKS];
  for (uint32_t rank = 0; rank < RANKS; rank++)
    all[rank] = (joiner){.rank = rank, .ranks = RANKS, .options.size = sizeof(weft_comm_options), .id = &id};
  expect_of_all(all, ERROR_TIMEOUT, "set-up timed out: the unique id expired before any rank used it");
}

static int connect_and_send(const weft_unique_id *id, hello_message said, size_t size) {
  rendezvous_address where;
  int connection;
  memcpy(&where, id, sizeof where);
  said.secret = (secret){{where.secret.words[0] ^ said.secret.words[0], where.secret.words[1] ^ said.secret.words[1]}};
  wait_limit limit = {.deadline_ns = clock_ns() + UINT64_C(60000000000), .interrupt = -1};
  EXPECT_OK(socket_connect(where.listener, limit, &connection));
  EXPECT_OK(socket_send(connection, &said, size, limit));
  return connection;
}

static void strangers_disturb_no_job_and_another_version_is_named(void **state) {
  (void)state;
  joiner all[RANKS];
  weft_unique_id id;
  int outsiders[2 * MAX_PENDING_CONNECTIONS];
  cast(all, &id, NULL);
  /* They are silent, break off, or claim a rank with a secret that is one bit off. */
  for (uint32_t i = 0; i < COUNT_OF(outsiders); i++)
    outsiders[i] =
        connect_and_send(&id, (hello_message){{{i % 2, !(i % 2)}}, 1, PROTOCOL_VERSION, i % RANKS, RANKS, .purpose = 0},
                         i % 3 * sizeof(hello_message) / 2);
  expect_of_all(all, OK, "");
  for (uint32_t i = 0; i < COUNT_OF(outsiders); i++) socket_close(&outsiders[i]);

  cast(all, &id, NULL);
  all[3].absent = true;
  int other = connect_and_send(&id, (hello_message){.version = PROTOCOL_VERSION + 1, .rank = 3, .ranks = RANKS},
                               sizeof(hello_message));
  expect_of_all(all, ERROR_MISMATCH, phrase_of("rank 3 speaks version %d", PROTOCOL_VERSION + 1).text);
  socket_close(&other);

  /* Version 2 has a shorter hello, and must find the reason where it expects it. */
  enum { OLD_HELLO_BYTES = 48, OLD_REPLY_BYTES = 212, OLD_MESSAGE_OFFSET = 12 };
  char reply[OLD_REPLY_BYTES];
  EXPECT_OK(weft_get_unique_id(&id));
  other = connect_and_send(&id, (hello_message){.version = 2, .rank = 1, .ranks = RANKS}, OLD_HELLO_BYTES);
  EXPECT_OK(socket_receive(other, reply, sizeof reply,
                           (wait_limit){.deadline_ns = clock_ns() + UINT64_C(60000000000), .interrupt = -1}));
  assert_non_null(strstr(reply + OLD_MESSAGE_OFFSET, "rank 1 speaks version 2"));
  socket_close(&other);
}

static status abort_or_wait(joiner *self, job *j) {
  TRY(job_reserve(j, 4096));
  TRY(job_meet(j->at));
  if (self->rank == 3) weft_comm_abort(j->at->comm);
  weft_call call = {sizeof call, NULL, j->at->memory, j->at->memory, 8, WEFT_F32, .collective = WEFT_ALLREDUCE};
  TRY((status)weft_run(j->at->comm, &call, j->at->stream));
  return job_finish_calls(j->at);
}

static void an_abort_reaches_every_rank_and_names_its_source(void **state) {
  (void)state;
  joiner all[RANKS];
  weft_unique_id id;
  cast(all, &id, abort_or_wait);
  expect_of_all(all, ERROR_ABORTED, "aborted by rank 3");
}

static status sum_of_ranks(job_rank *self, weft_comm *comm, int32_t wanted_rank, int32_t wanted_sum) {
  weft_comm_info info = {.size = sizeof info};
  int32_t value = (int32_t)self->rank;
  weft_call call = {sizeof call, NULL, self->memory, self->memory, 1, WEFT_I32, .collective = WEFT_ALLREDUCE};
  TRY((status)weft_comm_describe(comm, &info));
  TRY(self->device->backend->copy(self->device, self->memory, &value, sizeof value, self->stream));
  TRY((status)weft_run(comm, &call, self->stream));
  TRY(copy_and_wait(self, &value, self->memory, sizeof value));
  return info.rank == wanted_rank && value == wanted_sum
             ? OK
             : FAIL(ERROR_INTERNAL, "rank %d has the sum %d", info.rank, value);
}

static int gather_through(void *context, const void *own, void *all, size_t size) {
  return (int)job_gather(context, own, all, size);
}

/* Ranks 0, 2 and 4 form one half, in reverse; 1 and 3 the other; 5 stays out. */
static status overlap_communicators(job_rank *self, void *context) {
  (void)context;
  int rank = (int)self->rank;
  weft_comm *half, *whole;
  TRY((status)weft_comm_split(self->comm, rank == 5 ? -1 : rank % 2, rank % 2 ? 0 : -rank, NULL, &half));
  TRY((status)weft_comm_create_with(gather_through, self, rank, 6, &self->comm->options, &whole));
  status result = (half == NULL) == (rank == 5) ? OK : FAIL(ERROR_INTERNAL, "a negative color must give NULL");
  if (result == OK && half) result = sum_of_ranks(self, half, rank % 2 ? rank / 2 : 2 - rank / 2, rank % 2 ? 4 : 6);
  if (result == OK) result = sum_of_ranks(self, whole, rank, 15);
  if (result == OK) result = sum_of_ranks(self, self->comm, rank, 15);
  if (result == OK) result = job_meet(self);
  weft_comm_destroy(half);
  weft_comm_destroy(whole);
  return result;
}

static void split_and_callback_communicators_overlap(void **state) {
  (void)state;
  job *j = start_job(6, (weft_comm_options){.blocks = 1});
  EXPECT_OK(job_reserve(j, 4096));
  EXPECT_OK(job_each(j, overlap_communicators, NULL));
}

static status split_with_a_name(job_rank *self, void *context) {
  (void)context;
  weft_comm *child;
  TRY((status)weft_comm_split(self->comm, 0, 0, &(weft_comm_options){sizeof(weft_comm_options), .name = "child"},
                              &child));
  bool is_kept = child->device->backend->id == WEFT_BACKEND_CPU;
  weft_comm_destroy(child);
  return is_kept ? OK : FAIL(ERROR_INTERNAL, "the child has another back end");
}

static void a_split_keeps_the_back_end_whatever_the_default(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_job(2, (weft_comm_options){.backend = WEFT_BACKEND_CPU}), split_with_a_name, NULL));
}

/* Rank 1 sends once, and destroys its communicator. */
static void destroy_second_of_two(const char *transport, weft_comm **comms) {
  weft_comm_options options = {.size = sizeof options, .backend = WEFT_BACKEND_CPU, .transport = transport};
  EXPECT_OK(weft_comm_create_local(2, &options, comms));

  const int32_t sent = 7;
  weft_call send = {.size = sizeof send, .input = &sent, .count = 1, .type = WEFT_I32, .collective = WEFT_SEND};
  EXPECT_OK(weft_run(comms[1], &send, NULL));
  weft_comm_destroy(comms[1]);
}

static void only_what_needs_a_destroyed_rank_fails(void **state) {
  (void)state;
  static const char *const transports[] = {"memory", "tcp"};
  for (size_t i = 0; i < COUNT_OF(transports); i++) {
    weft_comm *comms[2], *child;
    destroy_second_of_two(transports[i], comms);
    EXPECT_ERROR(weft_comm_shrink(comms[0], NULL, 0, NULL, &child), ERROR_PEER, "rank 1 has left");
    EXPECT_ERROR(weft_comm_split(comms[0], 0, 0, NULL, &child), ERROR_PEER, "rank 1 has left");

    int32_t received = 0;
    weft_call receive = {.size = sizeof receive,
                         .output = &received,
                         .count = 1,
                         .type = WEFT_I32,
                         .collective = WEFT_RECEIVE,
                         .peer = 1};
    EXPECT_OK(weft_run(comms[0], &receive, NULL));
    assert_int_equal(received, 7);
    EXPECT_ERROR(weft_run(comms[0], &receive, NULL), ERROR_PEER, "rank 1 has ");
    weft_comm_destroy(comms[0]);
  }
}

static long context_switches(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_nvcsw;
}

/* A polling thread wakes thousands of times a second. */
static bool threads_rest(void) {
  long before = context_switches();
  sleep_ns(200000000);
  return context_switches() - before < 100;
}

static void expect_rest(void) {
  int tries = 0;
  while (tries < 50 && !threads_rest()) tries++;
  assert_true(tries < 50);
}

static status add_up(job_rank *self, void *graphs) {
  weft_call call = {sizeof call, NULL, self->memory, self->memory, 8, WEFT_I32, .collective = WEFT_ALLREDUCE};
  if (!graphs) return sum_of_ranks(self, self->comm, (int32_t)self->rank, 1);
  void **graph = (void **)graphs + self->rank;
  if (!*graph) TRY(capture_calls(self, &call, 1, graph));
  TRY(self->device->backend->graph_launch(self->device, *graph, self->stream));
  return job_finish_calls(self);
}

static void a_proxy_sleeps_unless_a_call_or_a_graph_needs_it(void **state) {
  (void)state;
  void *graphs[2] = {NULL, NULL};
  job *j = start_job(2, (weft_comm_options){.transport = "tcp"});
  EXPECT_OK(job_reserve(j, 4096));
  for (int round = 0; round < 2; round++) {
    EXPECT_OK(job_each(j, add_up, NULL));
    expect_rest();
    if (round || !on_gpu()) continue;
    EXPECT_OK(job_each(j, add_up, graphs));
    assert_false(threads_rest());
    EXPECT_OK(job_each(j, add_up, graphs));
    for (int rank = 0; rank < 2; rank++) j->at->device->backend->graph_destroy(j->at->device, graphs[rank]);
    expect_rest();
  }
}

/* Rank 1 makes the calls one by one if `context` says so, and then the group does not run fused. */
static status add_up_twice(job_rank *self, void *context) {
  enum { COUNT = 8 };
  char *second = self->memory + LINE_BYTES;
  const weft_call calls[] = {
      {sizeof *calls, NULL, self->memory, self->memory, COUNT, WEFT_I32, .collective = WEFT_ALLREDUCE},
      {sizeof *calls, NULL, second, second, COUNT, WEFT_I32, .collective = WEFT_ALLREDUCE}};
  const size_t group_size = self->rank == 1 && *(const bool *)context ? 1 : COUNT_OF(calls);
  for (size_t first = 0; first < COUNT_OF(calls); first += group_size)
    TRY((status)weft_run_group(self->comm, calls + first, group_size, self->stream));
  return job_finish_calls(self);
}

static void a_proxy_sleeps_after_a_group_whether_or_not_that_ran_fused(void **state) {
  (void)state;
  job *j = start_job(2, (weft_comm_options){.transport = "tcp", .blocks = 2});
  EXPECT_OK(job_reserve(j, 4096));
  for (int round = 0; round < 2; round++) {
    EXPECT_OK(job_each(j, add_up_twice, &(bool){round == 1}));
    expect_rest();
    assert_int_equal(j->at->comm->fifo->completed, j->at->comm->fifo->requests_due);
  }
}

/* The thread behind an id ends a moment after set-up does. Leaks of the heap are for the sanitizer's run to find. */
static void making_and_destroying_leaks_nothing(void **state) {
  (void)state;
  joiner all[RANKS];
  weft_unique_id id;
  size_t descriptors = 0, threads = 0;
  for (uint64_t cycle = 0; cycle <= test_setting("CYCLES", 1000); cycle++) {
    cast(all, &id, NULL);
    expect_of_all(all, OK, "");
    if (cycle == 0) descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
  }
  for (int tries = 0;
       tries < 1000 && (entries_in("/proc/self/task") > threads || entries_in("/proc/self/fd") > descriptors); tries++)
    sleep_ns(10000000);
  assert_true(entries_in("/proc/self/fd") <= descriptors && entries_in("/proc/self/task") <= threads);
  assert_int_equal(arena_mappings(), 0);
}

TEST_SUITE(member) {
  const test_case cases[] = {
      TEST(making_and_destroying_leaks_nothing),
      TEST(ranks_that_join_by_an_id_run_every_kind_of_plan),
      TEST(ranks_that_name_no_scratch_follow_one_that_names_the_usual),
      TEST(set_up_names_the_rank_that_differs_or_is_missing),
      TEST(ranks_that_come_after_the_id_has_expired_are_told_so),
      TEST(strangers_disturb_no_job_and_another_version_is_named),
      TEST(an_abort_reaches_every_rank_and_names_its_source),
      TEST(split_and_callback_communicators_overlap),
      TEST(a_split_keeps_the_back_end_whatever_the_default),
      TEST(only_what_needs_a_destroyed_rank_fails),
      TEST(a_proxy_sleeps_unless_a_call_or_a_graph_needs_it),
      TEST(a_proxy_sleeps_after_a_group_whether_or_not_that_ran_fused),
  };
  return RUN_CASES(cases);
}
