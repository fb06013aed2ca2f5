/* Plans in offsets get the verdict that they would get if they were written out for all ranks. */
#include "tests/compiler/expansion.h"
#include "tests/compiler/mutator.h"
#include "tests/compiler/offset_examples.h"
#include "tests/support/cases.h"

/* ---- Verdicts. */

static void make_mutant(uint64_t seed, example *given, plan *mutant) {
  static const char *const grids[] = {"ab",     "abc",     "abab",     "abcde",     "aabbab",
                                      "abccab", "abacbac", "abcddcba", "abcbcacab", "abcdeedcba"};
  const char *letters = grids[draw(&seed, COUNT_OF(grids))];
  make_example(letters, draw(&seed, COUNT_OF(in_offsets)), given);
  draw_target(&seed, &given->target);

  /* Two thirds are lowered, since only those have edges, credits and requests to a proxy. */
  if (draw(&seed, 3))
    lower_example(given, mutant);
  else
    EXPECT_OK(generate(&given->spec, mutant));

  mutate(mutant, &seed);
  if (draw(&seed, 4) == 0) mutate(mutant, &seed);
}

static const char *verdict_name(fault_kind gravest) { return gravest == FAULT_NONE ? "valid" : fault_names[gravest]; }

static fault_kind expect_same_verdict(uint64_t seed) {
  example given;
  plan mutant, expanded;
  make_mutant(seed, &given, &mutant);
  EXPECT_OK(expand_plan(&mutant, given.rank_at, &expanded));

  judgement relative, full;
  EXPECT_OK(judge(&expanded, given.target.where, &full));
  EXPECT_OK(judge(&mutant, given.target.where, &relative));
  if (relative.fault != full.fault)
    fail_msg("mutant %u of %s: %s in offsets, but %s in full", (unsigned)seed, mutant.name,
             verdict_name(relative.fault), verdict_name(full.fault));

  arena_free(&relative.work);
  arena_free(&full.work);
  plan_free(&expanded);
  plan_free(&mutant);
  return full.fault;
}

static void a_mutant_gets_the_same_verdict_in_offsets_as_written_out(void **state) {
  (void)state;
  enum { RAREST_SHARE = 100 };
  const uint64_t mutants = test_setting("MUTANTS", test_setting("LONG", 0) ? 10000 : 2000);
  uint64_t verdicts[FAULT_NONE + 1] = {0};
  for (uint64_t seed = 0; seed < mutants; seed++) verdicts[expect_same_verdict(seed)]++;

  for (fault_kind kind = FAULT_UNMATCHED; kind <= FAULT_NONE; kind++) {
    print_message("# %s: %u\n", verdict_name(kind), (unsigned)verdicts[kind]);
    assert_true(verdicts[kind] >= mutants / RAREST_SHARE);
  }
}

/* ---- Plans that are right when written out, and that the proof in offsets must refuse. */

static void start_allreduce_of_two(example *given, plan *written) {
  make_example("ab", 0, given);
  EXPECT_OK(generate(&given->spec, written));
  assert_int_equal(written->links.count, 1);
  written->steps.count = 0;
}

static operand input_share(uint32_t offset) { return (operand){.cell = offset, .buffer = BUFFER_INPUT}; }
static operand output_share(uint32_t offset) { return (operand){.cell = offset, .buffer = BUFFER_OUTPUT}; }
static const operand with_peer = {.buffer = BUFFER_MESSAGES};

/* The last operand is the destination. */
static void add_move(plan *written, uint16_t sources, const operand *operands) {
  step move = step_new(STEP_MOVE, 0, place_of_rank(0));
  move.sources = sources;
  move.destinations = 1;
  move.cells = 1;
  EXPECT_OK(plan_add_step(written, move, operands));
}

static void expect_right_when_written_out(const example *given, const plan *written) {
  plan expanded;
  judgement full;
  EXPECT_OK(expand_plan(written, given->rank_at, &expanded));
  EXPECT_OK(judge(&expanded, OUT_OF_PLACE, &full));
  assert_int_equal(full.fault, FAULT_NONE);
  arena_free(&full.work);
  plan_free(&expanded);
}

static void an_allreduce_in_which_each_rank_makes_its_own_sums_is_refused(void **state) {
  (void)state;
  example given;
  plan written;
  start_allreduce_of_two(&given, &written);
  for (uint32_t share = 0; share < 2; share++) {
    add_move(&written, 1, (operand[]){input_share(1 - share), with_peer});
    add_move(&written, 2, (operand[]){input_share(share), with_peer, output_share(share)});
  }
  expect_right_when_written_out(&given, &written);

  judgement relative;
  EXPECT_OK(judge(&written, OUT_OF_PLACE, &relative));
  assert_int_equal(relative.fault, FAULT_POSTCONDITION);
  arena_free(&relative.work);
  plan_free(&written);
}

static void a_share_may_not_pass_through_a_chunk_that_could_be_shorter(void **state) {
  (void)state;
  example given;
  plan written;
  start_allreduce_of_two(&given, &written);
  add_move(&written, 1, (operand[]){input_share(1), with_peer});
  add_move(&written, 1, (operand[]){with_peer, output_share(1)});
  add_move(&written, 2, (operand[]){input_share(0), output_share(1), output_share(0)});
  add_move(&written, 1, (operand[]){output_share(0), with_peer});
  add_move(&written, 1, (operand[]){with_peer, output_share(1)});
  expect_right_when_written_out(&given, &written);

  judgement relative;
  EXPECT_ERROR(judge(&written, OUT_OF_PLACE, &relative), ERROR_LIMIT, "in the place of another");
  arena_free(&relative.work);
  plan_free(&written);
}

static void what_the_proof_in_offsets_does_not_cover_is_refused(void **state) {
  (void)state;
  example given;
  make_example("abab", 0, &given);
  algorithm_spec with_packets = given.spec, with_lanes = given.spec;
  with_packets.packets = true;
  with_lanes.lanes = 2;
  for (size_t i = 0; i < 2; i++) {
    checked_plan checked;
    EXPECT_OK(check_algorithm(i ? &with_packets : &with_lanes, &checked));
    assert_string_equal(check_verdict(&checked).text, "invalid:limit");
    check_free(&checked);
  }

  plan written;
  judgement relative;
  EXPECT_OK(generate(&given.spec, &written));
  written.operands.at[0].rank = 1;
  EXPECT_ERROR(judge(&written, OUT_OF_PLACE, &relative), ERROR_LIMIT, "step 0 cannot be verified in offsets");
  plan_free(&written);

  given.spec.collective = COLLECTIVE_BROADCAST;
  EXPECT_ERROR(generate(&given.spec, &written), ERROR_ARGUMENT, "there is no hierarchical broadcast in offsets");
  plan_free(&written);
}

TEST_SUITE(offsets) {
  const test_case cases[] = {
      TEST(a_mutant_gets_the_same_verdict_in_offsets_as_written_out),
      TEST(an_allreduce_in_which_each_rank_makes_its_own_sums_is_refused),
      TEST(a_share_may_not_pass_through_a_chunk_that_could_be_shorter),
      TEST(what_the_proof_in_offsets_does_not_cover_is_refused),
  };
  return RUN_CASES(cases);
}
