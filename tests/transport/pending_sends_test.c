/* Sends that outlast their pass. These cases need the simulated GPU, and run over a TCP that can hold rank 0's data. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/transport/tcp_link.h"
#include "support/clock.h"
#include "support/settings.h"
#include "tests/support/suite.h"

enum { CALLS = 3, COUNT = 256, SCRATCH_BYTES = 256 << 10 };

/* It is long enough for a rank to overwrite the held data, and for a proxy to close its links, if they were going to.
 */
enum { HOLD_NS = 700000000 };

typedef int32_t call_buffers[CALLS][COUNT];

static const void *held_arena;
static atomic_uint_fast64_t held_until_ns;

static int write_unless_held(void *link, uint64_t from, uint64_t to, uint64_t size) {
  const bool is_held = ((tcp_link *)link)->rank->arena == held_arena && clock_ns() < held_until_ns;
  return is_held ? EAGAIN : tcp_transport.write(link, from, to, size);
}

static void release_soon(void) { held_until_ns = clock_ns() + HOLD_NS; }

static int32_t input_of(uint32_t rank, int call) { return (int32_t)(rank + 1) * 100 + call; }

static status write_inputs(job_rank *self, void *unused) {
  (void)unused;
  call_buffers inputs;
  for (int call = 0; call < CALLS; call++)
    for (int i = 0; i < COUNT; i++) inputs[call][i] = input_of(self->rank, call);
  return copy_and_wait(self, self->memory, inputs, sizeof inputs);
}

static job *start_with_data_held(uint32_t ranks) {
  const char *path;
  weft_transport *plugin = blank_transport_plugin(&path);
  *plugin = tcp_transport;
  plugin->write = write_unless_held;

  job *running = start_job(ranks, (weft_comm_options){.transport = path, .scratch_bytes = SCRATCH_BYTES});
  EXPECT_OK(job_reserve(running, sizeof(call_buffers)));
  EXPECT_OK(job_each(running, write_inputs, NULL));

  const arena_map *arenas = &running->at[0].comm->arenas;
  assert_ptr_not_equal(arenas->network, arenas->own);
  held_arena = arenas->network;
  held_until_ns = UINT64_MAX;
  return running;
}

/* Each call is in place on a buffer of its own. */
static status enqueue_call(job_rank *self, int call, const weft_plan *named, weft_collective kind, int root) {
  int32_t *buffer = (*(call_buffers *)self->memory)[call];
  const weft_call made = {sizeof made, named, buffer, buffer, COUNT, WEFT_I32, .collective = kind, .root = root};
  return (status)weft_run(self->comm, &made, self->stream);
}

static status expect_result(job_rank *self, int call, int32_t expected) {
  call_buffers results;
  TRY(job_finish_calls(self));
  TRY(copy_and_wait(self, results, self->memory, sizeof results));
  for (int i = 0; i < COUNT; i++) REQUIRE_THAT(results[call][i] == expected);
  return OK;
}

/* Rank 0 must end its first two calls while its data is held. The third uses the half of the first. */
static status let_rank_0_run_ahead(job_rank *self, int call) {
  if (self->rank != 0 || call != 1) return OK;
  TRY(job_finish_calls(self));
  release_soon();
  return OK;
}

static status broadcast_from_rank_0(job_rank *self, void *unused) {
  (void)unused;
  for (int call = 0; call < CALLS; call++) {
    TRY(enqueue_call(self, call, NULL, WEFT_BROADCAST, 0));
    TRY(let_rank_0_run_ahead(self, call));
  }
  for (int call = 0; call < CALLS; call++) TRY(expect_result(self, call, input_of(0, call)));
  return OK;
}

static void a_rank_runs_two_calls_ahead_of_its_sends_and_does_not_overwrite_them(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_with_data_held(2), broadcast_from_rank_0, NULL));
}

typedef struct {
  weft_plan *reduce, *broadcast;
} one_shot_plans;

/* The last broadcast brings rank 0 a message for the place from which it has yet to send its part of the sum.
 * Rank 1 sends that message first, so only rank 0's credit holds it back. */
static status reduce_and_then_receive(job_rank *self, void *context) {
  const one_shot_plans *plans = context;
  TRY(enqueue_call(self, 0, plans->reduce, WEFT_REDUCE, 2));
  for (int call = 1; call < CALLS; call++) {
    TRY(enqueue_call(self, call, plans->broadcast, WEFT_BROADCAST, 1));
    TRY(let_rank_0_run_ahead(self, call));
  }

  if (self->rank == 2) TRY(expect_result(self, 0, input_of(0, 0) + input_of(1, 0) + input_of(2, 0)));
  return expect_result(self, CALLS - 1, input_of(1, CALLS - 1));
}

static void other_hosts_get_no_credit_for_a_half_with_pending_sends(void **state) {
  (void)state;
  one_shot_plans plans = {.reduce = built_in_plan_with_root(COLLECTIVE_REDUCE, ALGORITHM_ONE_SHOT, 3, 2),
                          .broadcast = built_in_plan_with_root(COLLECTIVE_BROADCAST, ALGORITHM_ONE_SHOT, 3, 1)};
  EXPECT_OK(job_each(start_with_data_held(3), reduce_and_then_receive, &plans));
  weft_plan_free(plans.reduce);
  weft_plan_free(plans.broadcast);
}

static status broadcast_and_stop_the_root(job_rank *self, void *unused) {
  (void)unused;
  TRY(enqueue_call(self, 0, NULL, WEFT_BROADCAST, 0));
  TRY(expect_result(self, 0, input_of(0, 0)));
  if (self->rank != 0) return OK;

  release_soon();
  proxy_stop(self->comm->proxy);
  return OK;
}

static void a_rank_that_leaves_completes_its_pending_sends(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_with_data_held(2), broadcast_and_stop_the_root, NULL));
}

static status broadcast_and_see_it_sent(job_rank *self, void *unused) {
  (void)unused;
  if (self->rank == 0) release_soon();
  TRY(enqueue_call(self, 0, NULL, WEFT_BROADCAST, 0));
  TRY(job_finish_calls(self));
  REQUIRE_THAT(clock_ns() >= held_until_ns);
  return OK;
}

static void a_traced_launch_waits_for_its_sends(void **state) {
  char path[] = "/tmp/weft-trace-XXXXXX";
  close(mkstemp(path));
  setenv(settings[SETTING_TRACE].name, path, 1);
  job *running = start_with_data_held(2);
  unsetenv(settings[SETTING_TRACE].name);

  EXPECT_OK(job_each(running, broadcast_and_see_it_sent, NULL));
  end_job(state);
  unlink(path);
}

TEST_SUITE(pending_sends) {
  const test_case cases[] = {
      TEST(a_rank_runs_two_calls_ahead_of_its_sends_and_does_not_overwrite_them),
      TEST(other_hosts_get_no_credit_for_a_half_with_pending_sends),
      TEST(a_rank_that_leaves_completes_its_pending_sends),
      TEST(a_traced_launch_waits_for_its_sends),
  };
  return RUN_CASES(cases);
}
