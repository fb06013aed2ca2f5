/* Each clause of the proof that a copy into an outbox is needless, with code that keeps it and code that breaks it. */
#include "compiler-tools/zero_copy.h"
#include "tests/interpreter/assembler.h"
#include "tests/support/cases.h"

#define COPY "move 0:i[0] -> 0:s[0] "
#define SEND "send 0:s[0] -> 1:s[1] notify 1:f[0] "
#define DRAIN "drain 1:f[0] "
#define RECEIVER "wait 0:f[0]"

/* Lists a lane's instructions after its credits, in the assembler's words. It also checks their layout. */
static void describe_lane(const code_word *lane_start, assembly_text *text) {
  for (const code_word *at = next_instruction(lane_start); at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    assert_int_equal((at - lane_start) / WINDOW_WORDS, (next_instruction(at) - 1 - lane_start) / WINDOW_WORDS);
    if (at->op.opcode == OPCODE_SKIP) {
      assert_int_equal((next_instruction(at) - lane_start) % WINDOW_WORDS, 0);
      continue;
    }

    append(text, "%s ", opcode_mnemonic(at->op.opcode));
    for (uint32_t i = 0; i < at->op.operands; i++) {
      const bytecode_operand named = first_operand(at)[i].operand;
      assert_int_equal(named.back, first_operand(at) + i - at);
      if (moves_data(at->op) && i == at->op.sources) append(text, "-> ");
      append(text, "%u:%c[%u] ", named.rank, "iospfc"[named.space - SPACE_INPUT], named.segment + named.chunk);
    }
  }
}

/* `expected` is the first lane of rank 0 in its zero-copy form, or NULL if it is to have none. */
static void expect_form(const char *expected, program code) {
  zero_copy_form form;
  assembly_text found = {0};
  EXPECT_OK(zero_copy_derive(&code.memory, &code, 0, &form));
  if (form.code) describe_lane(form.code, &found);
  arena_free(&code.memory);

  assert_int_equal(form.code != NULL, expected != NULL);
  if (expected) assert_string_equal(found.text, expected);
}

/* These take the texts of the ranks, and then any other fields of an assembly. */
#define BECOMES(expected, ...) expect_form(expected, assemble((assembly){__VA_ARGS__}))
#define STAYS(...) expect_form(NULL, assemble((assembly){__VA_ARGS__}))

static void a_send_takes_the_source_of_the_copy_before_it(void **state) {
  (void)state;
  BECOMES("send 0:i[0] -> 1:s[1] notify 1:f[0] " DRAIN, .ranks = {COPY SEND DRAIN, RECEIVER});
  BECOMES("send 0:o[2] -> 1:s[1] notify 1:f[0] send 0:o[2] -> 1:s[2] notify 1:f[1] " DRAIN,
          .ranks = {"move 0:o[2] -> 0:s[0] " SEND "send 0:s[0] -> 1:s[2] notify 1:f[1] " DRAIN, RECEIVER " 0:f[1]"});
}

static void the_other_destinations_of_the_copy_stay(void **state) {
  (void)state;
  BECOMES("move 0:i[0] -> 0:o[0] 0:s[1] send 0:i[0] -> 1:s[1] notify 1:f[0] " DRAIN,
          .ranks = {"move 0:i[0] -> 0:o[0] 0:s[0] 0:s[1] " SEND DRAIN, RECEIVER});
}

static void only_a_copy_of_one_whole_user_chunk_is_left_out(void **state) {
  (void)state;
  STAYS(.ranks = {"move 0:i[0] 0:i[1] -> 0:s[0] " SEND DRAIN, RECEIVER});
  STAYS(.ranks = {"move 0:s[2] -> 0:s[0] " SEND DRAIN, RECEIVER});
  STAYS(.ranks = {"move 1:i[0] -> 0:s[0] " SEND DRAIN, RECEIVER});
  STAYS(.ranks = {"move 0:i[0] shadow -> 0:s[0] " SEND DRAIN, RECEIVER});
  STAYS(.ranks = {"move chunks=2 0:i[0] -> 0:s[0] " SEND DRAIN, RECEIVER}, .segment_chunks = 2);
  STAYS(.ranks = {COPY SEND DRAIN, RECEIVER}, .chunk_cells = 2);
}

static void a_chunk_that_any_lane_writes_is_staged(void **state) {
  (void)state;
  STAYS(.ranks = {COPY SEND "move 0:s[2] -> 0:i[0] " DRAIN, RECEIVER});
  STAYS(.ranks = {COPY SEND DRAIN "lane move 0:s[2] -> 0:i[0]", RECEIVER});
  STAYS(.ranks = {COPY SEND DRAIN, RECEIVER, "move 2:i[0] -> 0:i[0]"}, .rank_count = 3);
  BECOMES("send 0:i[0] -> 1:s[1] notify 1:f[0] " DRAIN, .ranks = {COPY SEND DRAIN, RECEIVER, "move 0:i[0] -> 2:i[0]"},
          .rank_count = 3);
  STAYS(.ranks = {"move 0:i[1] -> 0:s[0] " SEND DRAIN "move chunks=2 0:s[2] -> 0:i[0]", RECEIVER}, .segment_chunks = 2);
  BECOMES("send 0:i[0] -> 1:s[1] notify 1:f[0] " DRAIN,
          .ranks = {COPY SEND DRAIN "lane move 0:s[2] -> 0:i[1] 0:o[0]", RECEIVER});
}

static void an_outbox_that_has_another_use_stays(void **state) {
  (void)state;
  STAYS(.ranks = {COPY SEND DRAIN "lane move 0:s[0] -> 0:o[0]", RECEIVER});
  STAYS(.ranks = {COPY "send chunks=2 0:s[0] -> 1:s[1] notify 1:f[0] " DRAIN, RECEIVER});
  STAYS(.ranks = {COPY "wait 1:f[0] " SEND DRAIN, "signal 0:f[0] " RECEIVER});
}

static void a_send_that_its_lane_does_not_drain_is_staged(void **state) {
  (void)state;
  STAYS(.ranks = {COPY SEND, RECEIVER});
  STAYS(.ranks = {DRAIN COPY SEND, RECEIVER});
  STAYS(.ranks = {COPY SEND "lane " DRAIN, RECEIVER});
}

/* The lengths put the end of the first window at every word of the instructions around it. */
static void a_long_lane_is_cut_into_windows_anew(void **state) {
  (void)state;
  for (uint32_t destinations = 485; destinations < MAX_OPERANDS; destinations++) {
    assembly_text wide = {0}, source = {0}, expected = {0};
    append(&wide, "move 0:s[1] -> ");
    for (uint32_t i = 0; i < destinations; i++) append(&wide, "0:s[%u] ", 2 + i);

    const char *rest = "move 0:i[1] -> 0:o[1] " DRAIN "move 0:i[2] -> 0:o[2] move 0:i[3] -> 0:o[3] ";
    append(&source, "%s" COPY "skip " SEND "%s", wide.text, rest);
    append(&expected, "%ssend 0:i[0] -> 1:s[1] notify 1:f[0] %s", wide.text, rest);
    BECOMES(expected.text, .ranks = {source.text, RECEIVER});
  }
}

TEST_SUITE(zero_copy) {
  const test_case cases[] = {
      TEST(a_send_takes_the_source_of_the_copy_before_it),
      TEST(the_other_destinations_of_the_copy_stay),
      TEST(only_a_copy_of_one_whole_user_chunk_is_left_out),
      TEST(a_chunk_that_any_lane_writes_is_staged),
      TEST(an_outbox_that_has_another_use_stays),
      TEST(a_send_that_its_lane_does_not_drain_is_staged),
      TEST(a_long_lane_is_cut_into_windows_anew),
  };
  return RUN_CASES(cases);
}
