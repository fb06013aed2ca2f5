/* Moves of plain data on the CPU, across the ends of tiles and pieces, against a loop over their bytes. */
#include "kernels/cpu/move.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/cases.h"

enum { MAX_SOURCES = 3, MAX_DESTINATIONS = 3, GUARD_BYTES = 64 };

/* An end is whole, a little short, or much shorter than the move. */
static uint64_t draw_valid(uint64_t bytes, uint64_t seed) {
  const uint64_t choices[] = {bytes, bytes, bytes - 1 - seed / 4 % VECTOR_BYTES, seed / 4 % bytes};
  return choices[seed % COUNT_OF(choices)];
}

static char *random_buffer(uint64_t bytes, uint64_t seed) {
  char *buffer = malloc(bytes);
  for (uint64_t i = 0; i < bytes; i++) buffer[i] = (char)scramble(seed + i);
  return buffer;
}

/* What a destination and its guard are to hold after the move. */
static char *expected_in(const move *work, const move_operand *destination) {
  char *expected = malloc(work->bytes + GUARD_BYTES);
  memcpy(expected, destination->at, work->bytes + GUARD_BYTES);

  for (uint64_t i = 0; i < destination->valid; i++) {
    unsigned char sum = 0;
    for (const move_operand *source = work->ends; source < work->ends + work->sources; source++)
      if (i < source->valid) sum += (unsigned char)source->at[i];
    expected[i] = (char)sum;
  }
  return expected;
}

/* In every other move, one destination is the first source. */
static void check_move(const arithmetic *math, uint32_t sources, uint32_t destinations, uint64_t bytes, uint64_t seed) {
  move_operand ends[MAX_SOURCES + MAX_DESTINATIONS];
  char *buffers[MAX_SOURCES + MAX_DESTINATIONS], *expected[MAX_DESTINATIONS];
  for (uint32_t i = 0; i < sources + destinations; i++) {
    const uint64_t own_seed = scramble(hash_next(seed, i));
    buffers[i] = random_buffer(bytes + GUARD_BYTES, own_seed);
    ends[i] = (move_operand){.at = buffers[i], .valid = draw_valid(bytes, own_seed)};
  }
  if (seed % 2) ends[sources + seed / 2 % destinations] = ends[0];

  const move work = {.ends = ends, .sources = sources, .destinations = destinations, .bytes = bytes, .type = TYPE_U8};
  for (uint32_t i = 0; i < destinations; i++) expected[i] = expected_in(&work, &ends[sources + i]);
  assert_true(cpu_move(math, &work, NULL));

  for (uint32_t i = 0; i < destinations; i++) {
    if (memcmp(ends[sources + i].at, expected[i], bytes + GUARD_BYTES) != 0)
      fail_msg("destination %u of %u is wrong, from %u sources of %zu bytes", i, destinations, sources, (size_t)bytes);
    free(expected[i]);
  }
  for (uint32_t i = 0; i < sources + destinations; i++) free(buffers[i]);
}

static void every_destination_gets_the_sum_as_far_as_it_reaches(void **state) {
  (void)state;
  enum { DRAWS = 8 };
  static const uint64_t lengths[] = {VECTOR_BYTES, 4096, 4096 + VECTOR_BYTES, 256 << 10, (520 << 10) + VECTOR_BYTES};
  const arithmetic *math;
  EXPECT_OK(arithmetic_choose("auto", &math));

  uint64_t moves = 0;
  for (uint32_t sources = 1; sources <= MAX_SOURCES; sources++)
    for (uint32_t destinations = 1; destinations <= MAX_DESTINATIONS; destinations++)
      for (uint32_t i = 0; i < DRAWS * COUNT_OF(lengths); i++)
        check_move(math, sources, destinations, lengths[i / DRAWS], scramble(++moves));
}

TEST_SUITE(move) {
  const test_case cases[] = {
      TEST(every_destination_gets_the_sum_as_far_as_it_reaches),
  };
  return RUN_CASES(cases);
}
