/* Seeded random groups of collectives leave every byte of memory as the same calls do one by one. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/suite.h"

enum { RANKS = SHIPPED_RANKS, MEMORY_BYTES = 1 << 21, MAX_CALLS = 2048 };

typedef struct {
  uint64_t seed;
  uint32_t calls;
  bool overlaps; /* all calls have their buffers in one slot of the memory, where otherwise each has its own */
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

static status run_both_ways(job_rank *self, const random_group *group, workspace *room) {
  uint64_t state = group->seed;
  for (uint32_t i = 0; i < group->calls; i++)
    room->calls[i] = draw_call(&state, group, self, self->memory + (group->overlaps ? 0 : i * slot_bytes(group)));
  fill(room->start, group, self->rank);

  TRY(copy_and_wait(self, self->memory, room->start, MEMORY_BYTES));
  TRY(job_meet(self));
  for (uint32_t i = 0; i < group->calls; i++) TRY((status)weft_run(self->comm, &room->calls[i], self->stream));
  TRY(copy_and_wait(self, room->alone, self->memory, MEMORY_BYTES));

  TRY(copy_and_wait(self, self->memory, room->start, MEMORY_BYTES));
  TRY(job_meet(self));
  TRY((status)weft_run_group(self->comm, room->calls, group->calls, self->stream));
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

static void try_random_groups(int blocks, bool overlaps) {
  job *ranks = start_job(RANKS, (weft_comm_options){.blocks = blocks});
  for (uint64_t seed = 0; seed < test_setting("PLANS", 20); seed++)
    expect_same_memory(ranks, (random_group){.seed = seed, .calls = 2 + scramble(seed) % 30, .overlaps = overlaps});
}

static void independent_calls_give_the_bytes_that_they_do_one_by_one(void **state) {
  (void)state;
  try_random_groups(2, false);
}

static void on_one_block_calls_that_overlap_keep_their_order(void **state) {
  (void)state;
  try_random_groups(1, true);
}

static void a_group_may_have_2048_calls(void **state) {
  (void)state;
  expect_same_memory(start_job(RANKS, (weft_comm_options){.blocks = 2}), (random_group){.seed = 1, .calls = MAX_CALLS});
}

TEST_SUITE(group) {
  const test_case cases[] = {
      TEST(independent_calls_give_the_bytes_that_they_do_one_by_one),
      TEST(on_one_block_calls_that_overlap_keep_their_order),
      TEST(a_group_may_have_2048_calls),
  };
  return RUN_CASES(cases);
}
