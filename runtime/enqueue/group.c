#include "runtime/enqueue/group.h"

#include "runtime/enqueue/collective.h"
#include "runtime/enqueue/turns.h"

/* A call takes a block about as long to begin and end as to move so many bytes. */
enum { CALL_OVERHEAD_BYTES = 32 << 10 };

/* A staged allreduce needs room for the shares that it sums, and as much again for the sums. */
enum { SCRATCH_PER_BYTE = 2 };

/* In a smaller group, packets are about as fast as direct members. */
enum { LARGE_GROUP_BYTES = 768 << 10 };

typedef struct {
  const enqueue_context *context;
  shape_cache *shapes;
  launch_builder *builder;
  turn_dealer dealer;
  uint64_t signature;   /* of all that the ranks must have laid out alike */
  launch_totals totals; /* of the launch if it runs fused, less the requests of the members */

  bool pass_has_work;
  arena_use used; /* of the half, by the members of the present pass */
} fusion;

static uint64_t weight_of(const added_collective *call) { return call->bytes + CALL_OVERHEAD_BYTES; }

static uint64_t likely_scratch_of(const added_collective *call) {
  return call->needs_no_fallback ? 0 : SCRATCH_PER_BYTE * call->bytes;
}

/* The end of the run that begins with a call. A run is no longer than is likely to fit one pass. */
static uint32_t end_of_run(const enqueue_context *context, const launch_builder *builder, uint32_t first) {
  const added_collective *calls = builder->collectives.at;
  if (!calls[first].may_be_member) return first + 1;

  uint64_t scratch_bytes = likely_scratch_of(&calls[first]);
  uint32_t end = first + 1;
  for (; end < builder->collectives.count && calls[end].may_be_member; end++) {
    scratch_bytes += likely_scratch_of(&calls[end]);
    bool overlaps_run = calls[end].last_overlap != NONE && calls[end].last_overlap >= first;
    if (overlaps_run || scratch_bytes > arena_scratch_room(&context->arenas->layout)) break;
  }
  return end;
}

/* Room for the fallbacks would cut a large group into many passes, and the risk of them would keep it on packets for
 * too long. So a rank leaves them out if its peers reach all its buffers, and its offer says so. That is as a rule so
 * on all ranks or on none, and otherwise the calls run one after another. Calls with a root often differ in placement
 * from rank to rank, so they keep theirs. */
static status omit_fallbacks_if_large(const enqueue_context *context, shape_cache *shapes, launch_builder *builder) {
  uint64_t bytes = 0;
  VECTOR_EACH (call, builder->collectives) bytes += call->bytes;
  const bool fallbacks_fit = SCRATCH_PER_BYTE * bytes <= arena_scratch_room(&context->arenas->layout);
  if (bytes < LARGE_GROUP_BYTES && fallbacks_fit) return OK;
  if (!peer_table_all_can(context->peers, PAIR_MAPS_REGISTERED)) return OK;

  VECTOR_EACH (call, builder->collectives) {
    if (call->has_root) continue;
    call_shape *shape;
    TRY(shape_cache_find(shapes, context, &call->call, (call_role){0}, &shape));
    if (!collective_is_reachable(context, call, shape, builder)) return OK;
  }

  VECTOR_EACH (call, builder->collectives) call->needs_no_fallback = !call->has_root;
  return OK;
}

/* Makes the next call begin a pass. */
static status end_pass(fusion *self) {
  if (!self->pass_has_work) return OK;
  self->pass_has_work = false;
  self->used = (arena_use){0};
  self->totals.passes++;
  self->signature = hash_next(self->signature, TURN_NEXT_PASS);
  return turn_dealer_add_to_all(&self->dealer, TURN_NEXT_PASS);
}

static void note_item(fusion *self, uint32_t index) {
  self->pass_has_work = true;
  self->signature = hash_next(self->signature, self->builder->items.at[index].own.signature);
}

static status add_alone(fusion *self, const added_collective *call) {
  TRY(end_pass(self));
  note_item(self, call->item);
  self->totals.passes += self->builder->facts.at[call->item].passes - 1;

  /* No member can follow it in its last pass. */
  self->used.packet_bytes = self->context->arenas->layout.packet_bytes;
  return turn_dealer_add_to_all(&self->dealer, call->item);
}

/* A member's part of the packets holds its entries, its flags and its packets, in that order. */
static bool fits_pass(const fusion *self, arena_use needed) {
  return self->used.packet_bytes + needed.packet_bytes <= self->context->arenas->layout.packet_bytes &&
         self->used.scratch_bytes + needed.scratch_bytes <= arena_scratch_room(&self->context->arenas->layout);
}

/* Moves the items from `first` on to the free part of the half, and returns the most blocks that one of them has. */
static uint32_t place_items(const fusion *self, uint32_t first, uint64_t entry_bytes) {
  uint32_t blocks = 0;
  for (uint32_t index = first; index < self->builder->items.count; index++) {
    work_item *item = &self->builder->items.at[index];
    item->is_member = true;
    item->flags_start = (uint32_t)(self->used.packet_bytes + entry_bytes);
    item->packets_start += item->flags_start;
    item->scratch_start += self->used.scratch_bytes;
    blocks = max_u32(blocks, item->lanes * item->replicas);
  }
  return blocks;
}

static status add_member(fusion *self, const added_collective *call, uint32_t block_share) {
  launch_builder *builder = self->builder;
  call_shape *shape;
  member_needs needs;
  const call_role role = {.block_share = (uint16_t)block_share, .is_reachable = call->needs_no_fallback};
  TRY(shape_cache_find(self->shapes, self->context, &call->call, role, &shape));
  TRY(collective_measure_member(self->context, call, shape, builder, &needs));

  if (!fits_pass(self, needs.arena)) TRY(end_pass(self));
  if (!needs.is_one_pass || !fits_pass(self, needs.arena)) return add_alone(self, call);

  uint32_t first = builder->items.count;
  TRY(collective_add_member(self->context, call, shape, builder));
  builder->launch.member_items += builder->items.count - first;
  self->totals.requests -= call->requests;

  /* Even a rank that has no lane in the call must post its entries. */
  uint32_t blocks = max_u32(place_items(self, first, needs.entry_bytes), 1);
  TRY(turn_dealer_add(&self->dealer, first, blocks, weight_of(call) / blocks));

  self->used.packet_bytes += needs.arena.packet_bytes;
  self->used.scratch_bytes += needs.arena.scratch_bytes;
  note_item(self, first);
  self->signature = hash_next(hash_next(self->signature, block_share), self->used.packet_bytes);
  self->signature = hash_next(self->signature, self->used.scratch_bytes);
  if (call->needs_no_fallback && needs.entry_bytes) self->signature = hash_next(self->signature, call->where);
  return OK;
}

static status add_run(fusion *self, const added_collective *first, const added_collective *end) {
  if (end - first == 1) return add_alone(self, first);

  uint64_t run_weight = weight_of(first);
  for (const added_collective *call = first + 1; call < end; call++) run_weight += weight_of(call);

  TRY(end_pass(self));
  for (const added_collective *call = first; call < end; call++) {
    uint32_t block_share = (uint32_t)(self->context->target.blocks * weight_of(call) / run_weight);
    TRY(add_member(self, call, max_u32(block_share, 1)));
  }
  return OK;
}

/* A rank sends its offer to each other rank of its rail, and those offers must be fewer than the messages that fusing
 * saves. Where the hosts have no rails, that takes a link for each pair. */
static bool repays_offers_between_hosts(const enqueue_context *context, uint32_t calls) {
  enum { MAX_LINKED_RANKS = 64, OFFERS_PER_CALL = 2 };
  const selection_context *machine = &context->selector->context;
  const host_sizes hosts = machine->model.hosts;
  const bool has_rails = peer_table_group_size(context->peers) || !context->peers->shares_hosts;
  if (machine->keeps_to_rails && !has_rails) return false;

  const uint32_t offers = has_rails ? hosts.count - 1 : machine->ranks - hosts.least_ranks;
  return machine->ranks <= MAX_LINKED_RANKS && offers <= OFFERS_PER_CALL * calls;
}

/* One block has nothing to share out. The places of packets in a half have 32 bits. */
static bool can_fuse(const enqueue_context *context, const launch_builder *builder) {
  if (context->target.blocks == 1 || context->arenas->layout.packet_bytes > UINT32_MAX) return false;
  return !context->proxy || repays_offers_between_hosts(context, builder->collectives.count);
}

static bool has_run_of_several(const enqueue_context *context, const launch_builder *builder) {
  for (uint32_t first = 0; first < builder->collectives.count; first++)
    if (end_of_run(context, builder, first) > first + 1) return true;
  return false;
}

/* The proxy needs the totals of both ways to run the launch, and a link to the ranks of its rail. */
static void prepare_proxy(const fusion *self, launch_totals lone) {
  launch *next = &self->builder->launch;
  next->lone = lone;
  next->fused = self->totals;
  next->fused.requests += next->requests - lone.requests;

  for (uint32_t peer = next->rank % next->rail_stride; peer < next->ranks; peer += next->rail_stride)
    if (peer_table_needs_proxy(self->context->peers, next->rank, peer))
      rank_set_add(&self->builder->remote_peers, peer);
}

status group_fuse(const enqueue_context *context, shape_cache *shapes, launch_builder *builder) {
  if (!can_fuse(context, builder)) return OK;
  TRY(omit_fallbacks_if_large(context, shapes, builder));
  if (!has_run_of_several(context, builder)) return OK;

  const launch_totals lone = {.passes = builder->launch.passes, .requests = builder->launch.requests};
  fusion self = {
      .context = context, .shapes = shapes, .builder = builder, .totals = {.passes = 1, .requests = lone.requests}};
  TRY(turn_dealer_open(&self.dealer, builder));
  for (uint32_t first = 0; first < builder->collectives.count;) {
    uint32_t end = end_of_run(context, builder, first);
    TRY(add_run(&self, &builder->collectives.at[first], &builder->collectives.at[end]));
    first = end;
  }

  if (!builder->launch.member_items) builder->turns.count = 0;
  if (builder->launch.member_items && context->proxy) prepare_proxy(&self, lone);
  builder->launch.group_signature = high_word(scramble(self.signature));
  return OK;
}
