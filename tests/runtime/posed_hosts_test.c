/* Plans in offsets run rightly on processes that pose as hosts. Selection takes them only in large jobs, so the calls
 * here name them. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/suite.h"

/* The first count leaves chunks of an allreduce short or empty, and the second takes several passes. */
enum { SCRATCH_BYTES = 256 << 10, SMALL_COUNT = 13, SLICED_COUNT = 10007, BLOCKS = 2 };

/* Each letter is a rank's host. A process learns its rank from a first job. */
static job *start_on_hosts(const char *letters) {
  static uint32_t own_rank = NONE;
  const uint32_t ranks = (uint32_t)strlen(letters);
  const weft_comm_options options = {.blocks = BLOCKS, .scratch_bytes = SCRATCH_BYTES};
  assert_int_equal(process_count(), ranks);
  if (own_rank == NONE) own_rank = start_job(ranks, options)->at[0].rank;

  end_job(NULL);
  setenv("WEFT_HOST_ID", (char[]){letters[own_rank], 0}, 1);
  return start_job(ranks, options);
}

static weft_plan *plan_in_offsets(const job *running, collective kind, algorithm method) {
  const algorithm_spec spec = {.collective = kind,
                               .algorithm = method,
                               .ranks = running->ranks,
                               .lanes = 1,
                               .in_offsets = true,
                               .hosts = running->at[0].comm->peers->hosts};
  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));
  return made;
}

static void run_in_offsets(job *running, collective kind, algorithm method, rank_grid expected) {
  weft_plan *tested = plan_in_offsets(running, kind, method);
  assert_memory_equal(&tested->checked.plan.grid, &expected, sizeof expected);

  /* An integer average divides the one full sum, and a premultiplied sum scales each raw input once. */
  const bool reduces = collectives[kind].reduces;
  const sample_options small = {.type = WEFT_I32, .op = reduces ? WEFT_AVG : WEFT_SUM, .count = SMALL_COUNT};
  const sample_options sliced = {.type = WEFT_F32, .op = reduces ? WEFT_PREMUL_SUM : WEFT_SUM, .count = SLICED_COUNT};
  for (placement where = 0; where < PLACEMENTS; where++) {
    job_use_protocol(running, where == IN_PLACE ? PROTOCOL_AS_WRITTEN : PROTOCOLS);
    run_trial(running, (trial){.plan = tested, .where = where}, small);
    job_use_protocol(running, PROTOCOLS);
    run_trial(running, (trial){.plan = tested, .where = where}, sliced);
  }
  weft_plan_free(tested);
}

static void run_all_on(const char *letters, rank_grid expected) {
  job *running = start_on_hosts(letters);
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_ALLTOALL; kind++)
    run_in_offsets(running, kind, ALGORITHM_HIERARCHICAL, expected);
  run_in_offsets(running, COLLECTIVE_ALLTOALL, ALGORITHM_PAIRWISE, expected);
}

static void five_hosts_of_shuffled_ranks_get_right_results(void **state) {
  (void)state;
  run_all_on("abcadecebd", (rank_grid){.rows = 5, .columns = 2});
}

static void two_hosts_of_five_shuffled_ranks_get_right_results(void **state) {
  (void)state;
  run_all_on("abbabaabba", (rank_grid){.rows = 2, .columns = 5});
}

static void uneven_hosts_get_right_results(void **state) {
  (void)state;
  run_all_on("abacbabaca", (rank_grid){.rows = 10, .columns = 1});
}

/* The ranks use TCP, which reads no memory of a GPU. */
static void send_from_registered_buffers_on(const char *letters) {
  job *running = start_on_hosts(letters);
  job_register(running, 2);
  for (collective kind = COLLECTIVE_ALLGATHER; kind <= COLLECTIVE_ALLTOALL; kind++) {
    weft_plan *tested =
        plan_in_offsets(running, kind, kind == COLLECTIVE_ALLTOALL ? ALGORITHM_PAIRWISE : ALGORITHM_HIERARCHICAL);
    run_trial(running, (trial){.plan = tested}, (sample_options){.type = WEFT_U8, .count = MIN_SOURCE_BYTES});
    weft_plan_free(tested);
  }
  assert_int_equal(proxy_sourced_bytes(running->at->comm->proxy) > 0, running->at->registered && !on_gpu());
}

static void registered_buffers_are_sent_in_place_on_even_and_uneven_hosts(void **state) {
  (void)state;
  send_from_registered_buffers_on("abcadecebd");
  send_from_registered_buffers_on("abacbabaca");
}

TEST_SUITE(posed_hosts) {
  const test_case cases[] = {
      TEST(five_hosts_of_shuffled_ranks_get_right_results),
      TEST(two_hosts_of_five_shuffled_ranks_get_right_results),
      TEST(uneven_hosts_get_right_results),
      TEST(registered_buffers_are_sent_in_place_on_even_and_uneven_hosts),
  };
  return RUN_CASES(cases);
}
