/* The events that NCCL's profiler plugin gets. The tests' plugin itself checks their parents, and that each stops. */
#include <dlfcn.h>
#include <string.h>

#include "tests/support/plugins/nccl_profiler.h"
#include "tests/support/suite.h"

enum { RANKS = 2, OLDEST_VERSION = 4, NEWEST_VERSION = 6, MEMORY_BYTES = 1 << 20, LARGE_COUNT = 50000 };
enum { RUNNING_EVENTS = EVENT_KERNEL_CHANNEL | EVENT_PROXY_STEP };

static profiler_diary *diary;

static job *start_profiled_job(int version, int mask, uint32_t ranks) {
  phrase path = phrase_of("%s/libnccl-profiler-v%d.so", getenv("WEFT_TEST_PLUGINS"), version);
  void *library = dlopen(path.text, RTLD_NOW);
  assert_non_null(library);
  diary = dlsym(library, "diary");
  diary->first_mask = mask;

  setenv("NCCL_PROFILER_PLUGIN", path.text, 1);
  job *started = start_job(ranks, (weft_comm_options){.blocks = 2});
  unsetenv("NCCL_PROFILER_PLUGIN");
  EXPECT_OK(job_reserve(started, MEMORY_BYTES));
  return started;
}

/* The plugin has seen all once the job has ended. */
static void run_and_end(job *running, rank_task task) {
  EXPECT_OK(job_each(running, task, NULL));
  end_job(NULL);
  assert_int_equal(diary->contexts, 0);
}

static weft_call call_of(const job_rank *self, weft_collective kind, size_t count, size_t offset) {
  char *at = self->memory + offset;
  return (weft_call){.size = sizeof(weft_call),
                     .input = at,
                     .output = at,
                     .count = count,
                     .type = WEFT_F32,
                     .collective = kind,
                     .root = 1,
                     .peer = (int)self->rank ^ 1};
}

static status run_call(job_rank *self, weft_collective kind, size_t count) {
  weft_call call = call_of(self, kind, count, 0);
  return (status)weft_run(self->comm, &call, self->stream);
}

/* Gives rank 0's next event of a type after `previous`, or its first after NULL. It gives NULL after the last. */
static const seen_event *next_event(uint64_t type, const seen_event *previous) {
  for (const seen_event *each = previous ? previous + 1 : diary->events; each < diary->events + diary->count; each++)
    if (each->description.type == type && each->description.rank == 0) return each;
  return NULL;
}

static size_t count_events(uint64_t type) {
  size_t count = 0;
  for (const seen_event *each = NULL; (each = next_event(type, each));) count++;
  return count;
}

static size_t count_proxy_ops(bool sends) {
  size_t count = 0;
  for (const seen_event *op = NULL; (op = next_event(EVENT_PROXY_OP, op));)
    count += op->description.proxy_op.sends == sends;
  return count;
}

static const event_description *parent_of(const event_description *child) {
  return &((const seen_event *)child->parent)->description;
}

static phrase text_of_call(const event_description *call) {
  if (call->type == EVENT_P2P)
    return phrase_of("%s %zu %s with %d", call->p2p.function, call->p2p.count, call->p2p.element_type, call->p2p.peer);
  return phrase_of("%s #%d %zu %s root %d", call->collective.function, (int)call->collective.sequence,
                   call->collective.count, call->collective.element_type, call->collective.root);
}

/* Expects a KernelCh for each of these calls, in this order. Those of one launch have the same times, and a launch
 * begins after the one before it has ended. */
static void expect_kernels(const char *const *calls, size_t count) {
  assert_int_equal(count_events(EVENT_KERNEL_CHANNEL), count);

  uint64_t last_start_ns = 0, last_end_ns = 0;
  const seen_event *kernel = NULL;
  for (size_t i = 0; i < count && (kernel = next_event(EVENT_KERNEL_CHANNEL, kernel)); i++) {
    phrase text = text_of_call(parent_of(&kernel->description));
    assert_string_equal(text.text, calls[i]);

    const uint64_t start_ns = kernel->description.kernel_channel.start_ns, end_ns = kernel->value;
    assert_true(start_ns > 0 && end_ns >= start_ns);
    assert_true(start_ns >= last_end_ns || (start_ns == last_start_ns && end_ns == last_end_ns));
    last_start_ns = start_ns;
    last_end_ns = end_ns;
  }
}

static status make_calls_of_each_kind(job_rank *self, void *context) {
  (void)context;
  weft_call group[] = {call_of(self, WEFT_SEND, 3, 0), call_of(self, WEFT_ALLREDUCE, 0, 0),
                       call_of(self, WEFT_ALLREDUCE, 8, 64), call_of(self, WEFT_RECEIVE, 3, 128)};
  TRY(run_call(self, WEFT_ALLREDUCE, LARGE_COUNT));
  TRY(run_call(self, WEFT_BROADCAST, 5));
  TRY(run_call(self, WEFT_BROADCAST, 0));
  TRY((status)weft_run_group(self->comm, group, COUNT_OF(group), self->stream));
  return job_finish_calls(self);
}

static void each_call_has_its_arguments_and_a_kernel_in_each_version(void **state) {
  (void)state;
  static const char *const calls[] = {"AllReduce #0 50000 ncclFloat32 root 0", "Broadcast #0 5 ncclFloat32 root 1",
                                      "Send 3 ncclFloat32 with 1", "AllReduce #1 8 ncclFloat32 root 0",
                                      "Recv 3 ncclFloat32 with 1"};
  for (int version = OLDEST_VERSION; version <= NEWEST_VERSION; version++) {
    job *running = start_profiled_job(version, RUNNING_EVENTS | EVENT_KERNEL_LAUNCH, RANKS);
    const char *memory = running->at[0].memory;
    run_and_end(running, make_calls_of_each_kind);

    expect_kernels(calls, COUNT_OF(calls));
    assert_int_equal(count_events(EVENT_GROUP), 3);
    assert_int_equal(count_events(EVENT_KERNEL_LAUNCH), version >= 5 ? 3 : 0);

    const seen_event *last = next_event(EVENT_COLLECTIVE, next_event(EVENT_P2P, NULL));
    assert_ptr_equal(last->description.collective.output, memory + 64);
    assert_int_equal(last->description.collective.channels, 1);
    assert_non_null(strstr(last->description.collective.algorithm, "allreduce"));
    assert_ptr_equal(next_event(EVENT_P2P, last)->description.p2p.buffer, memory + 128);
  }
}

enum { PART_COUNT = 3, PART_BYTES = PART_COUNT * sizeof(float), OUTPUT_OFFSET = 1024 };

static status exchange_gather_and_scatter(job_rank *self, void *context) {
  (void)context;
  static const struct {
    weft_collective kind;
    int root;
  } calls[] = {{WEFT_ALLTOALL, 0}, {WEFT_GATHER, 0}, {WEFT_GATHER, 1}, {WEFT_SCATTER, 0}, {WEFT_SCATTER, 1}};
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    weft_call call = call_of(self, calls[i].kind, PART_COUNT, 0);
    call.output = self->memory + OUTPUT_OFFSET;
    call.root = calls[i].root;
    TRY((status)weft_run(self->comm, &call, self->stream));
  }
  return job_finish_calls(self);
}

static void an_alltoall_a_gather_and_a_scatter_are_sends_and_receives_as_in_nccl(void **state) {
  (void)state;
  static const struct {
    const char *made_as, *function;
    int peer;
    size_t offset;
  } parts[] = {{"AlltoAll", "Send", 0, 0},
               {"AlltoAll", "Recv", 0, OUTPUT_OFFSET},
               {"AlltoAll", "Send", 1, PART_BYTES},
               {"AlltoAll", "Recv", 1, OUTPUT_OFFSET + PART_BYTES},
               {"Gather", "Send", 0, 0},
               {"Gather", "Recv", 0, OUTPUT_OFFSET},
               {"Gather", "Recv", 1, OUTPUT_OFFSET + PART_BYTES},
               {"Gather", "Send", 1, 0},
               {"Scatter", "Send", 0, 0},
               {"Scatter", "Send", 1, PART_BYTES},
               {"Scatter", "Recv", 0, OUTPUT_OFFSET},
               {"Scatter", "Recv", 1, OUTPUT_OFFSET}};
  job *running = start_profiled_job(NEWEST_VERSION, RUNNING_EVENTS, RANKS);
  const char *memory = running->at[0].memory;
  run_and_end(running, exchange_gather_and_scatter);
  assert_int_equal(count_events(EVENT_COLLECTIVE), 0);
  assert_int_equal(count_events(EVENT_KERNEL_CHANNEL), COUNT_OF(parts));

  const seen_event *kernel = NULL;
  for (size_t i = 0; i < COUNT_OF(parts) && (kernel = next_event(EVENT_KERNEL_CHANNEL, kernel)); i++) {
    const event_description *part = parent_of(&kernel->description);
    assert_string_equal(parent_of(part)->p2p_api.function, parts[i].made_as);
    assert_string_equal(part->p2p.function, parts[i].function);
    assert_int_equal(part->p2p.peer, parts[i].peer);
    assert_int_equal(part->p2p.count, PART_COUNT);
    assert_ptr_equal(part->p2p.buffer, memory + parts[i].offset);
  }

  for (const seen_event *op = NULL; (op = next_event(EVENT_PROXY_OP, op));) {
    const event_description *part = parent_of(&op->description);
    assert_string_equal(part->p2p.function, op->description.proxy_op.sends ? "Send" : "Recv");
    assert_int_equal(part->p2p.peer, 1);
  }
}

static status change_mask_between_calls(job_rank *self, void *context) {
  (void)context;
  static const int masks[] = {EVENT_COLLECTIVE, EVENT_KERNEL_CHANNEL, 0, EVENT_KERNEL_CHANNEL};
  for (size_t i = 0; i < COUNT_OF(masks); i++) {
    TRY(job_meet(self));
    if (self->rank == 0) *diary->mask = masks[i];
    TRY(job_meet(self));
    TRY(run_call(self, WEFT_ALLREDUCE, 4));
  }
  return job_finish_calls(self);
}

static void a_plugin_gets_what_its_mask_asks_for_at_each_call(void **state) {
  (void)state;
  static const char *const calls[] = {"AllReduce #1 4 ncclFloat32 root 0", "AllReduce #3 4 ncclFloat32 root 0"};
  run_and_end(start_profiled_job(NEWEST_VERSION, EVENT_GROUP, RANKS), change_mask_between_calls);
  expect_kernels(calls, COUNT_OF(calls));
  assert_int_equal(count_events(EVENT_COLLECTIVE), 3);
  assert_int_equal(count_events(EVENT_PROXY_OP) + count_events(EVENT_KERNEL_LAUNCH), 0);
}

static status send_large_message(job_rank *self, void *context) {
  (void)context;
  TRY(run_call(self, WEFT_ALLREDUCE, LARGE_COUNT));
  TRY(run_call(self, self->rank == 0 ? WEFT_SEND : WEFT_RECEIVE, LARGE_COUNT));
  return job_finish_calls(self);
}

/* Of two ranks, each sends as much as it has in an allreduce. */
static void the_steps_of_a_call_add_up_to_the_bytes_that_it_sends(void **state) {
  (void)state;
  job *running = start_profiled_job(NEWEST_VERSION, EVENT_PROXY_STEP, RANKS);
  const uint64_t expected_bytes = running->at[0].comm->proxy ? LARGE_COUNT * sizeof(float) : 0;
  run_and_end(running, send_large_message);

  uint64_t collective_bytes = 0, p2p_bytes = 0;
  for (const seen_event *step = NULL; (step = next_event(EVENT_PROXY_STEP, step));) {
    const event_description *op = parent_of(&step->description);
    assert_true(op->proxy_op.peer == 1 && op->proxy_op.sends);
    *(parent_of(op)->type == EVENT_P2P ? &p2p_bytes : &collective_bytes) += step->value;
  }
  assert_int_equal(collective_bytes, expected_bytes);
  assert_int_equal(p2p_bytes, expected_bytes);
  assert_int_equal(count_proxy_ops(true), expected_bytes ? 2 : 0);
  assert_int_equal(count_events(EVENT_KERNEL_CHANNEL), 0);
}

static status receive_alone_and_in_collectives(job_rank *self, void *context) {
  (void)context;
  TRY(run_call(self, WEFT_BROADCAST, LARGE_COUNT));
  TRY(run_call(self, WEFT_REDUCE, LARGE_COUNT));
  TRY(run_call(self, self->rank == 1 ? WEFT_SEND : WEFT_RECEIVE, 2));
  TRY(run_call(self, WEFT_ALLREDUCE, 1));
  return job_finish_calls(self);
}

/* Some plugins take the end of a call from its last ProxyOp. Rank 0 only sends in the reduce. */
static void a_call_that_receives_from_another_host_has_a_proxy_op_for_that(void **state) {
  (void)state;
  static const char *const calls[] = {"Broadcast #0 50000 ncclFloat32 root 1", "Recv 2 ncclFloat32 with 1",
                                      "AllReduce #0 1 ncclFloat32 root 0"};
  job *running = start_profiled_job(OLDEST_VERSION, EVENT_PROXY_OP, RANKS);
  const bool has_proxy = running->at[0].comm->proxy != NULL;
  run_and_end(running, receive_alone_and_in_collectives);
  assert_int_equal(count_proxy_ops(false), has_proxy ? COUNT_OF(calls) : 0);

  size_t found = 0;
  for (const seen_event *op = NULL; found < COUNT_OF(calls) && (op = next_event(EVENT_PROXY_OP, op));) {
    if (op->description.proxy_op.sends) continue;
    phrase text = text_of_call(parent_of(&op->description));
    assert_string_equal(text.text, calls[found]);
    assert_int_equal(op->description.proxy_op.peer, 1);
    found++;
  }
}

enum { MANY_CALLS = TRACE_RECORDS };

static status make_many_calls(job_rank *self, void *context) {
  (void)context;
  for (size_t i = 0; i < MANY_CALLS; i++) TRY(run_call(self, WEFT_BROADCAST, 1));
  return job_finish_calls(self);
}

static void no_call_is_lost_when_the_rings_wrap_round(void **state) {
  (void)state;
  run_and_end(start_profiled_job(NEWEST_VERSION, EVENT_KERNEL_CHANNEL, RANKS), make_many_calls);

  uint64_t sequence = 0;
  for (const seen_event *kernel = NULL; (kernel = next_event(EVENT_KERNEL_CHANNEL, kernel));)
    assert_int_equal(parent_of(&kernel->description)->collective.sequence, sequence++);
  assert_int_equal(sequence, MANY_CALLS);
}

static status capture_call(job_rank *self, weft_collective kind, size_t count, void **graph) {
  weft_call call = call_of(self, kind, count, 0);
  return capture_calls(self, &call, 1, graph);
}

static status replay(job_rank *self, void *graph) {
  return self->device->backend->graph_launch(self->device, graph, self->stream);
}

/* The third graph takes over what the profiler has kept for the first. */
static status mix_replays_and_eager_calls(job_rank *self, void *context) {
  (void)context;
  void *first, *second, *third;
  TRY(capture_call(self, WEFT_ALLREDUCE, LARGE_COUNT, &first));
  TRY(capture_call(self, WEFT_BROADCAST, 2, &second));
  TRY(replay(self, second));
  TRY(run_call(self, WEFT_REDUCE, 3));
  TRY(replay(self, first));
  TRY(replay(self, first));
  TRY(run_call(self, WEFT_REDUCE, 4));
  TRY(job_finish_calls(self));

  self->device->backend->graph_destroy(self->device, first);
  TRY(capture_call(self, WEFT_BROADCAST, 5, &third));
  TRY(run_call(self, WEFT_REDUCE, 6));
  TRY(replay(self, third));
  TRY(replay(self, second));
  TRY(job_finish_calls(self));

  self->device->backend->graph_destroy(self->device, second);
  self->device->backend->graph_destroy(self->device, third);
  return OK;
}

static void each_replay_of_a_graph_is_reported_in_its_turn(void **state) {
  (void)state;
  static const char *const calls[] = {"Broadcast #0 2 ncclFloat32 root 1",     "Reduce #0 3 ncclFloat32 root 1",
                                      "AllReduce #0 50000 ncclFloat32 root 0", "AllReduce #1 50000 ncclFloat32 root 0",
                                      "Reduce #1 4 ncclFloat32 root 1",        "Reduce #2 6 ncclFloat32 root 1",
                                      "Broadcast #1 5 ncclFloat32 root 1",     "Broadcast #2 2 ncclFloat32 root 1"};
  job *running = start_profiled_job(NEWEST_VERSION, RUNNING_EVENTS, RANKS);
  const bool has_proxy = running->at[0].comm->proxy != NULL;
  run_and_end(running, mix_replays_and_eager_calls);
  expect_kernels(calls, COUNT_OF(calls));

  for (const seen_event *api = NULL; (api = next_event(EVENT_COLLECTIVE_API, api));) {
    bool is_eager = strcmp(api->description.collective_api.function, "Reduce") == 0;
    assert_int_equal(api->description.collective_api.is_captured, !is_eager);
  }

  /* Rank 0 sends in the allreduces and the reduces, and receives in the allreduces and the broadcasts. */
  assert_int_equal(count_proxy_ops(true), has_proxy ? 5 : 0);
  assert_int_equal(count_proxy_ops(false), has_proxy ? 5 : 0);
  for (const seen_event *op = NULL; (op = next_event(EVENT_PROXY_OP, op));) {
    const char *without_such_op = op->description.proxy_op.sends ? "Broadcast" : "Reduce";
    assert_string_not_equal(parent_of(&op->description)->collective.function, without_such_op);
  }
}

static status make_small_and_large_calls(job_rank *self, void *context) {
  (void)context;
  TRY(run_call(self, WEFT_ALLREDUCE, LARGE_COUNT));
  TRY(run_call(self, WEFT_BROADCAST, 1));
  TRY(run_call(self, WEFT_ALLREDUCE, LARGE_COUNT));
  return job_finish_calls(self);
}

static void ranks_that_share_a_launch_each_get_their_kernels(void **state) {
  (void)state;
  static const char *const calls[] = {"AllReduce #0 50000 ncclFloat32 root 0", "Broadcast #0 1 ncclFloat32 root 1",
                                      "AllReduce #1 50000 ncclFloat32 root 0"};
  job *running = start_job(1, (weft_comm_options){0});
  running = start_profiled_job(NEWEST_VERSION, EVENT_KERNEL_CHANNEL, running->at[0].device->concurrent_ranks + 1);
  assert_true(comm_shares_launch(running->at[0].comm));
  run_and_end(running, make_small_and_large_calls);
  expect_kernels(calls, COUNT_OF(calls));
}

static status abort_while_rank_0_waits(job_rank *self, void *context) {
  (void)context;
  if (self->rank == 0) {
    status result = run_call(self, WEFT_ALLREDUCE, LARGE_COUNT);
    REQUIRE_THAT((result == OK ? job_finish_calls(self) : result) == ERROR_ABORTED);
  } else {
    /* The load pairs with nothing. It only waits until rank 0 has started its call. */
    while (!__atomic_load_n(&diary->has_call, __ATOMIC_RELAXED)) sched_yield();
    weft_comm_abort(self->comm);
  }
  return OK;
}

static void the_events_of_an_aborted_call_stop(void **state) {
  (void)state;
  static const char *const calls[] = {"AllReduce #0 50000 ncclFloat32 root 0"};
  run_and_end(start_profiled_job(NEWEST_VERSION, RUNNING_EVENTS, RANKS), abort_while_rank_0_waits);
  expect_kernels(calls, COUNT_OF(calls));
}

TEST_SUITE(profiler_plugin) {
  const test_case cases[] = {
      TEST(each_call_has_its_arguments_and_a_kernel_in_each_version, .group = "core"),
      TEST(an_alltoall_a_gather_and_a_scatter_are_sends_and_receives_as_in_nccl, .group = "core"),
      TEST(a_call_that_receives_from_another_host_has_a_proxy_op_for_that, .group = "core"),
      TEST(a_plugin_gets_what_its_mask_asks_for_at_each_call),
      TEST(the_steps_of_a_call_add_up_to_the_bytes_that_it_sends, .group = "core"),
      TEST(no_call_is_lost_when_the_rings_wrap_round),
      TEST(each_replay_of_a_graph_is_reported_in_its_turn, .group = "core", .gpu_only = true),
      TEST(ranks_that_share_a_launch_each_get_their_kernels, .gpu_only = true),
      TEST(the_events_of_an_aborted_call_stop, .group = "core"),
  };
  return RUN_CASES(cases);
}
