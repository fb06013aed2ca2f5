/* What the model of a GPU chooses for processes of one host. No GPU takes part. */
#include "runtime/select/selector.h"
#include "tests/support/cases.h"

enum { MOST_RANKS = 8, MULTIPROCESSORS = 132, LARGE_BYTES = 32 << 20 };

typedef struct {
  peer_table peers;
  selector selector;
} imagined_job;

static void open_job(imagined_job *job, uint32_t ranks) {
  peer_location locations[MOST_RANKS];
  for (uint32_t rank = 0; rank < ranks; rank++) locations[rank] = (peer_location){.process = 1 + rank, .gpu = 1};

  EXPECT_OK(peer_table_open(&job->peers, locations, ranks, PEERS_BY_HOST));
  EXPECT_OK(selector_open(&job->selector, &(weft_comm_options){.protocol = "auto"}, NULL));
  EXPECT_OK(selector_fit(&job->selector, &job->peers, MULTIPROCESSORS / ranks, true, "gpu"));
}

static void close_job(imagined_job *job) {
  selector_close(&job->selector);
  peer_table_close(&job->peers);
}

static selection choose(imagined_job *job, collective kind, uint64_t size) {
  selection_request request = {.collective = kind, .size = size, .fits = {true, true}, .block_share = ALL_BLOCKS};
  selection chosen;
  EXPECT_OK(selector_choose(&job->selector, &request, &chosen));
  return chosen;
}

static void a_large_direct_reduce_has_all_ranks_work(void **state) {
  (void)state;
  for (uint32_t ranks = 4; ranks <= MOST_RANKS; ranks++) {
    imagined_job job;
    open_job(&job, ranks);
    selection chosen = choose(&job, COLLECTIVE_REDUCE, LARGE_BYTES);
    assert_string_equal(chosen.direct_plans[IN_PLACE]->checked.plan.name, "two-shot reduce");
    assert_ptr_equal(chosen.direct_plans[OUT_OF_PLACE], chosen.direct_plans[IN_PLACE]);
    close_job(&job);
  }
}

/* These were the faster on an H100 that all ranks shared. */
static void a_large_staged_reduce_takes_one_shot_until_the_root_has_too_many_sources(void **state) {
  (void)state;
  imagined_job few, many;
  open_job(&few, 4);
  open_job(&many, MOST_RANKS);
  assert_string_equal(choose(&few, COLLECTIVE_REDUCE, LARGE_BYTES).plan->checked.plan.name, "one-shot reduce");
  assert_string_equal(choose(&many, COLLECTIVE_REDUCE, LARGE_BYTES).plan->checked.plan.name, "two-shot reduce");
  close_job(&few);
  close_job(&many);
}

static void a_large_broadcast_takes_two_shots_only_where_it_is_direct(void **state) {
  (void)state;
  for (uint32_t ranks = 4; ranks <= MOST_RANKS; ranks++) {
    imagined_job job;
    open_job(&job, ranks);
    selection chosen = choose(&job, COLLECTIVE_BROADCAST, LARGE_BYTES);
    assert_string_equal(chosen.direct_plans[IN_PLACE]->checked.plan.name, "two-shot broadcast");
    assert_string_not_equal(chosen.plan->checked.plan.name, "two-shot broadcast");
    close_job(&job);
  }
}

static void an_allreduce_out_of_place_reads_in_one_shot_until_its_traffic_outweighs_a_fence(void **state) {
  (void)state;
  imagined_job job;
  open_job(&job, 4);
  selection middling = choose(&job, COLLECTIVE_ALLREDUCE, 400 << 10),
            large = choose(&job, COLLECTIVE_ALLREDUCE, LARGE_BYTES);
  assert_string_equal(middling.direct_plans[OUT_OF_PLACE]->checked.plan.name, "one-shot allreduce");
  assert_string_equal(middling.direct_plans[IN_PLACE]->checked.plan.name, "two-shot allreduce");
  assert_ptr_equal(large.direct_plans[OUT_OF_PLACE], large.direct_plans[IN_PLACE]);
  close_job(&job);
}

/* Only two shots can run in place in one level. */
static void a_direct_allreduce_in_place_takes_two_shots_whichever_is_staged(void **state) {
  (void)state;
  imagined_job job;
  open_job(&job, 2);
  selection chosen = choose(&job, COLLECTIVE_ALLREDUCE, 1 << 20);
  assert_string_equal(chosen.plan->checked.plan.name, "one-shot allreduce");
  assert_string_equal(chosen.direct_plans[IN_PLACE]->checked.plan.name, "two-shot allreduce");
  close_job(&job);
}

static uint64_t passes_of_staged_allreduce(const machine_model *model, uint32_t ranks, uint64_t bytes) {
  const algorithm_spec spec = {.collective = COLLECTIVE_ALLREDUCE, .algorithm = ALGORITHM_TWO_SHOT, .ranks = ranks};
  plan_cost cost;
  cost_of_algorithm(&spec, model->hosts, PROTOCOL_BULK, &cost);
  return estimate_call(model, &cost, PROTOCOL_BULK, bytes, MULTIPROCESSORS / ranks).passes;
}

/* On four ranks the messages are written and read for three times the call's bytes, and 22M of that suit a pass. */
static void a_call_that_outgrows_the_arena_takes_passes_whose_messages_suit_the_cache(void **state) {
  (void)state;
  imagined_job job;
  open_job(&job, 4);
  machine_model model = job.selector.context.model;
  model.scratch_room = 24 << 20;
  assert_int_equal(passes_of_staged_allreduce(&model, 4, 16 << 20), 1);
  assert_int_equal(passes_of_staged_allreduce(&model, 4, 128 << 20), 18);
  close_job(&job);
}

static void packets_take_several_lanes_only_while_a_chunk_is_one_round(void **state) {
  (void)state;
  imagined_job job;
  open_job(&job, MOST_RANKS);
  const selection_context *context = &job.selector.context;
  const algorithm_spec spec = {
      .collective = COLLECTIVE_ALLREDUCE, .algorithm = ALGORITHM_TWO_SHOT, .ranks = MOST_RANKS};
  plan_cost cost;
  cost_of_algorithm(&spec, context->model.hosts, PROTOCOL_PACKETS, &cost);

  const uint64_t one_round = (uint64_t)context->model.packet_round * context->blocks;
  assert_int_equal(estimate_call(&context->model, &cost, PROTOCOL_PACKETS, one_round, context->blocks).lanes,
                   MOST_RANKS);
  assert_int_equal(
      estimate_call(&context->model, &cost, PROTOCOL_PACKETS, MOST_RANKS * one_round, context->blocks).lanes, 1);
  close_job(&job);
}

TEST_SUITE(gpu_selection) {
  const test_case cases[] = {
      TEST(a_large_direct_reduce_has_all_ranks_work),
      TEST(a_large_staged_reduce_takes_one_shot_until_the_root_has_too_many_sources),
      TEST(a_large_broadcast_takes_two_shots_only_where_it_is_direct),
      TEST(an_allreduce_out_of_place_reads_in_one_shot_until_its_traffic_outweighs_a_fence),
      TEST(a_direct_allreduce_in_place_takes_two_shots_whichever_is_staged),
      TEST(a_call_that_outgrows_the_arena_takes_passes_whose_messages_suit_the_cache),
      TEST(packets_take_several_lanes_only_while_a_chunk_is_one_round),
  };
  return RUN_CASES(cases);
}
