/* Registered buffers, between SHIPPED_RANKS processes. A staged call of this size takes several passes, and one that
 * runs on the peers' buffers takes one, which is how the tests tell them apart. */
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "tests/support/suite.h"

enum { RANKS = SHIPPED_RANKS, COUNT = 1 << 19, BYTES = COUNT * sizeof(float), SCRATCH_BYTES = 1 << 20 };

static float host[COUNT];

static job_rank *start(void) {
  if (!process_count()) skip();
  /* Otherwise CPU ranks would reach each other's buffers without any registration. */
  setenv("WEFT_CROSS_MEMORY", "0", 1);
  return start_job(RANKS, (weft_comm_options){.scratch_bytes = SCRATCH_BYTES, .blocks = 2})->at;
}

static uint64_t passes_so_far(job_rank *self) {
  uint64_t next;
  EXPECT_OK(copy_and_wait(self, &next, control_of(self->comm->arenas.own)->next_pass, sizeof next));
  return count_of_pass(next);
}

static void fill(job_rank *self, void *memory, uint32_t round) {
  for (uint32_t i = 0; i < COUNT; i++) host[i] = (float)(i % 1000 * self->rank + round);
  EXPECT_OK(copy_and_wait(self, memory, host, BYTES));
}

static void expect_sum(job_rank *self, const void *memory, uint32_t round) {
  EXPECT_OK(copy_and_wait(self, host, memory, BYTES));
  for (uint32_t i = 0; i < COUNT; i++)
    if (host[i] != (float)(i % 1000 * 6 + RANKS * round)) fail_msg("element %u is %g in round %u", i, host[i], round);
}

static weft_call sum_of(void *memory) {
  return (weft_call){sizeof(weft_call), shipped_plan(DIRECT), memory, memory, .count = COUNT, .type = WEFT_F32};
}

static bool sums_in_place(job_rank *self, void *memory, uint32_t round) {
  weft_call call = sum_of(memory);
  uint64_t before = passes_so_far(self);
  fill(self, memory, round);
  EXPECT_OK(weft_run(self->comm, &call, self->stream));
  expect_sum(self, memory, round);
  return passes_so_far(self) == before + 1;
}

static char *allocated(job_rank *self, size_t size) {
  void *memory;
  EXPECT_OK(weft_mem_alloc(self->comm, size, &memory));
  return memory;
}

/* Memory that the communicator knows nothing of, but that can be shared. */
typedef struct {
  void *memory;
  shared_memory description;
} foreign;

static foreign make_foreign(job_rank *self) {
  foreign f;
  EXPECT_OK(self->device->backend->allocate_shared(self->device, BYTES, &f.memory, &f.description));
  return f;
}

static void free_foreign(job_rank *self, foreign f) {
  self->device->backend->stop_sharing(&f.description);
  self->device->backend->unmap_shared(self->device, f.memory, BYTES);
}

static void ranks_may_change_their_buffers_on_any_call(void **state) {
  (void)state;
  job_rank *self = start();
  foreign plain = make_foreign(self), other = make_foreign(self);
  char *own = allocated(self, (size_t)2 * BYTES), *choices[] = {own, own + BYTES - 4, other.memory, plain.memory};
  EXPECT_OK(weft_register(self->comm, other.memory, BYTES));
  uint32_t in_place = 0, rounds = 24;
  for (uint32_t round = 0; round < rounds; round++) {
    bool all_registered = true;
    for (uint32_t rank = 0; rank < RANKS; rank++) all_registered &= scramble(round * RANKS + rank) % 7 % 4 != 3;
    assert_int_equal(sums_in_place(self, choices[scramble(round * RANKS + self->rank) % 7 % 4], round), all_registered);
    in_place += all_registered;
  }
  assert_in_range(in_place, 4, rounds - 4);
  EXPECT_OK(weft_deregister(self->comm, other.memory));
  assert_false(sums_in_place(self, other.memory, 0));
  free_foreign(self, plain);
  free_foreign(self, other);
}

/* Its direct and its staged form may be different plans. The last round is the only one in which all are registered. */
static void a_broadcast_is_right_whichever_rank_has_a_plain_buffer(void **state) {
  (void)state;
  job_rank *self = start();
  void *registered = allocated(self, BYTES);
  foreign plain = make_foreign(self);

  for (uint32_t round = 0; round <= RANKS; round++) {
    void *memory = self->rank == round ? plain.memory : registered;
    weft_call call = {sizeof(weft_call), NULL, memory, memory, COUNT, WEFT_F32, .collective = WEFT_BROADCAST,
                      .root = 1};
    fill(self, memory, round);
    EXPECT_OK(weft_run(self->comm, &call, self->stream));

    EXPECT_OK(copy_and_wait(self, host, memory, BYTES));
    for (uint32_t i = 0; i < COUNT; i++)
      if (host[i] != (float)(i % 1000 + round)) fail_msg("element %u is %g in round %u", i, host[i], round);
  }
  free_foreign(self, plain);
}

static void memory_that_comes_back_at_one_address_is_not_taken_for_the_old(void **state) {
  (void)state;
  /* qemu-user gives each mapping a new address. */
  if (test_setting("EMULATED", 0)) skip();

  job_rank *self = start();
  uint32_t same_address = 0;
  void *last = NULL;
  for (uint32_t round = 0; round < 8; round++) {
    foreign f = make_foreign(self);
    same_address += f.memory == last;
    last = f.memory;
    assert_false(sums_in_place(self, f.memory, round));
    EXPECT_OK(weft_register(self->comm, f.memory, BYTES));
    assert_true(sums_in_place(self, f.memory, round + 100));
    if (round % 2) EXPECT_OK(weft_deregister(self->comm, f.memory));
    free_foreign(self, f);
  }
  assert_true(same_address > 0);
  for (uint32_t round = 0; round < 4; round++) {
    char *memory = allocated(self, BYTES);
    assert_true(sums_in_place(self, memory, round));
    EXPECT_OK(weft_mem_free(self->comm, memory));
  }
}

/* Unmapping waits for a peer's kernel, and that for rank 0. */
static void a_rank_may_register_anew_while_the_others_wait_in_a_call(void **state) {
  (void)state;
  job_rank *self = start();
  foreign f = make_foreign(self);
  EXPECT_OK(weft_register(self->comm, f.memory, BYTES));
  assert_true(sums_in_place(self, f.memory, 0));
  if (self->rank == 0) {
    sleep_ns(300000000);
    EXPECT_OK(weft_deregister(self->comm, f.memory));
    EXPECT_OK(weft_register(self->comm, f.memory, BYTES));
  }
  assert_true(sums_in_place(self, f.memory, 1));
  free_foreign(self, f);
}

static void registering_changes_no_bit(void **state) {
  (void)state;
  static float results[2][COUNT];
  job_rank *self = start();
  foreign plain = make_foreign(self);
  void *buffers[] = {plain.memory, allocated(self, BYTES)};
  for (uint32_t variety = 0; variety < 4; variety++) {
    for (int kind = 0; kind < 2; kind++) {
      weft_call call = sum_of(buffers[kind]);
      call.plan = variety % 2 ? NULL : call.plan;
      call.collective = WEFT_ALLREDUCE;
      call.op = variety / 2 ? WEFT_AVG : WEFT_SUM;
      for (uint32_t i = 0; i < COUNT; i++) host[i] = 1.0F / (float)(1 + scramble(i * RANKS + self->rank) % 9973);
      EXPECT_OK(copy_and_wait(self, buffers[kind], host, BYTES));
      EXPECT_OK(weft_run(self->comm, &call, self->stream));
      EXPECT_OK(copy_and_wait(self, results[kind], buffers[kind], BYTES));
    }
    assert_memory_equal(results[0], results[1], BYTES);
  }
  free_foreign(self, plain);
}

static void wrong_use_is_refused_and_other_memory_is_staged(void **state) {
  (void)state;
  job_rank *self = start();
  void *memory = allocated(self, BYTES), *pinned;
  EXPECT_ERROR(weft_mem_alloc(self->comm, 0, &pinned), ERROR_ARGUMENT, "0 bytes");
  EXPECT_ERROR(weft_deregister(self->comm, memory), ERROR_ARGUMENT, "weft_register");
  EXPECT_OK(weft_mem_free(self->comm, memory));
  EXPECT_ERROR(weft_mem_free(self->comm, memory), ERROR_ARGUMENT, "given back");
  EXPECT_OK(self->device->backend->allocate_host(self->device, BYTES, &pinned));
  EXPECT_OK(weft_register(self->comm, pinned, BYTES));
  assert_false(sums_in_place(self, pinned, 1));
  EXPECT_OK(weft_deregister(self->comm, pinned));
  self->device->backend->release_host(self->device, pinned, BYTES);
}

static status sum_with_host_memory_on_rank_1(job_rank *self, void *context) {
  for (int round = 0; round < 2; round++) {
    weft_call call = sum_of(round && self->rank == 1 ? context : self->memory);
    uint64_t passes[2];
    TRY(copy_and_wait(self, &passes[0], control_of(self->comm->arenas.own)->next_pass, sizeof *passes));
    TRY((status)weft_run(self->comm, &call, self->stream));
    TRY(copy_and_wait(self, &passes[1], control_of(self->comm->arenas.own)->next_pass, sizeof *passes));
    REQUIRE_THAT((count_of_pass(passes[1]) == count_of_pass(passes[0]) + 1) == !round);
  }
  return OK;
}

static void a_team_on_several_gpus_stages_only_what_peer_access_does_not_cover(void **state) {
  (void)state;
  void *pinned;
  if (process_count()) skip();
  job *j = start_job(RANKS, (weft_comm_options){.scratch_bytes = SCRATCH_BYTES, .blocks = 2});
  device *d = j->at[1].device;
  if (d->index == j->at->device->index) skip();
  EXPECT_OK(job_reserve(j, BYTES));
  EXPECT_OK(d->backend->allocate_host(d, BYTES, &pinned));
  EXPECT_OK(job_each(j, sum_with_host_memory_on_rank_1, pinned));
  d->backend->release_host(d, pinned, BYTES);
}

static void a_graph_keeps_its_memory_until_it_is_destroyed(void **state) {
  (void)state;
  job_rank *self = start();
  void *memory = allocated(self, BYTES), *graph;
  weft_call call = sum_of(memory);
  EXPECT_OK(capture_calls(self, &call, 1, &graph));
  EXPECT_OK(weft_mem_free(self->comm, memory));
  for (uint32_t round = 0; round < 3; round++) {
    fill(self, memory, round);
    EXPECT_OK(self->device->backend->graph_launch(self->device, graph, self->stream));
    expect_sum(self, memory, round);
  }
  self->device->backend->graph_destroy(self->device, graph);
  for (int tries = 0; self->comm->registry.regions && tries < 1000; tries++) {
    sleep_ns(10000000);
    EXPECT_OK(weft_mem_free(self->comm, allocated(self, 1)));
  }
  assert_null(self->comm->registry.regions);
}

/* Returns whether a graph's call runs in place, and destroys the graph. An eager call in its life does not. */
static bool graph_sums_in_place(job_rank *self, void *memory) {
  void *graph;
  weft_call call = sum_of(memory);
  EXPECT_OK(capture_calls(self, &call, 1, &graph));
  assert_false(sums_in_place(self, memory, 1));

  uint64_t before = passes_so_far(self);
  fill(self, memory, 2);
  EXPECT_OK(self->device->backend->graph_launch(self->device, graph, self->stream));
  expect_sum(self, memory, 2);
  self->device->backend->graph_destroy(self->device, graph);
  return passes_so_far(self) == before + 1;
}

static void a_captured_call_registers_plain_buffers_for_the_life_of_its_graph(void **state) {
  (void)state;
  job_rank *self = start();
  foreign other = make_foreign(self);
  for (int round = 0; round < 3; round++) {
    foreign plain = make_foreign(self);
    assert_true(graph_sums_in_place(self, plain.memory));
    EXPECT_OK(job_meet(self));
    free_foreign(self, plain);
  }

  /* The driver lets go of a graph on a thread of its own, and the next eager call notices. */
  sleep_ns(300000000);
  assert_non_null(self->comm->registry.regions);
  assert_false(sums_in_place(self, other.memory, 3));
  assert_null(self->comm->registry.regions);
  free_foreign(self, other);
}

static void a_captured_call_is_staged_by_the_setting_or_on_memory_that_peers_cannot_map(void **state) {
  (void)state;
  job_rank *self = start();
  void *pinned;
  EXPECT_OK(self->device->backend->allocate_host(self->device, BYTES, &pinned));
  assert_false(graph_sums_in_place(self, pinned));
  self->device->backend->release_host(self->device, pinned, BYTES);

  setenv("WEFT_GRAPH_REGISTER", "0", 1);
  self = start();
  unsetenv("WEFT_GRAPH_REGISTER");
  foreign plain = make_foreign(self);
  assert_false(graph_sums_in_place(self, plain.memory));
  free_foreign(self, plain);
}

/* Each rank marks the first and the last bytes, and those on either side of 2^32. */
static void a_count_beyond_four_gibibytes_is_right(void **state) {
  (void)state;
  if (!process_count() || !test_setting("LARGE", 1)) skip();
  job_rank *self = start_job(RANKS, (weft_comm_options){0})->at;
  const size_t size = (UINT64_C(1) << 32) + 4099, places[] = {0, (UINT64_C(1) << 32) - 4, size - 8};
  for (int registered = 0; registered < 2; registered++) {
    char *memory = registered ? allocated(self, size) : NULL;
    if (!registered) EXPECT_OK(self->device->backend->allocate(self->device, size, (void **)&memory));
    uint64_t mark = UINT64_C(0x0807060504030201) * (self->rank + 1);
    for (size_t i = 0; i < COUNT_OF(places); i++)
      EXPECT_OK(copy_and_wait(self, memory + places[i], &mark, sizeof mark));
    weft_call call = {sizeof call, NULL, memory, memory, size, WEFT_U8, .collective = WEFT_ALLREDUCE};
    EXPECT_OK(weft_run(self->comm, &call, self->stream));
    for (size_t i = 0; i < COUNT_OF(places); i++) {
      EXPECT_OK(copy_and_wait(self, &mark, memory + places[i], sizeof mark));
      assert_int_equal(mark, UINT64_C(0x0807060504030201) * 10);
    }
    if (!registered) self->device->backend->release(self->device, memory, size);
  }
}

static void the_slices_of_an_allocation_share_one_mapping_until_the_last_is_deregistered(void **state) {
  (void)state;
  enum { SLICES = 8, SLICE_BYTES = 4096 };
  job_rank *self = start();
  foreign pool = make_foreign(self);
  char *memory = pool.memory;
  size_t mappings_before = arena_mappings();
  EXPECT_OK(job_meet(self));

  for (size_t slice = 1; slice <= SLICES; slice++)
    EXPECT_OK(weft_register(self->comm, memory + slice * SLICE_BYTES, SLICE_BYTES));
  EXPECT_OK(weft_register(self->comm, memory, BYTES));
  EXPECT_OK(job_meet(self));
  if (!on_gpu()) assert_int_equal(arena_mappings(), mappings_before + RANKS - 1);

  for (size_t slice = 1; slice <= SLICES; slice++) EXPECT_OK(weft_deregister(self->comm, memory + slice * SLICE_BYTES));
  EXPECT_OK(job_meet(self));
  assert_true(sums_in_place(self, memory, 1));

  EXPECT_OK(weft_deregister(self->comm, memory));
  for (int tries = 0; tries < 6000 && arena_mappings() > mappings_before; tries++) sleep_ns(10000000);
  assert_int_equal(arena_mappings(), mappings_before);
  EXPECT_OK(job_meet(self));
  free_foreign(self, pool);
}

/* A peer that has not yet seen the failure may still be copying from or to the memory. */
static void on_the_cpu_peers_keep_memory_that_is_freed_after_a_failure_until_they_end(void **state) {
  (void)state;
  enum { SETTLING_NS = 300000000 };
  if (on_gpu()) skip();

  const size_t mappings_at_start = arena_mappings();
  job_rank *self = start();
  const size_t mappings_before = arena_mappings();
  EXPECT_OK(job_meet(self));

  void *memory;
  EXPECT_OK(weft_mem_alloc(self->comm, BYTES, &memory));
  (void)job_meet(self); /* which another rank may abort as soon as all have come */
  weft_comm_abort(self->comm);
  EXPECT_OK(weft_mem_free(self->comm, memory));

  sleep_ns(SETTLING_NS);
  assert_int_equal(arena_mappings(), mappings_before + RANKS - 1);
  end_job(NULL);
  assert_int_equal(arena_mappings(), mappings_at_start);
}

TEST_SUITE(buffer) {
  const test_case cases[] = {
      TEST(ranks_may_change_their_buffers_on_any_call),
      TEST(a_broadcast_is_right_whichever_rank_has_a_plain_buffer),
      TEST(memory_that_comes_back_at_one_address_is_not_taken_for_the_old),
      TEST(a_rank_may_register_anew_while_the_others_wait_in_a_call),
      TEST(registering_changes_no_bit),
      TEST(the_slices_of_an_allocation_share_one_mapping_until_the_last_is_deregistered),
      TEST(on_the_cpu_peers_keep_memory_that_is_freed_after_a_failure_until_they_end),
      TEST(wrong_use_is_refused_and_other_memory_is_staged),
      TEST(a_team_on_several_gpus_stages_only_what_peer_access_does_not_cover),
      TEST(a_graph_keeps_its_memory_until_it_is_destroyed, .gpu_only = true),
      TEST(a_captured_call_registers_plain_buffers_for_the_life_of_its_graph, .gpu_only = true),
      TEST(a_captured_call_is_staged_by_the_setting_or_on_memory_that_peers_cannot_map, .gpu_only = true),
      TEST(a_count_beyond_four_gibibytes_is_right, .gpu_only = true),
  };
  return RUN_CASES(cases);
}
