/* The costs of the built-in algorithms in closed form, so that choosing among them generates none. A segment counts as
 * one chunk here. */
#include "compiler-tools/cost.h"

/* So many levels in a row, whose moves are all alike. */
typedef struct {
  uint32_t repeats, moves;
  double chunks;         /* the length of each operand */
  uint32_t user_buffers; /* the operands of a move that lie in the input or output */
  uint32_t receives;     /* the messages that a move reads */
  uint32_t sends;        /* the messages that a move writes */
  uint32_t crossings;    /* the messages of a whole level that pass the busiest NIC */
} uniform_levels;

typedef struct {
  const algorithm_spec *spec;
  host_sizes hosts;
  double message_weight;
  plan_cost *cost;
} cost_builder;

/* The most peers on other hosts that a rank has in one level. */
static uint32_t most_links(const cost_builder *builder) {
  const algorithm_spec *spec = builder->spec;
  const bool keeps_to_rails = spec->algorithm == ALGORITHM_HIERARCHICAL || spec->algorithm == ALGORITHM_TWO_LEVEL;
  const bool halves = spec->algorithm == ALGORITHM_HALVING_DOUBLING ||
                      (keeps_to_rails && spec->in_offsets && spec->collective != COLLECTIVE_ALLTOALL);
  if (halves || spec->chains) return 1;
  return keeps_to_rails ? builder->hosts.count - 1 : spec->ranks;
}

static void add_levels(const cost_builder *builder, uniform_levels added) {
  plan_cost *cost = builder->cost;
  const double width = added.chunks * (added.user_buffers + builder->message_weight * (added.receives + added.sends));
  cost->levels[cost->count] = (level_cost){.repeats = added.repeats,
                                           .moves = added.moves,
                                           .widest = width,
                                           .traffic = added.moves * width,
                                           .messages = added.moves * (width - added.chunks * added.user_buffers),
                                           .remote = added.moves * added.chunks * builder->message_weight * added.sends,
                                           .hops = added.sends ? 1 : 0,
                                           .crossings = added.crossings,
                                           .links = min_u32(added.crossings, most_links(builder)),
                                           .network = added.crossings * added.chunks};
  cost->count++;
  if (added.repeats) cost->step_chunks = added.chunks;
  cost->scratch_chunks += added.repeats * added.moves * added.chunks * added.receives;
}

/* Takes the fields of uniform_levels. Those of an operand that are left out are 0. */
#define ADD_LEVELS(builder, ...) add_levels(builder, (uniform_levels){__VA_ARGS__})

/* For an algorithm that knows nothing of hosts: how many of so many peers are on other hosts, for the worst-placed
 * rank. */
static uint32_t far_peers(const cost_builder *builder, uint32_t peers) {
  return min_u32(peers, builder->spec->ranks - builder->hosts.least_ranks);
}

static uint32_t floor_log2(uint32_t value) { return (uint32_t)__builtin_ctz(largest_power_of_two(value)); }

typedef struct {
  uint32_t children, depth;
} tree_shape;

/* A chain and a star are trees too. */
static tree_shape tree_shape_of(const algorithm_spec *spec) {
  const uint32_t others = spec->ranks - 1;
  switch (spec->algorithm) {
  case ALGORITHM_RING: return (tree_shape){.children = min_u32(others, 1), .depth = max_u32(others, 1)};
  case ALGORITHM_TREE:
    return (tree_shape){.children = min_u32(others, 2), .depth = max_u32(floor_log2(spec->ranks), 1)};
  default: return (tree_shape){.children = others, .depth = 1};
  }
}

/* A reduction goes up the tree, a broadcast goes down, and an allreduce does both. */
static void add_tree(const cost_builder *builder) {
  const tree_shape tree = tree_shape_of(builder->spec);
  const bool goes_up = builder->spec->collective != COLLECTIVE_BROADCAST;
  const bool goes_down = builder->spec->collective != COLLECTIVE_REDUCE;
  const uint32_t levels_up = goes_down ? tree.depth : tree.depth - 1;
  const uint32_t crossings = far_peers(builder, tree.children);

  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = 1, .user_buffers = 1, .sends = goes_up ? 1 : tree.children,
             .crossings = crossings);
  if (goes_up)
    ADD_LEVELS(builder, .repeats = levels_up, .moves = 1, .chunks = 1, .user_buffers = 1, .receives = tree.children,
               .sends = 1, .crossings = crossings);
  if (goes_down) {
    ADD_LEVELS(builder, .repeats = tree.depth - 1, .moves = 1, .chunks = 1, .user_buffers = 1, .receives = 1,
               .sends = tree.children, .crossings = crossings);
    ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = 1, .user_buffers = 1, .receives = 1);
  } else {
    ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = 1, .user_buffers = 2, .receives = tree.children);
  }

  /* Each rank stands at one depth, so it holds the messages of one level for each way. With one way, it also works in
   * only one level. */
  plan_cost *cost = builder->cost;
  cost->scratch_chunks = (goes_up ? tree.children : 0) + (goes_down ? 1 : 0);
  if (!goes_up || !goes_down) cost->busy = 1.0 / (tree.depth + 1);
}

static void add_ring(const cost_builder *builder) {
  const uint32_t ranks = builder->spec->ranks;
  const bool is_allreduce = builder->spec->collective == COLLECTIVE_ALLREDUCE;
  const uint32_t hops = is_allreduce ? 2 * (ranks - 1) : ranks - 1;
  const double chunks = is_allreduce ? 1.0 / ranks : 1;
  ADD_LEVELS(builder, .repeats = hops, .moves = 1, .chunks = chunks, .user_buffers = 1, .receives = 1, .sends = 1,
             .crossings = far_peers(builder, 1));
  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = chunks, .user_buffers = 1, .receives = 1);
}

/* A power of two of the ranks do the work. Any others hand in their input first, and get the result last. */
static void add_halving_doubling(const cost_builder *builder) {
  const uint32_t workers = largest_power_of_two(builder->spec->ranks);
  const uint32_t rounds = floor_log2(workers);
  const uint32_t extra_levels = workers < builder->spec->ranks ? 2 : 0;
  const uint32_t moves = workers / max_u32(rounds, 1);
  const double chunks = 1.0 / workers;

  ADD_LEVELS(builder, .repeats = extra_levels, .moves = 1, .chunks = 1, .user_buffers = 1, .receives = 1, .sends = 1,
             .crossings = far_peers(builder, 1));
  ADD_LEVELS(builder, .repeats = 2 * rounds, .moves = moves, .chunks = chunks, .user_buffers = 2, .receives = 1,
             .sends = 1, .crossings = moves * far_peers(builder, 1));
  ADD_LEVELS(builder, .repeats = 1, .moves = workers / 2, .chunks = chunks, .user_buffers = 1, .receives = 1);
}

static void add_one_shot_allreduce(const cost_builder *builder) {
  const uint32_t others = builder->spec->ranks - 1;
  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = 1, .user_buffers = 1, .sends = others,
             .crossings = far_peers(builder, others));
  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = 1, .user_buffers = 2, .receives = others);
}

/* Ranks send straight to each other, in up to three levels: a part for each peer, the rank's own part, and a part from
 * each peer. */
static void add_all_pairs(const cost_builder *builder) {
  const collective_shape *shape = &collectives[builder->spec->collective];
  const bool is_allreduce = builder->spec->collective == COLLECTIVE_ALLREDUCE;
  const uint32_t others = builder->spec->ranks - 1;
  const uint32_t sends = shape->wide_input ? 0 : others; /* of the rank's own part */
  const double chunks = is_allreduce ? 1.0 / builder->spec->ranks : 1;

  if (shape->reduces || shape->wide_input)
    ADD_LEVELS(builder, .repeats = 1, .moves = others, .chunks = chunks, .user_buffers = 1, .sends = 1,
               .crossings = far_peers(builder, others));
  if (shape->reduces || !shape->wide_input)
    ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = chunks, .user_buffers = 2,
               .receives = shape->reduces ? others : 0, .sends = sends, .crossings = far_peers(builder, sends));
  if (is_allreduce || shape->wide_output)
    ADD_LEVELS(builder, .repeats = 1, .moves = others, .chunks = chunks, .user_buffers = 1, .receives = 1);
}

/* The root sends a share to each other rank, which passes it on to the rest, or sums it and sends it back. */
static void add_rooted_two_shot(const cost_builder *builder) {
  const uint32_t workers = max_u32(builder->spec->ranks - 1, 1);
  const bool reduces = builder->spec->collective == COLLECTIVE_REDUCE;
  const double chunks = 1.0 / workers;

  ADD_LEVELS(builder, .repeats = 1, .moves = workers, .chunks = chunks, .user_buffers = 1, .sends = 1,
             .crossings = far_peers(builder, workers));
  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = chunks, .user_buffers = 1, .receives = reduces ? workers : 1,
             .sends = reduces ? 1 : workers - 1, .crossings = far_peers(builder, workers));
  ADD_LEVELS(builder, .repeats = 1, .moves = reduces ? workers : workers - 1, .chunks = chunks, .user_buffers = 1,
             .receives = 1);

  /* No rank works in more than two of the three levels. */
  builder->cost->busy = 2.0 / 3;
}

/* Each rank sums a share within its host, exchanges it with all of its rail, and hands it out. */
static void add_two_level(const cost_builder *builder) {
  const uint32_t local = builder->spec->host_ranks - 1, far = builder->hosts.count - 1;
  const double chunks = 1.0 / builder->spec->host_ranks;

  ADD_LEVELS(builder, .repeats = 1, .moves = local, .chunks = chunks, .user_buffers = 1, .sends = 1);
  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = chunks, .user_buffers = 1, .receives = local,
             .sends = far + 1, .crossings = far);
  ADD_LEVELS(builder, .repeats = 1, .moves = 1, .chunks = chunks, .user_buffers = 1, .receives = far + 1,
             .sends = local);
  ADD_LEVELS(builder, .repeats = 1, .moves = local, .chunks = chunks, .user_buffers = 1, .receives = 1);
}

/* The work of the busiest rank in a hierarchical plan. Counts are in chunks of that plan. */
typedef struct {
  double chunk;         /* its length */
  uint32_t off_rail;    /* the chunks of the rails of the host's other ranks */
  uint32_t as_leaf;     /* those of its own rail for which it has no child on another host */
  uint32_t as_parent;   /* those for which it has */
  uint32_t local_peers; /* its children on its own host */
  uint32_t arity;
  uint32_t depth; /* in hops between hosts */
} rail_work;

static uint32_t depth_of_forest(host_forest forest) {
  uint32_t depth = 0;
  for (uint64_t reached = 1; reached < forest.hosts; reached = reached * forest.arity + 1) depth++;
  return depth;
}

static rail_work rail_work_of(const algorithm_spec *spec, host_sizes hosts) {
  const host_forest forest = host_forest_of(spec, hosts.count);
  const bool is_wide = has_share_for_each_rank(spec->collective);
  const uint32_t chunks = is_wide ? spec->ranks : hosts.most_ranks * forest.trees;
  const uint32_t on_rail = (uint32_t)divide_up(chunks, hosts.least_ranks);
  const uint32_t as_parent = spec->chains ? on_rail : (uint32_t)divide_up(on_rail, forest.trees);

  return (rail_work){.chunk = is_wide ? 1 : 1.0 / chunks,
                     .off_rail = chunks - chunks / hosts.most_ranks,
                     .as_leaf = spec->chains ? on_rail : on_rail - as_parent,
                     .as_parent = as_parent,
                     .local_peers = hosts.most_ranks - 1,
                     .arity = has_root(spec->collective) && !spec->chains ? forest.trees : forest.arity,
                     .depth = max_u32(depth_of_forest(forest) + has_root(spec->collective), 1)};
}

static void add_sums_along_rails(const cost_builder *builder, rail_work work) {
  ADD_LEVELS(builder, .repeats = work.local_peers > 0, .moves = work.off_rail, .chunks = work.chunk, .user_buffers = 1,
             .sends = 1);
  ADD_LEVELS(builder, .repeats = 1, .moves = work.as_leaf, .chunks = work.chunk, .user_buffers = 1,
             .receives = work.local_peers, .sends = 1, .crossings = work.as_leaf);
  ADD_LEVELS(builder, .repeats = work.depth - 1, .moves = work.as_parent, .chunks = work.chunk, .user_buffers = 1,
             .receives = work.local_peers + work.arity, .sends = 1, .crossings = work.as_parent * work.arity);
  ADD_LEVELS(builder, .repeats = 1, .moves = work.as_parent, .chunks = work.chunk, .user_buffers = 1,
             .receives = work.local_peers + work.arity);
}

static void add_copies_along_rails(const cost_builder *builder, rail_work work) {
  ADD_LEVELS(builder, .repeats = work.depth, .moves = work.as_parent, .chunks = work.chunk, .user_buffers = 1,
             .receives = 1, .sends = work.local_peers + work.arity, .crossings = work.as_parent * work.arity);
  ADD_LEVELS(builder, .repeats = 1, .moves = work.as_leaf, .chunks = work.chunk, .user_buffers = 1, .receives = 1,
             .sends = work.local_peers);
  ADD_LEVELS(builder, .repeats = work.local_peers > 0, .moves = work.off_rail, .chunks = work.chunk, .user_buffers = 1,
             .receives = 1);
}

static void add_hierarchical_trees(const cost_builder *builder) {
  const collective kind = builder->spec->collective;
  const rail_work work = rail_work_of(builder->spec, builder->hosts);

  if (collectives[kind].reduces) add_sums_along_rails(builder, work);
  if (!collectives[kind].reduces || kind == COLLECTIVE_ALLREDUCE) add_copies_along_rails(builder, work);
  if (!has_root(kind)) return;

  /* The root exchanges all chunks with the ranks of its host. Any other rank holds the messages of one depth, and in a
   * chain it uses its NIC in only one level. */
  ADD_LEVELS(builder, .repeats = work.local_peers > 0, .moves = work.off_rail, .chunks = work.chunk, .user_buffers = 1,
             .sends = 1);
  builder->cost->scratch_chunks = 1 + work.chunk * work.as_parent * work.arity;
  if (builder->spec->chains) builder->cost->busy = 1.0 / work.depth;
}

/* In offsets, a rank is each node of a binomial tree over the hosts once. On average a node has one child there, and
 * the rounds are taken to be equal. */
static void add_rails_in_offsets(const cost_builder *builder) {
  const algorithm_spec *spec = builder->spec;
  const rank_grid grid = grid_for_hosts(spec->ranks, builder->hosts.count, builder->hosts.most_ranks);
  const uint32_t rounds = floor_log2(max_u32(grid.rows - 1, 1)) + 1;
  const uint32_t moves = (uint32_t)divide_up(grid.rows - 1, rounds);
  const uint32_t off_rail = spec->ranks - grid.rows;
  const double chunk = has_share_for_each_rank(spec->collective) ? 1 : 1.0 / spec->ranks;

  if (collectives[spec->collective].reduces) {
    ADD_LEVELS(builder, .repeats = off_rail > 0, .moves = off_rail, .chunks = chunk, .user_buffers = 1, .sends = 1);
    ADD_LEVELS(builder, .repeats = rounds, .moves = moves, .chunks = chunk, .user_buffers = 1, .receives = grid.columns,
               .sends = 1, .crossings = moves);
  }
  if (spec->collective != COLLECTIVE_REDUCESCATTER) {
    ADD_LEVELS(builder, .repeats = rounds, .moves = moves, .chunks = chunk, .user_buffers = 1, .receives = 1,
               .sends = grid.columns, .crossings = moves);
    ADD_LEVELS(builder, .repeats = off_rail > 0, .moves = off_rail, .chunks = chunk, .user_buffers = 1, .receives = 1);
  }
}

/* It is the pairwise alltoall, after a level that brings each chunk to the rail of its receiver. */
static void add_hierarchical_alltoall(const cost_builder *builder) {
  const uint32_t far = far_peers(builder, builder->spec->ranks);
  const uint32_t forwarded = far - far / builder->hosts.most_ranks;
  ADD_LEVELS(builder, .repeats = forwarded > 0, .moves = forwarded, .chunks = 1, .receives = 1, .sends = 1);
  add_all_pairs(builder);
}

void cost_of_algorithm(const algorithm_spec *spec, host_sizes hosts, protocol how, plan_cost *cost) {
  const cost_builder builder = {
      .spec = spec, .hosts = hosts, .message_weight = how == PROTOCOL_PACKETS ? 2 : 1, .cost = cost};
  *cost = (plan_cost){.has_root = has_root(spec->collective), .segment_chunks = 1, .busy = 1};

  const bool is_rooted = spec->collective == COLLECTIVE_BROADCAST || spec->collective == COLLECTIVE_REDUCE;
  if (spec->algorithm == ALGORITHM_HIERARCHICAL && spec->collective == COLLECTIVE_ALLTOALL)
    add_hierarchical_alltoall(&builder);
  else if (spec->algorithm == ALGORITHM_HIERARCHICAL && spec->in_offsets)
    add_rails_in_offsets(&builder);
  else if (spec->algorithm == ALGORITHM_HIERARCHICAL)
    add_hierarchical_trees(&builder);
  else if (spec->algorithm == ALGORITHM_TWO_LEVEL && spec->host_ranks)
    add_two_level(&builder);
  else if (is_rooted && spec->algorithm == ALGORITHM_TWO_SHOT)
    add_rooted_two_shot(&builder);
  else if (is_rooted || spec->algorithm == ALGORITHM_TREE)
    add_tree(&builder);
  else if (spec->algorithm == ALGORITHM_RING)
    add_ring(&builder);
  else if (spec->algorithm == ALGORITHM_HALVING_DOUBLING)
    add_halving_doubling(&builder);
  else if (spec->algorithm == ALGORITHM_ONE_SHOT && spec->collective == COLLECTIVE_ALLREDUCE)
    add_one_shot_allreduce(&builder);
  else
    add_all_pairs(&builder);
}

/* In one call, the time of a chain is that of its slowest link, so cost_of_algorithm takes every link to be that. But a
 * chain through hosts of consecutive ranks leaves each host only once. */
static void keep_chain_within_hosts(host_sizes hosts, plan_cost *cost) {
  level_cost *inner = &cost->levels[1];
  level_cost local = *inner;
  inner->repeats = hosts.count - 1;
  local.repeats -= inner->repeats;
  local.crossings = 0;
  cost->levels[cost->count] = local;
  cost->count++;
}

/* A rank that passes data on from one host to another has one proxy for both ends, which receives one call while it
 * sends the call before. In the trees of a rail it has more peers. The factors are fitted to calls over the loopback.
 */
static void add_receives_to_sends(const algorithm_spec *spec, plan_cost *cost) {
  enum { LINKS_FACTOR = 2, TREE_LINKS_FACTOR = 6 };
  static const double BYTES_FACTOR = 1.7;
  const bool has_rail_trees = spec->algorithm == ALGORITHM_HIERARCHICAL && !spec->chains;
  for (level_cost *level = cost->levels; level < cost->levels + cost->count; level++) {
    level->links *= has_rail_trees ? TREE_LINKS_FACTOR : LINKS_FACTOR;
    level->network *= BYTES_FACTOR;
  }
}

void cost_in_series(const algorithm_spec *spec, host_sizes hosts, protocol how, plan_cost *cost) {
  cost_of_algorithm(spec, hosts, how, cost);
  if (spec->algorithm == ALGORITHM_RING && spec->host_ranks)
    keep_chain_within_hosts(hosts, cost);
  else if (hosts.count > 2 && spec->algorithm != ALGORITHM_ONE_SHOT)
    add_receives_to_sends(spec, cost);
}

/* The moves of the busiest rank, where ranks reach into each other's buffers. */
typedef struct {
  uint32_t count;
  double chunks; /* the length of each operand */
  uint32_t operands;
  double remote_operands; /* on average */
} direct_moves;

static direct_moves direct_moves_of(const algorithm_spec *spec) {
  const uint32_t ranks = spec->ranks, others = ranks - 1;
  const double rooted_share = spec->algorithm == ALGORITHM_TWO_SHOT ? 1.0 / max_u32(others, 1) : 1;
  const uint32_t root_operands = spec->algorithm == ALGORITHM_TWO_SHOT ? 1 : 0;

  switch (spec->collective) {
  case COLLECTIVE_ALLREDUCE:
    if (spec->algorithm == ALGORITHM_ONE_SHOT)
      return (direct_moves){.count = 1, .chunks = 1, .operands = ranks + 1, .remote_operands = others};
    return (direct_moves){.count = 1, .chunks = 1.0 / ranks, .operands = 2 * ranks, .remote_operands = 2 * others};
  case COLLECTIVE_ALLTOALL:
    return (direct_moves){.count = ranks, .chunks = 1, .operands = 2, .remote_operands = (double)others / ranks};
  case COLLECTIVE_GATHER:
  case COLLECTIVE_SCATTER: return (direct_moves){.count = 1, .chunks = 1, .operands = 2, .remote_operands = 1};
  case COLLECTIVE_BROADCAST:
    return (direct_moves){
        .count = 1, .chunks = rooted_share, .operands = ranks + 1 - root_operands, .remote_operands = others};
  case COLLECTIVE_REDUCE:
    return (direct_moves){
        .count = 1, .chunks = rooted_share, .operands = ranks + 1, .remote_operands = others + root_operands};
  default: return (direct_moves){.count = 1, .chunks = 1, .operands = ranks + 1, .remote_operands = others};
  }
}

/* In one shot, the rank that needs a sum loads its terms. A scatter's ranks load their shares too. */
static bool only_reads_peers(const algorithm_spec *spec) {
  const bool loads = collectives[spec->collective].reduces || spec->collective == COLLECTIVE_SCATTER;
  return loads && spec->algorithm == ALGORITHM_ONE_SHOT;
}

static bool is_one_shot_allreduce(const algorithm_spec *spec) {
  return spec->algorithm == ALGORITHM_ONE_SHOT && spec->collective == COLLECTIVE_ALLREDUCE;
}

bool algorithm_gains_by_direct(const algorithm_spec *spec) {
  if (is_one_shot_allreduce(spec)) return false;
  return spec->algorithm == ALGORITHM_ONE_SHOT || spec->algorithm == ALGORITHM_TWO_SHOT ||
         spec->algorithm == ALGORITHM_PAIRWISE;
}

/* The algorithms in which ranks send straight to each other become one level. */
void direct_cost_of_algorithm(const algorithm_spec *spec, plan_cost *cost) {
  const direct_moves moves = direct_moves_of(spec);
  const double width = moves.chunks * moves.operands;

  *cost = (plan_cost){
      .count = 1, .is_direct = true, .writes_to_peers = !only_reads_peers(spec), .segment_chunks = 1, .busy = 1};
  cost->levels[0] = (level_cost){.repeats = 1,
                                 .moves = moves.count,
                                 .widest = width,
                                 .traffic = moves.count * width,
                                 .remote = moves.count * moves.chunks * moves.remote_operands,
                                 .hops = 1};
  if (is_one_shot_allreduce(spec)) cost->levels[0].repeated = cost->levels[0].remote;
}
