/* The opcode table, the disassembler and the checker, on a program that has every opcode. */
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/compile.h"
#include "interpreter/isa/checker.h"
#include "interpreter/isa/disassembler.h"
#include "tests/interpreter/assembler.h"
#include "tests/support/cases.h"

/* The instructions of rank 0's first lane, in order. */
enum { CREDIT, SUM, PARTIAL, PACKETS, SIGNAL, SEND, NOTIFY, DRAIN, SKIP, WAIT, END };

static program example(void) {
  return assemble((assembly){.ranks = {"move chunks=2 0:i[2] 1:i[2] -> 0:o[0] shadow 0:s[2] "
                                       "move partial 0:i[0] -> 0:s[0] "
                                       "move 0:p[0] -> 1:p[1] "
                                       "signal 1:f[0] 0:f[1] "
                                       "send 0:s[0] -> 2:s[1] "
                                       "notify 2:f[0] "
                                       "drain 2:f[0] "
                                       "skip "
                                       "wait 1:f[0] 0:f[1] "
                                       "lane wait 1:f[0]",
                                       "wait 0:f[0] signal 0:f[0]", "wait 0:f[0]"},
                             .rank_count = 3,
                             .segment_chunks = 2,
                             .chunk_cells = 2});
}

/* The program that a test is changing. */
static program code;

static code_word *word_of(uint32_t rank, uint32_t instruction_index) {
  code_word *at = code.ranks[rank].code;
  for (uint32_t i = 0; i < instruction_index; i++) at += next_instruction(at) - at;
  return at;
}

static instruction *op(uint32_t index) { return &word_of(0, index)->op; }

static bytecode_operand *operand_at(uint32_t index, uint32_t position) {
  code_word *at = word_of(0, index);
  return &at[first_operand(at) - at + position].operand;
}

static code_word *second_lane(void) { return code.ranks[0].code + code.ranks[0].lane_words; }

static void expect_fault(const char *words) {
  const code_bounds bounds = program_bounds(&code);
  status result = check_bytecode(code.ranks, &bounds);
  arena_free(&code.memory);
  EXPECT_ERROR(result, ERROR_INTERNAL, words);
}

/* Makes one change to the example, which passes the checker as it stands. */
#define EXPECT_FAULT(change, words)                                                                                    \
  do {                                                                                                                 \
    code = example();                                                                                                  \
    (change);                                                                                                          \
    expect_fault(words);                                                                                               \
  } while (0)

static void opcodes_keep_their_values_and_mnemonics(void **state) {
  (void)state;
  static const char *const mnemonics[] = {"end", "credit", "move", "signal", "wait", "send", "notify", "drain", "skip"};
  for (uint32_t i = 0; i < COUNT_OF(mnemonics); i++) assert_string_equal(opcode_mnemonic(i), mnemonics[i]);
  assert_string_equal(opcode_mnemonic((opcode)OPCODE_COUNT), "unknown");
}

static void the_predicates_follow_the_table(void **state) {
  (void)state;
  for (uint32_t i = 0; i < OPCODE_COUNT; i++) {
    const opcode_row *row = &opcode_rows[i];
    assert_int_equal(opcode_waits(i), (row->traits & TRAIT_WAITS) != 0);
    assert_int_equal(opcode_needs_proxy(i), (row->traits & TRAIT_NEEDS_PROXY) != 0);
    assert_int_equal(moves_data((instruction){.opcode = i}), row->operands == OPERANDS_DATA);
  }
}

static const char *operands_in_words(operand_kind kind) {
  switch (kind) {
  case OPERANDS_NONE: return "none";
  case OPERANDS_CREDITS:
  case OPERANDS_PEERS: return "ranks";
  case OPERANDS_DATA: return "sources, destinations";
  case OPERANDS_FLAGS: return "flags";
  case OPERANDS_PADDING: return "zeros";
  }
  return NULL;
}

static void the_manual_has_the_table_of_opcodes(void **state) {
  (void)state;
  assembly_text table = {0};
  append(&table, "---|\n");
  for (uint32_t i = 0; i < OPCODE_COUNT; i++) {
    const opcode_row *row = &opcode_rows[i];
    append(&table, "| %u | `%s` | %s | %s | %s | %s |\n", i, row->mnemonic, operands_in_words(row->operands),
           opcode_waits(i) ? "yes" : "no", opcode_needs_proxy(i) ? "yes" : "no", row->meaning);
  }
  append(&table, "\n");

  arena memory = {0};
  bytes manual;
  EXPECT_OK(file_read(&memory, "docs/bytecode.md", SIZE_MAX / 2, &manual));
  const bool has_table = memmem(manual.at, manual.size, table.text, table.length) != NULL;
  arena_free(&memory);
  if (!has_table) fail_msg("docs/bytecode.md should have these rows:\n%s", table.text);
}

static void the_disassembler_shows_every_opcode(void **state) {
  (void)state;
  code = example();
  op(SUM)->flags |= MOVE_FULL_SUM;
  op(SUM)->step = 7;
  op(SIGNAL)->flags |= POST_RELEASE;
  operand_at(SUM, 1)->raw = true;
  operand_at(PACKETS, 0)->writer = 1;

  char *text;
  size_t length;
  FILE *out = open_memstream(&text, &length);
  disassemble(&code.ranks[0], 0, out);
  disassemble(&code.ranks[2], 2, out);
  fclose(out);

  assert_string_equal(text, "rank 0\n"
                            "  lane 0\n"
                            "      0  credit r0 r1 r2\n"
                            "      4  move r0.input[1][0] + r1.input[1][0](raw) -> r0.output[0][0](shadow 0)"
                            " r0.scratch[2], 2 chunks, full_sum  ; step 7\n"
                            "      9  move r0.input[0][0] -> r0.scratch[0], cells 0 up to 1\n"
                            "     13  move r0.packets[0](from r1) -> r1.packets[1]\n"
                            "     16  signal r1.flag[0] r0.flag[1], release\n"
                            "     19  send r0.scratch[0](network) -> r2.scratch[1]\n"
                            "     22  notify r2.flag[0]\n"
                            "     24  drain r2\n"
                            "     26  skip 485 words\n"
                            "    512  wait r1.flag[0] r0.flag[1]\n"
                            "    515  end\n"
                            "  lane 1\n"
                            "      0  credit r0 r1 r2\n"
                            "      4  wait r1.flag[0]\n"
                            "      6  end\n"
                            "rank 2, no_proxy, one_window, one_chunk_moves\n"
                            "  lane 0\n"
                            "      0  credit r0 r1 r2\n"
                            "      4  wait r0.flag[0]\n"
                            "      6  end\n");
  free(text);
  arena_free(&code.memory);
}

static void a_fault_says_where_it_is(void **state) {
  (void)state;
  EXPECT_FAULT(second_lane()[5].operand.rank = 3, "rank 0, lane 1, word 4 (wait): it names rank 3 of 3");
}

static void a_lane_begins_with_credits_and_ends_with_zeros(void **state) {
  (void)state;
  EXPECT_FAULT(code.ranks[1].lanes = 0, "rank 1 has no code");
  EXPECT_FAULT(op(CREDIT)->opcode = OPCODE_DRAIN, "does not begin with its credits");
  EXPECT_FAULT(code.ranks[1].lane_words--, "no room for the lane's end");
  EXPECT_FAULT(*op(END) = *op(DRAIN), "no room for the lane's end");
  EXPECT_FAULT(op(WAIT)->operands = UINT32_MAX, "no room for the lane's end");
  EXPECT_FAULT(op(END)->step = 1, "the rest of the lane is not zeros");
  EXPECT_FAULT(second_lane()[WINDOW_WORDS].op.opcode = OPCODE_MOVE, "the rest of the lane is not zeros");
}

static void no_instruction_crosses_a_window(void **state) {
  (void)state;
  EXPECT_FAULT(op(SKIP)->operands++, "crosses into the next window");
  EXPECT_FAULT(op(DRAIN)->operands = WINDOW_WORDS - 24, "crosses into the next window");
  EXPECT_FAULT(op(SKIP)->operands--, "does not fill up its window");
  EXPECT_FAULT(operand_at(SKIP, 9)->space = SPACE_INPUT, "its padding is not zeros");
}

static void an_instruction_has_an_opcode_a_step_and_operands(void **state) {
  (void)state;
  EXPECT_FAULT(op(DRAIN)->opcode = OPCODE_COUNT, "is no opcode");
  EXPECT_FAULT(op(DRAIN)->step = code.steps, "names step 0 of 0");
  EXPECT_FAULT(op(DRAIN)->operands = 0, "it has 0 operands");
  EXPECT_FAULT(op(CREDIT)->operands = MAX_OPERANDS + 1, "it has 501 operands");
  EXPECT_FAULT(operand_at(SUM, 3)->back--, "leads back 3 words, not 4");
  EXPECT_FAULT(operand_at(PARTIAL, 0)->back--, "leads back 1 words, not 2");
  EXPECT_FAULT(operand_at(SUM, 0)->rank = 3, "names rank 3 of 3");
}

static void operands_lie_in_the_spaces_of_their_opcode(void **state) {
  (void)state;
  EXPECT_FAULT(operand_at(CREDIT, 1)->space = SPACE_FLAG, "(credit): an operand is in space");
  EXPECT_FAULT(operand_at(SUM, 3)->space = SPACE_FLAG, "which holds no data");
  EXPECT_FAULT(operand_at(SIGNAL, 0)->space = SPACE_SCRATCH, "(signal): an operand is in space");
  EXPECT_FAULT(operand_at(WAIT, 1)->space = SPACE_CREDIT, "(wait): an operand is in space");
  EXPECT_FAULT(operand_at(DRAIN, 0)->space = SPACE_CREDIT, "(drain): an operand is in space");
  EXPECT_FAULT(operand_at(SUM, 2)->raw = true, "a raw operand is not a source in a user buffer");
  EXPECT_FAULT(operand_at(PACKETS, 0)->raw = true, "a raw operand is not a source in a user buffer");
}

static void a_move_has_sources_a_length_and_flags_that_agree(void **state) {
  (void)state;
  EXPECT_FAULT(op(SUM)->sources = 0, "0 sources among 4 operands");
  EXPECT_FAULT(op(SUM)->sources = 5, "5 sources among 4 operands");
  EXPECT_FAULT(op(SUM)->sources = 4, "neither writes nor waits for packets");
  EXPECT_FAULT(op(SUM)->chunks = 0, "covers no chunk");
  EXPECT_FAULT(op(SUM)->flags |= MOVE_ONE_CHUNK, "its flags are 8, but its operands call for 0");
  EXPECT_FAULT(op(SUM)->flags |= MOVE_PACKETS, "its flags are 2, but its operands call for 0");
  EXPECT_FAULT(op(PACKETS)->flags = 0, "its flags are 0, but its operands call for 2");
  EXPECT_FAULT(op(SEND)->flags = 0, "its flags are 0, but its operands call for 8");
  EXPECT_FAULT(operand_at(PACKETS, 0)->writer = NONE, "no rank writes the packets");
}

static void chunks_and_cells_are_in_range(void **state) {
  (void)state;
  EXPECT_FAULT(operand_at(SUM, 0)->chunk = 1, "leaves its segment");
  EXPECT_FAULT(operand_at(SUM, 1)->segment = 2, "leaves the buffer of rank 1");
  EXPECT_FAULT(operand_at(SUM, 1)->space = SPACE_OUTPUT, "leaves the buffer of rank 1");
  EXPECT_FAULT(operand_at(SUM, 2)->shadow = 3, "a shadow at chunk 3 leaves the scratch");
  EXPECT_FAULT(operand_at(SUM, 3)->chunk = 3, "an operand at chunk 3 leaves the scratch");
  EXPECT_FAULT(operand_at(SUM, 3)->chunk = UINT32_MAX, "leaves the scratch");
  EXPECT_FAULT(operand_at(PACKETS, 1)->chunk = 2, "leaves the packets");

  EXPECT_FAULT(op(PARTIAL)->chunks = 2, "has a cell range, but covers 2 chunks");
  EXPECT_FAULT(word_of(0, PARTIAL)[1].range.unused = OPCODE_MOVE, "does not begin with a zero byte");
  EXPECT_FAULT(word_of(0, PARTIAL)[1].range.first_cell = 1, "cells 1 up to 1 are no part of a chunk");
  EXPECT_FAULT(word_of(0, PARTIAL)[1].range.end_cell = 3, "cells 0 up to 3 are no part of a chunk");
}

static void the_proxy_gets_only_what_it_can_do(void **state) {
  (void)state;
  EXPECT_FAULT(op(SUM)->opcode = OPCODE_SEND, "one source and one destination");
  EXPECT_FAULT(op(PARTIAL)->opcode = OPCODE_SEND, "(send): an operand is in space 16");
  EXPECT_FAULT(operand_at(SEND, 0)->rank = 1, "only from its own rank to another");
  EXPECT_FAULT(operand_at(SEND, 1)->writer = 1, "only from its own rank to another");
  EXPECT_FAULT(operand_at(SEND, 0)->networked = 0, "its source must be networked");
  EXPECT_FAULT(operand_at(NOTIFY, 0)->networked = 1, "neither in the rank's own arena nor an awaited flag");
  EXPECT_FAULT(op(NOTIFY)->opcode = OPCODE_DRAIN, "neither a send nor a notify follows it");
  EXPECT_FAULT(op(SIGNAL)->opcode = OPCODE_NOTIFY, "the proxy reaches only other ranks");
}

static void a_lane_has_the_credit_of_each_rank_that_it_touches(void **state) {
  (void)state;
  EXPECT_FAULT(operand_at(CREDIT, 1)->rank = 0, "(move): the lane has not waited for the credit of rank 1");
  EXPECT_FAULT(word_of(1, 0)[1].operand.rank = 1, "(signal): the lane has not waited for the credit of rank 0");
}

static void each_wait_has_one_signal_from_the_rank_that_it_names(void **state) {
  (void)state;
  EXPECT_FAULT(operand_at(SIGNAL, 1)->chunk = 2, "(signal): it names slot 2 of 2");
  EXPECT_FAULT(operand_at(WAIT, 1)->chunk = 2, "(wait): it names slot 2 of 2");
  EXPECT_FAULT(operand_at(NOTIFY, 0)->rank = 1, "slot 0 of rank 1 is raised twice");
  EXPECT_FAULT(operand_at(WAIT, 0)->rank = 2, "slot 0 is awaited from both rank 2 and rank 1");
  EXPECT_FAULT(operand_at(WAIT, 1)->rank = 2, "rank 0 waits for its slot 1, which rank 2 never raises");
  EXPECT_FAULT((op(SEND)->opcode = OPCODE_MOVE, op(NOTIFY)->opcode = OPCODE_DRAIN),
               "rank 2 waits for its slot 0, which rank 0 never raises");
  EXPECT_FAULT(word_of(2, 1)->op.opcode = OPCODE_DRAIN, "rank 0 raises slot 0 of rank 2, which never waits for it");
  EXPECT_FAULT(op(SIGNAL)->flags = POST_RELEASE, "its flags are 1, but its operands call for 3");
}

/* The linker puts this in place of the encoder, so that the compiler meets a fault of the encoding. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
status __real_encode(const plan *lowered, placement where, const dataflow *flow, program *result);
status __wrap_encode(const plan *lowered, placement where, const dataflow *flow, program *result) {
  TRY(__real_encode(lowered, where, flow, result));
  result->flag_slots--;
  return OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void the_compiler_refuses_what_it_has_encoded_wrongly(void **state) {
  (void)state;
  checked_plan ring;
  EXPECT_OK(check_file("plans/allreduce_ring.4.xml", &ring));

  status result = compile(&ring, (compile_target){.where = IN_PLACE, .blocks = 1}, &code);
  arena_free(&code.memory);
  check_free(&ring);
  EXPECT_ERROR(result, ERROR_INTERNAL, "wrongly, and will not run it: rank 0, lane 0, word ");
}

/* Rank 0's one move gets these flags. */
static void put_in_switch(const char *move_text, uint8_t flags) {
  code = assemble((assembly){.ranks = {move_text}});
  code.ranks[0].uses_switch = true;
  op(SUM)->flags = (op(SUM)->flags & ~MOVE_ONE_CHUNK) | flags;
}

static void a_move_in_the_switch_names_just_what_its_accesses_touch(void **state) {
  (void)state;
  static const char right[] = "move 0:s[1] 1:s[1] -> 0:s[0] 1:s[0]";
  put_in_switch(right, MOVE_IN_SWITCH);
  const code_bounds bounds = program_bounds(&code);
  EXPECT_OK(check_bytecode(code.ranks, &bounds));
  code.ranks[0].uses_switch = false;
  expect_fault("which its rank does not use");

  static const struct {
    const char *text;
    uint8_t flags;
    const char *fault;
  } wrong[] = {{right, MOVE_SWITCH_LOAD, "has 2 operands"},
               {right, MOVE_IN_SWITCH | MOVE_ONE_CHUNK, "its flags are"},
               {"move 0:s[0] -> 0:s[1]", MOVE_SWITCH_STORE, "has 1 operands"},
               {"move 0:s[0] 1:s[1] -> 0:s[2]", MOVE_SWITCH_LOAD, "on rank 1 is not where"},
               {"move 1:s[0] -> 0:s[1] 1:s[1]", MOVE_SWITCH_STORE, "on rank 1 is not where"},
               {"move 0:i[0] 1:i[0] -> 0:s[0]", MOVE_SWITCH_LOAD, "is in space"},
               {"move 0:p[0] 1:p[0] -> 0:p[1]", MOVE_SWITCH_LOAD, "cannot sum packets"}};
  for (size_t i = 0; i < COUNT_OF(wrong); i++) {
    put_in_switch(wrong[i].text, wrong[i].flags);
    expect_fault(wrong[i].fault);
  }
}

TEST_SUITE(bytecode) {
  const test_case cases[] = {
      TEST(opcodes_keep_their_values_and_mnemonics),
      TEST(the_predicates_follow_the_table),
      TEST(the_manual_has_the_table_of_opcodes),
      TEST(the_disassembler_shows_every_opcode),
      TEST(a_fault_says_where_it_is),
      TEST(a_lane_begins_with_credits_and_ends_with_zeros),
      TEST(no_instruction_crosses_a_window),
      TEST(an_instruction_has_an_opcode_a_step_and_operands),
      TEST(operands_lie_in_the_spaces_of_their_opcode),
      TEST(a_move_has_sources_a_length_and_flags_that_agree),
      TEST(chunks_and_cells_are_in_range),
      TEST(the_proxy_gets_only_what_it_can_do),
      TEST(a_move_in_the_switch_names_just_what_its_accesses_touch),
      TEST(a_lane_has_the_credit_of_each_rank_that_it_touches),
      TEST(each_wait_has_one_signal_from_the_rank_that_it_names),
      TEST(the_compiler_refuses_what_it_has_encoded_wrongly),
  };
  return RUN_CASES(cases);
}
