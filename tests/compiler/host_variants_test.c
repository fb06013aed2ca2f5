/* Each host of a job may run the direct or the staged program of a call, whichever the other hosts run. */
#include <string.h>

#include "runtime/plans/plan.h"
#include "tests/support/cases.h"

enum { MOST_RANKS = 12 };

typedef struct {
  uint32_t ranks;
  uint32_t hosts[MOST_RANKS];
} layout;

/* Each letter is a rank's host. */
static layout layout_of(const char *letters) {
  layout made = {.ranks = (uint32_t)strlen(letters)};
  for (uint32_t rank = 0; rank < made.ranks; rank++) made.hosts[rank] = (uint32_t)(letters[rank] - 'a');
  return made;
}

static weft_plan *plan_on(const layout *job, collective kind, algorithm method) {
  const algorithm_spec spec = {.collective = kind,
                               .algorithm = method,
                               .ranks = job->ranks,
                               .root = has_root(kind) ? 1 : 0,
                               .lanes = 1,
                               .host_ranks = 2,
                               .hosts = job->hosts};
  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));
  return made;
}

static const program *compiled(weft_plan *source, const layout *job, placement where, uint32_t lanes, bool is_direct) {
  const compile_target target = {.where = where,
                                 .blocks = lanes,
                                 .private_buffers = !is_direct,
                                 .hosts = job->hosts,
                                 .topology = 1,
                                 .protocol = PROTOCOL_BULK,
                                 .hosts_may_differ = true};
  const program *code;
  EXPECT_OK(plan_program(source, target, 0, &code));
  return code;
}

/* Adds a hash of each operand on another host to `requests`, and counts those in the buffers of peers. */
static uint32_t survey_rank(const program *code, const layout *job, uint32_t rank, uint64_t *requests) {
  const rank_program *own = &code->ranks[rank];
  uint32_t peer_operands = 0;
  for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++) {
    for (const code_word *at = lane_code(own, lane_index); at->op.opcode != OPCODE_END; at = next_instruction(at)) {
      if (at->op.opcode == OPCODE_SKIP || at->op.opcode == OPCODE_CREDIT || at->op.opcode == OPCODE_DRAIN) continue;

      for (const code_word *word = first_operand(at); word < next_instruction(at); word++) {
        const bytecode_operand named = word->operand;
        const bool is_remote = job->hosts[named.rank] != job->hosts[rank];
        assert_false(is_remote && is_user_operand(named));
        peer_operands += is_user_operand(named) && named.rank != rank;
        if (is_remote) *requests += scramble(hash_next(pair_key(at->op.opcode, named.rank), named.chunk));
      }
    }
  }
  return peer_operands;
}

/* An answer from another host does not show that a send is done, since that host may answer in another order. */
static void expect_sends_to_be_drained(const rank_program *own) {
  for (uint32_t lane_index = 0; lane_index < own->lanes; lane_index++) {
    bool is_sending = false;
    for (const code_word *at = lane_code(own, lane_index); at->op.opcode != OPCODE_END; at = next_instruction(at))
      is_sending = at->op.opcode == OPCODE_SEND || (is_sending && at->op.opcode != OPCODE_DRAIN);
    assert_false(is_sending);
  }
}

/* The sends, notifications and waits between hosts must name the same places. Returns whether any rank is direct. */
static bool expect_same_network(const program *staged, const program *direct, const layout *job) {
  uint32_t peer_operands = 0;
  for (uint32_t rank = 0; rank < job->ranks; rank++) {
    uint64_t of_staged = 0, of_direct = 0;
    assert_int_equal(survey_rank(staged, job, rank, &of_staged), 0);
    peer_operands += survey_rank(direct, job, rank, &of_direct);
    assert_int_equal(of_direct, of_staged);
    expect_sends_to_be_drained(&staged->ranks[rank]);
    expect_sends_to_be_drained(&direct->ranks[rank]);
    assert_int_equal(direct->ranks[rank].requests, staged->ranks[rank].requests);
  }
  return peer_operands > 0;
}

static void expect_variants_to_mix(const layout *job, collective kind, algorithm method) {
  weft_plan *source = plan_on(job, kind, method);
  for (uint32_t lanes = 1; lanes <= 4; lanes *= 4) {
    for (uint32_t choice = 0; choice < PLACEMENTS * PLACEMENTS; choice++) {
      const program *staged = compiled(source, job, choice % PLACEMENTS, lanes, false);
      const program *direct = compiled(source, job, choice / PLACEMENTS, lanes, true);
      if (choice % PLACEMENTS == choice / PLACEMENTS) assert_int_equal(direct->network_hash, staged->network_hash);

      const bool is_direct = expect_same_network(staged, direct, job);
      if (method == ALGORITHM_HIERARCHICAL && kind != COLLECTIVE_ALLTOALL) assert_true(is_direct);
    }
  }
  weft_plan_free(source);
}

static void all_built_in_plans_send_the_same_between_hosts_in_both_variants_and_placements(void **state) {
  (void)state;
  static const char *const layouts[] = {"aabb", "aabbccdd", "abcabcabcabc", "abaacbaa"};
  for (size_t i = 0; i < COUNT_OF(layouts); i++) {
    const layout job = layout_of(layouts[i]);
    for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++)
      for (algorithm method = 0; method < ALGORITHM_COUNT; method++)
        if (algorithm_applies(kind, method)) expect_variants_to_mix(&job, kind, method);
  }
}

/* Both send one chunk from each rank to each other, into the same places. */
static void messages_with_other_values_have_another_hash(void **state) {
  (void)state;
  const layout job = layout_of("ab");
  weft_plan *gathers = plan_on(&job, COLLECTIVE_ALLGATHER, ALGORITHM_ONE_SHOT);
  weft_plan *exchanges = plan_on(&job, COLLECTIVE_ALLTOALL, ALGORITHM_PAIRWISE);
  assert_int_not_equal(compiled(gathers, &job, OUT_OF_PLACE, 1, false)->network_hash,
                       compiled(exchanges, &job, OUT_OF_PLACE, 1, false)->network_hash);
  weft_plan_free(gathers);
  weft_plan_free(exchanges);
}

TEST_SUITE(host_variants) {
  const test_case cases[] = {
      TEST(all_built_in_plans_send_the_same_between_hosts_in_both_variants_and_placements),
      TEST(messages_with_other_values_have_another_hash),
  };
  return RUN_CASES(cases);
}
