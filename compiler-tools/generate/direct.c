/* Algorithms in which ranks send straight to all others. Every rank sends before it receives, which keeps them right in
 * place, and starts with its next neighbour, so that no rank gets all first messages. */
#include "compiler-tools/generate/builder.h"

/* The ranks first, first + stride, ..., of which this one is number `own`. */
typedef struct {
  uint32_t first, stride, size, own;
} group;

static group everyone(const builder *b) { return (group){.first = 0, .stride = 1, .size = b->ranks, .own = b->rank}; }
static uint32_t nth_after(group g, uint32_t distance) { return (g.own + distance) % g.size; }
static location message_with(group g, uint32_t member) { return message(g.first + member * g.stride); }

static void to_others(builder *b, group g) {
  for (uint32_t k = 1; k < g.size; k++) to(b, message_with(g, nth_after(g, k)));
}

/* Every rank adds the members up in the same order, and so gets the same bits. */
static void from_all_in_order(builder *b, group g, location own) {
  for (uint32_t member = 0; member < g.size; member++) from(b, member == g.own ? own : message_with(g, member));
}

/* Sends chunk m of the input to member m. */
static void send_shares(builder *b, group g) {
  for (uint32_t k = 1; k < g.size; k++) copy(b, input(nth_after(g, k)), message_with(g, nth_after(g, k)), 1);
}

/* Receives chunk m of the output from member m. */
static void receive_shares(builder *b, group g) {
  for (uint32_t k = g.size - 1; k > 0; k--) copy(b, message_with(g, nth_after(g, k)), output(nth_after(g, k)), 1);
}

/* Completes a move whose sources give this rank's share, and exchanges the shares within the group. */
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
  uint32_t size = b->spec->host_ranks;
  group host = {.first = b->rank - b->rank % size, .stride = 1, .size = size, .own = b->rank % size};
  group rail = {.first = host.own, .stride = size, .size = b->ranks / size, .own = b->rank / size};
  send_shares(b, host);
  from_all_in_order(b, host, input(host.own));
  to(b, scratch());
  to_others(b, rail);
  emit(b, 1);

  from_all_in_order(b, rail, scratch());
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
  bool is_root = b->rank == b->spec->root;
  copy(b, input(0), is_root ? output(b->rank) : message(b->spec->root), 1);
  if (is_root) receive_shares(b, everyone(b));
}

void one_shot_scatter(builder *b) {
  bool is_root = b->rank == b->spec->root;
  if (is_root) send_shares(b, everyone(b));
  copy(b, is_root ? input(b->rank) : message(b->spec->root), output(0), 1);
}

void send_and_receive(builder *b) {
  if (b->rank == 0)
    copy(b, input(0), message(1), 1);
  else
    copy(b, message(0), output(0), 1);
}
