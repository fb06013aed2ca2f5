#include "compiler-tools/cost.h"

#include <string.h>

#include "compiler-tools/optimise/optimise.h"

static const double SAVED_IN_CACHE = 0.5, PACKETS_PAST_CACHE = 1.4;

static double larger(double a, double b) { return a > b ? a : b; }

static void keep_busier(level_cost *most, const level_cost *other) {
  *most = (level_cost){most->repeats,
                       max_u32(most->moves, other->moves),
                       larger(most->widest, other->widest),
                       larger(most->traffic, other->traffic),
                       larger(most->messages, other->messages),
                       larger(most->remote, other->remote),
                       max_u32(most->hops, other->hops)};
}

/* A level that touches a peer signals it afterwards. */
static void add_step(const plan *p, const step *s, level_cost *own) {
  double width = 0;
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(p, s, i);
    double weight = o->buffer == BUFFER_MESSAGES && p->messages_as_packets ? 2 : 1;
    width += weight;
    own->messages += o->buffer == BUFFER_MESSAGES ? weight : 0;
    if (o->rank != step_rank(p, s)) own->remote += weight, own->hops = 1;
  }
  own->moves++;
  own->widest = larger(own->widest, width);
  own->traffic += width;
}

static uint32_t count_levels(const plan_cost *load) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < load->count; i++) count += load->levels[i].repeats;
  return count;
}

/* Levels past the last load count as that one. */
static status measure(optimised_plan *o, plan_cost *load) {
  const plan *p = &o->plan;
  level_cost *by_rank;
  uint32_t *levels_worked, most_worked = 0;
  TRY(ARENA_NEW(&o->plan.memory, levels_worked, p->ranks));
  TRY(ARENA_NEW(&o->plan.memory, by_rank, p->ranks));
  load->segment_chunks = p->segment_chunks;
  for (uint32_t index = 0; index < p->steps.count; index++) {
    uint32_t rank = step_rank(p, &p->steps.at[index]);
    level_cost *own = &by_rank[rank];
    if (index == 0 || o->levels.at[index] != o->levels.at[index - 1]) {
      memset(by_rank, 0, p->ranks * sizeof *by_rank);
      load->count = min_u32(load->count + 1, MAX_LEVEL_COSTS);
      load->levels[load->count - 1].repeats++;
    }
    most_worked = max_u32(most_worked, levels_worked[rank] += !own->moves);
    load->scratch_chunks = larger(load->scratch_chunks, p->buffers[rank].chunks[BUFFER_MESSAGES]);
    add_step(p, &p->steps.at[index], own);
    keep_busier(&load->levels[load->count - 1], own);
  }
  load->busy = most_worked / larger(1, count_levels(load));
  return OK;
}

status cost_of_plan(const checked_plan *source, compile_target target, plan_cost *load) {
  optimised_plan o;
  *load = (plan_cost){.is_direct = target.protocol == PROTOCOL_BULK && !target.private_buffers};
  target.blocks = 1;
  target.listing = NULL;
  status result = optimise(source, &target, &o);
  if (result == OK) result = measure(&o, load);
  plan_free(&o.plan);
  return result;
}

/* Adds levels of alike moves, each with so many operands in user buffers, messages to read and messages to write. */
static void add_levels(plan_cost *load, protocol how, uint32_t repeats, uint32_t moves, double chunks,
                       const uint32_t *operands) {
  double weight = how == PROTOCOL_PACKETS ? 2 : 1,
         width = chunks * (operands[0] + weight * (operands[1] + operands[2]));
  load->levels[load->count++] = (level_cost){repeats,
                                             moves,
                                             width,
                                             moves * width,
                                             moves * (width - chunks * operands[0]),
                                             moves * chunks * weight * operands[2],
                                             operands[2] > 0};
  load->scratch_chunks += repeats * moves * chunks * operands[1];
}

#define LEVELS(repeats, moves, chunks, ...)                                                                            \
  add_levels(load, how, repeats, moves, chunks, (const uint32_t[]){__VA_ARGS__})

static void load_of_tree(const algorithm_spec *r, protocol how, plan_cost *load) {
  uint32_t others = r->ranks - 1, log = 31 - (uint32_t)__builtin_clz(r->ranks);
  uint32_t arity = min_u32(others, r->algorithm == ALGORITHM_RING ? 1 : r->algorithm == ALGORITHM_TREE ? 2 : others);
  uint32_t depth = r->algorithm == ALGORITHM_RING ? others : r->algorithm == ALGORITHM_TREE ? log : 1;
  bool sums = r->collective != COLLECTIVE_BROADCAST, spreads = r->collective != COLLECTIVE_REDUCE;
  depth = max_u32(depth, 1);
  LEVELS(1, 1, 1, 1, 0, sums ? 1 : arity);
  if (sums) LEVELS(depth - !spreads, 1, 1, 1, arity, 1);
  if (spreads) LEVELS(depth - 1, 1, 1, 1, 1, arity);
  LEVELS(1, 1, 1, 1 + !spreads, spreads ? 1 : arity, 0);
  load->scratch_chunks = sums * arity + spreads;
  load->busy = sums && spreads ? 1 : 1.0 / count_levels(load);
}

/* The algorithms in which all ranks send straight to all others become one level, which the root alone may have. */
bool direct_cost_of_algorithm(const algorithm_spec *r, plan_cost *load) {
  const collective_shape *shape = &collectives[r->collective];
  bool allreduce = r->collective == COLLECTIVE_ALLREDUCE;
  uint32_t ranks = r->ranks, moves = shape->wide_input && !shape->reduces ? ranks : 1;
  double width = allreduce ? 2 : moves > 1 || r->collective == COLLECTIVE_GATHER ? 2 : ranks + 1;
  *load = (plan_cost){.count = 1, .is_direct = true, .segment_chunks = 1, .busy = 1};
  load->levels[0] =
      (level_cost){1, moves, width, moves * width, 0, moves * (allreduce ? width : width - 1) * (ranks - 1) / ranks, 1};
  return r->algorithm == (allreduce ? ALGORITHM_TWO_SHOT : ALGORITHM_ONE_SHOT) || r->algorithm == ALGORITHM_PAIRWISE;
}

void cost_of_algorithm(const algorithm_spec *r, protocol how, plan_cost *load) {
  const collective_shape *shape = &collectives[r->collective];
  uint32_t others = r->ranks - 1, core = largest_power_of_two(r->ranks), log = 31 - (uint32_t)__builtin_clz(core);
  bool allreduce = r->collective == COLLECTIVE_ALLREDUCE;
  *load = (plan_cost){.segment_chunks = 1, .busy = 1};
  if (r->algorithm == ALGORITHM_TREE || r->collective == COLLECTIVE_BROADCAST || r->collective == COLLECTIVE_REDUCE) {
    load_of_tree(r, how, load);
  } else if (r->algorithm == ALGORITHM_RING) {
    LEVELS(allreduce ? 2 * others : others, 1, allreduce ? 1.0 / r->ranks : 1, 1, 1, 1);
    LEVELS(1, 1, allreduce ? 1.0 / r->ranks : 1, 1, 1, 0);
  } else if (r->algorithm == ALGORITHM_HALVING_DOUBLING) {
    LEVELS(core < r->ranks ? 2 : 0, 1, 1, 1, 1, 1);
    LEVELS(2 * log, core / max_u32(log, 1), 1.0 / core, 2, 1, 1);
    LEVELS(1, core / 2, 1.0 / core, 1, 1, 0);
  } else if (allreduce && r->algorithm == ALGORITHM_ONE_SHOT) {
    LEVELS(1, 1, 1, 1, 0, others);
    LEVELS(1, 1, 1, 2, others, 0);
  } else {
    double chunks = allreduce ? 1.0 / r->ranks : 1;
    if (shape->reduces || shape->wide_input) LEVELS(1, others, chunks, 1, 0, 1);
    if (shape->reduces || !shape->wide_input)
      LEVELS(1, 1, chunks, 2, shape->reduces ? others : 0, shape->wide_input ? 0 : others);
    if (allreduce || shape->wide_output) LEVELS(1, others, chunks, 1, 1, 0);
  }
}

static double time_of_pass(const machine_model *m, const plan_cost *load, protocol how, double slice_bytes,
                           uint32_t lanes, uint32_t blocks) {
  uint32_t most_replicas = blocks / lanes;
  double replicas = larger(1, slice_bytes / m->min_share), ns = 0;
  double saved = how == PROTOCOL_BULK && load->scratch_chunks * slice_bytes <= m->cache_bytes ? SAVED_IN_CACHE : 0;
  if (replicas > most_replicas) replicas = most_replicas;
  for (const level_cost *l = load->levels; l < load->levels + load->count; l++) {
    /* The threads of all lanes are mixed in the blocks that move packets. */
    double of_block = how == PROTOCOL_PACKETS ? l->traffic / blocks : larger(l->widest, l->traffic / lanes) / replicas;
    double of_rank = larger((l->traffic - saved * l->messages) / m->rank_rate[how], l->remote / m->link_rate);
    double per_byte = larger(of_block / m->block_rate[how], of_rank);
    if (how == PROTOCOL_PACKETS && load->scratch_chunks * slice_bytes > m->cache_bytes) per_byte *= PACKETS_PAST_CACHE;
    ns += l->repeats * (l->hops * m->hop[how] + (double)divide_up(l->moves, lanes) * m->move + slice_bytes * per_byte);
  }
  return ns;
}

estimate estimate_call(const machine_model *m, const plan_cost *load, protocol how, uint64_t segment_bytes,
                       uint32_t blocks) {
  const double chunk_bytes = (double)segment_bytes / load->segment_chunks;
  const double entry = load->is_direct ? m->hop[PROTOCOL_PACKETS] : 0, start = how == PROTOCOL_BULK ? m->start : 0;
  const level_cost *only = load->levels;
  if (load->is_direct && load->count == 1 && only->moves <= MAX_DIRECT_MOVES && m->direct_start > 0) {
    double in_memory = only->traffic * (only->traffic * chunk_bytes <= 2 * m->cache_bytes ? 1 - SAVED_IN_CACHE : 1);
    double per_byte = larger(larger(only->traffic / blocks / m->block_rate[how], in_memory / m->rank_rate[how]),
                             only->remote / m->link_rate);
    return (estimate){entry + m->direct_start + m->move + m->hop[how] + chunk_bytes * per_byte, 1, 1,
                      (uint64_t)m->min_share / only->moves, true};
  }
  estimate best = {0};
  for (uint64_t passes = 1; passes == 1 || (how == PROTOCOL_BULK && chunk_bytes / (double)passes >= m->min_share);
       passes *= 2) {
    for (uint32_t lanes = 1; lanes <= min_u32(blocks, MAX_LANES); lanes *= 2) {
      double first = time_of_pass(m, load, how, chunk_bytes / (double)passes, lanes, blocks);
      double ns = entry + start + first + (double)(passes - 1) * (first * load->busy + m->pass);
      if (!best.lanes || ns < WORTHWHILE * best.ns) best = (estimate){ns, lanes, passes, (uint64_t)m->min_share, false};
    }
  }
  return best;
}
