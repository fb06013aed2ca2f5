/* Sending to other hosts straight from registered buffers. Where the transport cannot, the same cases expect staging.
 */
#include <stdlib.h>
#include <string.h>

#include "runtime/select/builtin.h"
#include "support/clock.h"
#include "support/settings.h"
#include "tests/support/suite.h"

/* A message of COUNT elements of 4 bytes takes several passes. */
enum { RANKS = SHIPPED_RANKS, SCRATCH_BYTES = 1 << 20, COUNT = 36 << 10, MESSAGE_BYTES = 4 * COUNT };
enum { EVERY_RANK = 1, EVEN_RANKS = 2, NOBODY = 0, POLL_NS = 1000000 };

static bool transport_is(const char *name) { return strcmp(setting_value(SETTING_TRANSPORT), name) == 0; }

/* Ranks that pose as hosts take TCP. */
static bool reads_buffers(void) {
  if (on_gpu()) return transport_is("verbs") && setting_is_given(SETTING_GPU_DIRECT);
  return transport_is("verbs") || transport_is("tcp") || transport_is("auto");
}

static job *start_over(const char *transport, uint32_t registered_ranks) {
  job *running =
      start_job(RANKS, (weft_comm_options){.transport = transport, .blocks = 2, .scratch_bytes = SCRATCH_BYTES});
  job_register(running, registered_ranks);
  return running;
}

static job *start(uint32_t registered_ranks) { return start_over(NULL, registered_ranks); }

static uint64_t sourced_bytes(const job_rank *self) { return proxy_sourced_bytes(self->comm->proxy); }

static bool is_remote(const job_rank *self, uint32_t peer) {
  return peer_table_needs_proxy(self->comm->peers, self->rank, peer);
}

/* ---- Uneven alltoalls. */

typedef struct {
  size_t counts[RANKS], offsets[RANKS]; /* in bytes */
} parts;

static void set_part(parts *sent, uint32_t peer, size_t offset, size_t bytes) {
  sent->offsets[peer % RANKS] = offset;
  sent->counts[peer % RANKS] = bytes;
}

/* Ranks 0 and 1 have a misaligned part, and one that is just long enough. The others have one that is not whole
 * vectors, and one that is just too short. */
static parts parts_sent_by(uint32_t rank) {
  const bool is_low = rank < 2;
  parts sent = {0};
  set_part(&sent, rank + 2, 0, MESSAGE_BYTES);
  set_part(&sent, rank + 3, MESSAGE_BYTES, is_low ? MIN_SOURCE_BYTES : MIN_SOURCE_BYTES - VECTOR_BYTES);
  set_part(&sent, rank + 1, MESSAGE_BYTES + MIN_SOURCE_BYTES + is_low, MIN_SOURCE_BYTES + !is_low);
  return sent;
}

static uint64_t bytes_of_whole_parts(const job_rank *self) {
  const uint64_t long_part = is_remote(self, (self->rank + 2) % RANKS) ? MESSAGE_BYTES : 0;
  const bool has_shortest_part = self->rank < 2 && is_remote(self, (self->rank + 3) % RANKS);
  return long_part + (has_shortest_part ? MIN_SOURCE_BYTES : 0);
}

enum { BUFFER_BYTES = MESSAGE_BYTES + 4 * MIN_SOURCE_BYTES };

/* One rank's side of an uneven alltoall, whose output is the rank's memory. */
typedef struct {
  job_rank *self;
  char *input;
  parts sent, received;
  weft_call call;
  void *graph; /* unless NULL, it has captured the call */
  uint32_t round;
} exchange;

static char byte_at(uint32_t rank, uint32_t round, size_t offset) {
  return (char)scramble(hash_next(pair_key(rank, round), offset));
}

static void prepare_exchange(exchange *e, job_rank *self, void *input) {
  *e = (exchange){.self = self, .input = input, .sent = parts_sent_by(self->rank)};
  for (uint32_t peer = 0; peer < RANKS; peer++) e->received.counts[peer] = parts_sent_by(peer).counts[self->rank];
  e->call = (weft_call){.size = sizeof e->call,
                        .collective = WEFT_ALLTOALLV,
                        .input = input,
                        .output = self->memory,
                        .type = WEFT_U8,
                        .input_counts = e->sent.counts,
                        .input_offsets = e->sent.offsets,
                        .output_counts = e->received.counts};
}

static status check_received(const exchange *e) {
  job_rank *self = e->self;
  if (on_gpu()) TRY(copy_and_wait(self, self->mirror, self->memory, BUFFER_BYTES));

  const char *next = self->mirror;
  for (uint32_t peer = 0; peer < RANKS; peer++) {
    const size_t offset = parts_sent_by(peer).offsets[self->rank];
    for (size_t i = 0; i < e->received.counts[peer]; i++) REQUIRE_THAT(next[i] == byte_at(peer, e->round, offset + i));
    next += e->received.counts[peer];
  }
  return OK;
}

/* Sends new data, and checks what arrives and how it went. */
static status run_exchange(exchange *e, bool is_zero_copy) {
  job_rank *self = e->self;
  e->round++;
  for (size_t i = 0; i < BUFFER_BYTES; i++) self->mirror[i] = byte_at(self->rank, e->round, i);
  TRY(copy_and_wait(self, e->input, self->mirror, BUFFER_BYTES));

  const uint64_t before = sourced_bytes(self);
  TRY(job_meet(self));
  TRY(e->graph ? self->device->backend->graph_launch(self->device, e->graph, self->stream)
               : (status)weft_run(self->comm, &e->call, self->stream));
  TRY(job_finish_calls(self));
  TRY(job_meet(self));

  REQUIRE_THAT(sourced_bytes(self) - before == (is_zero_copy ? bytes_of_whole_parts(self) : 0));
  TRY(check_received(e));
  return job_meet(self);
}

static void run_on_all(job *running, rank_task task, void *context) {
  EXPECT_OK(job_reserve(running, BUFFER_BYTES));
  EXPECT_OK(job_each(running, task, context));
}

static status allocate_plain(job_rank *self, void **memory) {
  return self->device->backend->allocate(self->device, BUFFER_BYTES, memory);
}

static status release_plain(job_rank *self, void *memory) {
  self->device->backend->release(self->device, memory, BUFFER_BYTES);
  return job_meet(self);
}

/* Only the even ranks allocate from weft. */
static status exchange_from_both_kinds(job_rank *self, void *expects_zero_copy) {
  const bool is_registered = self->rank % 2 == 0;
  void *input;
  TRY(is_registered ? (status)weft_mem_alloc(self->comm, BUFFER_BYTES, &input) : allocate_plain(self, &input));

  exchange e;
  prepare_exchange(&e, self, input);
  for (int round = 0; round < 2; round++) TRY(run_exchange(&e, is_registered && *(bool *)expects_zero_copy));
  return release_plain(self, is_registered ? NULL : input);
}

static void only_the_long_aligned_parts_of_registered_buffers_are_sent_in_place(void **state) {
  (void)state;
  run_on_all(start(NOBODY), exchange_from_both_kinds, &(bool){reads_buffers()});
}

/* Nothing would tell weft that the CPU's plain memory has been freed, so verbs does not pin it. */
static status exchange_while_registered(job_rank *self, void *unused) {
  (void)unused;
  void *input;
  exchange e;
  TRY(allocate_plain(self, &input));
  prepare_exchange(&e, self, input);

  TRY((status)weft_register(self->comm, input, BUFFER_BYTES));
  TRY(run_exchange(&e, reads_buffers() && (on_gpu() || !transport_is("verbs"))));
  TRY((status)weft_deregister(self->comm, input));
  TRY(run_exchange(&e, false));
  return release_plain(self, input);
}

static void the_users_own_memory_is_sent_in_place_until_it_is_deregistered(void **state) {
  (void)state;
  run_on_all(start(NOBODY), exchange_while_registered, NULL);
}

/* The new memory as a rule has the address of the old. */
static status exchange_after_freeing(job_rank *self, void *unused) {
  (void)unused;
  void *input;
  TRY(allocate_plain(self, &input));
  TRY((status)weft_register(self->comm, input, BUFFER_BYTES));
  for (uint32_t turn = 0; turn < RANKS; turn++) {
    if (turn == self->rank) {
      self->device->backend->release(self->device, input, BUFFER_BYTES);
      TRY(allocate_plain(self, &input));
    }
    TRY(job_meet(self));
  }

  exchange e;
  prepare_exchange(&e, self, input);
  TRY(run_exchange(&e, false));
  return release_plain(self, input);
}

static void memory_that_is_freed_while_registered_is_staged(void **state) {
  (void)state;
  run_on_all(start(NOBODY), exchange_after_freeing, NULL);
}

static status replay_after_deregistering(job_rank *self, void *unused) {
  (void)unused;
  void *input;
  exchange e;
  TRY(allocate_plain(self, &input));
  prepare_exchange(&e, self, input);

  TRY((status)weft_register(self->comm, input, BUFFER_BYTES));
  TRY(job_meet(self));
  TRY(capture_calls(self, &e.call, 1, &e.graph));
  TRY((status)weft_deregister(self->comm, input));
  for (int round = 0; round < 2; round++) TRY(run_exchange(&e, reads_buffers()));

  self->device->backend->graph_destroy(self->device, e.graph);
  return release_plain(self, input);
}

static void a_graph_keeps_the_registration_that_it_sends_from(void **state) {
  (void)state;
  run_on_all(start(NOBODY), replay_after_deregistering, NULL);
}

/* ---- Collectives. */

/* Unless the collective has a root, every rank sends from its input to every other. */
static weft_plan *all_pairs_plan(collective kind) {
  algorithm_spec spec = builtin_example(RANKS, kind, 0);
  if (kind != COLLECTIVE_ALLTOALL) spec.algorithm = ALGORITHM_ONE_SHOT;

  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));
  return made;
}

static uint64_t peers_sent_to_in_place(const job_rank *self) {
  uint64_t count = 0;
  for (uint32_t peer = 0; peer < RANKS; peer++) count += is_remote(self, peer);
  return reads_buffers() ? count : 0;
}

/* Runs that plan, and checks how much the first local rank has sent from its buffers to each rank on another host. */
static void expect_sent_in_place(job *running, collective kind, trial call, sample_options options, uint64_t bytes) {
  weft_plan *tested = all_pairs_plan(kind);
  const uint64_t expected = sourced_bytes(running->at) + bytes * peers_sent_to_in_place(running->at);

  call.plan = tested;
  run_trial(running, call, options);
  weft_plan_free(tested);
  assert_int_equal(sourced_bytes(running->at), expected);
}

static const sample_options WHOLE_FLOATS = {.type = WEFT_F32, .count = COUNT};
static const trial APART = {.where = OUT_OF_PLACE}, OVERLAID = {.where = IN_PLACE};

static void collectives_send_their_raw_input_in_place(void **state) {
  (void)state;
  job *running = start(EVERY_RANK);
  expect_sent_in_place(running, COLLECTIVE_ALLTOALL, APART, WHOLE_FLOATS, MESSAGE_BYTES);
  expect_sent_in_place(running, COLLECTIVE_ALLGATHER, APART, WHOLE_FLOATS, MESSAGE_BYTES);
  expect_sent_in_place(running, COLLECTIVE_ALLGATHER, OVERLAID, WHOLE_FLOATS, MESSAGE_BYTES);
  expect_sent_in_place(running, COLLECTIVE_REDUCESCATTER, APART, WHOLE_FLOATS, MESSAGE_BYTES);
  expect_sent_in_place(running, COLLECTIVE_REDUCESCATTER, OVERLAID, WHOLE_FLOATS, MESSAGE_BYTES);
  expect_sent_in_place(running, COLLECTIVE_ALLREDUCE, APART, WHOLE_FLOATS, MESSAGE_BYTES);
}

static void an_input_that_is_overwritten_scaled_short_misaligned_or_plain_is_staged(void **state) {
  (void)state;
  job *running = start(EVERY_RANK);
  const sample_options average = {.type = WEFT_F32, .op = WEFT_AVG, .count = COUNT};
  const sample_options one_short = {.type = WEFT_F32, .count = COUNT - 1};
  expect_sent_in_place(running, COLLECTIVE_ALLTOALL, OVERLAID, WHOLE_FLOATS, 0);
  expect_sent_in_place(running, COLLECTIVE_ALLREDUCE, OVERLAID, WHOLE_FLOATS, 0);
  expect_sent_in_place(running, COLLECTIVE_REDUCESCATTER, APART, average, 0);
  expect_sent_in_place(running, COLLECTIVE_ALLREDUCE, APART, one_short, 0);
  expect_sent_in_place(running, COLLECTIVE_ALLTOALL, (trial){.where = OUT_OF_PLACE, .input_shift = 1}, WHOLE_FLOATS, 0);

  job_register(running, NOBODY);
  expect_sent_in_place(running, COLLECTIVE_ALLTOALL, APART, WHOLE_FLOATS, 0);
}

static void the_members_of_a_fused_group_send_in_place(void **state) {
  (void)state;
  job *running = start(EVERY_RANK);
  weft_plan *tested = all_pairs_plan(COLLECTIVE_ALLGATHER);
  sample samples[2];
  trial calls[2];
  for (uint32_t i = 0; i < COUNT_OF(calls); i++) {
    const sample_options options = {.type = WEFT_U8, .count = MIN_SOURCE_BYTES, .seed = i};
    EXPECT_OK(sample_random(tested, OUT_OF_PLACE, options, &samples[i]));
    calls[i] = (trial){.plan = tested, .sample = &samples[i], .base = i ? trial_end(&calls[0]) : 0};
  }

  job_use_protocol(running, PROTOCOL_BULK);
  EXPECT_OK(group_run((trial_group){.at = calls, .count = COUNT_OF(calls)}, running));
  assert_int_equal(sourced_bytes(running->at),
                   COUNT_OF(calls) * MIN_SOURCE_BYTES * peers_sent_to_in_place(running->at));
  assert_true(has_fused_group(&running->at->comm->enqueuer.builder.launch));

  for (uint32_t i = 0; i < COUNT_OF(calls); i++) arena_free(&samples[i].memory);
  weft_plan_free(tested);
}

static void all_plans_are_right_where_only_some_ranks_have_registered(void **state) {
  (void)state;
  job *running = start(EVEN_RANKS);
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
    weft_plan *shape = all_pairs_plan(kind);
    for (placement where = 0; where < PLACEMENTS; where++)
      run_trial(running, (trial){.plan = shape, .where = where, .selects = true}, WHOLE_FLOATS);
    weft_plan_free(shape);
  }

  for (uint32_t index = 0; index < SHIPPED_PLANS; index++) {
    const weft_plan *tested = shipped_plan(index);
    job_use_protocol(running, index % 2 ? PROTOCOL_AS_WRITTEN : PROTOCOL_BULK);
    run_trial(running, (trial){.plan = tested, .where = some_placement(tested)}, WHOLE_FLOATS);
  }
  for (const job_rank *each = running->at; each < running->at + running->local_ranks; each++)
    assert_int_equal(sourced_bytes(each) > 0, each->registered && reads_buffers());
}

/* ---- Writes in flight. These cases wrap the transport, and hold up the first link that writes from a source. */

static struct {
  const weft_transport *inner;
  atomic_bool is_holding;
  void *_Atomic held_link; /* until it is disconnected */
  atomic_int sources;
  atomic_bool has_removed_under_write;
} wrapper;

static int add_source(void *rank, const weft_transport_source *memory, void **source, char *reason) {
  int error = wrapper.inner->add_source(rank, memory, source, reason);
  if (!error) wrapper.sources++;
  return error;
}

static void remove_source(void *rank, void *source) {
  if (wrapper.is_holding && wrapper.held_link) wrapper.has_removed_under_write = true;
  wrapper.inner->remove_source(rank, source);
  wrapper.sources--;
}

static int write_from(void *link, void *source, uint64_t from, uint64_t to, uint64_t size) {
  if (!wrapper.held_link) wrapper.held_link = link;
  return wrapper.inner->write_from(link, source, from, to, size);
}

static int progress(void *link, uint64_t *completed) {
  return wrapper.is_holding && link == wrapper.held_link ? 0 : wrapper.inner->progress(link, completed);
}

static void disconnect(void *link) {
  wrapper.inner->disconnect(link);
  if (link == wrapper.held_link) wrapper.held_link = NULL;
}

static job *start_wrapped(size_t struct_size) {
  if (process_count() || !reads_buffers()) skip();
  EXPECT_OK(transport_find(setting_value(SETTING_TRANSPORT), &wrapper.inner));
  wrapper.is_holding = true;
  wrapper.held_link = NULL;
  wrapper.has_removed_under_write = false;

  const char *path;
  weft_transport *plugin = blank_transport_plugin(&path);
  *plugin = *wrapper.inner;
  plugin->size = struct_size;
  plugin->add_source = add_source;
  plugin->remove_source = remove_source;
  plugin->write_from = write_from;
  plugin->progress = progress;
  plugin->disconnect = disconnect;
  return start_over(path, NOBODY);
}

static void a_plugin_of_an_earlier_release_gets_staged_data(void **state) {
  (void)state;
  job *running = start_wrapped(offsetof(weft_transport, add_source));
  run_on_all(running, exchange_from_both_kinds, &(bool){false});
  assert_int_equal(wrapper.sources, 0);
  assert_true(running->at->comm->registry.has_logged_network_staging);
}

/* Ranks that do not take part in the message act on the sender, as its other threads could. */
enum { SENDER, RECEIVER, BYSTANDER };

static status pass_message(job_rank *self, void *input) {
  const bool sends = self->rank == SENDER;
  weft_call call = {.size = sizeof call,
                    .collective = sends ? WEFT_SEND : WEFT_RECEIVE,
                    .input = input,
                    .output = self->memory,
                    .count = MESSAGE_BYTES,
                    .type = WEFT_U8,
                    .peer = sends ? RECEIVER : SENDER};
  TRY((status)weft_run(self->comm, &call, self->stream));
  return job_finish_calls(self);
}

static status await_held_write(job_rank *self) {
  while (!wrapper.held_link) {
    TRY(comm_check(self->comm));
    sleep_ns(POLL_NS);
  }
  return OK;
}

static void expect_source_removed_in_time(void) {
  enum { MAX_POLLS = 60000 };
  for (int i = 0; i < MAX_POLLS && wrapper.sources; i++) sleep_ns(POLL_NS);
  assert_int_equal(wrapper.sources, 0);
  assert_false(wrapper.has_removed_under_write);
}

static status deregister_in_flight(job_rank *self, void *input) {
  if (self->rank <= RECEIVER) return pass_message(self, input);
  if (self->rank != BYSTANDER) return OK;

  TRY(await_held_write(self));
  TRY((status)weft_deregister(self->job->at[SENDER].comm, input));
  REQUIRE_THAT(wrapper.sources == 1);
  wrapper.is_holding = false;
  return OK;
}

/* Every transport that has sources takes shared memory, and deregistering that does not free it. */
static void a_send_whose_buffer_is_deregistered_in_flight_still_arrives(void **state) {
  (void)state;
  job *running = start_wrapped(sizeof(weft_transport));
  job_rank *sender = &running->at[SENDER];
  job_rank *receiver = &running->at[RECEIVER];
  EXPECT_OK(job_reserve(running, BUFFER_BYTES));

  void *input;
  shared_memory description;
  const backend *backend = sender->device->backend;
  EXPECT_OK(backend->allocate_shared(sender->device, BUFFER_BYTES, &input, &description));
  for (size_t i = 0; i < MESSAGE_BYTES; i++) sender->mirror[i] = byte_at(SENDER, 0, i);
  EXPECT_OK(copy_and_wait(sender, input, sender->mirror, MESSAGE_BYTES));
  EXPECT_OK(weft_register(sender->comm, input, BUFFER_BYTES));

  EXPECT_OK(job_each(running, deregister_in_flight, input));
  if (on_gpu()) EXPECT_OK(copy_and_wait(receiver, receiver->mirror, receiver->memory, MESSAGE_BYTES));
  assert_memory_equal(receiver->mirror, sender->mirror, MESSAGE_BYTES);
  assert_int_equal(sourced_bytes(sender), MESSAGE_BYTES);
  expect_source_removed_in_time();

  backend->stop_sharing(&description);
  backend->unmap_shared(sender->device, input, BUFFER_BYTES);
}

static status abort_in_flight(job_rank *self, void *input) {
  if (self->rank == BYSTANDER) {
    TRY(await_held_write(self));
    weft_comm_abort(self->job->at[SENDER].comm);
  }
  if (self->rank > RECEIVER) return OK;

  REQUIRE_THAT(pass_message(self, input) == ERROR_ABORTED);
  if (self->rank == RECEIVER) return OK;

  REQUIRE_THAT(!wrapper.held_link);
  TRY((status)weft_mem_free(self->comm, input));
  REQUIRE_THAT(wrapper.sources == 0 && !wrapper.has_removed_under_write);
  return OK;
}

static void an_aborted_call_returns_only_once_no_link_reads_its_buffer(void **state) {
  (void)state;
  job *running = start_wrapped(sizeof(weft_transport));
  void *input;
  EXPECT_OK(weft_mem_alloc(running->at[SENDER].comm, BUFFER_BYTES, &input));
  run_on_all(running, abort_in_flight, input);
}

TEST_SUITE(registered_sends) {
  const test_case cases[] = {
      TEST(only_the_long_aligned_parts_of_registered_buffers_are_sent_in_place),
      TEST(the_users_own_memory_is_sent_in_place_until_it_is_deregistered),
      TEST(memory_that_is_freed_while_registered_is_staged, .gpu_only = true),
      TEST(a_graph_keeps_the_registration_that_it_sends_from, .gpu_only = true),
      TEST(collectives_send_their_raw_input_in_place),
      TEST(an_input_that_is_overwritten_scaled_short_misaligned_or_plain_is_staged),
      TEST(the_members_of_a_fused_group_send_in_place),
      TEST(all_plans_are_right_where_only_some_ranks_have_registered),
      TEST(a_plugin_of_an_earlier_release_gets_staged_data),
      TEST(a_send_whose_buffer_is_deregistered_in_flight_still_arrives),
      TEST(an_aborted_call_returns_only_once_no_link_reads_its_buffer),
  };
  return RUN_CASES(cases);
}
