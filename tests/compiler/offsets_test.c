/* Plans in offsets get the verdict and the code that they would get if they were written out for all ranks. */
#include <string.h>

#include "compiler-tools/bind.h"
#include "compiler-tools/compile.h"
#include "compiler-tools/encode.h"
#include "compiler-tools/lower/lower.h"
#include "compiler-tools/optimise/optimise.h"
#include "compiler-tools/sum_order.h"
#include "interpreter/isa/checker.h"
#include "runtime/select/builtin.h"
#include "runtime/select/models.h"
#include "tests/compiler/expansion.h"
#include "tests/compiler/mutator.h"
#include "tests/support/cases.h"

enum { MOST_RANKS = 36, CALLS_IN_A_ROW = 3, MOST_LANES = 4 };

static const struct {
  collective kind;
  algorithm method;
} in_offsets[] = {{COLLECTIVE_ALLREDUCE, ALGORITHM_HIERARCHICAL},
                  {COLLECTIVE_ALLGATHER, ALGORITHM_HIERARCHICAL},
                  {COLLECTIVE_REDUCESCATTER, ALGORITHM_HIERARCHICAL},
                  {COLLECTIVE_ALLTOALL, ALGORITHM_HIERARCHICAL},
                  {COLLECTIVE_ALLTOALL, ALGORITHM_PAIRWISE}};

/* A built-in plan on some hosts, and a way to compile it. It points into itself. */
typedef struct {
  uint32_t hosts[MOST_RANKS];   /* by rank */
  uint32_t rank_at[MOST_RANKS]; /* by point, with the hosts in the order of their lowest ranks */
  algorithm_spec spec;
  compile_target target;
} example;

/* Each letter is a rank's host. */
static void make_example(const char *letters, size_t row, example *made) {
  const uint32_t ranks = (uint32_t)strlen(letters);
  uint32_t placed = 0;
  for (uint32_t first = 0; first < ranks; first++) {
    made->hosts[first] = (uint32_t)(strchr(letters, letters[first]) - letters);
    for (uint32_t rank = first; made->hosts[first] == first && rank < ranks; rank++)
      if (letters[rank] == letters[first]) made->rank_at[placed++] = rank;
  }

  made->spec = (algorithm_spec){.collective = in_offsets[row].kind,
                                .algorithm = in_offsets[row].method,
                                .ranks = ranks,
                                .lanes = 1,
                                .in_offsets = true,
                                .hosts = made->hosts};
  made->target = (compile_target){.blocks = 1, .private_buffers = true, .hosts = made->hosts};
}

static void draw_target(uint64_t *seed, compile_target *target) {
  target->where = draw(seed, PLACEMENTS);
  target->blocks = 1 + draw(seed, MOST_LANES);
  target->protocol = draw(seed, MOST_LANES) ? PROTOCOL_BULK : PROTOCOL_AS_WRITTEN;
}

static void expect_valid(const algorithm_spec *spec, checked_plan *checked) {
  EXPECT_OK(check_algorithm(spec, checked));
  assert_string_equal(check_verdict(checked).text, "valid");
}

/* The plan that `compile` verifies and encodes. */
static void lower_example(const example *given, plan *lowered) {
  checked_plan checked;
  optimised_plan optimised = {0};
  expect_valid(&given->spec, &checked);
  lowering input = {.source = &checked.plan, .order = checked.order, .target = given->target, .plan = lowered};

  if (given->target.protocol == PROTOCOL_BULK) {
    EXPECT_OK(optimise(&checked, &given->target, &optimised));
    uint32_t *order = arena_indices(&optimised.plan.memory, optimised.plan.steps.count);
    for (uint32_t i = 0; i < optimised.plan.steps.count; i++) order[i] = i;
    input.source = &optimised.plan;
    input.order = order;
  }
  EXPECT_OK(lower(&input));
  plan_free(&optimised.plan);
  check_free(&checked);
}

typedef struct {
  arena work;
  proof proof;
  fault_kind fault; /* the gravest, or FAULT_NONE */
} judgement;

static status judge(plan *judged, placement where, judgement *result) {
  const bool is_lowered = judged->calls == CALLS_BY_CREDITS;
  verify_options options = {.where = where, .calls = is_lowered ? CALLS_IN_A_ROW : 1, .strict = true};
  diagnostics faults = {0};
  const uint32_t *order;
  *result = (judgement){0};

  status verified = verify_order(judged, &order, &options.stuck, &faults);
  if (verified == OK && !has_errors(&faults))
    verified = verify_data(&result->work, &result->work, judged, order, options, &result->proof, &faults);
  result->fault = first_fault(&faults, SEVERITY_ERROR);
  diagnostics_free(&faults);
  return verified;
}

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

/* ---- Code. */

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

/* ---- Selection. */

typedef struct {
  uint32_t ranks, host_ranks;
  bool is_batch_invariant;
} job_shape;

static algorithm_spec chosen(job_shape shape, collective kind, uint64_t size) {
  static peer_location locations[MAX_COMPILED_RANKS];
  for (uint32_t rank = 0; rank < shape.ranks; rank++)
    locations[rank] = (peer_location){.host = rank / shape.host_ranks, .process = 1 + rank, .gpu = 1 + rank};

  peer_table peers;
  EXPECT_OK(peer_table_open(&peers, locations, shape.ranks, PEERS_BY_HOST));
  selection_context context = {.peers = &peers,
                               .ranks = shape.ranks,
                               .blocks = 32,
                               .protocol = PROTOCOLS,
                               .model = model_of(true, &peers),
                               .is_batch_invariant = shape.is_batch_invariant};
  algorithm_spec spec = builtin_spec(&context, kind, ALGORITHM_COUNT, 0, size);
  spec.hosts = NULL;
  peer_table_close(&peers);
  return spec;
}

static void large_calls_go_in_offsets_only_above_256_ranks_on_several_hosts(void **state) {
  (void)state;
  const uint64_t size = 1 << 30;
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_ALLTOALL; kind++) {
    assert_false(chosen((job_shape){.ranks = 256, .host_ranks = 8}, kind, size).in_offsets);
    assert_false(chosen((job_shape){.ranks = 512, .host_ranks = 512}, kind, size).in_offsets);
    assert_true(chosen((job_shape){.ranks = 264, .host_ranks = 8}, kind, size).in_offsets);
    assert_true(chosen((job_shape){.ranks = MAX_COMPILED_RANKS, .host_ranks = 8}, kind, size).in_offsets);
    assert_int_equal(chosen((job_shape){.ranks = 1023, .host_ranks = 8}, kind, size).in_offsets,
                     kind != COLLECTIVE_ALLREDUCE);
  }
}

static void a_large_job_gets_no_plan_that_grows_with_the_square_of_its_ranks(void **state) {
  (void)state;
  static const job_shape shapes[] = {{.ranks = 257, .host_ranks = 1},   {.ranks = 520, .host_ranks = 8},
                                     {.ranks = 1023, .host_ranks = 8},  {.ranks = 1024, .host_ranks = 8},
                                     {.ranks = 4096, .host_ranks = 64}, {.ranks = 4103, .host_ranks = 8},
                                     {.ranks = 4104, .host_ranks = 8}};
  for (size_t i = 0; i < COUNT_OF(shapes); i++) {
    for (uint64_t size = 16 << 10; size <= UINT64_C(16) << 30; size *= 16) {
      for (collective kind = COLLECTIVE_ALLGATHER; kind <= COLLECTIVE_ALLTOALL; kind++)
        assert_true(chosen(shapes[i], kind, size).in_offsets);
      algorithm sums = chosen(shapes[i], COLLECTIVE_ALLREDUCE, size).algorithm;
      assert_true(sums == ALGORITHM_TREE || sums == ALGORITHM_HIERARCHICAL);
    }
  }
}

static void batch_invariance_keeps_sums_out_of_offsets(void **state) {
  (void)state;
  const job_shape invariant = {.ranks = 512, .host_ranks = 8, .is_batch_invariant = true};
  for (size_t row = 0; row < COUNT_OF(in_offsets); row++) {
    const collective kind = in_offsets[row].kind;
    assert_int_equal(chosen(invariant, kind, 1 << 30).in_offsets, !collectives[kind].reduces);

    example given;
    checked_plan checked;
    sum_order order;
    make_example("abab", row, &given);
    expect_valid(&given.spec, &checked);
    EXPECT_OK(find_sum_order(&checked, &order));
    assert_int_equal(order == SUM_ORDER_VARIES, collectives[kind].reduces);
    check_free(&checked);
  }
}

TEST_SUITE(offsets) {
  const test_case cases[] = {
      TEST(a_mutant_gets_the_same_verdict_in_offsets_as_written_out),
      TEST(an_allreduce_in_which_each_rank_makes_its_own_sums_is_refused),
      TEST(a_share_may_not_pass_through_a_chunk_that_could_be_shorter),
      TEST(what_the_proof_in_offsets_does_not_cover_is_refused),
      TEST(bound_code_is_that_of_the_plan_written_out),
      TEST(on_uneven_hosts_only_what_leaves_a_host_goes_by_proxy),
      TEST(ranks_in_different_placements_agree_on_their_flags),
      TEST(a_share_crosses_to_each_host_once_on_its_rail_over_few_links),
      TEST(a_plan_is_not_bound_to_hosts_that_split_a_row_of_its_grid),
      TEST(the_checker_pairs_a_flag_with_the_wait_at_the_opposite_offset),
      TEST(large_calls_go_in_offsets_only_above_256_ranks_on_several_hosts),
      TEST(a_large_job_gets_no_plan_that_grows_with_the_square_of_its_ranks),
      TEST(batch_invariance_keeps_sums_out_of_offsets),
  };
  return RUN_CASES(cases);
}
