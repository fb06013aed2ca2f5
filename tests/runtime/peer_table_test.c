/* What the peer table says of pairs of ranks, from where they are. */
#include "runtime/topology/peer_table.h"
#include "tests/support/cases.h"

enum { MAPS_REGISTERED = PAIR_MAPS_ARENA | PAIR_MAPS_REGISTERED, MAPS_ALL = MAPS_REGISTERED | PAIR_MAPS_ANY_BUFFER };

/* The strings have a letter for each rank. Each rank is a process, unless they are a clique. */
static peer_table table_of(const char *hosts, const char *gpus, peer_routing routing) {
  peer_location locations[16];
  uint32_t ranks = 0;
  for (; hosts[ranks]; ranks++) {
    uint64_t process = routing == PEERS_IN_ONE_CLIQUE ? 1 : 1 + ranks;
    locations[ranks] = (peer_location){.host = hosts[ranks], .process = process, .gpu = gpus[ranks]};
  }

  peer_table table;
  EXPECT_OK(peer_table_open(&table, locations, ranks, routing));
  return table;
}

static void a_pair_on_one_host_keeps_its_capabilities_beside_a_remote_rank(void **state) {
  (void)state;
  peer_table table = table_of("aab", "pqr", PEERS_BY_HOST);
  assert_int_equal(peer_table_pair(&table, 0, 1), MAPS_REGISTERED);
  assert_int_equal(peer_table_pair(&table, 1, 2), 0);
  assert_true(peer_table_uses_network(&table));
  assert_false(peer_table_all_can(&table, PAIR_MAPS_REGISTERED));

  compile_target target = peer_table_target(&table, 1);
  assert_false(target_needs_proxy(&target, 0, 1));
  assert_true(target_needs_proxy(&target, 1, 2));
  peer_table_close(&table);
}

static void only_a_clique_on_one_device_needs_no_registering(void **state) {
  (void)state;
  static const struct {
    const char *gpus;
    peer_routing routing;
    uint32_t capabilities, gpu_ranks, gpu_ranks_in_process;
  } cases[] = {{"pp", PEERS_IN_ONE_CLIQUE, MAPS_ALL, 2, 2},
               {"pq", PEERS_IN_ONE_CLIQUE, MAPS_REGISTERED, 1, 1},
               {"pp", PEERS_BY_HOST, MAPS_REGISTERED, 2, 1},
               {"pp", PEERS_ALL_BY_NETWORK, 0, 2, 1}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    peer_table table = table_of("aa", cases[i].gpus, cases[i].routing);
    assert_int_equal(peer_table_pair(&table, 0, 1), cases[i].capabilities);
    assert_int_equal(table.max_gpu_ranks, cases[i].gpu_ranks);
    assert_int_equal(table.peers[1].gpu_ranks_in_process, cases[i].gpu_ranks_in_process);
    peer_table_close(&table);
  }
}

static void the_sizes_of_uneven_hosts_are_counted(void **state) {
  (void)state;
  peer_table table = table_of("abaacb", "pqrstu", PEERS_BY_HOST);
  assert_int_equal(table.host_sizes.count, 3);
  assert_int_equal(table.host_sizes.least_ranks, 1);
  assert_int_equal(table.host_sizes.most_ranks, 3);
  peer_table_close(&table);
}

static peer_table summary_of(const char *hosts) {
  peer_table table = table_of(hosts, "pqrstuvw", PEERS_BY_HOST);
  peer_table_close(&table);
  return (peer_table){.group_size = table.group_size, .hash = table.hash};
}

static void groups_need_equal_hosts_of_consecutive_ranks(void **state) {
  (void)state;
  assert_int_equal(summary_of("aaabbb").group_size, 3);
  assert_int_equal(summary_of("aabbcc").group_size, 2);
  assert_int_equal(summary_of("aaaa").group_size, 0);
  assert_int_equal(summary_of("abcd").group_size, 0);
  assert_int_equal(summary_of("aabbbb").group_size, 0);
  assert_int_equal(summary_of("aabcbc").group_size, 0);
}

static void the_hash_follows_the_pairs_and_not_the_hosts_names(void **state) {
  (void)state;
  assert_int_equal(summary_of("aaaa").hash, 0);
  assert_int_equal(summary_of("aabb").hash, summary_of("zzyy").hash);
  assert_int_not_equal(summary_of("aabb").hash, summary_of("abab").hash);
}

TEST_SUITE(peer_table) {
  const test_case cases[] = {
      TEST(a_pair_on_one_host_keeps_its_capabilities_beside_a_remote_rank),
      TEST(only_a_clique_on_one_device_needs_no_registering), TEST(the_sizes_of_uneven_hosts_are_counted),
      TEST(groups_need_equal_hosts_of_consecutive_ranks), TEST(the_hash_follows_the_pairs_and_not_the_hosts_names)};
  return RUN_CASES(cases);
}
