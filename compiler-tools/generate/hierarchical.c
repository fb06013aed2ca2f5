/* Algorithms for several hosts, in which each chunk enters or leaves a host once, and all NICs carry equal shares.
 *
 * A rail is the k-th rank of every host. Each chunk has one rail, and a tree over the hosts on that rail. Inside a
 * host, the rail's rank is the parent of all others. Sums go up the tree, and copies go down it. A host with fewer
 * ranks than the others deals the rails out to those that it has. */
#include "compiler-tools/generate/builder.h"

enum {
  MAX_ALLREDUCE_TREES = 8, /* the trees are stars up to so many hosts; more would make the plan slow to compile */
  ROOTED_TREES = 2,        /* a double binary tree */
  MAX_CHILD_HOSTS = 32,
};

host_forest host_forest_of(const algorithm_spec *spec, uint32_t hosts) {
  if (has_share_for_each_rank(spec->collective))
    return (host_forest){.hosts = hosts, .trees = hosts, .arity = min_u32(max_u32(hosts - 1, 1), MAX_CHILD_HOSTS)};

  host_forest forest = {.hosts = hosts, .trees = min_u32(hosts, MAX_ALLREDUCE_TREES), .arity = 1};
  if (has_root(spec->collective)) forest = (host_forest){.hosts = hosts - 1, .trees = ROOTED_TREES, .arity = 1};

  /* The edges of all trees are shared out evenly among the hosts. */
  if (forest.hosts > 1 && !spec->chains)
    forest.arity = (uint32_t)divide_up((uint64_t)forest.trees * (forest.hosts - 1), forest.hosts);
  return forest;
}

uint32_t hierarchical_chunks(const builder *builder) {
  if (has_share_for_each_rank(builder->spec->collective)) return 1;
  return builder->hosts.most_ranks * host_forest_of(builder->spec, builder->hosts.count).trees;
}

/* ---- The tree of one chunk. */

/* The forest's hosts are its nodes, numbered level by level. In a broadcast or reduce, the root's host is no node, but
 * stands above node 0. */
typedef struct {
  const host_map *hosts;
  host_forest forest;
  uint32_t top;     /* which of the forest's hosts is node 0; the others follow it in a circle */
  uint32_t skipped; /* node 0 has so many children fewer than the arity */
  uint32_t rail;
  uint32_t root;  /* the rank that has the chunk first, or its sum last */
  uint32_t relay; /* the parent of the other ranks on the root's host */
} chunk_tree;

static uint32_t first_host_in_forest(const chunk_tree *tree) { return tree->hosts->count - tree->forest.hosts; }

static uint32_t host_of_node(const chunk_tree *tree, uint32_t node) {
  return first_host_in_forest(tree) + (tree->top + node) % tree->forest.hosts;
}

/* Gives NONE for the host above node 0. */
static uint32_t node_of_host(const chunk_tree *tree, uint32_t host) {
  if (host < first_host_in_forest(tree)) return NONE;
  return (host - first_host_in_forest(tree) + tree->forest.hosts - tree->top) % tree->forest.hosts;
}

/* The rank whose NIC carries the chunk on a host. */
static uint32_t rail_rank(const chunk_tree *tree, uint32_t host) {
  bool starts_at_root = host == tree->hosts->host_of[tree->root] && node_of_host(tree, host) == 0;
  return starts_at_root ? tree->root : host_member(tree->hosts, host, tree->rail);
}

/* In an allgather or reducescatter, a chunk's tree starts at the rank whose share it is. */
static void start_at_owner(chunk_tree *tree, uint32_t owner) {
  tree->top = tree->hosts->host_of[owner];
  tree->rail = tree->hosts->position_of[owner];
  tree->root = tree->relay = owner;
}

/* Each tree takes its inner nodes from the hosts that follow those of the tree before it. So a host that has children
 * in one tree is a leaf in nearly all others, and none has more than `arity` children in all. */
static void place_in_forest(chunk_tree *tree, uint32_t number) {
  uint32_t earlier_edges = number * (max_u32(tree->forest.hosts, 1) - 1);
  tree->top = earlier_edges / tree->forest.arity;
  tree->skipped = earlier_edges % tree->forest.arity;
}

/* The root's link carries every chunk once. So it leaves the rest of its host to the rail's rank, and on its own rail
 * to another rank for each tree. */
static uint32_t relay_for_root(const chunk_tree *tree, uint32_t number) {
  uint32_t on_rail = host_member(tree->hosts, 0, tree->rail), others = host_size(tree->hosts, 0) - 1;
  if (on_rail != tree->root || !others) return on_rail;
  return host_member(tree->hosts, 0, tree->rail + 1 + number % others);
}

static chunk_tree tree_of(const builder *builder, uint32_t chunk) {
  const algorithm_spec *spec = builder->spec;
  const host_map *hosts = &builder->hosts;
  chunk_tree tree = {.hosts = hosts, .forest = host_forest_of(spec, hosts->count), .rail = chunk, .root = spec->root};
  if (has_share_for_each_rank(spec->collective)) {
    start_at_owner(&tree, chunk);
    return tree;
  }

  uint32_t number = chunk / hosts->most_ranks;
  if (!spec->chains) place_in_forest(&tree, number);
  if (has_root(spec->collective))
    tree.relay = relay_for_root(&tree, number);
  else
    tree.root = tree.relay = host_member(hosts, tree.top, tree.rail);
  return tree;
}

static uint32_t parent_on_host(const chunk_tree *tree, uint32_t rank) {
  uint32_t host = tree->hosts->host_of[rank];
  if (host == tree->hosts->host_of[tree->root]) return rank == tree->relay ? tree->root : tree->relay;
  return rail_rank(tree, host);
}

/* The root is its own parent. */
static uint32_t parent_of(const chunk_tree *tree, uint32_t rank) {
  if (rank == tree->root) return rank;
  uint32_t local = parent_on_host(tree, rank);
  if (local != rank) return local;

  uint32_t node = node_of_host(tree, tree->hosts->host_of[rank]);
  return rail_rank(tree, node ? host_of_node(tree, (tree->skipped + node - 1) / tree->forest.arity) : 0);
}

/* A chain may be thousands of hosts long, so it is not walked: node n stands n hops below node 0. */
static uint32_t depth_of(const chunk_tree *tree, uint32_t rank) {
  uint32_t depth = 0;
  uint32_t host = tree->hosts->host_of[rank], node = node_of_host(tree, host);
  if (tree->forest.arity == 1 && node != NONE && node > 0) {
    depth = node + (rank != rail_rank(tree, host));
    rank = rail_rank(tree, host_of_node(tree, 0));
  }

  for (; rank != tree->root; rank = parent_of(tree, rank)) depth++;
  return depth;
}

static void each_child_on_host(builder *builder, const chunk_tree *tree, operand_adder *add) {
  uint32_t host = tree->hosts->host_of[builder->rank];
  for (uint32_t i = 0; i < host_size(tree->hosts, host); i++) {
    uint32_t peer = host_member(tree->hosts, host, i);
    if (peer != builder->rank && parent_of(tree, peer) == builder->rank) add(builder, message(peer));
  }
}

static void each_child_on_rail(builder *builder, const chunk_tree *tree, operand_adder *add) {
  uint32_t host = tree->hosts->host_of[builder->rank];
  if (builder->rank != rail_rank(tree, host)) return;

  /* The children are the nodes from `first` up to `end`. */
  uint32_t node = node_of_host(tree, host), first = 0, end = 1;
  if (node != NONE) {
    first = node ? node * tree->forest.arity + 1 - tree->skipped : 1;
    end = (node + 1) * tree->forest.arity + 1 - tree->skipped;
  }
  for (uint32_t child = first; child < min_u32(end, tree->forest.hosts); child++)
    add(builder, message(rail_rank(tree, host_of_node(tree, child))));
}

/* ---- The moves. */

static location input_of(const builder *builder, uint32_t chunk) {
  return input(builder->spec->collective == COLLECTIVE_ALLGATHER ? 0 : chunk);
}

static location output_of(const builder *builder, uint32_t chunk) {
  return output(builder->spec->collective == COLLECTIVE_REDUCESCATTER ? 0 : chunk);
}

static bool hands_down(collective kind) { return kind == COLLECTIVE_ALLREDUCE || !collectives[kind].reduces; }

/* The sources of a chunk on its way up. */
static void from_own_and_children(builder *builder, const chunk_tree *tree, uint32_t chunk) {
  from(builder, input_of(builder, chunk));
  if (!collectives[builder->spec->collective].reduces) return;
  each_child_on_host(builder, tree, from);
  each_child_on_rail(builder, tree, from);
}

/* The destinations of a finished chunk. The other hosts come first, since their way is the longer. */
static void to_own_and_children(builder *builder, const chunk_tree *tree, uint32_t chunk) {
  to(builder, output_of(builder, chunk));
  if (!hands_down(builder->spec->collective)) return;
  each_child_on_rail(builder, tree, to);
  each_child_on_host(builder, tree, to);
}

typedef enum { UPWARD, AT_ROOT, DOWNWARD } direction;

/* Moves each chunk in whose tree this rank stands at that depth. */
static void move_chunks(builder *builder, uint32_t chunks, uint32_t depth, direction way) {
  for (uint32_t chunk = 0; chunk < chunks; chunk++) {
    chunk_tree tree = tree_of(builder, chunk);
    if (depth_of(&tree, builder->rank) != depth) continue;
    location parent = message(parent_of(&tree, builder->rank));

    if (way == DOWNWARD)
      from(builder, parent);
    else
      from_own_and_children(builder, &tree, chunk);

    if (way == UPWARD)
      to(builder, parent);
    else
      to_own_and_children(builder, &tree, chunk);
    emit(builder, 1);
  }
}

/* All ranks go by depth and then by chunk, so both ends of a link take its messages in the same order. */
void hierarchical_trees(builder *builder) {
  collective kind = builder->spec->collective;
  uint32_t chunks = has_share_for_each_rank(kind) ? builder->ranks : builder->chunks;
  uint32_t least = NONE, most = 0; /* of this rank's depths */
  for (uint32_t chunk = 0; chunk < chunks; chunk++) {
    chunk_tree tree = tree_of(builder, chunk);
    uint32_t depth = depth_of(&tree, builder->rank);
    least = min_u32(least, max_u32(depth, 1));
    most = max_u32(most, depth);
  }

  if (collectives[kind].reduces)
    for (uint32_t depth = most; depth >= least; depth--) move_chunks(builder, chunks, depth, UPWARD);
  move_chunks(builder, chunks, 0, AT_ROOT);
  if (hands_down(kind))
    for (uint32_t depth = least; depth <= most; depth++) move_chunks(builder, chunks, depth, DOWNWARD);
}

/* ---- Alltoall. A chunk moves inside its host to the rail of its receiver, and then along that rail. */

static uint32_t forwarder(const host_map *hosts, uint32_t sender, uint32_t receiver) {
  uint32_t host = hosts->host_of[sender];
  return host == hosts->host_of[receiver] ? sender : host_member(hosts, host, hosts->position_of[receiver]);
}

/* Passes on the chunks of the host's other ranks for one receiver. */
static void forward_to(builder *builder, uint32_t receiver) {
  const host_map *hosts = &builder->hosts;
  uint32_t host = hosts->host_of[builder->rank];
  for (uint32_t i = 0; i < host_size(hosts, host); i++) {
    uint32_t sender = host_member(hosts, host, i);
    if (sender != builder->rank && forwarder(hosts, sender, receiver) == builder->rank)
      copy(builder, message(sender), message(receiver), 1);
  }
}

/* Receives the chunks of those senders that have sent them straight here, or else of all the others. */
static void receive_chunks(builder *builder, bool straight) {
  for (uint32_t sender = 0; sender < builder->ranks; sender++) {
    uint32_t peer = forwarder(&builder->hosts, sender, builder->rank);
    if (sender != builder->rank && (peer == sender) == straight) copy(builder, message(peer), output(sender), 1);
  }
}

/* A rank sends all its input before it writes any output, which keeps it right in place. On a link inside a host, the
 * chunks to pass on come before the receiver's own. */
void hierarchical_alltoall(builder *builder) {
  uint32_t rank = builder->rank;
  for (uint32_t receiver = 0; receiver < builder->ranks; receiver++) {
    uint32_t peer = forwarder(&builder->hosts, rank, receiver);
    if (peer != rank) copy(builder, input(receiver), message(peer), 1);
  }
  for (uint32_t k = 1; k < builder->ranks; k++) {
    uint32_t receiver = (rank + k) % builder->ranks;
    if (forwarder(&builder->hosts, rank, receiver) == rank) copy(builder, input(receiver), message(receiver), 1);
  }
  copy(builder, input(rank), output(rank), 1);

  for (uint32_t receiver = 0; receiver < builder->ranks; receiver++) forward_to(builder, receiver);
  receive_chunks(builder, true);
  receive_chunks(builder, false);
}
