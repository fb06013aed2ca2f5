/* In a job on several hosts, the ranks of each host reach each other's buffers, and agree on a group among themselves
 * before they ask the other hosts. Ranks 0 and 1 pose as one host, and ranks 2 and 3 as another. */
#include <stdlib.h>

#include "support/clock.h"
#include "tests/support/suite.h"

enum { RANKS = 4, HOST_RANKS = 2, SCRATCH_BYTES = 4 << 20, SHARE_BYTES = 64 << 10 };

/* Each bit is a rank whose memory is registered. */
enum { NOBODY = 0x0, FIRST_HOST = 0x3, ALL_BUT_RANK_0 = 0xe, ALL_RANKS = 0xf };

static job *start_registered(uint32_t registered_ranks, size_t scratch_bytes) {
  job *running = start_job(RANKS, (weft_comm_options){.blocks = 4, .scratch_bytes = scratch_bytes, .protocol = "bulk"});
  running->at->registered = registered_ranks >> running->at->rank & 1;
  return running;
}

static weft_plan *plan_on_hosts(collective kind, algorithm method) {
  const algorithm_spec spec = {.collective = kind,
                               .algorithm = method,
                               .ranks = RANKS,
                               .root = has_root(kind) ? method % RANKS : 0,
                               .lanes = 1,
                               .host_ranks = HOST_RANKS};
  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));
  return made;
}

/* ---- Direct access. */

/* Rounds what has been written into the scratch of the rank's arena to shares, since some random bytes are 0. */
static status count_shares_in_scratch(job_rank *self, void *shares) {
  const arena_map *arenas = &self->comm->arenas;
  const size_t half_bytes = arenas->layout.half_bytes;
  char *half = malloc(half_bytes);
  if (!half) return ERROR_MEMORY;

  const status copied = copy_and_wait(self, half, halves_of(arenas->own) + FIRST_PASS % 2 * half_bytes, half_bytes);
  size_t written = 0;
  for (size_t i = arenas->layout.packet_bytes; copied == OK && i < half_bytes; i++) written += half[i] != 0;
  free(half);

  *(size_t *)shares = (written + SHARE_BYTES / 2) / SHARE_BYTES;
  return copied;
}

static size_t shares_staged_by_reducescatter(uint32_t registered_ranks) {
  job *running = start_registered(registered_ranks, SCRATCH_BYTES);
  weft_plan *tested = plan_on_hosts(COLLECTIVE_REDUCESCATTER, ALGORITHM_HIERARCHICAL);
  run_trial(running, (trial){.plan = tested}, (sample_options){.type = WEFT_U8, .count = SHARE_BYTES});
  weft_plan_free(tested);

  size_t shares;
  EXPECT_OK(job_each(running, count_shares_in_scratch, &shares));
  return shares;
}

static void a_host_stages_nothing_for_itself_if_all_its_ranks_have_registered(void **state) {
  (void)state;
  const size_t staged = shares_staged_by_reducescatter(NOBODY);
  const size_t direct = staged - RANKS / HOST_RANKS; /* the neighbour's terms for the rank's rail */
  const bool is_on_first_host = start_registered(NOBODY, SCRATCH_BYTES)->at->rank < HOST_RANKS;

  assert_int_equal(shares_staged_by_reducescatter(ALL_RANKS), direct);
  assert_int_equal(shares_staged_by_reducescatter(FIRST_HOST), is_on_first_host ? direct : staged);
  assert_int_equal(shares_staged_by_reducescatter(ALL_BUT_RANK_0), is_on_first_host ? staged : direct);
}

static void run_all_algorithms(job *running, collective kind) {
  enum { COUNT = 20011 };
  for (algorithm method = 0; method < ALGORITHM_COUNT; method++) {
    if (!algorithm_applies(kind, method)) continue;
    weft_plan *tested = plan_on_hosts(kind, method);
    const weft_op op = collectives[kind].reduces ? WEFT_PREMUL_SUM : WEFT_SUM;
    for (placement where = 0; where < PLACEMENTS; where++)
      run_trial(running, (trial){.plan = tested, .where = where},
                (sample_options){.type = WEFT_F32, .op = op, .count = COUNT, .seed = method});
    weft_plan_free(tested);
  }
}

/* A proxy sleeps only once it has seen all the passes and requests that it was told of. */
static void expect_exact_totals(const job_rank *self) {
  enum { POLL_NS = 1000000, MAX_POLLS = 60000 };
  const proxy_fifo *fifo = self->comm->fifo;
  assert_int_equal(fifo->passes_due, fifo->progress.opened + 1);

  for (int i = 0; i < MAX_POLLS && __atomic_load_n(&fifo->completed, __ATOMIC_ACQUIRE) < fifo->requests_due; i++)
    sleep_ns(POLL_NS);
  assert_int_equal(fifo->completed, fifo->requests_due);
}

static void direct_and_staged_hosts_get_right_results_together_in_several_passes(void **state) {
  (void)state;
  static const uint32_t mixtures[] = {ALL_RANKS, FIRST_HOST, ALL_BUT_RANK_0};
  for (size_t i = 0; i < COUNT_OF(mixtures); i++) {
    job *running = start_registered(mixtures[i], 256 << 10);
    for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) run_all_algorithms(running, kind);
    expect_exact_totals(running->at);
  }
}

/* ---- Groups. */

enum { CALLS = 3, CALL_BYTES = 1024 };

typedef struct {
  const weft_plan *plan;
  uint32_t lone_rank; /* makes the calls one by one, or is NONE */
} sum_group;

static status sum_in_group(job_rank *self, void *context) {
  const sum_group *group = context;
  weft_call calls[CALLS];
  for (size_t i = 0; i < CALLS; i++) {
    char *buffer = self->memory + i * CALL_BYTES;
    calls[i] = (weft_call){sizeof *calls, group->plan, buffer, buffer, .count = CALL_BYTES, .type = WEFT_U8};
  }
  for (size_t i = 0; i < self->size; i++) self->mirror[i] = (char)(self->rank + i / CALL_BYTES);
  TRY(copy_and_wait(self, self->memory, self->mirror, self->size));

  const uint64_t first_pass = max_u64(self->comm->fifo->passes_due, FIRST_PASS);
  const size_t group_calls = self->rank == group->lone_rank ? 1 : CALLS;
  for (size_t i = 0; i < CALLS; i += group_calls)
    TRY((status)weft_run_group(self->comm, calls + i, group_calls, self->stream));
  TRY(copy_and_wait(self, self->mirror, self->memory, self->size));

  for (size_t i = 0; i < self->size; i++)
    REQUIRE_THAT(self->mirror[i] == (char)(RANKS * (RANKS - 1) / 2 + RANKS * (i / CALL_BYTES)));
  REQUIRE_THAT(self->comm->fifo->passes_due - first_pass == (group->lone_rank == NONE ? 1 : CALLS));
  return OK;
}

static void a_group_needs_links_only_along_its_rail_and_any_rank_can_decline_it(void **state) {
  (void)state;
  job *running = start_registered(NOBODY, SCRATCH_BYTES);
  weft_plan *on_rails = plan_on_hosts(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_LEVEL);
  EXPECT_OK(job_reserve(running, (size_t)CALLS * CALL_BYTES));

  for (uint32_t lone_rank = 0; lone_rank < RANKS; lone_rank++) {
    EXPECT_OK(job_each(running, sum_in_group, &(sum_group){on_rails, NONE}));
    EXPECT_OK(job_each(running, sum_in_group, &(sum_group){on_rails, lone_rank}));
  }
  for (uint32_t peer = 0; peer < RANKS; peer++)
    assert_int_equal(proxy_has_requested_link(running->at->comm->proxy, peer),
                     peer == (running->at->rank + HOST_RANKS) % RANKS);
  weft_plan_free(on_rails);
}

TEST_SUITE(host_access) {
  const test_case cases[] = {
      TEST(a_host_stages_nothing_for_itself_if_all_its_ranks_have_registered),
      TEST(direct_and_staged_hosts_get_right_results_together_in_several_passes),
      TEST(a_group_needs_links_only_along_its_rail_and_any_rank_can_decline_it),
  };
  return RUN_CASES(cases);
}
