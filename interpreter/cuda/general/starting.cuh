/* How a block begins a launch of bytecode. */
#pragma once

#include "interpreter/cuda/general/decoding.cuh"
#include "interpreter/cuda/general/passes.cuh"
#include "interpreter/protocol/requests.h"

/* A block's place in its launch. Every thread keeps a copy in registers. */
struct cursor {
  pass_position pass;
  code_position where;
  uint32_t index;   /* of the item; past the last one during p2p ops */
  bool is_entering; /* the item has yet to exchange its entries, if it has any */
  bool has_credits; /* all that this pass needs were there at its start, and any entries have been posted */
};

/* Copies with one load and one store in each thread of a warp. Spare threads repeat the last word, which costs less
 * than a branch. */
template <size_t BYTES> DEVICE void copy_by_warp(void *to, const void *from) {
  static_assert(BYTES <= WARP_THREADS * sizeof(uint64_t), "a warp has a thread for each word");
  const uint32_t index = min_u32(index_in_warp(), BYTES / sizeof(uint64_t) - 1);
  ((uint64_t *)to)[index] = ((const uint64_t *)from)[index];
}

/* A division is long, and few launches need this one, so it stays out of line. */
static __device__ __noinline__ uint32_t replica_among(uint32_t block, uint32_t lanes) { return block / lanes; }

/* In a block that the item does not need, this is some number past the last replica. */
DEVICE uint32_t replica_of(const work_item &item, uint32_t block) {
  if (item.replicas == 1) return block >= item.lanes ? 1 : 0;
  return item.lanes == 1 ? block : replica_among(block, item.lanes);
}

/* `block` is the one that the caller plays, among the item's. */
DEVICE void find_lane(const work_item &item, uint32_t block, cursor &at) {
  at.pass.replica = replica_of(item, block);
  at.where.lane = at.pass.replica < item.replicas ? block - at.pass.replica * item.lanes : NONE;
}

/* For one warp. It notes where the halves of all ranks are and looks once at their credits, and in block 0 it posts the
 * entries for which those have come. Returns whether the thread has found its credits, and no failure.
 * The acquire is that of await_credit, and the block's next barrier passes it on. With a twin the credits count as
 * missing, since await_lane_credit has more to do. */
DEVICE bool look_at_ranks(const launch &work, const work_item *items, uint64_t pass) {
  const control_block *control = control_of(work.arena);
  const uint64_t failure_word = load_failure_word(control);
  const bool posts = blockIdx.x == 0 && work.item_count && posts_entries(items);

  bool is_ready = true;
#pragma unroll 1
  for (uint32_t rank = index_in_warp(); rank < work.ranks; rank += WARP_THREADS) {
    char *arena = arena_of(&work, rank);
    const bool credit = has_credit(control, rank, pass, ORDER_ACQUIRE);
    if (__builtin_expect(posts, 0) && credit)
      post_entry(lone_entry_place(arena, work.rank, pass), entry_for(items, rank));
    peers[rank].halves = halves_of(arena);
    is_ready &= credit;
  }

  is_ready &= !failure_word && !work.network_shift;
  return is_ready;
}

/* For one warp. */
DEVICE void fill_block_state(const launch &work, const work_item *items, uint64_t pass) {
  copy_by_warp<offsetof(launch, work_list)>(&state.work, &work);
  copy_by_warp<sizeof(work_item)>(&present_item(), items);
  state.declined = false;
  state.is_fused = false;
  requests.count = 0;
  position.step = NONE;
  position.item_pass = pass;
}

/* For one warp of block 0. */
DEVICE void announce_launch(const launch &work, const work_item *items, uint64_t pass) {
  if (work.item_count) open_first_pass(&work, items, pass, warp_share());
  if (__builtin_expect(work.fifo != nullptr, 0) && index_in_warp() == 0) publish_launch(&work, pass);
}

/* The last three warps each do one part of the start, side by side, since short code keeps only the first warps busy
 * with decoding. Returns false in a thread that has found a credit missing, or a failure. */
DEVICE bool launch_prologue(const launch &work, const work_item *items, uint64_t pass) {
  const uint32_t warps_after = warps_after_own();
  bool is_ready = true;
  if (warps_after == 0)
    is_ready = look_at_ranks(work, items, pass);
  else if (warps_after == 1)
    fill_block_state(work, items, pass);
  else if (warps_after == 2 && blockIdx.x == 0)
    announce_launch(work, items, pass);
  return is_ready;
}

/* The usual start, which has one trip to memory and needs one barrier after it: the first window is decoded straight
 * from the kernel's parameter. `item` is the launch's first, whose lane has been found. `is_ready` is as
 * launch_prologue gives it. */
DEVICE decoded_word start_from_parameter(const launch &given, const work_item &item, cursor &at, bool &is_ready,
                                         uint64_t network_shift = 0) {
  at.pass.number = load_first_pass(control_of(given.arena), blockIdx.x);
  prefetch(given.arenas);
  const code_word word = fetch_own_word(item, at.where);

  is_ready = launch_prologue(given, given.items, at.pass.number);

  at.where.stamp = first_stamp(at.pass.number);
  return decode(
      item, at.pass, at.where, word, [&](uint32_t rank) { return halves_of(arena_of(&given, rank)); }, network_shift);
}

/* For all threads, if some credit or entry was not there at the start. A thread whose word is a credit gives its
 * rank. */
static __device__ __noinline__ bool await_start(uint64_t pass, bool has_credit_word, uint32_t rank) {
  const work_item &item = present_item();
  if (!all_succeed(threadIdx.x != 0 || check_failure())) return false;

  const bool posts = posts_entries(&item) && in_last_warp() && blockIdx.x == 0;
  if (!all_succeed((!posts || post_entries(pass)) && (!has_credit_word || await_credit_of(rank, pass)))) return false;

  return all_succeed(!awaits_entries(&item) || !in_last_warp() || await_entries(item, pass));
}

/* Steps over the credits that begin a decoded lane, which the start of a launch sees to. */
DEVICE void skip_credits(cursor &at) {
  if (instructions[0].opcode == OPCODE_CREDIT) at.where.word = 1 + instructions[0].operands;
}
