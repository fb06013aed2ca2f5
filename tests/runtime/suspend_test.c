/* Suspending and resuming. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/device/segment.h"
#include "tests/support/suite.h"

enum { RANKS = 4, COUNT = 20000, BYTES = COUNT * sizeof(int32_t), SMALL_SCRATCH_BYTES = 1 << 20 };

static int32_t host[RANKS][COUNT];

static job *start(weft_comm_options options) {
  job *j = start_job(RANKS, options);
  EXPECT_OK(job_reserve(j, BYTES));
  return j;
}

static job *start_small(void) {
  return start((weft_comm_options){.suspendable = 1, .scratch_bytes = SMALL_SCRATCH_BYTES});
}

static weft_call sum_of(const job_rank *self, size_t count) {
  return (weft_call){sizeof(weft_call),           NULL, self->memory, self->memory, count, WEFT_I32,
                     .collective = WEFT_ALLREDUCE};
}

/* With a graph, that is launched in place of the call. */
static status expect_sum(job_rank *self, size_t count, int32_t round, void *graph) {
  int32_t *own = host[self->rank];
  for (size_t i = 0; i < count; i++) own[i] = (int32_t)(i * self->rank) + round;
  TRY(copy_and_wait(self, self->memory, own, count * sizeof *own));

  weft_call call = sum_of(self, count);
  TRY(graph ? self->device->backend->graph_launch(self->device, graph, self->stream)
            : (status)weft_run(self->comm, &call, self->stream));
  TRY(copy_and_wait(self, own, self->memory, count * sizeof *own));
  for (size_t i = 0; i < count; i++) REQUIRE_THAT(own[i] == (int32_t)i * 6 + RANKS * round);
  return OK;
}

static status suspend(job_rank *self, void *context) {
  (void)context;
  return (status)weft_comm_suspend(self->comm);
}

static status resume(job_rank *self, void *context) {
  (void)context;
  return (status)weft_comm_resume(self->comm);
}

static status sum(job_rank *self, void *context) {
  (void)context;
  return expect_sum(self, COUNT, 1, NULL);
}

static weft_memory_info memory_of(const job_rank *self) {
  weft_memory_info info = {.size = sizeof info};
  weft_comm_describe_memory(self->comm, &info);
  return info;
}

static status suspend_between_calls(job_rank *self, void *context) {
  weft_call call = sum_of(self, 1);
  REQUIRE_THAT(weft_comm_resume(self->comm) == WEFT_ERROR_UNAVAILABLE);

  for (int32_t round = 0; round < 3; round++) {
    /* On a GPU this call is still running. */
    TRY((status)weft_run(self->comm, &call, self->stream));
    TRY(suspend(self, context));
    REQUIRE_THAT(memory_of(self).is_suspended);
    REQUIRE_THAT(weft_run(self->comm, &call, self->stream) == WEFT_ERROR_UNAVAILABLE);
    REQUIRE_THAT(weft_comm_suspend(self->comm) == WEFT_ERROR_UNAVAILABLE);

    TRY(resume(self, context));
    REQUIRE_THAT(!memory_of(self).is_suspended);
    TRY(expect_sum(self, 10, round, NULL));
    TRY(expect_sum(self, COUNT, round, NULL));
  }

  /* It is destroyed while it is suspended. */
  return suspend(self, context);
}

static void calls_are_refused_while_suspended_and_right_afterwards(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_small(), suspend_between_calls, NULL));
}

static status receive_after_suspension(job_rank *self, void *context) {
  int32_t number = 100 + (int32_t)self->rank;
  weft_call call = {sizeof call, NULL, self->memory, self->memory, 1, WEFT_I32, .collective = WEFT_SEND};
  call.peer = (int)(self->rank + 1) % RANKS;
  TRY(copy_and_wait(self, self->memory, &number, sizeof number));
  TRY((status)weft_run(self->comm, &call, self->stream));

  TRY(suspend(self, context));
  TRY(resume(self, context));

  call.collective = WEFT_RECEIVE;
  call.peer = (int)(self->rank + RANKS - 1) % RANKS;
  TRY((status)weft_run(self->comm, &call, self->stream));
  TRY(copy_and_wait(self, &number, self->memory, sizeof number));
  REQUIRE_THAT(number == 100 + call.peer);
  return OK;
}

static void a_send_that_has_not_been_received_outlasts_a_suspension(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_small(), receive_after_suspension, NULL));
}

static status replay_after_suspension(job_rank *self, void *context) {
  void *graph;
  weft_call call = sum_of(self, COUNT);
  TRY(capture_calls(self, &call, 1, &graph));

  for (int32_t round = 0; round < 3; round++) {
    TRY(expect_sum(self, COUNT, round, graph));
    TRY(suspend(self, context));
    TRY(resume(self, context));
  }
  TRY(expect_sum(self, COUNT, 7, graph));
  self->device->backend->graph_destroy(self->device, graph);
  return OK;
}

static void a_graph_from_before_is_right_afterwards(void **state) {
  (void)state;
  EXPECT_OK(job_each(start_small(), replay_after_suspension, NULL));
}

/* The driver's count is the judge, and the communicator's own figures must agree with it. */
static void suspending_frees_nine_tenths_of_the_gpu_memory(void **state) {
  (void)state;
  job *j = start((weft_comm_options){.suspendable = 1});
  EXPECT_OK(job_each(j, sum, NULL));
  const weft_memory_info info = memory_of(j->at);
  const size_t free_before = free_gpu_bytes(j->at->device);

  EXPECT_OK(job_each(j, suspend, NULL));
  assert_true(free_gpu_bytes(j->at->device) >= free_before + j->local_ranks * info.suspendable_bytes);
  assert_true(info.kept_bytes > 0 && info.suspendable_bytes >= 9 * info.kept_bytes);

  EXPECT_OK(job_each(j, resume, NULL));
  EXPECT_OK(job_each(j, sum, NULL));
}

/* A process's first communicator also loads the kernels, which stay. With fewer blocks than these, an arena has fewer
 * channels than a real GPU's has by default. */
static void nine_tenths_are_freed_even_counting_the_kernels(void **state) {
  enum { BLOCKS = 8, KERNEL_BYTES_ON_H100 = 10 << 20 };
  (void)state;
  job *j = start((weft_comm_options){.suspendable = 1, .blocks = BLOCKS});
  const weft_memory_info info = memory_of(j->at);
  assert_true(info.suspendable_bytes >= 9 * (info.kept_bytes + KERNEL_BYTES_ON_H100));
}

static void without_the_option_a_gpu_keeps_its_memory_and_says_so(void **state) {
  (void)state;
  job *j = start((weft_comm_options){.scratch_bytes = SMALL_SCRATCH_BYTES});
  EXPECT_OK(job_each(j, suspend, NULL));
  assert_int_equal(memory_of(j->at).suspendable_bytes, 0);
  assert_true(memory_of(j->at).kept_bytes > SMALL_SCRATCH_BYTES);
  assert_false(is_virtual_memory(j->at->comm->arenas.own));

  EXPECT_OK(job_each(j, resume, NULL));
  EXPECT_OK(job_each(j, sum, NULL));
}

static status fail_to_resume(job_rank *self, void *context) {
  (void)context;
  REQUIRE_THAT(weft_comm_resume(self->comm) == WEFT_ERROR_MEMORY);
  REQUIRE_THAT(memory_of(self).is_suspended);
  return OK;
}

/* A real GPU may be shared with others, so only the simulated one is filled. */
static void ranks_stay_suspended_while_one_lacks_the_memory_to_resume(void **state) {
  (void)state;
  job *j = start_small();
  if (strcmp(j->at->device->name, "simulated GPU") != 0) skip();
  EXPECT_OK(job_each(j, suspend, NULL));

  device *gpu = j->at->device;
  const bool fills = j->at->rank == 0;
  const size_t free_before = free_gpu_bytes(gpu), size = free_before / PIECE_BYTES * PIECE_BYTES;
  char *all = segment_reserve(gpu, size);
  if (fills) segment_map(gpu, all, size, false);
  EXPECT_OK(job_each(j, fail_to_resume, NULL));

  if (fills) segment_unmap(all, size);
  segment_free(all, size);
  assert_int_equal(free_gpu_bytes(gpu), free_before);
  EXPECT_OK(job_each(j, resume, NULL));
  EXPECT_OK(job_each(j, sum, NULL));
}

static size_t resident_bytes(const arena_map *map) {
  static unsigned char pages[1 << 12];
  const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  assert_true(map->layout.total_bytes / page_bytes <= sizeof pages);
  assert_int_equal(mincore(map->own, map->layout.total_bytes, pages), 0);

  size_t bytes = 0;
  for (size_t page = 0; page < map->layout.total_bytes / page_bytes; page++) bytes += (pages[page] & 1) * page_bytes;
  return bytes;
}

static void the_cpu_gives_its_staging_pages_back(void **state) {
  (void)state;
  /* qemu-user ignores the advice. */
  if (on_gpu() || test_setting("EMULATED", 0)) skip();
  job *j = start_small();
  const arena_map *map = &j->at->comm->arenas;
  memset(halves_of(map->own), 0, 2 * map->layout.half_bytes);
  const size_t before = resident_bytes(map), suspendable = memory_of(j->at).suspendable_bytes;
  assert_true(suspendable > SMALL_SCRATCH_BYTES / 2);

  EXPECT_OK(job_each(j, suspend, NULL));
  assert_true(resident_bytes(map) <= before - suspendable);
}

TEST_SUITE(suspend) {
  const test_case cases[] = {
      TEST(calls_are_refused_while_suspended_and_right_afterwards),
      TEST(a_send_that_has_not_been_received_outlasts_a_suspension),
      TEST(a_graph_from_before_is_right_afterwards, .gpu_only = true),
      TEST(suspending_frees_nine_tenths_of_the_gpu_memory, .gpu_only = true),
      TEST(nine_tenths_are_freed_even_counting_the_kernels, .gpu_only = true),
      TEST(without_the_option_a_gpu_keeps_its_memory_and_says_so, .gpu_only = true),
      TEST(ranks_stay_suspended_while_one_lacks_the_memory_to_resume, .gpu_only = true),
      TEST(the_cpu_gives_its_staging_pages_back),
  };
  return RUN_CASES(cases);
}
