/* The optimiser changes how a plan runs, and never what it computes or who talks to whom. */
#include <string.h>

#include "compiler-tools/optimise/optimise.h"
#include "runtime/select/models.h"
#include "tests/support/random_plan.h"
#include "tests/support/suite.h"

static void random_plans_give_the_same_bits_with_and_without_it(void **state) {
  (void)state;
  uint64_t plans = test_setting("PLANS", test_setting("LONG", 0) ? 1000 : 100);
  for (uint32_t round = 0; round < 6; round++) {
    uint32_t ranks = process_count() ? process_count() : 1 + round;
    job *j =
        start_job(ranks, (weft_comm_options){.blocks = 1 + (int)round % 3 * 2, .slice_bytes = round % 2 ? 0 : 1024});
    job_register(j, round % 3);
    for (uint64_t seed = round * plans; seed < (round + 1) * plans; seed++) {
      weft_plan *p;
      EXPECT_OK(random_plan(ranks, seed, &p));
      expect_same_bits(j, p, seed % 2 ? WEFT_F32 : WEFT_BF16, 1 + scramble(seed) % (seed % 8 ? 900 : 60000));
      run_trial(j, (trial){.plan = p, .where = some_placement(p)},
                (sample_options){.type = WEFT_I32, .count = 77, .seed = seed});
      weft_plan_free(p);
    }
  }
}

/* A bit for each rank that data goes from, and each that it goes to. */
static uint64_t crossings(const plan *p) {
  uint64_t pairs = 0;
  VECTOR_EACH (s, p->steps) {
    for (uint32_t i = 0; i < step_operand_count(s); i++) {
      uint32_t own = step_rank(p, s), other = step_operand(p, s, i)->rank;
      if (own != other) pairs |= UINT64_C(1) << (i < s->sources ? other * 8 + own : own * 8 + other);
    }
  }
  return pairs;
}

static optimised_plan optimised(const weft_plan *p, protocol how, bool private_buffers) {
  optimised_plan o;
  EXPECT_OK(optimise(&p->checked, &(compile_target){some_placement(p), 1, private_buffers, .protocol = how}, &o));
  return o;
}

static void data_crosses_only_where_the_plan_has_it_cross(void **state) {
  (void)state;
  for (uint32_t index = 0; index < 3 * (SHIPPED_PLANS + 100); index++) {
    bool shipped = index / 3 < SHIPPED_PLANS;
    weft_plan *p = shipped ? plan_retain(shipped_plan(index / 3)) : NULL;
    if (!shipped) EXPECT_OK(random_plan(8, index, &p));
    optimised_plan o = optimised(p, index % 3 ? PROTOCOL_BULK : PROTOCOL_PACKETS, index % 3 == 1);
    assert_int_equal(crossings(&o.plan) & ~crossings(&p->checked.plan), 0);
    if (shipped) assert_int_equal(crossings(&o.plan), crossings(&p->checked.plan));
    plan_free(&o.plan);
    weft_plan_free(p);
  }
}

static const rank_program *code_of(algorithm_spec wanted, protocol how, bool private_buffers, weft_plan **p) {
  const program *code;
  EXPECT_OK(plan_generate(&wanted, p));
  EXPECT_OK(plan_program(*p, (compile_target){IN_PLACE, 1, private_buffers, .protocol = how}, 0, &code));
  assert_int_equal(code->merged_chunks, wanted.lanes);
  return &code->ranks[1];
}

/* A letter for each instruction after the credits, and the number of its operands. */
static void expect_code(algorithm_spec wanted, protocol how, bool private_buffers, const char *expected) {
  weft_plan *p;
  phrase text = {""};
  for (const code_word *at = next_instruction(code_of(wanted, how, private_buffers, &p)->code);
       at->op.opcode != OPCODE_END; at = next_instruction(at))
    text = phrase_of("%s%c%u ", text.text, "..MPW"[at->op.opcode], at -> op.operands);
  weft_plan_free(p);
  assert_string_equal(text.text, expected);
}

static void messages_become_one_direct_move_or_packets_and_waits_are_shared(void **state) {
  (void)state;
  algorithm_spec two_shot = {
      .collective = COLLECTIVE_ALLREDUCE, .algorithm = ALGORITHM_TWO_SHOT, .ranks = 4, .lanes = 1};
  expect_code(two_shot, PROTOCOL_BULK, false, "M8 P3 W3 ");
  expect_code(two_shot, PROTOCOL_BULK, true, "M2 M2 M2 P3 W3 M8 P3 W3 M2 M2 M2 ");
  expect_code(two_shot, PROTOCOL_PACKETS, false, "M2 M2 M2 M8 M2 M2 M2 ");
  expect_code(
      (algorithm_spec){
          .collective = COLLECTIVE_ALLGATHER, .algorithm = ALGORITHM_ONE_SHOT, .ranks = 4, .lanes = 2, .packets = true},
      PROTOCOL_BULK, false, "M4 P3 W3 ");
}

static compile_target pulling_target(placement where, uint32_t lanes) {
  return (compile_target){
      .where = where, .blocks = lanes, .private_buffers = true, .protocol = PROTOCOL_BULK, .pulls_messages = true};
}

static void a_pulled_sum_is_staged_once_and_each_reader_begins_with_its_neighbour(void **state) {
  (void)state;
  enum { RANKS = 4, RANK = 1 };
  weft_plan *p;
  const program *code;
  EXPECT_OK(plan_generate(
      &(algorithm_spec){
          .collective = COLLECTIVE_ALLREDUCE, .algorithm = ALGORITHM_TWO_SHOT, .ranks = RANKS, .lanes = 1},
      &p));
  EXPECT_OK(plan_program(p, pulling_target(IN_PLACE, 1), RANK, &code));

  phrase text = {""};
  for (const code_word *at = code->ranks[RANK].code; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
    if (at->op.opcode == OPCODE_MOVE)
      text = phrase_of("%sr%u:%u ", text.text, first_operand(at)->operand.rank, at->op.operands - at->op.sources);
    if (at->op.opcode == OPCODE_POST)
      text = phrase_of("%s%s ", text.text, at->op.flags & POST_RELEASE ? "release" : "exit");
  }
  weft_plan_free(p);

  /* A move is the rank of its first source, and the number of its destinations. */
  assert_string_equal(text.text, "r1:1 r1:1 r1:1 release r1:2 release r2:1 r3:1 r0:1 exit ");
}

/* Compiling ends with the verifier, which compares the result with the plan's own. */
static void any_plan_compiles_with_pulled_messages(void **state) {
  (void)state;
  for (uint32_t seed = 0; seed < 300; seed++) {
    weft_plan *p;
    const program *code;
    EXPECT_OK(random_plan(2 + seed % 6, seed, &p));
    EXPECT_OK(plan_program(p, pulling_target(some_placement(p), 1 + seed % 4), 0, &code));
    weft_plan_free(p);
  }
}

/* Each rank but the root must have one move that touches a peer, and the root none. */
static void expect_work_away_from_root(collective kind, algorithm method) {
  enum { RANKS = 5, ROOT = 2 };
  weft_plan *p;
  EXPECT_OK(plan_generate(
      &(algorithm_spec){.collective = kind, .algorithm = method, .ranks = RANKS, .root = ROOT, .lanes = 1}, &p));
  optimised_plan o = optimised(p, PROTOCOL_BULK, false);

  uint32_t moves_with_peers[RANKS] = {0};
  VECTOR_EACH (move, o.plan.steps) {
    bool has_peer = false;
    for (uint32_t i = 0; i < step_operand_count(move); i++)
      has_peer |= step_operand(&o.plan, move, i)->rank != step_rank(&o.plan, move);
    moves_with_peers[step_rank(&o.plan, move)] += has_peer;
  }
  for (uint32_t rank = 0; rank < RANKS; rank++) assert_int_equal(moves_with_peers[rank], rank != ROOT);

  plan_free(&o.plan);
  weft_plan_free(p);
}

static void the_other_ranks_do_the_work_of_a_rooted_collective(void **state) {
  (void)state;
  expect_work_away_from_root(COLLECTIVE_BROADCAST, ALGORITHM_TWO_SHOT);
  expect_work_away_from_root(COLLECTIVE_REDUCE, ALGORITHM_TWO_SHOT);
  expect_work_away_from_root(COLLECTIVE_GATHER, ALGORITHM_ONE_SHOT);
  expect_work_away_from_root(COLLECTIVE_SCATTER, ALGORITHM_ONE_SHOT);
}

static void a_chain_of_local_sums_becomes_one_move(void **state) {
  (void)state;
  optimised_plan o = optimised(shipped_plan(REDUCESCATTER), PROTOCOL_BULK, false);
  assert_int_equal(o.plan.steps.count, SHIPPED_RANKS);
  assert_int_equal(o.plan.steps.at[0].sources, SHIPPED_RANKS);
  plan_free(&o.plan);
}

/* Ranks of one host that have joined by an id, with so many on each GPU. */
static peer_table ranks_on_gpus(uint32_t ranks, uint32_t gpu_ranks) {
  peer_location locations[MAX_RANKS];
  for (uint32_t rank = 0; rank < ranks; rank++)
    locations[rank] = (peer_location){.process = 1 + rank, .gpu = 1 + rank / gpu_ranks};

  peer_table peers;
  EXPECT_OK(peer_table_open(&peers, locations, ranks, PEERS_BY_HOST));
  return peers;
}

static algorithm chosen(uint32_t ranks, uint32_t gpu_ranks, collective kind, uint64_t size) {
  peer_table peers = ranks_on_gpus(ranks, gpu_ranks);
  selection_context context = {.peers = &peers,
                               .ranks = ranks,
                               .blocks = gpu_ranks > 1 ? 132 / gpu_ranks : 32,
                               .protocol = PROTOCOLS,
                               .model = model_of(true, &peers)};
  algorithm result = builtin_spec(&context, kind, ALGORITHM_COUNT, 0, size).algorithm;
  peer_table_close(&peers);
  return result;
}

static void separate_gpus_get_algorithms_that_spare_their_links(void **state) {
  (void)state;
  assert_int_equal(chosen(8, 1, COLLECTIVE_ALLREDUCE, 1024), ALGORITHM_ONE_SHOT);
  assert_int_equal(chosen(8, 1, COLLECTIVE_ALLREDUCE, 1 << 20), ALGORITHM_TWO_SHOT);
  assert_int_equal(chosen(8, 8, COLLECTIVE_BROADCAST, 1 << 16), ALGORITHM_ONE_SHOT);
  assert_int_equal(chosen(8, 1, COLLECTIVE_BROADCAST, 1 << 30), ALGORITHM_RING);
  assert_int_equal(chosen(8, 1, COLLECTIVE_BROADCAST, 4 << 20), ALGORITHM_TWO_SHOT);
  assert_int_equal(chosen(8, 1, COLLECTIVE_REDUCE, 4 << 20), ALGORITHM_TWO_SHOT);
  assert_int_not_equal(chosen(256, 1, COLLECTIVE_ALLREDUCE, 1024), ALGORITHM_RING);
}

/* In each of these, the protocol that is named was the faster on an H100 that all ranks shared. */
static void the_model_ranks_the_protocols_as_they_were_measured(void **state) {
  (void)state;
  static const struct {
    algorithm algorithm;
    uint32_t ranks, bytes;
    protocol faster;
  } cases[] = {{ALGORITHM_TWO_SHOT, 2, 256 << 10, PROTOCOL_PACKETS}, {ALGORITHM_TWO_SHOT, 2, 1 << 20, PROTOCOL_BULK},
               {ALGORITHM_TWO_SHOT, 4, 64 << 10, PROTOCOL_PACKETS},  {ALGORITHM_TWO_SHOT, 4, 1 << 20, PROTOCOL_BULK},
               {ALGORITHM_TWO_SHOT, 8, 128 << 10, PROTOCOL_PACKETS}, {ALGORITHM_TWO_SHOT, 8, 256 << 10, PROTOCOL_BULK},
               {ALGORITHM_RING, 8, 1 << 20, PROTOCOL_PACKETS},       {ALGORITHM_RING, 8, 2030 << 10, PROTOCOL_BULK}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    peer_table peers = ranks_on_gpus(cases[i].ranks, cases[i].ranks);
    machine_model model = model_of(true, &peers);
    peer_table_close(&peers);
    double ns[PROTOCOLS];
    weft_plan *p;
    EXPECT_OK(plan_generate(
        &(algorithm_spec){
            .collective = COLLECTIVE_ALLREDUCE, .algorithm = cases[i].algorithm, .ranks = cases[i].ranks, .lanes = 1},
        &p));
    for (protocol how = PROTOCOL_PACKETS; how < PROTOCOLS; how++) {
      plan_cost load;
      EXPECT_OK(cost_of_plan(&p->checked, (compile_target){.where = IN_PLACE, .protocol = how}, &load));
      ns[how] = estimate_call(&model, &load, how, cases[i].bytes, 132 / cases[i].ranks).ns;
    }
    weft_plan_free(p);
    if ((ns[PROTOCOL_PACKETS] < ns[PROTOCOL_BULK]) != (cases[i].faster == PROTOCOL_PACKETS))
      fail_msg("case %zu: %.0f ns with packets, and %.0f in bulk", i, ns[PROTOCOL_PACKETS], ns[PROTOCOL_BULK]);
  }
}

static void variants_are_compiled_for_classes_of_sizes_and_not_for_each(void **state) {
  (void)state;
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){0});
  EXPECT_OK(job_reserve(j, 4096));
  for (size_t count = 1; count < (1U << 28); count += 1 + count / 50)
    EXPECT_OK(weft_prepare(j->at->comm, &(weft_call){sizeof(weft_call), shipped_plan(RING), j->at->memory,
                                                     j->at->memory, .count = count}));
  assert_in_range(j->at->comm->programs.programs.count, 2, 12);
}

TEST_SUITE(optimiser) {
  const test_case cases[] = {
      TEST(random_plans_give_the_same_bits_with_and_without_it, .group = "random"),
      TEST(data_crosses_only_where_the_plan_has_it_cross),
      TEST(messages_become_one_direct_move_or_packets_and_waits_are_shared),
      TEST(a_pulled_sum_is_staged_once_and_each_reader_begins_with_its_neighbour),
      TEST(any_plan_compiles_with_pulled_messages),
      TEST(the_other_ranks_do_the_work_of_a_rooted_collective),
      TEST(a_chain_of_local_sums_becomes_one_move),
      TEST(separate_gpus_get_algorithms_that_spare_their_links),
      TEST(the_model_ranks_the_protocols_as_they_were_measured),
      TEST(variants_are_compiled_for_classes_of_sizes_and_not_for_each),
  };
  return RUN_CASES(cases);
}
