/* Types, operators, counts and alignments, on the plans of plans/. WEFT_CPU_PATH forces a vector unit. */
#include <math.h>
#include <string.h>

#include "tests/support/suite.h"

static void each_type_and_operator_is_right_with_special_values(void **state) {
  (void)state;
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){0});
  for (uint32_t index = 0; index < REDUCING_PLANS; index++)
    for (weft_type type = 0; type <= WEFT_E5M2; type++)
      for (weft_op op = 0; op <= WEFT_PREMUL_SUM; op++)
        for (uint32_t shift = 0; shift < 2; shift++)
          run_trial(
              j,
              (trial){.plan = shipped_plan(index), .where = some_placement(shipped_plan(index)), .input_shift = shift},
              (sample_options){type, op, shift ? 2053 : 20000, type * 7U + op, true});
}

static void the_samples_hold_what_the_other_tests_rely_on(void **state) {
  (void)state;
  sample s;
  EXPECT_OK(
      sample_random(shipped_plan(RING), IN_PLACE, (sample_options){WEFT_F16, WEFT_PREMUL_SUM, 2000, 1, true}, &s));
  int nans = 0, infinities = 0;
  for (size_t i = 0; i < 2000; i++) {
    nans += isnan(load_real(WEFT_F16, s.by_rank[0].expected[0], i)) != 0;
    infinities += isinf(load_real(WEFT_F16, s.by_rank[0].expected[0], i)) != 0;
  }
  assert_true(nans > 10 && infinities > 10 && nans + infinities < 1000);
  for (uint32_t rank = 0; rank < SHIPPED_RANKS; rank++)
    assert_true(load_real(WEFT_F16, &s.by_rank[rank].scalar, 0) == rank + 1);
  EXPECT_ERROR(sample_compare(&s, 0, s.by_rank[0].input), ERROR_INTERNAL, "wrong result");
  arena_free(&s.memory);
}

static void integers_wrap_and_an_average_divides_once(void **state) {
  (void)state;
  static const struct {
    weft_op op;
    int8_t inputs[SHIPPED_RANKS], result;
  } cases[] = {{WEFT_SUM, {100, 100, 100, 1}, 45},
               {WEFT_PROD, {16, 17, 3, -1}, -48},
               {WEFT_AVG, {3, 3, 3, 3}, 3},
               {WEFT_AVG, {-3, -3, -3, 2}, -1},
               {WEFT_MIN, {-128, 127, 0, 1}, -128}};
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){0});
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    sample s;
    EXPECT_OK(sample_start(shipped_plan(RING), IN_PLACE,
                           (sample_options){.type = WEFT_I8, .op = cases[i].op, .count = 1}, &s));
    for (uint32_t rank = 0; rank < SHIPPED_RANKS; rank++) {
      memcpy(s.by_rank[rank].input, &cases[i].inputs[rank], 1);
      s.by_rank[rank].expected[0] = (const char *)&cases[i].result;
    }
    EXPECT_OK(trial_run(&(trial){.plan = shipped_plan(RING), .sample = &s, .where = IN_PLACE}, j));
    arena_free(&s.memory);
  }
}

/* Random bits reach rounding, subnormals and overflow. The first two ranks hold them; the others add nothing. */
static void narrow_floats_round_as_the_reference_does(void **state) {
  (void)state;
  enum { COUNT = 1 << 16 };
  static const weft_type narrow_types[] = {WEFT_F16, WEFT_BF16, WEFT_E4M3, WEFT_E5M2};
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){0});
  for (size_t k = 0; k < 2 * COUNT_OF(narrow_types); k++) {
    weft_type type = narrow_types[k / 2];
    weft_op op = k % 2 ? WEFT_PROD : WEFT_SUM;
    sample s;
    char *wanted;
    EXPECT_OK(
        sample_start(shipped_plan(SWITCH), IN_PLACE, (sample_options){.type = type, .op = op, .count = COUNT}, &s));
    EXPECT_OK(ARENA_NEW(&s.memory, wanted, s.segment_bytes));
    for (size_t i = 0; i < COUNT; i++) {
      store_integer(type, s.by_rank[0].input, i, i);
      store_integer(type, s.by_rank[1].input, i, types[type].size == 1 ? i >> 8 : i + scramble(i) % 4096);
      for (uint32_t rank = 2; rank < SHIPPED_RANKS; rank++) store_real(type, s.by_rank[rank].input, i, op == WEFT_PROD);
      double a = load_real(type, s.by_rank[0].input, i), b = load_real(type, s.by_rank[1].input, i);
      store_real(type, wanted, i, op == WEFT_PROD ? a * b : a + b);
    }
    for (uint32_t rank = 0; rank < SHIPPED_RANKS; rank++) s.by_rank[rank].expected[0] = wanted;
    EXPECT_OK(trial_run(&(trial){.plan = shipped_plan(SWITCH), .sample = &s, .where = IN_PLACE}, j));
    arena_free(&s.memory);
  }
}

static void any_count_and_alignment_is_right_on_any_budget(void **state) {
  (void)state;
  static const size_t counts[] = {0, 1, 3, 17, 4099, 70001};
  for (int blocks = 1; blocks <= 4; blocks *= 2) {
    job *j = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = blocks, .scratch_bytes = (size_t)blocks << 17});
    for (uint32_t index = 0; index < SHIPPED_PLANS; index++)
      for (placement where = 0; where < PLACEMENTS; where++)
        for (uint32_t i = 0; shipped_plan(index)->checked.plan.serves[where] && i < COUNT_OF(counts); i++)
          run_trial(j,
                    (trial){.plan = shipped_plan(index), .where = where, .input_shift = i % 2, .output_shift = i % 3},
                    (sample_options){.type = i % 2 ? WEFT_U8 : WEFT_BF16, .count = counts[i], .seed = i});
  }
}

/* With one block, these shares are one row of pieces, more than one round of them, and tiles with a tail. The element
 * and the shifts decide the size of a piece. */
static void misaligned_bulk_moves_are_right_at_every_length_and_size_of_element(void **state) {
  (void)state;
  static const uint32_t share_bytes[] = {300, 9000, 21000};
  static const weft_type element_types[] = {WEFT_U8, WEFT_F16, WEFT_BF16, WEFT_F32, WEFT_I64};
  const weft_plan *scattering = shipped_plan(REDUCESCATTER);
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 1});
  job_use_protocol(j, PROTOCOL_BULK);

  for (uint32_t length = 0; length < COUNT_OF(share_bytes); length++) {
    for (uint32_t i = 0; i < 3 * COUNT_OF(element_types); i++) {
      const weft_type type = element_types[i / 3];
      const uint32_t shift = i % 3;
      const size_t count = round_up(share_bytes[length], VECTOR_BYTES) / type_bytes(type) + shift;
      run_trial(j, (trial){.plan = scattering, .where = some_placement(scattering), .odd_rank_shift = shift},
                (sample_options){.type = type, .op = WEFT_AVG, .count = count, .seed = i});
    }
  }
}

enum { GROUP_CALLS = 19 };

typedef struct {
  trial trials[GROUP_CALLS];
  size_t count;
} group;

static status run_group(job_rank *self, void *context) {
  const group *g = context;
  weft_call calls[GROUP_CALLS];
  for (size_t i = 0; i < g->count; i++) {
    TRY(trial_load(&g->trials[i], self));
    calls[i] = trial_call(&g->trials[i], self);
  }
  TRY(job_meet(self));
  TRY((status)weft_run_group(self->comm, calls, g->count, self->stream));
  TRY(job_meet(self));
  for (size_t i = 0; i < g->count; i++) TRY(trial_check(&g->trials[i], self));
  return OK;
}

static void a_group_mixes_plans_and_types_in_one_launch_or_several(void **state) {
  (void)state;
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){.blocks = 3, .slice_bytes = 4096});
  group g;
  sample samples[GROUP_CALLS];
  size_t base = 0;
  for (uint32_t i = 0; i < GROUP_CALLS; i++) {
    const weft_plan *p = shipped_plan(i % SHIPPED_PLANS);
    sample_options options = {i * 5 % ELEMENT_TYPES, i % OPERATORS, i == 11 ? 0 : 1 + i * 977, i, true};
    EXPECT_OK(sample_random(p, some_placement(p), options, &samples[i]));
    g.trials[i] = (trial){.plan = p, .sample = &samples[i], .where = some_placement(p), .base = base};
    base = trial_end(&g.trials[i]);
  }
  EXPECT_OK(job_reserve(j, base));
  for (g.count = LAUNCH_ITEMS; g.count <= GROUP_CALLS; g.count += GROUP_CALLS - LAUNCH_ITEMS)
    EXPECT_OK(job_each(j, run_group, &g));
  for (uint32_t i = 0; i < GROUP_CALLS; i++) arena_free(&samples[i].memory);
}

TEST_SUITE(operator) {
  const test_case cases[] = {
      TEST(each_type_and_operator_is_right_with_special_values),
      TEST(the_samples_hold_what_the_other_tests_rely_on),
      TEST(integers_wrap_and_an_average_divides_once),
      TEST(narrow_floats_round_as_the_reference_does),
      TEST(any_count_and_alignment_is_right_on_any_budget, .group = "shapes"),
      TEST(misaligned_bulk_moves_are_right_at_every_length_and_size_of_element, .group = "shapes"),
      TEST(a_group_mixes_plans_and_types_in_one_launch_or_several, .group = "shapes"),
  };
  return RUN_CASES(cases);
}
