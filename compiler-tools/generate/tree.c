/* Trees from the root. With one child to a rank it is a ring's chain, and with all others as children, one shot. */
#include "compiler-tools/generate/builder.h"

static uint32_t arity(const builder *b) {
  if (b->spec->algorithm == ALGORITHM_RING) return 1;
  return b->spec->algorithm == ALGORITHM_TREE ? 2 : b->ranks;
}

/* Nodes are numbered level by level, from the root at 0. */
static uint32_t own_node(const builder *b) { return (b->rank + b->ranks - b->spec->root) % b->ranks; }
static location message_with(const builder *b, uint64_t node) {
  return message((uint32_t)(node + b->spec->root) % b->ranks);
}
static location parent(const builder *b) { return message_with(b, (own_node(b) - 1) / arity(b)); }

static void each_child(builder *b, void (*add)(builder *, location)) {
  uint64_t first = (uint64_t)own_node(b) * arity(b) + 1;
  for (uint64_t node = first; node < first + arity(b) && node < b->ranks; node++) add(b, message_with(b, node));
}

/* On the root, leaves a move open whose sources give the sum. */
static void sum_upward(builder *b) {
  from(b, input(0));
  each_child(b, from);
  if (!own_node(b)) return;
  to(b, parent(b));
  emit(b, 1);
}

/* On the root, starts by completing a move whose sources give the data. */
static void hand_downward(builder *b) {
  if (own_node(b)) from(b, parent(b));
  to(b, output(0));
  each_child(b, to);
  emit(b, 1);
}

void tree_allreduce(builder *b) {
  sum_upward(b);
  hand_downward(b);
}

void tree_broadcast(builder *b) {
  if (!own_node(b)) from(b, input(0));
  hand_downward(b);
}

void tree_reduce(builder *b) {
  sum_upward(b);
  if (!own_node(b)) to(b, output(0));
  emit(b, 1);
}
