/* Buffers in CUDA's virtual memory. A staged call of this size takes several passes, and one that runs on the peers'
 * buffers takes one, which is how the tests tell them apart. */
#include "runtime/nccl/interface.h"
#include "support/clock.h"
#include "tests/device/segment.h"
#include "tests/support/suite.h"

enum { RANKS = SHIPPED_RANKS, COUNT = 1 << 19, BYTES = COUNT * sizeof(float), SCRATCH_BYTES = 1 << 20 };

/* A buffer at FIRST lies in the first two pieces, and one at SECOND in the last two. */
enum { PIECES = 3, SEGMENT_BYTES = PIECES * PIECE_BYTES, FIRST = PIECE_BYTES / 2, SECOND = FIRST + PIECE_BYTES };

static float host[RANKS][COUNT];

typedef struct {
  char *segments[RANKS]; /* by rank */
  size_t offset;
  bool is_captured, is_in_place;
  uint32_t round;
} trial_of_sum;

static trial_of_sum next;

/* Threads on one GPU reach any memory of each other. */
static job *start(void) {
  job *j = start_job(RANKS, (weft_comm_options){.scratch_bytes = SCRATCH_BYTES, .blocks = 2});
  if (!process_count() && j->at[0].device == j->at[1].device) skip();
  return j;
}

static status launch_sum(job_rank *self, char *memory) {
  weft_call call = {sizeof call, shipped_plan(DIRECT), memory, memory, .count = COUNT, .type = WEFT_F32};
  if (!next.is_captured) return (status)weft_run(self->comm, &call, self->stream);

  void *graph;
  TRY(capture_calls(self, &call, 1, &graph));
  TRY(self->device->backend->graph_launch(self->device, graph, self->stream));
  TRY(job_finish_calls(self));
  self->device->backend->graph_destroy(self->device, graph);
  return OK;
}

static status sum_and_check(job_rank *self, void *context) {
  char *memory = next.segments[self->rank] + next.offset;
  const uint64_t *next_pass = control_of(self->comm->arenas.own)->next_pass;
  float *own = host[self->rank];
  uint64_t before, after;
  (void)context;

  for (uint32_t i = 0; i < COUNT; i++) own[i] = (float)(i % 1000 * self->rank + next.round);
  TRY(copy_and_wait(self, memory, own, BYTES));
  TRY(copy_and_wait(self, &before, next_pass, sizeof before));
  TRY(launch_sum(self, memory));
  TRY(copy_and_wait(self, &after, next_pass, sizeof after));
  TRY(copy_and_wait(self, own, memory, BYTES));

  for (uint32_t i = 0; i < COUNT; i++) REQUIRE_THAT(own[i] == (float)(i % 1000 * 6 + RANKS * next.round));
  if (self == self->job->at) next.is_in_place = count_of_pass(after) == count_of_pass(before) + 1;
  return job_meet(self);
}

static bool sums_in_place(job *j, size_t offset, bool is_captured) {
  shipped_plan(DIRECT); /* It is loaded before the threads start. */
  next.offset = offset;
  next.is_captured = is_captured;
  next.round++;
  EXPECT_OK(job_each(j, sum_and_check, NULL));
  return next.is_in_place;
}

static void map_segments(job *j, bool is_exportable) {
  for (job_rank *self = j->at; self < j->at + j->local_ranks; self++) {
    char *segment = segment_reserve(self->device, SEGMENT_BYTES);
    for (size_t piece = 0; piece < PIECES; piece++)
      segment_map(self->device, segment + piece * PIECE_BYTES, PIECE_BYTES, is_exportable);
    next.segments[self->rank] = segment;
  }
}

static void register_segments(job *j, size_t offset, size_t size) {
  for (job_rank *self = j->at; self < j->at + j->local_ranks; self++)
    EXPECT_OK(weft_register(self->comm, next.segments[self->rank] + offset, size));
}

static void free_segments(job *j) {
  for (job_rank *self = j->at; self < j->at + j->local_ranks; self++) {
    for (size_t piece = 0; piece < PIECES; piece++)
      segment_unmap(next.segments[self->rank] + piece * PIECE_BYTES, PIECE_BYTES);
    segment_free(next.segments[self->rank], SEGMENT_BYTES);
  }
}

static void a_registered_range_over_several_allocations_is_used_in_place(void **state) {
  (void)state;
  job *j = start();
  map_segments(j, true);
  assert_false(sums_in_place(j, FIRST, false));
  assert_false(sums_in_place(j, FIRST, true));

  register_segments(j, FIRST, SECOND + BYTES - FIRST);
  assert_true(sums_in_place(j, FIRST, false));
  assert_true(sums_in_place(j, SECOND, false));
  assert_true(sums_in_place(j, SECOND, true));
  free_segments(j);
}

static void an_allocation_that_is_replaced_is_not_taken_for_the_old(void **state) {
  (void)state;
  job *j = start();
  map_segments(j, true);
  register_segments(j, 0, SEGMENT_BYTES);

  for (job_rank *self = j->at; self < j->at + j->local_ranks; self++) {
    if (self->rank != 1) continue;
    char *last = next.segments[1] + SEGMENT_BYTES - PIECE_BYTES;
    segment_unmap(last, PIECE_BYTES);
    segment_map(self->device, last, PIECE_BYTES, true);
  }
  assert_true(sums_in_place(j, FIRST, false));
  assert_false(sums_in_place(j, SECOND, false));

  register_segments(j, 0, SEGMENT_BYTES);
  assert_true(sums_in_place(j, SECOND, false));
  free_segments(j);
}

static void memory_that_cannot_be_exported_or_has_a_gap_is_staged(void **state) {
  (void)state;
  if (!process_count()) skip();
  job *j = start();
  map_segments(j, false);
  register_segments(j, 0, SEGMENT_BYTES);
  assert_false(sums_in_place(j, FIRST, false));
  free_segments(j);

  map_segments(j, true);
  char *last = next.segments[j->at->rank] + SEGMENT_BYTES - PIECE_BYTES;
  segment_unmap(last, PIECE_BYTES);
  register_segments(j, 0, SEGMENT_BYTES);
  assert_false(sums_in_place(j, FIRST, false));
  segment_map(j->at->device, last, PIECE_BYTES, true);
  free_segments(j);
}

static void peers_let_go_of_memory_that_is_deregistered(void **state) {
  (void)state;
  if (!process_count()) skip();
  job *j = start();
  job_rank *self = j->at;

  /* The first round takes what the communicator keeps, such as its programs. */
  for (int round = 0; round < 2; round++) {
    EXPECT_OK(job_meet(self));
    size_t free_before = free_gpu_bytes(self->device);
    EXPECT_OK(job_meet(self));

    map_segments(j, true);
    register_segments(j, 0, SEGMENT_BYTES);
    assert_true(sums_in_place(j, FIRST, false));
    EXPECT_OK(weft_deregister(self->comm, next.segments[self->rank]));
    free_segments(j);
    if (round == 0) continue;

    for (int tries = 0; tries < 6000 && free_gpu_bytes(self->device) < free_before; tries++) sleep_ns(10000000);
    assert_true(free_gpu_bytes(self->device) >= free_before);
  }
  EXPECT_OK(job_meet(self));
}

/* Nobody remaps it, so a graph may register it. GPUs of one process reach it as they do that of cudaMalloc. */
static void the_memory_of_nccl_is_virtual_and_needs_no_more_registering_than_other(void **state) {
  (void)state;
  job *j = start();
  for (job_rank *self = j->at; self < j->at + j->local_ranks; self++) {
    EXPECT_OK(self->device->backend->make_current(self->device));
    assert_int_equal(ncclMemAlloc((void **)&next.segments[self->rank], BYTES + 4), RESULT_SUCCESS);
    assert_true(is_virtual_memory(next.segments[self->rank]));
  }

  assert_int_equal(sums_in_place(j, 4, false), !process_count());
  assert_true(sums_in_place(j, 4, true));
  register_segments(j, 0, BYTES);
  assert_true(sums_in_place(j, 0, false));
  for (job_rank *self = j->at; self < j->at + j->local_ranks; self++)
    assert_int_equal(ncclMemFree(next.segments[self->rank]), RESULT_SUCCESS);
}

TEST_SUITE(virtual_memory) {
  const test_case cases[] = {
      TEST(a_registered_range_over_several_allocations_is_used_in_place, .gpu_only = true),
      TEST(an_allocation_that_is_replaced_is_not_taken_for_the_old, .gpu_only = true),
      TEST(memory_that_cannot_be_exported_or_has_a_gap_is_staged, .gpu_only = true),
      TEST(peers_let_go_of_memory_that_is_deregistered, .gpu_only = true),
      TEST(the_memory_of_nccl_is_virtual_and_needs_no_more_registering_than_other, .gpu_only = true),
  };
  return RUN_CASES(cases);
}
