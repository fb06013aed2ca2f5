/* Hierarchical plans: they are right on any hosts, load every link evenly, and are chosen where that pays. */
#include <math.h>

#include "runtime/select/models.h"
#include "tests/support/suite.h"

enum { HOST_RANKS = 8, MOST_HOSTS = 32, MOST_RANKS = HOST_RANKS * MOST_HOSTS };

static const collective along_trees[] = {COLLECTIVE_ALLREDUCE, COLLECTIVE_ALLGATHER, COLLECTIVE_REDUCESCATTER,
                                         COLLECTIVE_BROADCAST, COLLECTIVE_REDUCE};

static algorithm_spec hierarchical(collective kind, uint32_t ranks) {
  return (algorithm_spec){
      .collective = kind, .algorithm = ALGORITHM_HIERARCHICAL, .ranks = ranks, .lanes = 1, .host_ranks = HOST_RANKS};
}

/* ---- What a plan sends. */

/* In units of a rank's larger buffer. */
typedef struct {
  double local_out[MOST_RANKS], local_in[MOST_RANKS];
  double network_out[MOST_RANKS], network_in[MOST_RANKS];
  double network; /* of all ranks */
} traffic;

static uint32_t host_of(const algorithm_spec *spec, uint32_t rank) {
  return spec->hosts ? spec->hosts[rank] : rank / spec->host_ranks;
}

static void add_message(const algorithm_spec *spec, link_ends ends, double size, traffic *sent) {
  bool is_local = host_of(spec, ends.sender) == host_of(spec, ends.receiver);
  (is_local ? sent->local_out : sent->network_out)[ends.sender] += size;
  (is_local ? sent->local_in : sent->network_in)[ends.receiver] += size;
  if (!is_local) sent->network += size;
}

static traffic traffic_of(const algorithm_spec *spec) {
  plan written;
  EXPECT_OK(generate(spec, &written));
  double cells = max_u32(buffer_cells(&written, 0, BUFFER_INPUT), buffer_cells(&written, 0, BUFFER_OUTPUT));

  traffic sent = {0};
  VECTOR_EACH (move, written.steps) {
    for (uint32_t i = move->sources; i < step_operand_count(move); i++) {
      const operand *target = step_operand(&written, move, i);
      if (target->buffer == BUFFER_MESSAGES)
        add_message(spec, written.links.at[target->link], move->cells / cells, &sent);
    }
  }
  plan_free(&written);
  return sent;
}

/* The least that must cross between hosts, in the same units. */
static double least_crossing(const algorithm_spec *spec, uint32_t hosts) {
  if (spec->collective != COLLECTIVE_ALLTOALL) return (spec->collective == COLLECTIVE_ALLREDUCE ? 2 : 1) * (hosts - 1);

  double far_pairs = 0;
  for (uint32_t sender = 0; sender < spec->ranks; sender++)
    for (uint32_t receiver = 0; receiver < spec->ranks; receiver++)
      far_pairs += host_of(spec, sender) != host_of(spec, receiver);
  return far_pairs / spec->ranks;
}

static void expect_valid_and_frugal(algorithm_spec spec, uint32_t hosts) {
  checked_plan checked;
  EXPECT_OK(check_algorithm(&spec, &checked));
  assert_string_equal(check_verdict(&checked).text, "valid");
  assert_int_equal(checked.outcomes[IN_PLACE].root, has_root(spec.collective) ? spec.root : NONE);
  check_free(&checked);

  assert_float_equal(traffic_of(&spec).network, least_crossing(&spec, hosts), 1e-4);
}

static void any_hosts_in_any_order_get_valid_plans_whose_bytes_cross_once(void **state) {
  (void)state;
  enum { MOST_DRAWN_HOSTS = 40, MOST_EXTRA_RANKS = 20 };
  const uint64_t trials = test_setting("LONG", 0) ? 2000 : MOST_DRAWN_HOSTS;
  for (uint64_t seed = 0; seed < trials; seed++) {
    /* Each host gets one rank, and the rest go anywhere. */
    uint32_t count = 1 + seed % MOST_DRAWN_HOSTS, ranks = count + scramble(seed) % MOST_EXTRA_RANKS;
    uint32_t hosts[MOST_RANKS] = {0};
    for (uint32_t rank = 0; rank < ranks; rank++) {
      uint64_t random = scramble(hash_next(seed, rank));
      uint32_t swapped = random % (rank + 1);
      hosts[rank] = hosts[swapped];
      hosts[swapped] = rank < count ? rank : (uint32_t)(random >> 32) % count;
    }

    for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_REDUCE; kind++) {
      algorithm_spec spec = hierarchical(kind, ranks);
      spec.hosts = hosts;
      spec.root = scramble(hash_next(seed, kind)) % ranks;
      expect_valid_and_frugal(spec, count);
      spec.chains = true;
      if (has_root(kind)) expect_valid_and_frugal(spec, count);
    }
  }
}

/* ---- The link ratio: the time of a plan's busiest link, over a time that no plan can beat. */

/* A host whose ranks share a switch, and whose neighbouring ranks share a NIC. Rates are in GB/s, each way. */
typedef struct {
  double nvlink, nic;
  uint32_t nics;
} host_links;

static double busiest_link_time(const traffic *sent, uint32_t ranks, host_links links) {
  const uint32_t nic_ranks = HOST_RANKS / links.nics;
  double time = 0;
  for (uint32_t first = 0; first < ranks; first += nic_ranks) {
    double out = 0, in = 0;
    for (uint32_t rank = first; rank < first + nic_ranks; rank++) {
      time = fmax(time, fmax(sent->local_out[rank], sent->local_in[rank]) / links.nvlink);
      out += sent->network_out[rank];
      in += sent->network_in[rank];
    }
    time = fmax(time, fmax(out, in) / links.nic);
  }
  return time;
}

/* What must enter or leave the busiest of so many equal groups of ranks. */
static double least_through_border(collective kind, double groups) {
  if (has_root(kind)) return 1;
  return (kind == COLLECTIVE_ALLREDUCE ? 2 : 1) * (groups - 1) / groups;
}

static double worst_link_ratio(algorithm_spec spec) {
  static const host_links machines[] = {{450, 50, 8}, {450, 50, 4}, {450, 50, 2}, {300, 25, 8}, {300, 12.5, 4}};
  const traffic sent = traffic_of(&spec);
  const uint32_t hosts = spec.ranks / HOST_RANKS;

  double worst = 0;
  for (const host_links *links = machines; links < machines + COUNT_OF(machines); links++) {
    double by_hosts = least_through_border(spec.collective, hosts) / (links->nics * links->nic);
    double by_ranks = least_through_border(spec.collective, spec.ranks) / (links->nvlink + links->nic);
    worst = fmax(worst, busiest_link_time(&sent, spec.ranks, *links) / fmax(by_hosts, by_ranks));
  }
  return worst;
}

static void the_busiest_link_takes_at_most_15_percent_longer_than_it_must(void **state) {
  (void)state;
  /* The shapes of the trees vary most among few hosts. */
  enum { FEW_HOSTS = 11 };
  const uint32_t stride = test_setting("LONG", 0) ? 1 : 7;
  for (uint32_t hosts = 3; hosts <= MOST_HOSTS; hosts += hosts < FEW_HOSTS ? 1 : stride) {
    for (size_t i = 0; i < COUNT_OF(along_trees); i++) {
      algorithm_spec spec = hierarchical(along_trees[i], hosts * HOST_RANKS);
      spec.root = scramble(hosts) % spec.ranks;
      double ratio = worst_link_ratio(spec);
      spec.chains = has_root(spec.collective);
      if (spec.chains) ratio = fmax(ratio, worst_link_ratio(spec));
      if (ratio > 1.15) fail_msg("%s on %u hosts: %.3f", collectives[spec.collective].name, hosts, ratio);
    }
  }

  /* The measure tells a plan that leaves each host by one NIC. */
  algorithm_spec ring = hierarchical(COLLECTIVE_ALLGATHER, MOST_RANKS);
  ring.algorithm = ALGORITHM_RING;
  assert_true(worst_link_ratio(ring) > HOST_RANKS);
}

/* ---- Costs and selection. */

static peer_table hosts_of_eight(uint32_t ranks) {
  peer_location locations[MOST_RANKS];
  for (uint32_t rank = 0; rank < ranks; rank++)
    locations[rank] = (peer_location){.host = rank / HOST_RANKS, .process = 1 + rank, .gpu = 1 + rank};

  peer_table peers;
  EXPECT_OK(peer_table_open(&peers, locations, ranks, PEERS_BY_HOST));
  return peers;
}

static uint32_t network_hops(weft_plan *measured, compile_target target) {
  const plan_cost *cost;
  target.protocol = PROTOCOL_BULK;
  target.private_buffers = true;
  EXPECT_OK(plan_cost_for(measured, target, &cost));

  uint32_t hops = 0;
  for (uint32_t i = 0; i < cost->count; i++) hops += cost->levels[i].crossings ? cost->levels[i].repeats : 0;
  return hops;
}

static void the_hops_between_hosts_are_logarithmic_and_a_cost_belongs_to_its_hosts(void **state) {
  (void)state;
  enum { LOG_HOSTS = 5 };
  peer_table peers = hosts_of_eight(MOST_RANKS);
  for (size_t i = 0; i < COUNT_OF(along_trees); i++) {
    weft_plan *measured;
    algorithm_spec spec = hierarchical(along_trees[i], MOST_RANKS);
    EXPECT_OK(plan_generate(&spec, &measured));

    assert_int_equal(network_hops(measured, (compile_target){0}), 0);
    assert_in_range(network_hops(measured, peer_table_target(&peers, 1)), 1, LOG_HOSTS + 1);
    weft_plan_free(measured);
  }
  peer_table_close(&peers);
}

static algorithm_spec chosen(uint32_t ranks, bool has_gpus, collective kind, uint64_t size) {
  peer_table peers = hosts_of_eight(ranks);
  selection_context context = {.peers = &peers,
                               .ranks = ranks,
                               .blocks = has_gpus ? 32 : 1,
                               .protocol = PROTOCOLS,
                               .model = model_of(has_gpus, &peers)};
  algorithm_spec spec = builtin_spec(&context, kind, ALGORITHM_COUNT, 0, size);
  spec.hosts = NULL;
  peer_table_close(&peers);
  return spec;
}

static void expect_hierarchy_at_large_sizes(uint32_t ranks, bool has_gpus) {
  for (size_t i = 0; i < COUNT_OF(along_trees); i++) {
    for (uint64_t size = 16 << 20; size <= UINT64_C(4) << 30; size *= 4) {
      algorithm taken = chosen(ranks, has_gpus, along_trees[i], size).algorithm;
      if (taken != ALGORITHM_HIERARCHICAL)
        fail_msg("%s of %zu MiB on %u %s: %s", collectives[along_trees[i]].name, (size_t)(size >> 20), ranks,
                 has_gpus ? "GPUs" : "CPUs", algorithm_names[taken]);
    }
  }
}

static void large_calls_across_hosts_get_a_hierarchy(void **state) {
  (void)state;
  for (uint32_t ranks = 3 * HOST_RANKS; ranks <= MOST_RANKS; ranks += HOST_RANKS) {
    expect_hierarchy_at_large_sizes(ranks, true);
    expect_hierarchy_at_large_sizes(ranks, false);
    expect_hierarchy_at_large_sizes(ranks - 1, true);
  }
  assert_true(chosen(MOST_RANKS, true, COLLECTIVE_BROADCAST, 1 << 30).chains);
}

static void small_calls_get_no_ring_or_chain_and_one_host_gets_no_hierarchy(void **state) {
  (void)state;
  for (size_t i = 0; i < COUNT_OF(along_trees); i++) {
    for (uint64_t size = 1 << 10; size <= 256 << 10; size *= 4) {
      for (uint32_t ranks = MOST_RANKS - 1; ranks <= MOST_RANKS; ranks++) {
        algorithm_spec spec = chosen(ranks, true, along_trees[i], size);
        assert_false(spec.algorithm == ALGORITHM_RING || spec.chains);
      }
    }
    for (uint64_t size = 1 << 10; size <= 1 << 30; size *= 4)
      assert_int_not_equal(chosen(HOST_RANKS, true, along_trees[i], size).algorithm, ALGORITHM_HIERARCHICAL);
  }
}

/* ---- A site's rules, and sockets. */

/* The messages of a call's plan that go to another host, and there to another rail. */
static uint32_t messages_across_rails(const selection_context *context, collective kind, uint64_t size) {
  const algorithm_spec spec = builtin_spec(context, kind, ALGORITHM_COUNT, has_root(kind) ? 11 : 0, size);
  weft_plan *made;
  EXPECT_OK(plan_generate(&spec, &made));

  const plan *steps = &made->checked.plan;
  uint32_t count = 0;
  VECTOR_EACH (each_step, steps->steps) {
    const uint32_t rank = step_rank(steps, each_step);
    for (uint32_t i = 0; i < step_operand_count(each_step); i++) {
      const uint32_t peer = step_operand(steps, each_step, i)->rank;
      count += peer / HOST_RANKS != rank / HOST_RANKS && peer % HOST_RANKS != rank % HOST_RANKS;
    }
  }
  weft_plan_free(made);
  return count;
}

static selection_context context_on_gpus(const peer_table *peers) {
  return (selection_context){
      .peers = peers, .ranks = peers->ranks, .blocks = 32, .protocol = PROTOCOLS, .model = model_of(true, peers)};
}

static void a_site_can_keep_data_on_its_rail_and_forbid_forwarding(void **state) {
  (void)state;
  peer_table peers = hosts_of_eight(3 * HOST_RANKS);
  selection_context context = context_on_gpus(&peers);
  assert_int_not_equal(messages_across_rails(&context, COLLECTIVE_BROADCAST, 8), 0);

  context.keeps_to_rails = true;
  for (uint64_t size = 96; size <= 1 << 30; size *= 64) {
    assert_int_equal(messages_across_rails(&context, COLLECTIVE_ALLTOALL, size), 0);
    for (size_t i = 0; i < COUNT_OF(along_trees); i++)
      assert_int_equal(messages_across_rails(&context, along_trees[i], size), 0);
  }

  context.forbids_forwarding = true;
  assert_int_equal(builtin_spec(&context, COLLECTIVE_ALLTOALL, ALGORITHM_COUNT, 0, 96).algorithm, ALGORITHM_PAIRWISE);
  peer_table_close(&peers);
}

/* Each further peer costs the proxy system calls, so even an alltoall has one peer on each other host. */
static void over_sockets_small_calls_keep_to_their_rails(void **state) {
  (void)state;
  peer_table peers = hosts_of_eight(2 * HOST_RANKS);
  peers.uses_sockets = true;
  const selection_context context = context_on_gpus(&peers);
  for (collective kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_ALLTOALL; kind++)
    assert_int_equal(messages_across_rails(&context, kind, 4096), 0);
  peer_table_close(&peers);
}

static algorithm algorithm_over_sockets(uint32_t hosts, collective kind, uint64_t size) {
  peer_table peers = hosts_of_eight(hosts * HOST_RANKS);
  peers.uses_sockets = true;
  const selection_context context = context_on_gpus(&peers);
  const algorithm taken = builtin_spec(&context, kind, ALGORITHM_COUNT, 0, size).algorithm;
  peer_table_close(&peers);
  return taken;
}

static void over_sockets_a_small_call_with_a_root_takes_a_chain_only_through_a_few_hosts(void **state) {
  (void)state;
  for (collective kind = COLLECTIVE_BROADCAST; kind <= COLLECTIVE_REDUCE; kind++) {
    assert_int_equal(algorithm_over_sockets(4, kind, 1024), ALGORITHM_RING);
    assert_int_equal(algorithm_over_sockets(4, kind, 4 << 20), ALGORITHM_HIERARCHICAL);
    for (uint32_t hosts = 9; hosts <= MOST_HOSTS; hosts++)
      assert_int_not_equal(algorithm_over_sockets(hosts, kind, 1024), ALGORITHM_RING);
  }
}

static double allreduce_ns(const peer_table *peers) {
  const selection_context context = context_on_gpus(peers);
  return builtin_time(&context, COLLECTIVE_ALLREDUCE, ALGORITHM_HIERARCHICAL, PROTOCOL_BULK, 1 << 30);
}

static void the_rates_of_the_hosts_decide_the_time_of_a_plan(void **state) {
  (void)state;
  peer_table peers = hosts_of_eight(3 * HOST_RANKS);
  peers.rates = (host_rates){.to_peers = 450, .to_network = 50};
  const double fast_ns = allreduce_ns(&peers);

  peers.rates.to_network = 50.0 / HOST_RANKS;
  assert_true(allreduce_ns(&peers) > 2 * fast_ns);
  peers.rates = (host_rates){.to_peers = 32, .to_network = 50};
  assert_true(allreduce_ns(&peers) > 2 * fast_ns);
  peer_table_close(&peers);
}

TEST_SUITE(hierarchical) {
  const test_case cases[] = {
      TEST(any_hosts_in_any_order_get_valid_plans_whose_bytes_cross_once, .group = "valid"),
      TEST(the_busiest_link_takes_at_most_15_percent_longer_than_it_must),
      TEST(the_hops_between_hosts_are_logarithmic_and_a_cost_belongs_to_its_hosts),
      TEST(large_calls_across_hosts_get_a_hierarchy),
      TEST(small_calls_get_no_ring_or_chain_and_one_host_gets_no_hierarchy),
      TEST(a_site_can_keep_data_on_its_rail_and_forbid_forwarding),
      TEST(over_sockets_small_calls_keep_to_their_rails),
      TEST(over_sockets_a_small_call_with_a_root_takes_a_chain_only_through_a_few_hosts),
      TEST(the_rates_of_the_hosts_decide_the_time_of_a_plan),
  };
  return RUN_CASES(cases);
}
