#include "runtime/select/models.h"

#include "interpreter/abi/control.h"
#include "runtime/select/builtin.h"

_Static_assert((int)MAX_RANKS <= (int)MAX_COMPILED_RANKS, "every job that runs has a model");

/* Fitted to ranks that share one H100 or H200. compiler-tools/cost.h gives the units. A captured call registers its
 * own buffers, so more calls have registered ones here than on the CPU. */
static const machine_model one_gpu = {.hop = {[PROTOCOL_PACKETS] = 300, [PROTOCOL_BULK] = 500},
                                      .start = 3500,
                                      .direct_start = 2400,
                                      .fence_saved = 1200,
                                      .member_start = 5500,
                                      .pass = 2000,
                                      .move = {[PROTOCOL_PACKETS] = 400, [PROTOCOL_BULK] = 400},
                                      .irregular_move = 2500,
                                      .irregular_slowdown = {[PROTOCOL_PACKETS] = 1.25, [PROTOCOL_BULK] = 1.4},
                                      .block_rate = {[PROTOCOL_PACKETS] = 25, [PROTOCOL_BULK] = 90},
                                      .rank_rate = {[PROTOCOL_PACKETS] = 3000, [PROTOCOL_BULK] = 2900},
                                      .link_rate = 1e9,
                                      .cache_bytes = 16 << 20,
                                      .pass_messages = 88 << 20,
                                      .long_round = 128 << 10,
                                      .min_share = 4096,
                                      .packet_round = 4096,
                                      .registered_share = 0.6};

static const machine_model cpu = {.hop = {[PROTOCOL_PACKETS] = 80, [PROTOCOL_BULK] = 170},
                                  .pass = 60,
                                  .move = {[PROTOCOL_PACKETS] = 15, [PROTOCOL_BULK] = 15},
                                  .block_rate = {[PROTOCOL_PACKETS] = 3, [PROTOCOL_BULK] = 100},
                                  .rank_rate = {[PROTOCOL_PACKETS] = 1e9, [PROTOCOL_BULK] = 16},
                                  .link_rate = 1e9,
                                  .cache_bytes = 1 << 20,
                                  .min_share = 16 << 10,
                                  .registered_share = 0.1,
                                  .system_call = 4500,
                                  .pinning = 0.02};

/* Not measured: a NIC of 200 Gb/s for each GPU, at four fifths of that. */
static const network_model gpu_network = {.hop = 10000, .request = 1000, .rate = 20};
/* The rate is what one proxy reaches by TCP over the loopback. */
static const network_model cpu_network = {.hop = 10000, .request = 1000, .rate = 2.5};

/* The fences and polls of ranks that share a GPU take turns, so each such rank makes every hop longer. So do the
 * fetches of their code, of which the direct kernel runs more than the packet kernel, and a member in bulk far more. */
static void add_gpu_sharing(machine_model *model, uint32_t gpu_ranks) {
  enum { PACKET_HOP_NS_PER_RANK = 100, BULK_HOP_NS_PER_RANK = 320, FENCE_NS_PER_RANK = 130 };
  enum { DIRECT_NS_PER_OTHER_RANK = 200, MEMBER_NS_PER_OTHER_RANK = 900, PASS_NS_PER_OTHER_RANK = 2500 };
  model->hop[PROTOCOL_PACKETS] += PACKET_HOP_NS_PER_RANK * gpu_ranks;
  model->hop[PROTOCOL_BULK] += BULK_HOP_NS_PER_RANK * gpu_ranks;
  model->lockstep_pass = PASS_NS_PER_OTHER_RANK * (gpu_ranks - 1);
  model->fence_saved += FENCE_NS_PER_RANK * gpu_ranks;
  model->direct_start += DIRECT_NS_PER_OTHER_RANK * (gpu_ranks - 1);
  model->member_start += MEMBER_NS_PER_OTHER_RANK * (gpu_ranks - 1);
}

/* Not measured: NVLink of 450 GB/s each way, at four fifths of that. */
static void add_nvlink(machine_model *model) {
  enum { GB_PER_S = 360, PACKET_HOP_NS = 800, BULK_HOP_NS = 2000 };
  model->link_rate = GB_PER_S;
  model->hop[PROTOCOL_PACKETS] += PACKET_HOP_NS;
  model->hop[PROTOCOL_BULK] += BULK_HOP_NS;
  model->fence_saved += BULK_HOP_NS - PACKET_HOP_NS;
}

/* Estimated from calls over the loopback. A socket is so much slower than a block that few, long messages are best, and
 * that the replicas of one pass already overlap its levels. A further pass costs the round trip of a credit.
 * The messages lie in host memory, from which a move of packets loads only one word for each thread at a time. */
static void use_sockets(machine_model *model) {
  enum { MIN_SHARE_BYTES = 16 << 10, PASS_NS = 50000, PACKET_GB_PER_S = 3 };
  model->network = (network_model){
      .hop = 10000, .request = 1000, .link = 15000, .rate = 2, .pass_bytes = 1 << 20, .max_replicas = 4};
  model->block_rate[PROTOCOL_PACKETS] = PACKET_GB_PER_S;
  model->min_share = MIN_SHARE_BYTES;
  model->pass = PASS_NS;
  model->lockstep_pass = 0;
  model->has_own_links = false;
}

/* Broadcasts and reductions tend to come in a row, and then the rank with the most system calls holds up the rest. That
 * favours chains. Through many hosts, one would make a call that comes alone several times slower. */
static void expect_series_on_few_hosts(machine_model *model) {
  enum { MAX_HOSTS = 8, CALLS = 8, MESSAGES = 2 };
  if (model->hosts.count > MAX_HOSTS) return;

  model->network.series = CALLS;
  model->network.series_messages = MESSAGES;
}

machine_model model_of_hosts(bool on_gpu, uint32_t ranks, host_sizes hosts, uint32_t gpu_ranks, network_kind network) {
  machine_model model = on_gpu ? one_gpu : cpu;
  model.hosts = hosts;

  /* Ranks on one GPU divide its memory's bandwidth and its cache. */
  for (protocol how = 0; how < PROTOCOLS; how++) model.rank_rate[how] /= gpu_ranks;
  model.cache_bytes /= gpu_ranks;
  model.pass_messages /= gpu_ranks;

  if (on_gpu) add_gpu_sharing(&model, gpu_ranks);
  if (on_gpu && gpu_ranks < ranks) add_nvlink(&model);
  if (network != NETWORK_NONE) model.network = on_gpu ? gpu_network : cpu_network;
  model.has_own_links = network != NETWORK_NONE || (on_gpu && gpu_ranks < ranks);
  if (on_gpu && network == NETWORK_SOCKETS) {
    use_sockets(&model);
    expect_series_on_few_hosts(&model);
  }
  return model;
}

machine_model model_of(bool on_gpu, const peer_table *peers) {
  network_kind network = peers->uses_sockets ? NETWORK_SOCKETS : NETWORK_NICS;
  if (!peer_table_uses_network(peers)) network = NETWORK_NONE;
  machine_model model = model_of_hosts(on_gpu, peers->ranks, peers->host_sizes, peers->max_gpu_ranks, network);

  /* The hosts' own rates replace the usual ones. A socket is as a rule slower than its NIC. */
  static const double USABLE_SHARE = 0.8;
  if (peers->rates.to_peers > 0) model.link_rate = USABLE_SHARE * peers->rates.to_peers;
  if (peers->rates.to_network > 0 && network == NETWORK_NICS)
    model.network.rate = USABLE_SHARE * peers->rates.to_network;

  /* Not measured: the receiver's proxy must see a flag's completion, and then store it. */
  enum { FLAG_NS = 3000 };
  if (peers->has_network_packets) model.network.flag = FLAG_NS;
  return model;
}
