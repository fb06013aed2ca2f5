/* Estimates a call's time from its plan's cost. plan_cost.c and algorithm_cost.c find that cost. */
#include "compiler-tools/cost.h"

#include <math.h>

/* How much slower packets are once they no longer fit the cache. */
static const double PACKETS_PAST_CACHE = 1.4;

/* What a load costs that another rank has just made, as a share of one from memory. */
static const double SHARE_OF_REPEATED_LOAD = 0.25;

/* A call whose way to run is being sought. */
typedef struct {
  const machine_model *model;
  const plan_cost *cost;
  protocol how;
  double chunk_bytes;
  uint32_t blocks;
} modelled_call;

/* A rank that has a proxy runs the general kernel. */
static bool expects_packet_kernel(const modelled_call *call) {
  return call->how == PROTOCOL_PACKETS && call->model->network.rate == 0;
}

static bool sends_packets(const modelled_call *call) {
  return call->how == PROTOCOL_PACKETS && call->model->network.flag > 0;
}

/* The calls of a series overlap each other, so they need few replicas, and every further message slows their pace. */
static uint32_t max_replicas_for(const modelled_call *call) {
  const network_model *network = &call->model->network;
  if (!comes_in_series(network, call->cost->has_root)) return network->max_replicas;

  uint32_t crossings = 1;
  for (uint32_t i = 0; i < call->cost->count; i++) crossings = max_u32(crossings, call->cost->levels[i].crossings);
  return max_u32(network->series_messages / crossings, 1);
}

/* The time for each byte of a slice. The slowest of a block, the rank's memory, its link and its NIC decides. */
static double time_per_byte(const modelled_call *call, const level_cost *level, double slice_bytes, uint32_t lanes) {
  const machine_model *model = call->model;
  const bool uses_packets = call->how == PROTOCOL_PACKETS;
  const double scratch_bytes = call->cost->scratch_chunks * slice_bytes;

  /* The blocks of the packet kernel mix the threads of all lanes. Any other block runs one replica of one lane. */
  const uint32_t allowed = max_replicas_for(call);
  const uint32_t max_replicas = min_u32(call->blocks / lanes, allowed ? allowed : call->blocks);
  const double replicas = fmin(fmax(1, slice_bytes / model->min_share), max_replicas);
  const double block_traffic = expects_packet_kernel(call) ? level->traffic / call->blocks
                                                           : fmax(level->widest, level->traffic / lanes) / replicas;
  const double block_time = block_traffic / model->block_rate[call->how];

  const double saved = call->how == PROTOCOL_BULK && scratch_bytes <= model->cache_bytes ? SAVED_IN_CACHE : 0;
  const double memory_time = (level->traffic - saved * level->messages) / model->rank_rate[call->how];
  const double link_time = level->remote / model->link_rate;
  const double sent = sends_packets(call) ? 2 * level->network : level->network;
  const double network_time = level->crossings ? sent / model->network.rate : 0;

  const double slowest = fmax(fmax(block_time, memory_time), fmax(link_time, network_time));
  return uses_packets && scratch_bytes > model->cache_bytes ? slowest * PACKETS_PAST_CACHE : slowest;
}

/* The lanes share the requests to the proxy, as far as the level has moves for them. */
static double network_latency(const modelled_call *call, const level_cost *level, uint32_t lanes) {
  if (!level->crossings) return 0;
  const network_model *network = &call->model->network;
  const double hop_ns = sends_packets(call) ? network->hop - network->flag : network->hop;
  const uint32_t working_lanes = min_u32(max_u32(level->moves, 1), lanes);
  const double requests_ns = (double)divide_up(level->crossings, working_lanes) * network->request;
  return hop_ns + requests_ns + level->links * network->link;
}

static double time_of_level(const modelled_call *call, const level_cost *level, double slice_bytes, uint32_t lanes) {
  const double hops_ns = level->hops * call->model->hop[call->how] + network_latency(call, level, lanes);
  const double moves_ns = (double)divide_up(level->moves, lanes) * call->model->move[call->how];
  const double bytes_ns = slice_bytes * time_per_byte(call, level, slice_bytes, lanes);
  return hops_ns + moves_ns + bytes_ns;
}

static double time_of_pass(const modelled_call *call, double slice_bytes, uint32_t lanes) {
  double ns = 0;
  for (const level_cost *level = call->cost->levels; level < call->cost->levels + call->cost->count; level++)
    ns += level->repeats * time_of_level(call, level, slice_bytes, lanes);
  return ns;
}

/* An entry travels as a packet does. */
static double time_of_entry(const modelled_call *call) {
  return call->cost->is_direct ? call->model->hop[PROTOCOL_PACKETS] : 0;
}

/* In a series of calls, the slowest level sets the pace of all passes after the very first. */
static double time_in_series(const modelled_call *call, uint64_t passes, uint32_t lanes) {
  const double slice_bytes = call->chunk_bytes / (double)passes;
  double pace = 0;
  for (const level_cost *level = call->cost->levels; level < call->cost->levels + call->cost->count; level++)
    if (level->repeats) pace = fmax(pace, time_of_level(call, level, slice_bytes, lanes));

  const double calls = call->model->network.series;
  const double later_passes = (calls * (double)passes - 1) * pace;
  const double own_ns = call->model->start + (double)(passes - 1) * call->model->pass;
  return own_ns + (time_of_pass(call, slice_bytes, lanes) + later_passes) / calls;
}

/* Each pass after the first overlaps the one before it, in the levels in which a rank has no work. */
static double time_of_passes(const modelled_call *call, uint64_t passes, uint32_t lanes) {
  if (comes_in_series(&call->model->network, call->cost->has_root)) return time_in_series(call, passes, lanes);

  const double start = expects_packet_kernel(call) ? 0 : call->model->start;
  const double first_pass = time_of_pass(call, call->chunk_bytes / (double)passes, lanes);
  const double lockstep = call->cost->busy < 1 ? 0 : call->model->lockstep_pass;
  const double later_pass = first_pass * call->cost->busy + call->model->pass + lockstep;
  return time_of_entry(call) + start + first_pass + (double)(passes - 1) * later_pass;
}

/* Packets always take one pass. In bulk, a slice must be worth at least one replica. */
static bool may_take_passes(const modelled_call *call, uint64_t passes) {
  if (passes == 1) return true;
  return call->how == PROTOCOL_BULK && call->chunk_bytes / (double)passes >= call->model->min_share;
}

/* The lanes of packets divide the threads of each block. If they then need several rounds for a chunk, those that poll
 * slow down the one whose packets they await. */
static bool may_take_lanes(const modelled_call *call, uint32_t lanes) {
  if (lanes > min_u32(call->blocks, MAX_LANES)) return false;
  if (lanes == 1 || !expects_packet_kernel(call) || call->model->packet_round == 0) return true;
  return call->cost->step_chunks * call->chunk_bytes * lanes <= call->model->packet_round * call->blocks;
}

static estimate estimate_passes(const modelled_call *call) {
  estimate best = {0};
  for (uint64_t passes = 1; may_take_passes(call, passes); passes *= 2) {
    for (uint32_t lanes = 1; may_take_lanes(call, lanes); lanes *= 2) {
      const double ns = time_of_passes(call, passes, lanes);
      if (!best.lanes || ns < WORTHWHILE * best.ns)
        best = (estimate){.ns = ns, .lanes = lanes, .passes = passes, .min_share = (uint64_t)call->model->min_share};
    }
  }
  return best;
}

/* The fewest passes whose slices fit the arena. */
static uint64_t forced_passes(const modelled_call *call) {
  const double room = call->model->scratch_room;
  return room > 0 ? (uint64_t)ceil(call->cost->scratch_chunks * call->chunk_bytes / room) : 1;
}

/* In one pass, each level waits for its own busiest link while the others idle. The model knows no single links, so a
 * deep plan takes as many passes as cost next to nothing, which lets its levels overlap. If the arena forces nearly as
 * many, the few more would only shorten the slices that hide each level's latency. */
static estimate with_overlapping_levels(const modelled_call *call, estimate best) {
  enum { MIN_LEVELS = 3, MAX_PASSES = 32 };
  static const double ALLOWED_LOSS = 1.1;
  if (!call->model->has_own_links || call->cost->count < MIN_LEVELS) return best;
  if (forced_passes(call) > MAX_PASSES / 2) return best;

  for (uint64_t passes = 2 * best.passes; passes <= MAX_PASSES && may_take_passes(call, passes); passes *= 2)
    if (time_of_passes(call, passes, best.lanes) <= ALLOWED_LOSS * best.ns) best.passes = passes;
  return best;
}

/* In one pass, nothing is sent until the blocks have written all of it to host memory. With several, the blocks stage
 * the next pass while the proxy sends this one. */
static estimate with_overlapping_staging(const modelled_call *call, estimate best) {
  const double pass_bytes = call->model->network.pass_bytes;
  if (pass_bytes == 0) return best;

  double sent_bytes = 0;
  for (uint32_t i = 0; i < call->cost->count; i++)
    sent_bytes = fmax(sent_bytes, call->cost->levels[i].network * call->chunk_bytes);
  while (sent_bytes >= 2 * (double)best.passes * pass_bytes && may_take_passes(call, 2 * best.passes)) best.passes *= 2;
  return best;
}

/* Where the arena forces several passes in any case, shorter ones keep most of their messages in the cache until those
 * are read. That outweighs the cost of the further passes. */
static estimate with_messages_in_cache(const modelled_call *call, estimate best) {
  const machine_model *model = call->model;
  if (call->how != PROTOCOL_BULK || model->pass_messages == 0 || model->network.rate > 0) return best;
  if (forced_passes(call) <= 1) return best;

  double message_bytes = 0;
  for (const level_cost *level = call->cost->levels; level < call->cost->levels + call->cost->count; level++)
    message_bytes += level->repeats * level->messages * call->chunk_bytes;
  best.passes = max_u64(best.passes, (uint64_t)ceil(message_bytes / model->pass_messages));
  best.share_unit = (uint64_t)model->long_round;
  return best;
}

/* The arena may force many more passes on a call than it would choose. A lane then makes each of its moves in every
 * one of them, and more lanes may pay. Where the levels overlap, that gains more than the sum of their times shows. */
static estimate with_lanes_for_short_slices(const modelled_call *call, estimate best) {
  static const double CLEARLY_BETTER = 0.9;
  const double wanted_share = call->model->has_own_links ? WORTHWHILE : CLEARLY_BETTER;
  const uint64_t passes = max_u64(forced_passes(call), best.passes);
  if (passes == 1) return best;

  if (call->cost->preferred_lanes && call->how == PROTOCOL_BULK) {
    best.lanes = min_u32(call->cost->preferred_lanes, min_u32(call->blocks, MAX_LANES));
    return best;
  }
  for (uint32_t lanes = 2 * best.lanes; may_take_lanes(call, lanes); lanes *= 2)
    if (time_of_passes(call, passes, lanes) < wanted_share * time_of_passes(call, passes, best.lanes))
      best.lanes = lanes;
  return best;
}

/* This only predicts the kernel. Whether a program may run there is for its proved properties to say. */
static bool expects_direct_kernel(const modelled_call *call) {
  const plan_cost *cost = call->cost;
  return cost->is_direct && cost->count == 1 && cost->levels[0].moves <= MAX_DIRECT_MOVES &&
         call->model->direct_start > 0;
}

/* The traffic to memory of a level that touches only the users' buffers. */
static double traffic_past_cache(const machine_model *model, const level_cost *level, double chunk_bytes) {
  const double distinct = level->traffic - level->repeated;
  const bool fits_cache = distinct * chunk_bytes <= 2 * model->cache_bytes;
  return distinct * (fits_cache ? 1 - SAVED_IN_CACHE : 1) + level->repeated * SHARE_OF_REPEATED_LOAD;
}

static estimate estimate_direct_kernel(const modelled_call *call) {
  const machine_model *model = call->model;
  const level_cost *level = &call->cost->levels[0];

  const double memory_time = traffic_past_cache(model, level, call->chunk_bytes) / model->rank_rate[call->how];
  const double block_time = level->traffic / call->blocks / model->block_rate[call->how];
  const double link_time = level->remote / model->link_rate;
  const double per_byte = fmax(fmax(block_time, memory_time), link_time);

  const double saved = call->cost->writes_to_peers ? 0 : model->fence_saved;
  const double latency =
      time_of_entry(call) + model->direct_start + model->move[call->how] + model->hop[call->how] - saved;
  return (estimate){.ns = latency + call->chunk_bytes * per_byte,
                    .lanes = 1,
                    .passes = 1,
                    .min_share = (uint64_t)model->min_share / level->moves,
                    .is_direct = true};
}

estimate estimate_call(const machine_model *model, const plan_cost *cost, protocol how, uint64_t segment_bytes,
                       uint32_t blocks) {
  const modelled_call call = {.model = model,
                              .cost = cost,
                              .how = how,
                              .chunk_bytes = (double)segment_bytes / cost->segment_chunks,
                              .blocks = blocks};
  if (expects_direct_kernel(&call)) return estimate_direct_kernel(&call);

  estimate best = estimate_passes(&call);
  if (!best.lanes) return best;

  best.max_replicas = max_replicas_for(&call);
  best = with_overlapping_levels(&call, best);
  best = with_overlapping_staging(&call, best);
  best = with_messages_in_cache(&call, best);
  return with_lanes_for_short_slices(&call, best);
}

/* A copy goes straight to its destination. A source of a sum is first stored in the cache and then loaded again, which
 * leaves little of the cache for the buffers. */
static double cross_memory_traffic(const machine_model *model, const level_cost *level, double chunk_bytes) {
  if (level->summed > 0) return level->traffic + 2 * level->summed * (1 - SAVED_IN_CACHE);
  return traffic_past_cache(model, level, chunk_bytes);
}

double estimate_cross_memory(const machine_model *model, const plan_cost *cost, uint64_t segment_bytes, uint32_t blocks,
                             uint64_t passes) {
  const double chunk_bytes = (double)segment_bytes / cost->segment_chunks;

  double ns = model->hop[PROTOCOL_PACKETS]; /* for the entry */
  for (const level_cost *level = cost->levels; level < cost->levels + cost->count; level++) {
    const double latency = level->hops * model->hop[PROTOCOL_BULK] + level->remote * model->system_call;
    const double memory_time = cross_memory_traffic(model, level, chunk_bytes) / model->rank_rate[PROTOCOL_BULK];
    const double pinning_time = level->remote * model->pinning / blocks;
    ns += level->repeats * ((double)passes * latency + chunk_bytes * (memory_time + pinning_time));
  }
  return ns;
}
