/* Trees from the root. With one child to a rank it is a ring's chain, and with all others as children, one shot. */
#include "compiler-tools/generate/builder.h"

static uint32_t arity(const builder *builder) {
  if (builder->spec->algorithm == ALGORITHM_RING) return 1;
  return builder->spec->algorithm == ALGORITHM_TREE ? 2 : builder->ranks;
}

/* Nodes are numbered level by level, from the root at 0. */
static uint32_t own_node(const builder *builder) {
  return (builder->rank + builder->ranks - builder->spec->root) % builder->ranks;
}
static location message_with(const builder *builder, uint64_t node) {
  return message((uint32_t)(node + builder->spec->root) % builder->ranks);
}
static location parent(const builder *builder) {
  return message_with(builder, (own_node(builder) - 1) / arity(builder));
}

static void each_child(builder *state, void (*add)(builder *, location)) {
  uint64_t first = (uint64_t)own_node(state) * arity(state) + 1;
  for (uint64_t node = first; node < first + arity(state) && node < state->ranks; node++)
    add(state, message_with(state, node));
}

/* On the root, leaves a move open whose sources give the sum. */
static void sum_upward(builder *builder) {
  from(builder, input(0));
  each_child(builder, from);
  if (!own_node(builder)) return;
  to(builder, parent(builder));
  emit(builder, 1);
}

/* On the root, starts by completing a move whose sources give the data. */
static void hand_downward(builder *builder) {
  if (own_node(builder)) from(builder, parent(builder));
  to(builder, output(0));
  each_child(builder, to);
  emit(builder, 1);
}

void tree_allreduce(builder *builder) {
  sum_upward(builder);
  hand_downward(builder);
}

void tree_broadcast(builder *builder) {
  if (!own_node(builder)) from(builder, input(0));
  hand_downward(builder);
}

void tree_reduce(builder *builder) {
  sum_upward(builder);
  if (!own_node(builder)) to(builder, output(0));
  emit(builder, 1);
}
