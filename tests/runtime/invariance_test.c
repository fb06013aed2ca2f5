/* Batch invariance: an element's bits depend neither on the call's size nor on its place in the buffer. */
#include <math.h>
#include <string.h>

#include "runtime/select/models.h"
#include "tests/support/suite.h"

enum { RANKS = 5, ROOT = 3, PATTERN = 61 };

static weft_plan *generated(collective kind, algorithm method, uint32_t ranks) {
  weft_plan *p;
  algorithm_spec spec = {
      .collective = kind, .algorithm = method, .ranks = ranks, .root = ROOT % ranks, .lanes = 1, .host_ranks = 2};
  EXPECT_OK(plan_generate(&spec, &p));
  return p;
}

static sum_order order_of(collective kind, algorithm method, uint32_t ranks) {
  sum_order order;
  weft_plan *p = generated(kind, method, ranks);
  EXPECT_OK(plan_sum_order(p, &order));
  weft_plan_free(p);
  return order;
}

static void the_order_of_sums_is_found_from_the_plan(void **state) {
  (void)state;
  assert_int_equal(order_of(COLLECTIVE_ALLREDUCE, ALGORITHM_RING, 4), SUM_ORDER_VARIES);
  assert_int_equal(order_of(COLLECTIVE_REDUCESCATTER, ALGORITHM_RING, 4), SUM_ORDER_VARIES);
  assert_int_equal(order_of(COLLECTIVE_ALLREDUCE, ALGORITHM_TREE, 4), SUM_ORDER_UNIFORM);
  assert_int_equal(order_of(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_LEVEL, 4), SUM_ORDER_UNIFORM);
  assert_int_equal(order_of(COLLECTIVE_ALLGATHER, ALGORITHM_RING, 4), SUM_ORDER_BY_RANK);
  /* Two numbers have only one sum. */
  assert_int_equal(order_of(COLLECTIVE_ALLREDUCE, ALGORITHM_RING, 2), SUM_ORDER_BY_RANK);
}

static void the_algorithms_that_selection_trusts_add_in_the_order_of_the_ranks(void **state) {
  (void)state;
  static const uint32_t rank_counts[] = {1, 2, 3, 8, 33};
  for (size_t i = 0; i < COUNT_OF(rank_counts); i++)
    for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++)
      for (algorithm method = 0; method < ALGORITHM_COUNT; method++)
        if (algorithm_applies(kind, method) && algorithm_sums_by_rank(method))
          assert_int_equal(order_of(kind, method, rank_counts[i]), SUM_ORDER_BY_RANK);
}

static void every_machine_gets_only_those_algorithms(void **state) {
  (void)state;
  static const struct { uint32_t ranks, host_ranks; } machines[] = {{8, 8}, {16, 4}, {64, 64}, {6, 1}};
  uint32_t others[2] = {0, 0}; /* choices of another algorithm, without the guarantee and with it */

  for (size_t i = 0; i < COUNT_OF(machines); i++) {
    peer_location locations[MAX_RANKS];
    for (uint32_t rank = 0; rank < machines[i].ranks; rank++)
      locations[rank] = (peer_location){.host = rank / machines[i].host_ranks, .process = 1 + rank, .gpu = 1 + rank};
    peer_table peers;
    EXPECT_OK(peer_table_open(&peers, locations, machines[i].ranks, PEERS_BY_HOST));
    selection_context context = {
        .peers = &peers, .ranks = peers.ranks, .blocks = 32, .protocol = PROTOCOLS, .model = model_of(true, &peers)};

    for (uint32_t is_on = 0; is_on < COUNT_OF(others); is_on++) {
      context.is_batch_invariant = is_on;
      for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++)
        for (uint64_t size = 1024; collectives[kind].reduces && size < UINT64_C(1) << 32; size *= 8)
          others[is_on] += !algorithm_sums_by_rank(builtin_spec(&context, kind, ALGORITHM_COUNT, 0, size).algorithm);
    }
    peer_table_close(&peers);
  }
  assert_int_not_equal(others[false], 0);
  assert_int_equal(others[true], 0);
}

/* The inputs repeat after PATTERN elements, and their sums are inexact. */
static double input_at(uint32_t rank, size_t index) { return sin((double)(index % PATTERN * RANKS + rank)) * 1000; }

/* Adds the ranks one after another from `first` on, and rounds to the type at each step. */
static void sum_by_rank(weft_type type, uint32_t first, size_t index, uint64_t *sum) {
  store_real(type, sum, 0, input_at(first, index));
  for (uint32_t i = 1; i < RANKS; i++) {
    uint64_t term;
    store_real(type, &term, 0, input_at((first + i) % RANKS, index));
    store_real(type, sum, 0, load_real(type, sum, 0) + load_real(type, &term, 0));
  }
}

static size_t wrong_elements(const trial *call, const job_rank *self) {
  collective kind = call->plan->checked.plan.collective;
  const sample_options *options = &call->sample->options;
  size_t first_index = kind == COLLECTIVE_REDUCESCATTER ? self->rank * options->count : 0;
  uint64_t sums[PATTERN];
  for (size_t i = 0; i < PATTERN; i++) sum_by_rank(options->type, kind == COLLECTIVE_REDUCE ? ROOT : 0, i, &sums[i]);

  size_t wrong = 0, element_bytes = types[options->type].size;
  const char *output = trial_output(call, self);
  for (size_t i = 0; i < options->count; i++)
    wrong += memcmp(output + i * element_bytes, &sums[(first_index + i) % PATTERN], element_bytes) != 0;
  return wrong;
}

/* Runs a call that names no plan, and counts the elements that are not the sum in the order of the ranks. */
static size_t count_wrong(job *ranks, collective kind, weft_type type, size_t count) {
  weft_plan *shape = generated(kind, ALGORITHM_ONE_SHOT, RANKS);
  sample data;
  trial call = {.plan = shape, .sample = &data, .where = count % PLACEMENTS, .selects = true};
  EXPECT_OK(sample_start(shape, call.where, (sample_options){.type = type, .count = count}, &data));
  for (uint32_t rank = 0; rank < RANKS; rank++)
    for (size_t i = 0; i < data.by_rank[rank].input_bytes / types[type].size; i++)
      store_real(type, data.by_rank[rank].input, i, input_at(rank, i));
  EXPECT_OK(trial_run(&call, ranks));

  size_t wrong = 0;
  for (uint32_t rank = 0; rank < RANKS; rank++)
    if (kind != COLLECTIVE_REDUCE || rank == ROOT) wrong += wrong_elements(&call, &ranks->at[rank]);
  arena_free(&data.memory);
  weft_plan_free(shape);
  return wrong;
}

static void an_element_has_the_same_bits_at_any_count_and_place(void **state) {
  (void)state;
  static const size_t counts[] = {1, 62, 1021, 50000};
  weft_plan *ring = generated(COLLECTIVE_ALLREDUCE, ALGORITHM_RING, RANKS);
  weft_comm_options options = {.plans = (const weft_plan *const *)&ring, .plan_count = 1};
  assert_int_not_equal(count_wrong(start_job(RANKS, options), COLLECTIVE_ALLREDUCE, WEFT_BF16, counts[2]), 0);

  options.batch_invariant = 1;
  job *ranks = start_job(RANKS, options);
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
    for (size_t i = 0; collectives[kind].reduces && i < COUNT_OF(counts); i++) {
      assert_int_equal(count_wrong(ranks, kind, WEFT_BF16, counts[i]), 0);
      assert_int_equal(count_wrong(ranks, kind, WEFT_F32, counts[i]), 0);
    }
  }
  weft_plan_free(ring);
}

static void a_named_plan_needs_only_one_order_for_all_its_outputs(void **state) {
  (void)state;
  job *ranks = start_job(RANKS, (weft_comm_options){.batch_invariant = 1});
  weft_plan *tree = generated(COLLECTIVE_ALLREDUCE, ALGORITHM_TREE, RANKS);
  run_trial(ranks, (trial){.plan = tree}, (sample_options){.type = WEFT_F32, .count = 9});
  weft_plan_free(tree);

  weft_plan *ring = generated(COLLECTIVE_ALLREDUCE, ALGORITHM_RING, RANKS);
  job_rank *first = ranks->at;
  weft_call call = {sizeof call, ring, first->memory, first->memory, .count = 9, .type = WEFT_F32};
  EXPECT_ERROR(weft_run(first->comm, &call, first->stream), ERROR_ARGUMENT, "different orders");
  weft_plan_free(ring);
}

TEST_SUITE(invariance) {
  const test_case cases[] = {
      TEST(the_order_of_sums_is_found_from_the_plan),
      TEST(the_algorithms_that_selection_trusts_add_in_the_order_of_the_ranks),
      TEST(every_machine_gets_only_those_algorithms),
      TEST(an_element_has_the_same_bits_at_any_count_and_place),
      TEST(a_named_plan_needs_only_one_order_for_all_its_outputs),
  };
  return RUN_CASES(cases);
}
