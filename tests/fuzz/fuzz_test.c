/* Replays what the fuzzers have found, and the shipped files with bytes left out. */
#include <glob.h>
#include <string.h>

#include "tests/fuzz/targets.h"
#include "tests/support/cases.h"

static size_t replay(const fuzz_target *target, const char *pattern, size_t cuts) {
  glob_t found;
  if (glob(pattern, 0, NULL, &found) != 0) return 0;
  size_t count = found.gl_pathc;
  for (size_t i = 0; i < count; i++) {
    arena memory = {0};
    bytes whole;
    EXPECT_OK(file_read(&memory, found.gl_pathv[i], 1 << 20, &whole));
    for (size_t k = 0; k <= cuts; k++) {
      size_t from = k ? scramble(k) % whole.size : 0, length = min_u64(k % 4 ? k % 4 : k, whole.size - from);
      char *copy = arena_allocate(&memory, whole.size - length, 1);
      memcpy(mempcpy(copy, whole.at, from), whole.at + from + length, whole.size - from - length);
      target->feed((bytes){copy, whole.size - length});
    }
    arena_free(&memory);
  }
  globfree(&found);
  return count;
}

static void what_the_fuzzers_found_stays_mended(void **state) {
  (void)state;
  size_t files = 0;
  for (const fuzz_target *each = fuzz_targets; each < fuzz_targets + FUZZ_TARGETS; each++)
    files += replay(each, phrase_of("tests/fuzz/findings/%s/*", each->name).text, 0);
  assert_true(files > 0);
}

static void files_with_bytes_left_out_break_no_promise(void **state) {
  (void)state;
  static const char *const patterns[] = {"plans/*.xml", "plans/*.json", "plans/[lm]*/*.[248].json",
                                         "plans/topologies/*", "tests/compat/tuning.json"};
  for (size_t i = 0; i < COUNT_OF(patterns); i++) assert_true(replay(&fuzz_targets[i], patterns[i], 100) > 0);
}

TEST_SUITE(fuzz) {
  const test_case cases[] = {
      TEST(what_the_fuzzers_found_stays_mended),
      TEST(files_with_bytes_left_out_break_no_promise),
  };
  fuzz_prepare();
  return RUN_CASES(cases);
}
