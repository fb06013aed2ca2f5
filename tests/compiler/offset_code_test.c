/* Plans in offsets get the code that they would get if they were written out for all ranks. */
#include "compiler-tools/bind.h"
#include "compiler-tools/encode.h"
#include "interpreter/isa/checker.h"
#include "tests/compiler/expansion.h"
#include "tests/compiler/offset_examples.h"
#include "tests/support/cases.h"

/* The ordinary checker must accept the code of all ranks together. */
static void compile_and_bind(const example *given, program *code) {
  checked_plan checked;
  expect_valid(&given->spec, &checked);
  EXPECT_OK(compile(&checked, given->target, code));
  check_free(&checked);

  for (uint32_t rank = 0; rank < given->spec.ranks; rank++) EXPECT_OK(bind_rank(code, rank));
  const code_bounds bounds = program_bounds(code);
  EXPECT_OK(check_bytecode(code->ranks, &bounds));
}

static void encode_expansion(const example *given, program *code) {
  plan lowered, expanded;
  judgement full;
  lower_example(given, &lowered);
  EXPECT_OK(expand_plan(&lowered, given->rank_at, &expanded));
  EXPECT_OK(judge(&expanded, given->target.where, &full));
  assert_int_equal(full.fault, FAULT_NONE);

  *code = (program){0};
  EXPECT_OK(encode(&expanded, given->target.where, &full.proof.flow, code));
  arena_free(&full.work);
  plan_free(&expanded);
  plan_free(&lowered);
}

/* Written out, each rank's steps are numbered after those of the ranks before it. */
static void expect_same_words(const rank_program *bound, const rank_program *expanded, uint32_t steps) {
  assert_int_equal(bound->lanes, expanded->lanes);
  assert_int_equal(bound->lane_words, expanded->lane_words);
  assert_int_equal(bound->requests, expanded->requests);
  assert_memory_equal(bound->uses, expanded->uses, sizeof bound->uses);

  for (size_t i = 0; i < (size_t)bound->lanes * bound->lane_words; i++) {
    code_word word = expanded->code[i];
    if (word.op.opcode < OPCODE_COUNT && word.op.step != NONE) word.op.step %= steps;
    assert_memory_equal(&bound->code[i], &word, sizeof word);
  }
}

typedef void example_check(const example *given);

static void check_each_plan(const char *const *layouts, size_t count, example_check *check) {
  enum { TARGETS_OF_A_PLAN = 4 };
  uint64_t seed = 0;
  for (size_t i = 0; i < count * COUNT_OF(in_offsets) * TARGETS_OF_A_PLAN; i++) {
    example given;
    make_example(layouts[i % count], i / count % COUNT_OF(in_offsets), &given);
    draw_target(&seed, &given.target);
    check(&given);
  }
}

static void expect_code_of_expansion(const example *given) {
  program bound, expanded;
  compile_and_bind(given, &bound);
  encode_expansion(given, &expanded);

  assert_int_equal(bound.scratch_chunks, expanded.scratch_chunks);
  assert_int_equal(bound.flag_slots, expanded.flag_slots);
  for (uint32_t rank = 0; rank < given->spec.ranks; rank++)
    expect_same_words(&bound.ranks[rank], &expanded.ranks[rank], bound.steps);
  arena_free(&bound.memory);
  arena_free(&expanded.memory);
}

static void bound_code_is_that_of_the_plan_written_out(void **state) {
  (void)state;
  static const char *const even[] = {
      "a", "aaa", "ab", "abcdefg", "aabbcc", "abbaccbca", "abcdeedcbacadbe", "abcdefghijkkjihgfedcbaacegikbdfhj"};
  check_each_plan(even, COUNT_OF(even), expect_code_of_expansion);
}

static void expect_proxy_only_between_hosts(const example *given, uint32_t rank, const rank_program *own) {
  uint32_t requests = 0;
  for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++) {
    for (const code_word *at = lane_code(own, lane_index); at->op.opcode != OPCODE_END; at = next_instruction(at)) {
      const bool is_request = at->op.opcode == OPCODE_SEND || at->op.opcode == OPCODE_NOTIFY;
      if (!is_request && at->op.opcode != OPCODE_MOVE && at->op.opcode != OPCODE_POST) continue;

      for (const code_word *word = first_operand(at) + at->op.sources; word < next_instruction(at); word++) {
        assert_int_equal(given->hosts[word->operand.rank] != given->hosts[rank], is_request);
        requests += is_request;
      }
    }
  }
  assert_int_equal(own->requests, requests);
}

static void expect_code_for_its_hosts(const example *given) {
  program bound;
  compile_and_bind(given, &bound);
  for (uint32_t rank = 0; rank < given->spec.ranks; rank++)
    expect_proxy_only_between_hosts(given, rank, &bound.ranks[rank]);
  arena_free(&bound.memory);
}

static void on_uneven_hosts_only_what_leaves_a_host_goes_by_proxy(void **state) {
  (void)state;
  static const char *const uneven[] = {"aab", "abacbab", "aaaabbbbccc", "abcdeabcdeaaf"};
  check_each_plan(uneven, COUNT_OF(uneven), expect_code_for_its_hosts);
}

static void expect_placements_to_mix(const example *given) {
  example other = *given;
  other.target.where = given->target.where == IN_PLACE ? OUT_OF_PLACE : IN_PLACE;
  program mixed, others;
  compile_and_bind(given, &mixed);
  compile_and_bind(&other, &others);
  assert_int_equal(mixed.scratch_chunks, others.scratch_chunks);
  assert_int_equal(mixed.max_lanes, others.max_lanes);

  for (uint32_t rank = 1; rank < given->spec.ranks; rank += 2) mixed.ranks[rank] = others.ranks[rank];
  const code_bounds bounds = program_bounds(&mixed);
  EXPECT_OK(check_bytecode(mixed.ranks, &bounds));
  arena_free(&mixed.memory);
  arena_free(&others.memory);
}

static void ranks_in_different_placements_agree_on_their_flags(void **state) {
  (void)state;
  static const char *const layouts[] = {"abcdeedcbacadbe", "abacbab"};
  check_each_plan(layouts, COUNT_OF(layouts), expect_placements_to_mix);
}

static void a_share_crosses_to_each_host_once_on_its_rail_over_few_links(void **state) {
  (void)state;
  enum { HOSTS = 513, HOST_RANKS = 8, LOG_HOSTS = 10 };
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_REDUCESCATTER; kind++) {
    const uint32_t ways = kind == COLLECTIVE_ALLREDUCE ? 2 : 1;
    checked_plan checked;
    expect_valid(&(algorithm_spec){.collective = kind,
                                   .algorithm = ALGORITHM_HIERARCHICAL,
                                   .ranks = HOSTS * HOST_RANKS,
                                   .lanes = 1,
                                   .host_ranks = HOST_RANKS,
                                   .in_offsets = true},
                 &checked);
    assert_in_range(checked.plan.links.count, 1, HOST_RANKS - 1 + ways * LOG_HOSTS);

    uint32_t crossings = 0;
    VECTOR_EACH (delivery, checked.plan.edges) {
      if (delivery->offset < HOST_RANKS) continue;
      assert_int_equal(delivery->offset % HOST_RANKS, 0);
      crossings++;
    }
    assert_int_equal(crossings, ways * (HOSTS - 1));
    check_free(&checked);
  }
}

static void a_plan_is_not_bound_to_hosts_that_split_a_row_of_its_grid(void **state) {
  (void)state;
  example pairs, triples;
  make_example("aabbcc", 0, &pairs);
  make_example("aaabbb", 0, &triples);

  checked_plan checked;
  program code;
  expect_valid(&pairs.spec, &checked);
  EXPECT_ERROR(compile(&checked, triples.target, &code), ERROR_ARGUMENT, "ranks 2 and 3 are on different hosts");
  arena_free(&code.memory);
  check_free(&checked);
}

static void the_checker_pairs_a_flag_with_the_wait_at_the_opposite_offset(void **state) {
  (void)state;
  example given;
  program code;
  make_example("abcde", 1, &given);
  compile_and_bind(&given, &code);
  const rank_program *relative = code.binding.in_offsets;
  const code_bounds bounds = program_bounds(&code);
  EXPECT_OK(check_bytecode_in_offsets(relative, code.grid, &bounds));

  code_word *wait = relative->code;
  while (wait->op.opcode != OPCODE_WAIT) wait = (code_word *)next_instruction(wait);
  wait[1].operand.rank = grid_opposite(code.grid, wait[1].operand.rank);
  EXPECT_ERROR(check_bytecode_in_offsets(relative, code.grid, &bounds), ERROR_INTERNAL, "never raises");
  arena_free(&code.memory);
}

TEST_SUITE(offset_code) {
  const test_case cases[] = {
      TEST(bound_code_is_that_of_the_plan_written_out),
      TEST(on_uneven_hosts_only_what_leaves_a_host_goes_by_proxy),
      TEST(ranks_in_different_placements_agree_on_their_flags),
      TEST(a_share_crosses_to_each_host_once_on_its_rail_over_few_links),
      TEST(a_plan_is_not_bound_to_hosts_that_split_a_row_of_its_grid),
      TEST(the_checker_pairs_a_flag_with_the_wait_at_the_opposite_offset),
  };
  return RUN_CASES(cases);
}
