/* Each clause of each property, with a program that has the property and one that just lacks it. */
#include <string.h>

#include "compiler-tools/compile.h"
#include "tests/interpreter/assembler.h"
#include "tests/support/cases.h"

static bool rank_zero_has(program_property property, program code) {
  bool has = code.ranks[0].properties & property;
  arena_free(&code.memory);
  return has;
}

/* These take the texts of the ranks, and then any other fields of an assembly. They speak of rank 0. */
#define HAS(property, ...) assert_true(rank_zero_has(property, assemble((assembly){__VA_ARGS__})))
#define LACKS(property, ...) assert_false(rank_zero_has(property, assemble((assembly){__VA_ARGS__})))

static void any_request_to_the_proxy_counts_in_any_lane(void **state) {
  (void)state;
  HAS(PROPERTY_NO_PROXY, .ranks = {"move 0:s[0] -> 1:s[0] signal 1:f[0]", "wait 0:f[0]"});
  HAS(PROPERTY_NO_PROXY, .ranks = {"wait 1:f[0]", "send 1:s[0] -> 0:s[0] notify 0:f[0]"});
  LACKS(PROPERTY_NO_PROXY, .ranks = {"lane send 0:s[0] -> 1:s[0] notify 1:f[0]", "wait 0:f[0]"});
  LACKS(PROPERTY_NO_PROXY, .ranks = {"notify 1:f[0]", "wait 0:f[0]"});
  LACKS(PROPERTY_NO_PROXY, .ranks = {"drain 1:f[0]"});
}

static void a_window_holds_the_end_of_the_lane_too(void **state) {
  (void)state;
  /* The credit, like a move, takes one word more than its operands. */
  assembly_text lanes = {0};
  append(&lanes, "lane move 0:i[0] -> 0:o[0] move 0:i[0] -> 0:s[0] 0:s[1] 0:s[2] move 0:i[0] ->");
  const uint32_t words_so_far = 3 + 3 + 5 + 2;
  for (uint32_t word = words_so_far; word < WINDOW_WORDS - 1; word++) append(&lanes, " 0:s[%u]", word);
  HAS(PROPERTY_ONE_WINDOW, .ranks = {lanes.text, "skip drain 0:f[0]"});

  append(&lanes, " 0:s[3]");
  LACKS(PROPERTY_ONE_WINDOW, .ranks = {lanes.text});
}

static void one_move_of_several_chunks_counts(void **state) {
  (void)state;
  HAS(PROPERTY_ONE_CHUNK_MOVES, .ranks = {"move 0:s[0] -> 0:s[2]", "move chunks=2 1:s[0] -> 1:s[2]"});
  HAS(PROPERTY_ONE_CHUNK_MOVES, .ranks = {"move partial 0:s[0] -> 0:s[2]"}, .chunk_cells = 2);
  LACKS(PROPERTY_ONE_CHUNK_MOVES, .ranks = {"lane move chunks=2 0:s[0] -> 0:s[2]"});
  LACKS(PROPERTY_ONE_CHUNK_MOVES, .ranks = {"send chunks=2 0:s[0] -> 1:s[0] notify 1:f[0]", "wait 0:f[0]"});
}

static void a_packet_lane_is_a_credit_and_moves(void **state) {
  (void)state;
  HAS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:i[0] -> 1:p[0] lane lane move 0:p[0] -> 0:o[0] move 0:p[1]"});
  HAS(PROPERTY_PACKETS_ONLY,
      .ranks = {"move 0:i[0] -> 1:p[0]", "move 1:p[0] -> 1:s[0] signal 1:f[0] lane wait 1:f[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:i[0] -> 1:p[0] lane signal 1:f[0]", "wait 0:f[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"wait 1:f[0] move 0:i[0] -> 1:p[0]", "signal 0:f[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"credit 1:c[0] move 0:i[0] -> 1:p[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"skip move 0:i[0] -> 1:p[0]"});
}

static void a_packet_move_covers_one_chunk_without_cells(void **state) {
  (void)state;
  HAS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:i[0] -> 1:p[0]"}, .segment_chunks = 2);
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move chunks=2 0:i[0] -> 1:p[0]"}, .segment_chunks = 2);
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move partial 0:i[0] -> 1:p[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:i[0] -> 1:p[0]"}, .chunk_cells = 2);
}

static void a_packet_move_has_one_user_source_and_destination(void **state) {
  (void)state;
  HAS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] 0:p[1] -> 1:p[0] 0:o[0] 0:p[2]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] 0:i[1] -> 1:p[0] 0:o[0] 0:p[2]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] 0:p[1] -> 1:p[0] 0:o[0] 0:o[1]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:s[0] 0:p[1] -> 1:p[0] 0:o[0] 0:p[2]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] 0:p[1] -> 1:p[0] 0:s[0] 0:p[2]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] shadow 0:p[1] -> 1:p[0] 0:o[0] 0:p[2]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] 0:p[1] -> 1:p[0] 0:o[0] shadow 0:p[2]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] 0:i[0] 1:p[1] -> 1:p[0] 0:o[0] 0:p[2]"});
}

static void with_packets_only_no_rank_touches_a_peers_buffer(void **state) {
  (void)state;
  HAS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] -> 0:o[0]", "move 1:i[0] -> 0:p[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] -> 1:o[0]", "move 1:i[0] -> 0:p[0]"});
  LACKS(PROPERTY_PACKETS_ONLY, .ranks = {"move 0:p[0] -> 0:o[0]", "move 0:i[0] -> 0:p[0]"});
}

static void a_direct_lane_is_moves_a_signal_and_a_wait(void **state) {
  (void)state;
  const char *peer = "signal 0:f[0] wait 0:f[0]";
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] signal 1:f[0] wait 1:f[0]", peer});
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {""});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] signal 1:f[0] wait 1:f[0] lane", peer});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] wait 1:f[0] signal 1:f[0]", peer});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"signal 1:f[0] move 0:i[0] -> 0:o[0] wait 1:f[0]", peer});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"signal 1:f[0] wait 1:f[0] move 0:i[0] -> 0:o[0]", peer});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] notify 1:f[0] wait 1:f[0]", peer});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"skip move 0:i[0] -> 0:o[0] signal 1:f[0] wait 1:f[0]", peer});
}

static void a_direct_exit_names_each_peer_once(void **state) {
  (void)state;
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"signal 1:f[0] 2:f[0]", "wait 0:f[0]", "wait 0:f[0]"}, .rank_count = 3);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"signal 1:f[0] 1:f[1]", "wait 0:f[0] 0:f[1]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"wait 1:f[0] 1:f[1]", "signal 0:f[0] 0:f[1]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"signal 0:f[0] wait 0:f[0]"});
}

static void direct_moves_cover_whole_user_chunks_on_every_rank(void **state) {
  (void)state;
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0]", "move 1:i[0] -> 1:o[0] shadow"}, .chunk_cells = 2);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] shadow"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move partial 0:i[0] -> 0:o[0]"}, .chunk_cells = 2);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move chunks=2 0:i[0] -> 0:o[0]"}, .segment_chunks = 2);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:s[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:p[0] -> 0:o[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"", "move chunks=2 1:i[0] -> 1:o[0]"}, .segment_chunks = 2);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"", "move 1:i[0] -> 1:s[0]"});
}

static void no_two_direct_moves_of_a_lane_conflict(void **state) {
  (void)state;
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] move 0:i[0] -> 0:o[1]"});
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] 0:i[1] -> 0:i[0] move 0:i[1] -> 0:i[2]"});
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[1] move 0:i[0] -> 0:o[2]"}, .segment_chunks = 2);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] move 0:o[0] -> 0:o[1]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:i[1] move 0:i[2] -> 0:i[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:o[0] move 0:i[1] -> 0:o[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 0:i[0] -> 0:i[1] move 0:i[0] 0:i[2] -> 0:i[0]"});
}

/* Rank 0's signal orders the two moves where both ranks run bytecode. A block of the direct kernel would signal while
 * other blocks still move the same bytes. */
static void no_direct_move_conflicts_with_one_of_another_rank(void **state) {
  (void)state;
  const char *writer = "move 0:i[0] -> 1:o[0] signal 1:f[0]";
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {writer, "wait 0:f[0] move 1:i[0] -> 1:o[1]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {writer, "wait 0:f[0] move 1:o[0] -> 1:o[1]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {writer, "lane wait 0:f[0] move 1:i[0] -> 1:o[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"", "move 1:i[0] -> 1:o[0] move 1:o[0] -> 1:o[1]"});
}

static void the_exit_joins_each_pair_that_shares_a_buffer(void **state) {
  (void)state;
  const char *waits_for_0 = "wait 0:f[0]";
  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 1:i[0] -> 2:o[0] signal 1:f[0] 2:f[0]", waits_for_0, waits_for_0},
      .rank_count = 3);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 1:i[0] -> 2:o[0] signal 1:f[0]", waits_for_0}, .rank_count = 3);
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"move 1:i[0] -> 2:o[0] signal 2:f[0]", "", waits_for_0}, .rank_count = 3);

  HAS(PROPERTY_UNORDERED_DIRECT, .ranks = {"wait 1:f[0]", "move 0:i[0] -> 1:o[0] signal 0:f[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"wait 1:f[0]", "signal 0:f[0] move 0:i[0] -> 1:o[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"wait 1:f[0]", "move 0:i[0] -> 1:o[0] lane signal 0:f[0]"});
  LACKS(PROPERTY_UNORDERED_DIRECT, .ranks = {"signal 1:f[0]", "move 0:i[0] -> 1:o[0] wait 0:f[0]"});
}

static void credits_are_implied_if_every_rank_releases_to_all_others(void **state) {
  (void)state;
  const char *first = "signal release 1:f[0] 2:f[0] wait 1:f[0] 2:f[1]";
  const char *second = "signal release 0:f[0] 2:f[1] wait 0:f[0] 2:f[1]";
  HAS(PROPERTY_IMPLIES_CREDITS, .ranks = {first, second, "signal release 0:f[1] 1:f[1] wait 0:f[0] 1:f[1]"},
      .rank_count = 3);

  static const char *const lacking[] = {"signal 0:f[1] 1:f[1] wait 0:f[0] 1:f[1]",
                                        "signal release 0:f[1] signal 1:f[1] wait 0:f[0] 1:f[1]",
                                        "signal release 0:f[1] 1:f[1] lane wait 0:f[0] 1:f[1]",
                                        "signal release 0:f[1] 1:f[1] wait 0:f[0] 1:f[1] drain 0:f[0]"};
  for (size_t i = 0; i < COUNT_OF(lacking); i++)
    LACKS(PROPERTY_IMPLIES_CREDITS, .ranks = {first, second, lacking[i]}, .rank_count = 3);
}

/* Compiled plans. */

/* Whether all ranks have the property. */
static bool is_proved(const checked_plan *source, compile_target target, program_property property) {
  program code;
  EXPECT_OK(compile(source, target, &code));
  bool all_have_it = true;
  for (uint32_t rank = 0; rank < code.rank_count; rank++)
    if (!(code.ranks[rank].properties & property)) all_have_it = false;
  arena_free(&code.memory);
  return all_have_it;
}

/* Out of place the two moves share only a source. In place the second writes over what the first reads. */
static void a_plan_may_need_its_order_only_in_place(void **state) {
  (void)state;
  static char text[] = "{\"weft\": 1, \"collective\": \"custom\", \"ranks\": 1, \"placement\": \"both\", \"inputs\": 3,"
                       " \"outputs\": 3, \"lanes\": [{\"rank\": 0, \"steps\": ["
                       "{\"from\": \"i[0]\", \"to\": \"o[1]\"}, {\"from\": \"i[2]\", \"to\": \"o[0]\"}]}]}";
  checked_plan source;
  EXPECT_OK(check_text("plan.json", (bytes){text, strlen(text)}, &source));
  assert_true(source.runnable);

  assert_true(is_proved(&source, (compile_target){.where = OUT_OF_PLACE, .blocks = 1}, PROPERTY_UNORDERED_DIRECT));
  assert_false(is_proved(&source, (compile_target){.where = IN_PLACE, .blocks = 1}, PROPERTY_UNORDERED_DIRECT));
  check_free(&source);
}

static void expect_properties(collective kind, algorithm method, uint32_t ranks, bool is_direct) {
  checked_plan source;
  EXPECT_OK(
      check_algorithm(&(algorithm_spec){.collective = kind, .algorithm = method, .ranks = ranks, .lanes = 1}, &source));
  for (placement where = 0; where < PLACEMENTS; where++) {
    const compile_target packets = {.where = where, .blocks = 4, .private_buffers = true, .protocol = PROTOCOL_PACKETS};
    const compile_target staged = {.where = where, .blocks = 1, .private_buffers = true, .protocol = PROTOCOL_BULK};
    const compile_target direct = {.where = where, .blocks = 1, .protocol = PROTOCOL_BULK};
    assert_true(is_proved(&source, packets, PROPERTY_PACKETS_ONLY));
    assert_false(is_proved(&source, staged, PROPERTY_PACKETS_ONLY));
    assert_false(is_proved(&source, staged, PROPERTY_UNORDERED_DIRECT));
    assert_int_equal(is_proved(&source, direct, PROPERTY_UNORDERED_DIRECT), is_direct);
  }
  check_free(&source);
}

static void built_in_algorithms_have_the_properties_of_their_shape(void **state) {
  (void)state;
  for (uint32_t ranks = 3; ranks <= 9; ranks++) {
    expect_properties(COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, ranks, true);
    expect_properties(COLLECTIVE_ALLGATHER, ALGORITHM_ONE_SHOT, ranks, true);
    expect_properties(COLLECTIVE_REDUCESCATTER, ALGORITHM_ONE_SHOT, ranks, true);
    expect_properties(COLLECTIVE_BROADCAST, ALGORITHM_TWO_SHOT, ranks, true);
    expect_properties(COLLECTIVE_REDUCE, ALGORITHM_TWO_SHOT, ranks, true);
    expect_properties(COLLECTIVE_SCATTER, ALGORITHM_ONE_SHOT, ranks, true);
    expect_properties(COLLECTIVE_ALLREDUCE, ALGORITHM_RING, ranks, false);
  }
}

static void ranks_on_other_hosts_need_the_proxy(void **state) {
  (void)state;
  static const uint32_t one_host[] = {5, 5, 5, 5}, two_hosts[] = {0, 0, 1, 1};
  checked_plan ring;
  EXPECT_OK(check_file("plans/allreduce_ring.4.xml", &ring));

  compile_target target = {.where = IN_PLACE, .blocks = 1, .private_buffers = true, .hosts = one_host};
  assert_true(is_proved(&ring, target, PROPERTY_NO_PROXY));
  target.hosts = two_hosts;
  assert_false(is_proved(&ring, target, PROPERTY_NO_PROXY));
  check_free(&ring);
}

TEST_SUITE(properties) {
  const test_case cases[] = {
      TEST(any_request_to_the_proxy_counts_in_any_lane),
      TEST(a_window_holds_the_end_of_the_lane_too),
      TEST(one_move_of_several_chunks_counts),
      TEST(a_packet_lane_is_a_credit_and_moves),
      TEST(a_packet_move_covers_one_chunk_without_cells),
      TEST(a_packet_move_has_one_user_source_and_destination),
      TEST(with_packets_only_no_rank_touches_a_peers_buffer),
      TEST(a_direct_lane_is_moves_a_signal_and_a_wait),
      TEST(a_direct_exit_names_each_peer_once),
      TEST(direct_moves_cover_whole_user_chunks_on_every_rank),
      TEST(no_two_direct_moves_of_a_lane_conflict),
      TEST(no_direct_move_conflicts_with_one_of_another_rank),
      TEST(the_exit_joins_each_pair_that_shares_a_buffer),
      TEST(credits_are_implied_if_every_rank_releases_to_all_others),
      TEST(a_plan_may_need_its_order_only_in_place),
      TEST(built_in_algorithms_have_the_properties_of_their_shape),
      TEST(ranks_on_other_hosts_need_the_proxy),
  };
  return RUN_CASES(cases);
}
