/* How long a communicator keeps plans, their uploads and the work lists of graphs. Each rank loads its own handles. */
#include <string.h>

#include "support/clock.h"
#include "tests/support/suite.h"

enum { RANKS = 2, COUNT = 64, GROUP_CALLS = 2 * LAUNCH_ITEMS, CYCLES = 30 };

/* Both plans are allreduces of two ranks. They have different code, so neither can run in the other's place. */
static status load_sum(uint32_t chunks, weft_plan **result) {
  phrase text =
      phrase_of("{'weft': 1, 'name': 'sum of %u', 'collective': 'allreduce', 'ranks': 2, 'chunks': %u, "
                "'placement': 'in-place', 'moves': [{'from': ['0:i[0]', '1:i[0]'], 'to': ['0:o[0]', "
                "'1:o[0]']}%s]}",
                chunks, chunks, chunks == 2 ? ", {'from': ['1:i[1]', '0:i[1]'], 'to': ['1:o[1]', '0:o[1]']}" : "");
  return (status)weft_plan_load_memory(text.text, strlen(text.text), NULL, result);
}

/* Call `index` of a group has its own part of the rank's memory. */
static weft_call sum_call(const job_rank *self, const weft_plan *named, uint32_t index) {
  char *buffer = self->memory + sizeof(int32_t) * COUNT * index;
  return (weft_call){.size = sizeof(weft_call),
                     .plan = named,
                     .input = buffer,
                     .output = buffer,
                     .count = COUNT,
                     .type = WEFT_I32,
                     .collective = WEFT_ALLREDUCE};
}

static status fill(job_rank *self, uint32_t calls) {
  int32_t values[GROUP_CALLS * COUNT];
  for (uint32_t i = 0; i < calls * COUNT; i++) values[i] = (int32_t)(i * (self->rank + 1));
  return copy_and_wait(self, self->memory, values, sizeof *values * COUNT * calls);
}

static status check_sums(job_rank *self, uint32_t calls) {
  int32_t values[GROUP_CALLS * COUNT];
  TRY(copy_and_wait(self, values, self->memory, sizeof *values * COUNT * calls));
  for (uint32_t i = 0; i < calls * COUNT; i++) REQUIRE_THAT(values[i] == (int32_t)(3 * i));
  return OK;
}

static status load_run_and_free(job_rank *self, uint32_t chunks) {
  weft_plan *loaded;
  TRY(load_sum(chunks, &loaded));
  TRY(fill(self, 1));
  weft_call call = sum_call(self, loaded, 0);
  TRY((status)weft_run(self->comm, &call, self->stream));
  weft_plan_free(loaded);
  return check_sums(self, 1);
}

static size_t device_bytes_taken(const job_rank *self) {
  size_t taken = 0;
  VECTOR_EACH (page, self->comm->programs.heap.pages) taken += page->used;
  return taken;
}

/* Calls with a count of 0 launch nothing, but give the communicator the chance to release what it can. */
static status make_empty_calls(job_rank *self) {
  weft_call empty = {.size = sizeof empty, .collective = WEFT_ALLREDUCE};
  for (int i = 0; i < 200; i++) TRY((status)weft_run(self->comm, &empty, self->stream));
  return OK;
}

static bool only_the_test_pins(const weft_plan *pinned) { return pinned->references == 1; }

/* The driver may drop a graph's references a little after it has been destroyed. */
static status await_release(job_rank *self, const weft_plan *pinned) {
  for (int tries = 0; tries < 1000 && !only_the_test_pins(pinned); tries++) {
    TRY(make_empty_calls(self));
    TRY(job_finish_calls(self));
    sleep_ns(10000000);
  }
  REQUIRE_THAT(only_the_test_pins(pinned));
  return OK;
}

static void run_on_ranks(rank_task task) {
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 2});
  EXPECT_OK(job_reserve(ranks, sizeof(int32_t) * GROUP_CALLS * COUNT));
  EXPECT_OK(job_each(ranks, task, NULL));
}

static status cycle_plans(job_rank *self, void *context) {
  (void)context;
  TRY(load_run_and_free(self, 1));
  TRY(load_run_and_free(self, 2));
  size_t two_plans_bytes = device_bytes_taken(self);
  uint32_t two_plans_programs = self->comm->programs.programs.count;

  for (uint32_t cycle = 0; cycle < CYCLES; cycle++) TRY(load_run_and_free(self, 1 + cycle % 2));
  REQUIRE_THAT(device_bytes_taken(self) <= 2 * two_plans_bytes);
  REQUIRE_THAT(self->comm->programs.programs.count <= 2 * two_plans_programs);
  return OK;
}

static void loading_running_and_freeing_plans_does_not_grow_the_communicator(void **state) {
  (void)state;
  run_on_ranks(cycle_plans);
}

static status free_and_read_recorder(job_rank *self, void *context) {
  (void)context;
  weft_plan *loaded;
  TRY(load_sum(1, &loaded));
  weft_plan *pinned = plan_pin(loaded);
  weft_call call = sum_call(self, loaded, 0);
  TRY((status)weft_run(self->comm, &call, self->stream));
  TRY(job_finish_calls(self));

  TRY(make_empty_calls(self));
  REQUIRE_THAT(pinned->references > 2); /* the handle, the test's pin, and the communicator's */
  weft_plan_free(loaded);
  TRY(await_release(self, pinned));
  plan_unpin(pinned);

  TRY(load_run_and_free(self, 2));
  program_id first_call = self->comm->health.recorder.ring[0].record.program;
  REQUIRE_THAT(strcmp(program_store_name(&self->comm->programs, first_call), "sum of 1") == 0);
  return OK;
}

static void a_plan_is_released_only_once_it_is_freed_and_its_recorded_calls_keep_its_name(void **state) {
  (void)state;
  run_on_ranks(free_and_read_recorder);
}

/* Rank 0's launch waits for rank 1, which makes the call only after rank 0 has freed the plan. */
static status free_under_a_launch(job_rank *self, void *context) {
  (void)context;
  weft_plan *loaded;
  TRY(load_sum(2, &loaded));
  weft_plan *pinned = plan_pin(loaded);
  weft_call call = sum_call(self, loaded, 0);
  TRY((status)weft_prepare(self->comm, &call));
  TRY(fill(self, 1));
  TRY(job_meet(self));

  if (self->rank == 1) TRY(job_meet(self));
  TRY((status)weft_run(self->comm, &call, self->stream));
  weft_plan_free(loaded);
  if (self->rank == 0) {
    TRY(make_empty_calls(self));
    REQUIRE_THAT(!only_the_test_pins(pinned));
    TRY(job_meet(self));
  }

  TRY(check_sums(self, 1));
  TRY(await_release(self, pinned));
  plan_unpin(pinned);
  return OK;
}

static void a_running_launch_keeps_its_plan(void **state) {
  (void)state;
  run_on_ranks(free_under_a_launch);
}

static status replay_and_check(job_rank *self, void *graph, uint32_t calls) {
  TRY(fill(self, calls));
  TRY(job_meet(self));
  TRY(self->device->backend->graph_launch(self->device, graph, self->stream));
  TRY(check_sums(self, calls));
  return job_meet(self);
}

static status free_under_a_graph(job_rank *self, void *context) {
  (void)context;
  weft_plan *loaded;
  void *graph;
  TRY(load_sum(2, &loaded));
  weft_plan *pinned = plan_pin(loaded);
  weft_call calls[GROUP_CALLS];
  for (uint32_t i = 0; i < GROUP_CALLS; i++) calls[i] = sum_call(self, loaded, i);
  TRY(capture_calls(self, calls, GROUP_CALLS, &graph));
  weft_plan_free(loaded);
  TRY(job_meet(self));

  for (int cycle = 0; cycle < 4; cycle++) TRY(load_run_and_free(self, 1));
  REQUIRE_THAT(!only_the_test_pins(pinned));
  TRY(replay_and_check(self, graph, GROUP_CALLS));

  self->device->backend->graph_destroy(self->device, graph);
  TRY(await_release(self, pinned));
  plan_unpin(pinned);
  return OK;
}

static void a_graph_keeps_its_plan_until_it_is_destroyed(void **state) {
  (void)state;
  run_on_ranks(free_under_a_graph);
}

static status capture_named_plan(job_rank *self, void *named) {
  void *graph;
  weft_call call = sum_call(self, named, 0);
  TRY(capture_calls(self, &call, 1, &graph));
  VECTOR_EACH (stored, self->comm->programs.programs) REQUIRE_THAT(!graph_ref_is_held(stored->graphs));
  TRY(replay_and_check(self, graph, 1));
  self->device->backend->graph_destroy(self->device, graph);
  return OK;
}

static void a_graph_needs_no_reference_to_a_plan_of_the_options(void **state) {
  (void)state;
  weft_plan *loaded;
  EXPECT_OK(load_sum(2, &loaded));
  const weft_plan *plans[] = {loaded};
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 2, .plans = plans, .plan_count = 1});
  EXPECT_OK(job_reserve(ranks, sizeof(int32_t) * COUNT));
  EXPECT_OK(job_each(ranks, capture_named_plan, loaded));
  weft_plan_free(loaded);
}

static bool a_graph_holds_the_last_list(const job_rank *self) {
  const work_lists *lists = &self->comm->enqueuer.work_lists;
  return graph_ref_is_held(lists->captured.at[lists->captured.count - 1].graphs);
}

/* The first graph stays, and the second is made and destroyed again and again, with one call fewer. */
static status cycle_graphs(job_rank *self, void *context) {
  (void)context;
  weft_call calls[GROUP_CALLS];
  void *kept, *passing;
  for (uint32_t i = 0; i < GROUP_CALLS; i++) calls[i] = sum_call(self, NULL, i);
  TRY(capture_calls(self, calls, GROUP_CALLS, &kept));

  size_t two_graphs_bytes = 0;
  for (uint32_t cycle = 0; cycle < CYCLES / 3; cycle++) {
    TRY(capture_calls(self, calls, GROUP_CALLS - 1, &passing));
    if (cycle == 0) two_graphs_bytes = device_bytes_taken(self);
    REQUIRE_THAT(device_bytes_taken(self) == two_graphs_bytes);
    TRY(replay_and_check(self, passing, GROUP_CALLS - 1));

    self->device->backend->graph_destroy(self->device, passing);
    for (int tries = 0; tries < 1000 && a_graph_holds_the_last_list(self); tries++) sleep_ns(10000000);
  }

  TRY(replay_and_check(self, kept, GROUP_CALLS));
  self->device->backend->graph_destroy(self->device, kept);
  return OK;
}

static void the_work_list_of_a_captured_group_goes_with_its_graph(void **state) {
  (void)state;
  run_on_ranks(cycle_graphs);
}

TEST_SUITE(lifetime) {
  const test_case cases[] = {TEST(loading_running_and_freeing_plans_does_not_grow_the_communicator),
                             TEST(a_plan_is_released_only_once_it_is_freed_and_its_recorded_calls_keep_its_name),
                             TEST(a_running_launch_keeps_its_plan, .gpu_only = true),
                             TEST(a_graph_keeps_its_plan_until_it_is_destroyed, .gpu_only = true),
                             TEST(a_graph_needs_no_reference_to_a_plan_of_the_options, .gpu_only = true),
                             TEST(the_work_list_of_a_captured_group_goes_with_its_graph, .gpu_only = true)};
  return RUN_CASES(cases);
}
