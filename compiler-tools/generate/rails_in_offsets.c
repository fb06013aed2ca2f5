/* The hierarchical algorithms as plans in offsets, in which a peer and a share are both named by their offset.
 *
 * Each rank owns one share. The share travels on its owner's rail, along a binomial tree over the hosts, and inside
 * each host between the rail's rank and all others. So a rank exchanges messages only with its own host, and with the
 * hosts whose distance is a power of two. Every rank is node k in the tree of the share that is owned k hosts before
 * it. All ranks go through their nodes in one order, so both ends of a link take its messages in the same order. */
#include "compiler-tools/generate/builder.h"

static uint32_t offset_of(const builder *builder, uint32_t hosts_ahead, uint32_t rail) {
  return grid_point(builder->plan->grid, hosts_ahead, rail);
}

static uint32_t host_count(const builder *builder) { return builder->plan->grid.rows; }
static uint32_t rail_count(const builder *builder) { return builder->plan->grid.columns; }

/* The share in whose tree the rank of this host that stands on `rail` is the given node. */
static uint32_t share_at(const builder *builder, uint32_t node, uint32_t rail) {
  return offset_of(builder, host_count(builder) - node, rail);
}

static location local_peer(const builder *builder, uint32_t rail) { return message(offset_of(builder, 0, rail)); }
static location rail_peer(const builder *builder, uint32_t hosts_ahead) {
  return message(offset_of(builder, hosts_ahead, 0));
}

/* A node's parent has its number without the highest bit. */
static location parent_of(const builder *builder, uint32_t node) {
  return rail_peer(builder, host_count(builder) - largest_power_of_two(node));
}

static void each_child(builder *builder, uint32_t node, operand_adder *add) {
  const uint32_t nearest = node ? 2 * largest_power_of_two(node) : 1;
  for (uint32_t distance = nearest; node + distance < host_count(builder); distance *= 2)
    add(builder, rail_peer(builder, distance));
  for (uint32_t rail = 1; rail < rail_count(builder); rail++) add(builder, local_peer(builder, rail));
}

static void from_own_and_children(builder *builder, uint32_t node) {
  from(builder, input(share_at(builder, node, 0)));
  each_child(builder, node, from);
}

static void to_own_and_children(builder *builder, uint32_t node) {
  to(builder, output(share_at(builder, node, 0)));
  each_child(builder, node, to);
}

/* Leaves a move open whose sources give the sum of the rank's own share. */
static void sum_towards_owners(builder *builder) {
  for (uint32_t node = host_count(builder); node--;)
    for (uint32_t rail = 1; rail < rail_count(builder); rail++)
      copy(builder, input(share_at(builder, node, rail)), local_peer(builder, rail), 1);

  for (uint32_t node = host_count(builder); node--;) {
    from_own_and_children(builder, node);
    if (node == 0) break;
    to(builder, parent_of(builder, node));
    emit(builder, 1);
  }
}

/* Starts by completing a move whose sources give the rank's own share. */
static void spread_from_owners(builder *builder) {
  for (uint32_t node = 0; node < host_count(builder); node++) {
    if (node) from(builder, parent_of(builder, node));
    to_own_and_children(builder, node);
    emit(builder, 1);
  }

  for (uint32_t node = 0; node < host_count(builder); node++)
    for (uint32_t rail = 1; rail < rail_count(builder); rail++)
      copy(builder, local_peer(builder, rail), output(share_at(builder, node, rail)), 1);
}

void allreduce_in_offsets(builder *builder) {
  sum_towards_owners(builder);
  spread_from_owners(builder);
}

void allgather_in_offsets(builder *builder) {
  from(builder, input(0));
  spread_from_owners(builder);
}

void reducescatter_in_offsets(builder *builder) {
  sum_towards_owners(builder);
  to(builder, output(0));
  emit(builder, 1);
}

/* A chunk moves inside its host to the rail of its receiver, and then along that rail. A rank sends all its input
 * before it writes any output, which keeps it right in place. */
void alltoall_in_offsets(builder *builder) {
  for (uint32_t share = 1; share < builder->ranks; share++) {
    const uint32_t rail = grid_column(builder->plan->grid, share);
    copy(builder, input(share), rail ? local_peer(builder, rail) : message(share), 1);
  }
  copy(builder, input(0), output(0), 1);

  for (uint32_t host = 0; host < host_count(builder); host++)
    for (uint32_t rail = 1; rail < rail_count(builder); rail++)
      copy(builder, local_peer(builder, rail), host ? rail_peer(builder, host) : output(rail), 1);

  for (uint32_t host = 1; host < host_count(builder); host++)
    for (uint32_t rail = 0; rail < rail_count(builder); rail++)
      copy(builder, rail_peer(builder, host), output(offset_of(builder, host, rail)), 1);
}
