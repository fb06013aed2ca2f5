/* Algorithms in which ranks send straight to all others. Every rank sends before it receives, which keeps them right in
 * place, and starts with its next neighbour, so that no rank gets all first messages. */
#include "compiler-tools/generate/builder.h"

/* The ranks first, first + stride, ..., of which this one is number `own`. Rank 0 follows the last of all `ranks`. */
typedef struct {
  uint32_t first, stride, size, own, ranks;
} group;

static group consecutive(const builder *builder, uint32_t first, uint32_t size) {
  uint32_t ranks = builder->ranks;
  return (group){
      .first = first, .stride = 1, .size = size, .own = (builder->rank + ranks - first) % ranks, .ranks = ranks};
}
static group everyone(const builder *builder) { return consecutive(builder, 0, builder->ranks); }
static group all_but_root(const builder *builder) {
  return consecutive(builder, builder->spec->root + 1, builder->ranks - 1);
}

static uint32_t nth_after(group group, uint32_t distance) { return (group.own + distance) % group.size; }
static location message_with(group group, uint32_t member) {
  return message((group.first + member * group.stride) % group.ranks);
}

static void to_others(builder *builder, group group) {
  for (uint32_t k = 1; k < group.size; k++) to(builder, message_with(group, nth_after(group, k)));
}

/* Every rank adds the members up in the same order, and so gets the same bits. */
static void from_all_in_order(builder *builder, group group, location own) {
  for (uint32_t member = 0; member < group.size; member++)
    from(builder, member == group.own ? own : message_with(group, member));
}

/* Sends chunk m of the input to member m. */
static void send_shares(builder *builder, group group) {
  for (uint32_t k = 1; k < group.size; k++)
    copy(builder, input(nth_after(group, k)), message_with(group, nth_after(group, k)), 1);
}

/* The same for a rank that stands outside the group. */
static void deal_shares(builder *builder, group group) {
  for (uint32_t member = 0; member < group.size; member++) copy(builder, input(member), message_with(group, member), 1);
}

/* Receives chunk m of the output from member m. */
static void receive_shares(builder *builder, group group) {
  for (uint32_t k = group.size - 1; k > 0; k--)
    copy(builder, message_with(group, nth_after(group, k)), output(nth_after(group, k)), 1);
}

/* Completes a move whose sources give this rank's share, and exchanges the shares within the group. */
static void hand_out(builder *builder, group group) {
  to(builder, output(group.own));
  to_others(builder, group);
  emit(builder, 1);
  receive_shares(builder, group);
}

void one_shot_allreduce(builder *builder) {
  from(builder, input(0));
  to_others(builder, everyone(builder));
  emit(builder, 1);
  from_all_in_order(builder, everyone(builder), input(0));
  to(builder, output(0));
  emit(builder, 1);
}

void two_shot_allreduce(builder *builder) {
  send_shares(builder, everyone(builder));
  from_all_in_order(builder, everyone(builder), input(builder->rank));
  hand_out(builder, everyone(builder));
}

/* Each rank sums one share within its host, and then with the ranks that hold that share on the other hosts. */
void two_level_allreduce(builder *builder) {
  uint32_t size = builder->spec->host_ranks;
  group host = consecutive(builder, builder->rank - builder->rank % size, size);
  group rail = {.first = host.own,
                .stride = size,
                .size = builder->ranks / size,
                .own = builder->rank / size,
                .ranks = builder->ranks};
  send_shares(builder, host);
  from_all_in_order(builder, host, input(host.own));
  to(builder, scratch());
  to_others(builder, rail);
  emit(builder, 1);

  from_all_in_order(builder, rail, scratch());
  hand_out(builder, host);
}

/* The root gives each other rank one share, which that rank hands out. So no link carries more than the data once. */
void two_shot_broadcast(builder *builder) {
  group workers = all_but_root(builder);
  if (builder->rank != builder->spec->root) {
    from(builder, message(builder->spec->root));
    hand_out(builder, workers);
    return;
  }

  deal_shares(builder, workers);
  copy(builder, input(0), output(0), builder->chunks);
}

/* Each other rank sums one share for the root. It adds from the root on, and so gives the bits of one shot. */
void two_shot_reduce(builder *builder) {
  uint32_t root = builder->spec->root;
  group workers = all_but_root(builder);
  if (builder->rank != root) {
    send_shares(builder, workers);
    from_all_in_order(builder, consecutive(builder, root, builder->ranks), input(workers.own));
    to(builder, message(root));
    emit(builder, 1);
    return;
  }

  deal_shares(builder, workers);
  for (uint32_t share = 0; share < workers.size; share++) copy(builder, message_with(workers, share), output(share), 1);
  if (!workers.size) copy(builder, input(0), output(0), 1);
}

void one_shot_allgather(builder *builder) {
  from(builder, input(0));
  hand_out(builder, everyone(builder));
}

void one_shot_reducescatter(builder *builder) {
  send_shares(builder, everyone(builder));
  from_all_in_order(builder, everyone(builder), input(builder->rank));
  to(builder, output(0));
  emit(builder, 1);
}

void pairwise_alltoall(builder *builder) {
  send_shares(builder, everyone(builder));
  copy(builder, input(builder->rank), output(builder->rank), 1);
  receive_shares(builder, everyone(builder));
}

void one_shot_gather(builder *builder) {
  bool is_root = builder->rank == builder->spec->root;
  copy(builder, input(0), is_root ? output(builder->rank) : message(builder->spec->root), 1);
  if (is_root) receive_shares(builder, everyone(builder));
}

void one_shot_scatter(builder *builder) {
  bool is_root = builder->rank == builder->spec->root;
  if (is_root) send_shares(builder, everyone(builder));
  copy(builder, is_root ? input(builder->rank) : message(builder->spec->root), output(0), 1);
}

void send_and_receive(builder *builder) {
  if (builder->rank == 0)
    copy(builder, input(0), message(1), 1);
  else
    copy(builder, message(0), output(0), 1);
}
