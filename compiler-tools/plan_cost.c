/* Measures any plan's cost, by optimising it and counting what each rank does in each level. */
#include <math.h>
#include <string.h>

#include "compiler-tools/cost.h"
#include "compiler-tools/optimise/optimise.h"
#include "support/map.h"

static void add_step(const plan *optimised, const step *move, level_cost *level) {
  double width = 0;
  for (uint32_t i = 0; i < step_operand_count(move); i++) {
    const operand *named = step_operand(optimised, move, i);
    const bool is_message = named->buffer == BUFFER_MESSAGES;
    const double weight = is_message && optimised->messages_as_packets ? 2 : 1;
    width += weight;
    if (is_message) level->messages += weight;
    if (named->rank != step_rank(optimised, move)) {
      level->remote += weight;
      if (move->sources > 1 && i < move->sources) level->summed += weight;
      level->hops = 1;
    }
  }

  level->moves++;
  level->widest = fmax(level->widest, width);
  level->traffic += width;
}

/* The messages between one rank and other hosts, in one level. */
typedef struct {
  uint32_t sent, received;
  uint32_t receivers;
} nic_load;

/* Values cross between hosts only as messages, so only a destination can lie on another host. `latest_levels` has, by
 * sender and receiver, the latest level with a message between them. */
static status add_crossings(optimised_plan *source, const compile_target *target, uint32_t index, nic_load *nics,
                            map *latest_levels, level_cost *level) {
  plan *optimised = &source->plan;
  const step *move = &optimised->steps.at[index];
  const uint32_t rank = step_rank(optimised, move);
  for (uint32_t i = move->sources; i < step_operand_count(move); i++) {
    const uint32_t peer = step_operand(optimised, move, i)->rank;
    if (!plan_needs_proxy(optimised, target, rank, peer)) continue;
    nics[rank].sent++;
    nics[peer].received++;
    level->crossings = max_u32(level->crossings, max_u32(nics[rank].sent, nics[peer].received));

    uint32_t *latest;
    TRY(map_slot(&optimised->memory, latest_levels, rank, peer, &latest));
    if (*latest != source->levels.at[index]) nics[rank].receivers++;
    *latest = source->levels.at[index];
    level->links = max_u32(level->links, nics[rank].receivers);
  }
  level->network = level->crossings; /* each is one chunk */
  return OK;
}

static void keep_busier(level_cost *busiest, const level_cost *other) {
  busiest->moves = max_u32(busiest->moves, other->moves);
  busiest->widest = fmax(busiest->widest, other->widest);
  busiest->traffic = fmax(busiest->traffic, other->traffic);
  busiest->messages = fmax(busiest->messages, other->messages);
  busiest->remote = fmax(busiest->remote, other->remote);
  busiest->summed = fmax(busiest->summed, other->summed);
  busiest->hops = max_u32(busiest->hops, other->hops);
}

static status measure(optimised_plan *source, const compile_target *target, plan_cost *cost) {
  plan *optimised = &source->plan;
  level_cost *by_rank;     /* in the present level */
  nic_load *nics;          /* likewise */
  uint32_t *levels_worked; /* by rank */
  TRY(ARENA_NEW(&optimised->memory, levels_worked, optimised->ranks));
  TRY(ARENA_NEW(&optimised->memory, by_rank, optimised->ranks));
  TRY(ARENA_NEW(&optimised->memory, nics, optimised->ranks));

  /* Where no step waits for another, all can run at once, whichever levels they were given. */
  const bool has_levels = optimised->edges.count > 0;
  map latest_levels = {0};
  uint32_t levels = 0, max_worked = 0;
  for (uint32_t index = 0; index < optimised->steps.count; index++) {
    const bool starts_level = index == 0 || (has_levels && source->levels.at[index] != source->levels.at[index - 1]);
    if (starts_level) {
      memset(by_rank, 0, optimised->ranks * sizeof *by_rank);
      memset(nics, 0, optimised->ranks * sizeof *nics);
      levels++;
      cost->count = min_u32(levels, MAX_LEVEL_COSTS);
      cost->levels[cost->count - 1].repeats++;
    }

    const step *move = &optimised->steps.at[index];
    const uint32_t rank = step_rank(optimised, move);
    if (!by_rank[rank].moves) levels_worked[rank]++;
    max_worked = max_u32(max_worked, levels_worked[rank]);
    cost->scratch_chunks = fmax(cost->scratch_chunks, optimised->buffers[rank].chunks[BUFFER_MESSAGES]);
    cost->writes_to_peers |= step_writes_to_peer(optimised, move);
    add_step(optimised, move, &by_rank[rank]);
    keep_busier(&cost->levels[cost->count - 1], &by_rank[rank]);
    TRY(add_crossings(source, target, index, nics, &latest_levels, &cost->levels[cost->count - 1]));
  }

  cost->segment_chunks = optimised->segment_chunks;
  cost->step_chunks = 1;
  cost->busy = max_worked / fmax(1, levels);
  return OK;
}

status cost_of_plan(const checked_plan *source, compile_target target, plan_cost *cost) {
  *cost = (plan_cost){.is_direct = target.protocol == PROTOCOL_BULK && !target.private_buffers,
                      .has_root = has_root(source->plan.collective),
                      .preferred_lanes = source->plan.preferred_lanes};
  target.blocks = 1; /* the estimate chooses the lanes */
  target.listing = NULL;

  optimised_plan optimised;
  status result = optimise(source, &target, &optimised);
  if (result == OK) result = measure(&optimised, &target, cost);
  plan_free(&optimised.plan);
  return result;
}
