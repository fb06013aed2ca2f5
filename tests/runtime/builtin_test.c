/* The built-in collectives, and the choice of a plan for a call that names none. */
#include <math.h>
#include <string.h>

#include "tests/support/suite.h"

static weft_plan *generated(algorithm_spec wanted) {
  weft_plan *p;
  EXPECT_OK(plan_generate(&wanted, &p));
  return p;
}

static void run_algorithm(job *j, algorithm_spec wanted, uint64_t seed) {
  weft_plan *p = generated(wanted);
  const collective_shape *shape = &collectives[wanted.collective];
  assert_int_equal(plan_outcome(p)->root, shape->from_root || shape->to_root ? wanted.root : NONE);
  job_use_protocol(j, (protocol)(seed / 5 % (PROTOCOLS + 1)));
  for (placement where = 0; where < PLACEMENTS; where++)
    run_trial(j, (trial){.plan = p, .where = where, .input_shift = where},
              (sample_options){seed % ELEMENT_TYPES, seed / ELEMENT_TYPES % OPERATORS, where ? 1009 : 1 + seed % 7,
                               seed, false});
  weft_plan_free(p);
}

static const uint32_t rank_counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 33};

static void every_algorithm_is_right_for_any_number_of_ranks(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(rank_counts) && rank_counts[i] <= test_setting("RANKS", NONE); i++) {
    uint32_t ranks = rank_counts[i], host_ranks = ranks % 3 == 0 ? 3 : ranks % 2 == 0 ? 2 : 1;
    job *j = start_job(ranks, (weft_comm_options){.blocks = 2, .slice_bytes = 256});
    for (collective c = COLLECTIVE_ALLREDUCE; c <= COLLECTIVE_SCATTER; c++) {
      for (algorithm a = 0; a < ALGORITHM_COUNT; a++) {
        uint64_t seed = scramble(hash_next(c * 8U + a, ranks)) >> 8;
        for (uint32_t packets = 0; packets < 2 && algorithm_applies(c, a); packets++)
          run_algorithm(j,
                        (algorithm_spec){.collective = c,
                                         .algorithm = a,
                                         .ranks = ranks,
                                         .root = (uint32_t)((seed + packets) % ranks),
                                         .lanes = 1 + packets * 2,
                                         .host_ranks = host_ranks,
                                         .packets = packets},
                        seed + packets);
      }
    }
  }
}

static void a_call_needs_no_plan_for_any_root(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(rank_counts) && rank_counts[i] <= test_setting("RANKS", NONE); i++) {
    uint32_t ranks = rank_counts[i];
    job *j = start_job(ranks, (weft_comm_options){0});
    for (collective c = COLLECTIVE_ALLREDUCE; c <= COLLECTIVE_SCATTER; c++) {
      for (uint32_t root = 0; root < (c >= COLLECTIVE_BROADCAST ? ranks : 2); root += 1 + ranks / 10) {
        weft_plan *shape = generated(builtin_example(ranks, c, root % ranks));
        run_trial(j, (trial){.plan = shape, .where = root % 2, .selects = true},
                  (sample_options){.type = WEFT_F32, .count = root == 1 ? 80021 / ranks : 5});
        weft_plan_free(shape);
      }
    }
  }
}

static bool reads_scratch_of_peer(const stored_program *stored) {
  const rank_program *own = &stored->program->ranks[stored->rank];
  for (uint32_t lane = 0; lane < own->lanes; lane++) {
    const code_word *start = own->code + (size_t)lane * own->lane_words;
    for (const code_word *at = start; at->op.opcode != OPCODE_END; at = next_instruction(at)) {
      if (at->op.opcode != OPCODE_MOVE) continue;
      const bytecode_operand source = first_operand(at)->operand;
      if (source.space == SPACE_SCRATCH && source.rank != stored->rank) return true;
    }
  }
  return false;
}

static bool has_pulling_program(const job *j) {
  VECTOR_EACH (stored, j->at->comm->programs.programs)
    if (stored->program && reads_scratch_of_peer(stored)) return true;
  return false;
}

/* Between hosts no rank can read another's arena, and threads need no staging. */
static void a_staged_allgather_pulls_its_messages_once_they_outgrow_the_cache(void **state) {
  (void)state;
  enum { RANKS = 4, SMALL_COUNT = 20000, LARGE_COUNT = 600001 };
  if (!process_count()) skip();
  job *j = start_job(RANKS, (weft_comm_options){.blocks = 2, .slice_bytes = 1 << 20});
  job_register(j, 0);
  job_use_protocol(j, PROTOCOL_BULK);
  weft_plan *p = generated((algorithm_spec){
      .collective = COLLECTIVE_ALLGATHER, .algorithm = ALGORITHM_ONE_SHOT, .ranks = RANKS, .lanes = 1});

  run_trial(j, (trial){.plan = p}, (sample_options){.type = WEFT_F32, .count = SMALL_COUNT});
  assert_false(has_pulling_program(j));

  for (placement where = 0; where < PLACEMENTS; where++)
    run_trial(j, (trial){.plan = p, .where = where}, (sample_options){.type = WEFT_F32, .count = LARGE_COUNT});
  assert_int_equal(has_pulling_program(j), !peer_table_uses_network(j->at->comm->peers));
  weft_plan_free(p);
}

static void every_rank_gets_the_same_bits_from_an_inexact_sum(void **state) {
  (void)state;
  enum { RANKS = 6, COUNT = 500 };
  job *j = start_job(RANKS, (weft_comm_options){0});
  for (algorithm a = 0; a < ALGORITHM_COUNT; a++) {
    if (!algorithm_applies(COLLECTIVE_ALLREDUCE, a)) continue;
    weft_plan *p = generated((algorithm_spec){
        .collective = COLLECTIVE_ALLREDUCE, .algorithm = a, .ranks = RANKS, .lanes = 1, .host_ranks = 3});
    sample s;
    EXPECT_OK(sample_start(p, IN_PLACE, (sample_options){.type = WEFT_BF16, .count = COUNT}, &s));
    for (uint32_t i = 0; i < RANKS * COUNT; i++)
      store_real(WEFT_BF16, s.by_rank[i / COUNT].input, i % COUNT, sin(i) * 1000);
    trial t = {.plan = p, .sample = &s, .where = IN_PLACE};
    EXPECT_OK(trial_run(&t, j));
    for (uint32_t rank = 1; rank < RANKS; rank++)
      assert_memory_equal(trial_output(&t, &j->at[rank]), trial_output(&t, j->at), s.segment_bytes);
    arena_free(&s.memory);
    weft_plan_free(p);
  }
}

/* Sizes on both sides of the changes from packets to bulk moves, whole vectors long and not, and with peers
 * misaligned. */
static void large_calls_are_right_at_any_length_and_alignment(void **state) {
  (void)state;
  static const weft_type usual[] = {WEFT_F32, WEFT_BF16, WEFT_F16, WEFT_I64};
  for (uint32_t ranks = 2; ranks <= min_u64(8, test_setting("RANKS", 8)); ranks += 3) {
    job *j = start_job(process_count() ? process_count() : ranks, (weft_comm_options){0});
    job_register(j, 1);
    EXPECT_OK(job_reserve(j, 16 << 20));
    for (uint32_t i = 0; i < 4 * COLLECTIVE_SCATTER; i++) {
      uint64_t seed = scramble(hash_next(ranks, i));
      weft_plan *shape = generated(builtin_example(j->ranks, COLLECTIVE_ALLREDUCE + i / 4, i % j->ranks));
      size_t count = (40000 + seed % 700000) / j->ranks / 8 * 8 + (i % 2 ? 1 + seed % 7 : 0);
      run_trial(j, (trial){.plan = shape, .where = i / 2 % 2, .selects = true, .output_shift = seed % 5 == 0},
                (sample_options){
                    .type = usual[seed >> 20 & 3], .op = seed % 7 ? WEFT_SUM : WEFT_AVG, .count = count, .seed = seed});
      weft_plan_free(shape);
    }
  }
}

static status run_in_own_placement(job_rank *self, void *context) {
  trial t = *(trial *)context;
  t.where = self->rank % 2;
  weft_call call = trial_call(&t, self);
  const collective_shape *shape = &collectives[call.collective];
  if (self->rank == 2 && shape->to_root) call.output = NULL;
  if (self->rank == 2 && shape->from_root) call.input = NULL;
  TRY(trial_load(&t, self));
  TRY((status)weft_run(self->comm, &call, self->stream));
  return trial_check(&t, self);
}

static void each_rank_may_choose_its_placement_and_omit_what_only_the_root_needs(void **state) {
  (void)state;
  job *j = start_job(4, (weft_comm_options){.blocks = 4});
  job_register(j, 1);
  EXPECT_OK(job_reserve(j, 1 << 20));
  for (uint32_t i = 0; i < (PROTOCOLS + 1) * COLLECTIVE_SCATTER; i++) {
    weft_plan *shape = generated(builtin_example(4, COLLECTIVE_ALLREDUCE + i % COLLECTIVE_SCATTER, 1));
    sample s;
    job_use_protocol(j, i / COLLECTIVE_SCATTER);
    EXPECT_OK(sample_random(shape, IN_PLACE, (sample_options){.type = WEFT_F32, .count = 9004}, &s));
    EXPECT_OK(job_each(j, run_in_own_placement, &(trial){.plan = shape, .sample = &s, .selects = true}));
    arena_free(&s.memory);
    weft_plan_free(shape);
  }
}

static void the_users_plans_come_first_and_strict_selection_refuses_the_rest(void **state) {
  (void)state;
  const weft_plan *plans[] = {shipped_plan(DIRECT), shipped_plan(BROADCAST)};
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){.plans = plans, .plan_count = 2, .strict = 1});
  run_trial(j, (trial){.plan = shipped_plan(RING), .where = IN_PLACE, .selects = true},
            (sample_options){.type = WEFT_F32, .count = 99});
  job_rank *r = j->at;
  assert_ptr_equal(r->comm->programs.programs.at[0].plan, plans[0]);
  weft_call call = {sizeof call, NULL, r->memory, r->memory, 8, WEFT_F32, .collective = WEFT_BROADCAST, .root = 2};
  EXPECT_ERROR(weft_run(r->comm, &call, r->stream), ERROR_UNAVAILABLE, "not broadcast_chain: its root is rank 0");
  char text[200];
  call.root = 0;
  EXPECT_OK(weft_explain(r->comm, &call, text, sizeof text));
  assert_string_equal(text, "broadcast of 32 bytes on 4 ranks, in place, root 0: broadcast_chain\n  not "
                            "allreduce_direct: its collective is allreduce\n");
  EXPECT_OK(weft_explain(r->comm, &call, text, 10));
  assert_string_equal(text, "broadcast");
  call.root = 4;
  EXPECT_ERROR(weft_run(r->comm, &call, r->stream), ERROR_ARGUMENT, "root 4");
}

TEST_SUITE(builtin) {
  const test_case cases[] = {
      TEST(every_algorithm_is_right_for_any_number_of_ranks),
      TEST(a_call_needs_no_plan_for_any_root),
      TEST(large_calls_are_right_at_any_length_and_alignment, .group = "buffers"),
      TEST(every_rank_gets_the_same_bits_from_an_inexact_sum),
      TEST(a_staged_allgather_pulls_its_messages_once_they_outgrow_the_cache, .group = "buffers"),
      TEST(each_rank_may_choose_its_placement_and_omit_what_only_the_root_needs, .group = "buffers"),
      TEST(the_users_plans_come_first_and_strict_selection_refuses_the_rest),
  };
  return RUN_CASES(cases);
}
