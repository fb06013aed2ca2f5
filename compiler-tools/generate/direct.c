/* Algorithms in which ranks send straight to all others. Every rank sends before it receives, which keeps them right in
 * place, and starts with its next neighbour, so that no rank gets all first messages. */
#include "compiler-tools/generate/builder.h"

/* The ranks first, first + stride, ..., of which this one is number `own`. */
typedef struct {
  uint32_t first, stride, size, own;
} group;

static group everyone(const builder *b) { return (group){0, 1, b->ranks, b->rank}; }
static uint32_t nth_after(group g, uint32_t distance) { return (g.own + distance) % g.size; }
static spot wire_to(group g, uint32_t member) { return wire(g.first + member * g.stride); }

static void to_others(builder *b, group g) {
  for (uint32_t k = 1; k < g.size; k++) to(b, wire_to(g, nth_after(g, k)));
}

static void from_all_in_order(builder *b, group g, spot own) {
  for (uint32_t member = 0; member < g.size; member++) from(b, member == g.own ? own : wire_to(g, member));
}

static void send_shares(builder *b, group g) {
  for (uint32_t k = 1; k < g.size; k++) copy(b, input(nth_after(g, k)), wire_to(g, nth_after(g, k)), 1);
}

static void receive_shares(builder *b, group g) {
  for (uint32_t k = g.size - 1; k > 0; k--) copy(b, wire_to(g, nth_after(g, k)), output(nth_after(g, k)), 1);
}

/* Completes a move whose sources give this rank's share. */
static void hand_out(builder *b, group g) {
  to(b, output(g.own));
  to_others(b, g);
  emit(b, 1);
  receive_shares(b, g);
}

void one_shot_allreduce(builder *b) {
  from(b, input(0));
  to_others(b, everyone(b));
  emit(b, 1);
  from_all_in_order(b, everyone(b), input(0));
  to(b, output(0));
  emit(b, 1);
}

void two_shot_allreduce(builder *b) {
  send_shares(b, everyone(b));
  from_all_in_order(b, everyone(b), input(b->rank));
  hand_out(b, everyone(b));
}

/* Each rank sums one share within its host, and then with the ranks that hold that share on the other hosts. */
void two_level_allreduce(builder *b) {
  uint32_t size = b->algorithm_spec->host_ranks;
  group host = {b->rank - b->rank % size, 1, size, b->rank % size},
        rail = {host.own, size, b->ranks / size, b->rank / size};
  send_shares(b, host);
  from_all_in_order(b, host, input(host.own));
  to(b, spare());
  to_others(b, rail);
  emit(b, 1);
  from_all_in_order(b, rail, spare());
  hand_out(b, host);
}

void one_shot_allgather(builder *b) {
  from(b, input(0));
  hand_out(b, everyone(b));
}

void one_shot_reducescatter(builder *b) {
  send_shares(b, everyone(b));
  from_all_in_order(b, everyone(b), input(b->rank));
  to(b, output(0));
  emit(b, 1);
}

void pairwise_alltoall(builder *b) {
  send_shares(b, everyone(b));
  copy(b, input(b->rank), output(b->rank), 1);
  receive_shares(b, everyone(b));
}

void one_shot_gather(builder *b) {
  bool is_root = b->rank == b->algorithm_spec->root;
  copy(b, input(0), is_root ? output(b->rank) : wire(b->algorithm_spec->root), 1);
  if (is_root) receive_shares(b, everyone(b));
}

void one_shot_scatter(builder *b) {
  bool is_root = b->rank == b->algorithm_spec->root;
  if (is_root) send_shares(b, everyone(b));
  copy(b, is_root ? input(b->rank) : wire(b->algorithm_spec->root), output(0), 1);
}

void send_and_receive(builder *b) { b->rank ? copy(b, wire(0), output(0), 1) : copy(b, input(0), wire(1), 1); }
