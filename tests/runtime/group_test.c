/* Seeded random groups of collectives leave every byte of memory as the same calls do one by one. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/suite.h"

enum { RANKS = SHIPPED_RANKS, MEMORY_BYTES = 1 << 21, MAX_CALLS = 2048 };

/* Where the calls of a group have their buffers. */
typedef enum {
  OWN_SLOTS,    /* each in a slot of the memory of its own */
  ONE_SLOT,     /* all in the same slot */
  FEW_SLOTS,    /* in slots that some of them share, alike on all ranks */
  SLOTS_BY_RANK /* likewise, but differently on each rank */
} buffer_layout;

typedef struct {
  uint64_t seed;
  uint32_t calls;
  buffer_layout layout;
  bool is_cut_by_rank; /* each rank makes the calls in groups of its own choice */
  bool is_captured;
} random_group;

static size_t slot_bytes(const random_group *group) {
  return MEMORY_BYTES / largest_power_of_two(2 * group->calls - 1);
}

static uint64_t draw(uint64_t *state, uint64_t bound) {
  *state = hash_next(*state, 0);
  return *state % bound;
}

/* A place for a buffer in some room, aligned as a rule to a vector and otherwise only to an element. */
static char *draw_place(uint64_t *state, char *room, size_t spare_bytes, uint32_t element_bytes) {
  size_t unit = draw(state, 4) ? VECTOR_BYTES : element_bytes;
  return room + draw(state, spare_bytes + 1) / unit * unit;
}

/* Any bytes are integers, so a group of an even seed mixes their types. One of an odd seed averages bf16, which rounds.
 * It has no other type, so that no NaN arises, whose payload may differ. */
static weft_call draw_call(uint64_t *state, const random_group *group, const job_rank *self, char *slot) {
  static const weft_op ops[] = {WEFT_SUM, WEFT_SUM, WEFT_AVG, WEFT_MAX};
  weft_call call = {.size = sizeof call};
  call.collective = (weft_collective)(WEFT_ALLREDUCE + draw(state, WEFT_SCATTER));
  call.root = (int)draw(state, RANKS);
  call.type = group->seed % 2 ? WEFT_BF16 : (weft_type)draw(state, WEFT_U64 + 1);
  call.op = group->seed % 2 ? WEFT_AVG : ops[draw(state, COUNT_OF(ops))];

  uint32_t element_bytes = type_bytes(call.type);
  size_t half_bytes = slot_bytes(group) / 2;
  call.count = draw(state, (half_bytes / RANKS >> draw(state, 6)) / element_bytes + 1);

  const collective_shape *shape = &collectives[call.collective];
  size_t segment_bytes = call.count * element_bytes;
  size_t spare_bytes = half_bytes - RANKS * segment_bytes;
  size_t half = draw(state, 2);
  char *input = draw_place(state, slot + half * half_bytes, spare_bytes, element_bytes);
  char *output = draw_place(state, slot + (1 - half) * half_bytes, spare_bytes, element_bytes);

  if (draw(state, 2)) {
    size_t own_share = self->rank * segment_bytes;
    output = input + (shape->wide_input && !shape->wide_output ? own_share : 0);
    input += shape->wide_output && !shape->wide_input ? own_share : 0;
  }
  call.input = input;
  call.output = output;
  return call;
}

/* As bf16, the bytes are numbers from 1 to 2, whose averages stay finite. */
static void fill(uint16_t *words, const random_group *group, uint32_t rank) {
  enum { BF16_ONE = 0x3f80, BF16_MANTISSAS = 0x80 };
  uint64_t state = hash_next(group->seed, rank);
  for (size_t i = 0; i < MEMORY_BYTES / sizeof *words; i++)
    words[i] = (uint16_t)(group->seed % 2 ? BF16_ONE + draw(&state, BF16_MANTISSAS) : draw(&state, UINT16_MAX));
}

typedef struct {
  weft_call calls[MAX_CALLS];
  uint16_t start[MEMORY_BYTES / 2];
  char alone[MEMORY_BYTES], grouped[MEMORY_BYTES];
} workspace;

static size_t slot_of_call(const random_group *group, uint32_t rank, uint32_t call) {
  if (group->layout == OWN_SLOTS) return call;
  if (group->layout == ONE_SLOT) return 0;
  return hash_next(hash_next(group->seed, group->layout == SLOTS_BY_RANK ? rank : 0), call) % group->calls;
}

/* A rank with an even number takes the same cuts as every other such rank, so some of the groups agree. */
static status run_in_pieces(job_rank *self, const random_group *group, const weft_call *calls) {
  uint64_t state = hash_next(group->seed, self->rank % 2 ? self->rank : 0);
  for (size_t done = 0; done < group->calls;) {
    size_t count = min_u64(1 + draw(&state, 3), group->calls - done);
    TRY((status)weft_run_group(self->comm, calls + done, count, self->stream));
    done += count;
  }
  return OK;
}

static status run_grouped(job_rank *self, const random_group *group, const weft_call *calls) {
  if (group->is_cut_by_rank) return run_in_pieces(self, group, calls);
  if (!group->is_captured) return (status)weft_run_group(self->comm, calls, group->calls, self->stream);

  void *graph;
  TRY(capture_calls(self, calls, group->calls, &graph));
  TRY(job_meet(self));
  TRY(self->device->backend->graph_launch(self->device, graph, self->stream));
  TRY(job_finish_calls(self));
  TRY(job_meet(self));
  self->device->backend->graph_destroy(self->device, graph);
  return OK;
}

static status run_both_ways(job_rank *self, const random_group *group, workspace *room) {
  uint64_t state = group->seed;
  for (uint32_t i = 0; i < group->calls; i++)
    room->calls[i] =
        draw_call(&state, group, self, self->memory + slot_of_call(group, self->rank, i) * slot_bytes(group));
  fill(room->start, group, self->rank);

  TRY(copy_and_wait(self, self->memory, room->start, MEMORY_BYTES));
  TRY(job_meet(self));
  for (uint32_t i = 0; i < group->calls; i++) TRY((status)weft_run(self->comm, &room->calls[i], self->stream));
  TRY(copy_and_wait(self, room->alone, self->memory, MEMORY_BYTES));

  TRY(copy_and_wait(self, self->memory, room->start, MEMORY_BYTES));
  TRY(job_meet(self));
  TRY(run_grouped(self, group, room->calls));
  TRY(copy_and_wait(self, room->grouped, self->memory, MEMORY_BYTES));

  REQUIRE_THAT(memcmp(room->alone, room->grouped, MEMORY_BYTES) == 0);
  REQUIRE_THAT(group->calls < RANKS * RANKS || memcmp(room->alone, room->start, MEMORY_BYTES) != 0);
  return OK;
}

static status compare_on_rank(job_rank *self, void *context) {
  workspace *room = malloc(sizeof *room);
  status result = room ? run_both_ways(self, context, room) : ERROR_MEMORY;
  free(room);
  return result;
}

static void expect_same_memory(job *ranks, random_group group) {
  job_register(ranks, group.seed / 2 % 2);
  EXPECT_OK(job_reserve(ranks, MEMORY_BYTES));
  if (job_each(ranks, compare_on_rank, &group) != OK) fail_msg("seed %u: %s", (unsigned)group.seed, error_message());
}

static void try_random_groups(weft_comm_options options, random_group group) {
  job *ranks = start_job(RANKS, options);
  for (group.seed = 0; group.seed < test_setting("PLANS", 20); group.seed++) {
    group.calls = 2 + scramble(group.seed) % 30;
    expect_same_memory(ranks, group);
  }
}

static void independent_calls_give_the_bytes_that_they_do_one_by_one(void **state) {
  (void)state;
  try_random_groups((weft_comm_options){.blocks = 2}, (random_group){0});
}

static void a_group_that_does_not_fit_the_arena_takes_several_passes(void **state) {
  (void)state;
  try_random_groups((weft_comm_options){.blocks = 5, .scratch_bytes = 256 << 10}, (random_group){0});
}

static void a_captured_group_gives_the_same_bytes(void **state) {
  (void)state;
  try_random_groups((weft_comm_options){.blocks = 4}, (random_group){.layout = FEW_SLOTS, .is_captured = true});
}

static void on_one_block_calls_that_overlap_keep_their_order(void **state) {
  (void)state;
  try_random_groups((weft_comm_options){.blocks = 1}, (random_group){.layout = ONE_SLOT});
}

static void on_several_blocks_calls_that_overlap_keep_their_order(void **state) {
  (void)state;
  for (buffer_layout layout = ONE_SLOT; layout <= SLOTS_BY_RANK; layout++)
    try_random_groups((weft_comm_options){.blocks = 3}, (random_group){.layout = layout});
}

static void ranks_may_group_the_same_calls_differently(void **state) {
  (void)state;
  try_random_groups((weft_comm_options){.blocks = 2}, (random_group){.is_cut_by_rank = true});
}

static status load_next_pass(job_rank *self, uint64_t *pass) {
  return copy_and_wait(self, pass, control_of(self->comm->arenas.own)->next_pass, sizeof *pass);
}

/* Every collective of two types and sizes. `context` is the index of a call that repeats the first, or NONE. */
static status count_passes(job_rank *self, void *context) {
  enum { CALLS = 4 * WEFT_SCATTER, SLOT_BYTES = MEMORY_BYTES / CALLS / LINE_BYTES * LINE_BYTES };
  const uint32_t repeating = *(const uint32_t *)context;
  weft_call calls[CALLS];
  for (size_t i = 0; i < CALLS; i++) {
    char *slot = self->memory + i * SLOT_BYTES;
    calls[i] = (weft_call){sizeof *calls,
                           NULL,
                           slot,
                           slot + SLOT_BYTES / 2,
                           .count = i / 2 % 2 ? 2001 : 3,
                           .type = i % 2 ? WEFT_I32 : WEFT_U8,
                           .collective = (weft_collective)(WEFT_ALLREDUCE + i / 4)};
  }
  if (repeating != NONE) calls[repeating] = calls[0];

  uint64_t before, after;
  TRY(load_next_pass(self, &before));
  TRY(job_meet(self));
  TRY((status)weft_run_group(self->comm, calls, CALLS, self->stream));
  TRY(load_next_pass(self, &after));
  REQUIRE_THAT(count_of_pass(after) - count_of_pass(before) == (repeating == NONE ? 1 : 2));
  REQUIRE_THAT(comm_last_launch_blocks(self->comm) == self->comm->blocks);
  return OK;
}

static void independent_calls_share_one_pass_and_all_blocks(void **state) {
  (void)state;
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 4});
  EXPECT_OK(job_reserve(ranks, MEMORY_BYTES));
  EXPECT_OK(job_each(ranks, count_passes, &(uint32_t){NONE}));
  EXPECT_OK(job_each(ranks, count_passes, &(uint32_t){9}));
}

/* Allreduces of ones, which together are four times as long as the scratch. `context` is the rank that makes the last
 * of them out of place, or NONE. */
static status sum_large_group(job_rank *self, void *context) {
  enum { CALLS = 8, CALL_BYTES = MEMORY_BYTES / 2 / CALLS };
  const uint32_t odd_rank = *(const uint32_t *)context;
  weft_call calls[CALLS];
  for (size_t i = 0; i < CALLS; i++) {
    char *buffer = self->memory + i * CALL_BYTES;
    calls[i] = (weft_call){sizeof *calls, NULL, buffer, buffer, CALL_BYTES, WEFT_U8, .collective = WEFT_ALLREDUCE};
  }
  if (self->rank == odd_rank) calls[CALLS - 1].input = self->memory + MEMORY_BYTES / 2;

  uint64_t before, after;
  memset(self->mirror, 1, MEMORY_BYTES);
  TRY(copy_and_wait(self, self->memory, self->mirror, MEMORY_BYTES));
  TRY(load_next_pass(self, &before));
  TRY(job_meet(self));
  TRY((status)weft_run_group(self->comm, calls, CALLS, self->stream));
  TRY(load_next_pass(self, &after));

  TRY(copy_and_wait(self, self->mirror, self->memory, MEMORY_BYTES));
  for (size_t i = 0; i < MEMORY_BYTES; i++) REQUIRE_THAT(self->mirror[i] == (i < MEMORY_BYTES / 2 ? RANKS : 1));

  bool is_direct = peer_table_all_can(self->comm->peers, PAIR_MAPS_REGISTERED) && odd_rank == NONE;
  bool is_reachable = self->registered || peer_table_all_can(self->comm->peers, PAIR_MAPS_ANY_BUFFER);
  TRY(comm_agree(self->comm, &is_reachable));
  REQUIRE_THAT((count_of_pass(after) - count_of_pass(before) == 1) == (is_direct && is_reachable));
  return OK;
}

static void a_large_group_takes_one_pass_if_all_ranks_offer_its_buffers_alike(void **state) {
  (void)state;
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 4, .scratch_bytes = 256 << 10, .protocol = "bulk"});
  for (uint32_t every = 0; every <= 2; every++) {
    job_register(ranks, every);
    EXPECT_OK(job_reserve(ranks, MEMORY_BYTES));
    EXPECT_OK(job_each(ranks, sum_large_group, &(uint32_t){NONE}));
    EXPECT_OK(job_each(ranks, sum_large_group, &(uint32_t){1}));
  }
}

/* A block's share of each call is longer than the unit to which those of long staged calls are rounded. */
static status count_passes_of_long_members(job_rank *self, void *context) {
  enum { CALLS = 2 };
  const size_t call_bytes = *(const size_t *)context / CALLS;
  weft_call calls[CALLS];
  for (size_t i = 0; i < CALLS; i++) {
    char *buffer = self->memory + i * call_bytes;
    calls[i] = (weft_call){sizeof *calls, NULL, buffer, buffer, call_bytes, WEFT_U8, .collective = WEFT_ALLREDUCE};
  }

  uint64_t before, after;
  TRY(load_next_pass(self, &before));
  TRY(job_meet(self));
  TRY((status)weft_run_group(self->comm, calls, CALLS, self->stream));
  TRY(load_next_pass(self, &after));
  REQUIRE_THAT(self->comm->proxy || count_of_pass(after) - count_of_pass(before) == 1);
  return OK;
}

static void long_members_stay_in_one_pass(void **state) {
  (void)state;
  size_t bytes = (size_t)RANKS * 300 << 10;
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 2});
  job_register(ranks, 1);
  EXPECT_OK(job_reserve(ranks, bytes));
  EXPECT_OK(job_each(ranks, count_passes_of_long_members, &bytes));
}

/* Each rank sums ones, and sends the sum to the next. */
static status send_a_result(job_rank *self, void *context) {
  enum { BYTES = MEMORY_BYTES / 2 };
  workspace *room = context;
  char *sum = self->memory, *received = self->memory + BYTES;
  const weft_call calls[] = {
      {sizeof *calls, NULL, sum, sum, BYTES, WEFT_U8, .collective = WEFT_ALLREDUCE},
      {sizeof *calls, NULL, sum, NULL, BYTES, WEFT_U8, .collective = WEFT_SEND, .peer = (int)(self->rank + 1) % RANKS},
      {sizeof *calls, NULL, NULL, received, BYTES, WEFT_U8, .collective = WEFT_RECEIVE,
       .peer = (int)(self->rank + RANKS - 1) % RANKS}};

  TRY(copy_and_wait(self, sum, room->start, BYTES));
  TRY(job_meet(self));
  TRY((status)weft_run_group(self->comm, calls, COUNT_OF(calls), self->stream));
  TRY(copy_and_wait(self, self->mirror, received, BYTES));
  REQUIRE_THAT(memcmp(self->mirror, room->alone, BYTES) == 0);
  return OK;
}

static void a_send_of_a_result_waits_for_its_collective(void **state) {
  (void)state;
  static workspace room;
  memset(room.start, 1, MEMORY_BYTES);
  memset(room.alone, RANKS, MEMORY_BYTES);

  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 4});
  EXPECT_OK(job_reserve(ranks, MEMORY_BYTES));
  for (int round = 0; round < 5; round++) EXPECT_OK(job_each(ranks, send_a_result, &room));
}

static void a_share_that_is_moved_at_the_end_cannot_be_used_in_its_group(void **state) {
  (void)state;
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = 2});
  EXPECT_OK(job_reserve(ranks, MEMORY_BYTES));
  job_rank *last = &ranks->at[ranks->local_ranks - 1];
  if (last->rank == 0) return; /* its share is at the start already */

  const weft_call calls[] = {
      {sizeof *calls, NULL, last->memory, last->memory, 8, WEFT_U8, .collective = WEFT_REDUCESCATTER},
      {sizeof *calls, NULL, last->memory, last->memory, 8, WEFT_U8, .collective = WEFT_ALLREDUCE}};
  EXPECT_ERROR(weft_run_group(last->comm, calls, COUNT_OF(calls), last->stream), ERROR_ARGUMENT, "end of its group");
}

static void a_group_may_have_2048_calls(void **state) {
  (void)state;
  expect_same_memory(start_job(RANKS, (weft_comm_options){.blocks = 2}), (random_group){.seed = 1, .calls = MAX_CALLS});
}

TEST_SUITE(group) {
  const test_case cases[] = {
      TEST(independent_calls_give_the_bytes_that_they_do_one_by_one),
      TEST(on_one_block_calls_that_overlap_keep_their_order),
      TEST(on_several_blocks_calls_that_overlap_keep_their_order),
      TEST(a_group_that_does_not_fit_the_arena_takes_several_passes),
      TEST(a_captured_group_gives_the_same_bytes, .gpu_only = true),
      TEST(ranks_may_group_the_same_calls_differently),
      TEST(independent_calls_share_one_pass_and_all_blocks),
      TEST(long_members_stay_in_one_pass),
      TEST(a_large_group_takes_one_pass_if_all_ranks_offer_its_buffers_alike),
      TEST(a_send_of_a_result_waits_for_its_collective),
      TEST(a_share_that_is_moved_at_the_end_cannot_be_used_in_its_group),
      TEST(a_group_may_have_2048_calls),
  };
  return RUN_CASES(cases);
}
