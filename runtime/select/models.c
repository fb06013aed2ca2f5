#include "runtime/select/models.h"

/* Fitted to ranks that share one H100. */
static const machine_model one_gpu = {.hop = {0, 300, 500},
                                      .start = 3500,
                                      .direct_start = 2400,
                                      .pass = 2000,
                                      .move = 400,
                                      .block_rate = {0, 25, 90},
                                      .rank_rate = {0, 3000, 2900},
                                      .link_rate = 1e9,
                                      .cache_bytes = 16 << 20,
                                      .min_share = 4096};

static const machine_model cpu = {.hop = {0, 80, 170},
                                  .pass = 60,
                                  .move = 15,
                                  .block_rate = {0, 3, 100},
                                  .rank_rate = {0, 1e9, 16},
                                  .link_rate = 1e9,
                                  .cache_bytes = 1 << 20,
                                  .min_share = 16 << 10};

/* The links are not measured: NVLink of 450 GB/s each way, and a network of 200 Gb/s, both at four fifths of that. */
machine_model model_of(bool on_gpu, uint32_t ranks, uint32_t sharers, bool networked) {
  machine_model m = on_gpu ? one_gpu : cpu;
  for (protocol how = 0; how < PROTOCOLS; how++) m.rank_rate[how] /= sharers;
  m.cache_bytes /= sharers;
  /* The fences and polls of ranks that share a GPU take turns. */
  if (on_gpu) m.hop[PROTOCOL_PACKETS] += 100 * sharers, m.hop[PROTOCOL_BULK] += 320 * sharers;
  if (on_gpu && sharers < ranks) m.link_rate = 360, m.hop[PROTOCOL_PACKETS] += 800, m.hop[PROTOCOL_BULK] += 2000;
  if (networked) m.link_rate = 20, m.hop[PROTOCOL_BULK] += 10000, m.move += 1000;
  return m;
}
