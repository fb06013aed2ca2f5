/* How a block agrees on a fused group, and takes its turns in it. See protocol/groups.h. */
#pragma once

#include "interpreter/cuda/general/starting.cuh"
#include "interpreter/protocol/groups.h"

/* The item of `state.next_turn`. */
DEVICE work_item &next_item() { return state.work.items[1]; }

/* For one warp. A turn and its item are two trips to memory, so they are fetched while the turn before is decoded. */
DEVICE void fetch_turn(const launch &work, uint32_t index) {
  const group_turn turn = group_turns_of(&work)[index];
  if (turn.item < work.item_count) copy_by_warp<sizeof(work_item)>(&next_item(), work.work_list + turn.item);
  state.next_turn = turn;
}

/* For one warp. It notes where the halves of all ranks are, and in block 0 it posts the offers for which the credits
 * have come. Returns whether the thread has none left to post. The acquire is that of await_credit. */
DEVICE bool offer_at_once(const launch &work, uint64_t pass) {
  bool has_posted = true;
#pragma unroll 1
  for (uint32_t rank = index_in_warp(); rank < work.ranks; rank += WARP_THREADS) {
    peers[rank].halves = halves_of(arena_of(&work, rank));
    if (blockIdx.x != 0) continue;
    if (has_credit(control_of(work.arena), rank, pass, ORDER_ACQUIRE))
      post_offer(&work, rank, pass);
    else
      has_posted = false;
  }
  return has_posted;
}

/* For the same warp, once a wait can be reported. */
DEVICE bool post_late_offers(uint64_t pass, bool has_posted) {
#pragma unroll 1
  for (uint32_t rank = index_in_warp(); !has_posted && rank < state.work.ranks; rank += WARP_THREADS) {
    if (is_on_other_host(&state.work, rank)) continue;
    if (!await_credit_of(rank, pass)) return false;
    post_offer(&state.work, rank, pass);
  }
  return true;
}

/* For the same warp, in a job on one host. */
DEVICE bool exchange_offers(uint64_t pass, bool has_posted) {
  block_wait wait;
  return post_late_offers(pass, has_posted) &&
         await_offers(&state.work, OFFERS_OF_HOST, pass, warp_share(), &state.declined, &wait);
}

DEVICE bool all_in_warp(bool holds) { return !__any_sync(ALL_LANES, !holds); }

/* For the same warp, in a job on several hosts. */
static __device__ __noinline__ bool exchange_offers_by_rail(uint64_t pass, bool has_posted) {
  const launch *work = &state.work;
  const bool is_first = index_in_warp() == 0;
  block_wait wait;
  if (blockIdx.x != 0) return !is_first || await_verdict(work, pass, &state.declined, &wait);

  bool declined = false;
  if (!all_in_warp(post_late_offers(pass, has_posted))) return false;
  if (!all_in_warp(await_offers(work, OFFERS_OF_HOST, pass, warp_share(), &declined, &wait))) return false;

  if (all_in_warp(!declined)) {
    if (!all_in_warp(await_rail_credits(work, pass, warp_share(), &wait))) return false;
    if (is_first) post_offer_to_proxy(work, pass);
    if (!all_in_warp(await_offers(work, OFFERS_OF_RAIL, pass, warp_share(), &declined, &wait))) return false;
  }

  /* The barrier passes the acquires of all threads on to the first. */
  const bool is_fused = all_in_warp(!declined);
  __syncwarp();
  if (!is_first) return true;

  state.declined = !is_fused;
  post_verdict(work, pass, !is_fused);
  publish_group(work, pass, is_fused);
  return true;
}

template <bool MAY_HAVE_PROXY> DEVICE bool decide_on_group(uint64_t pass, bool has_posted) {
  const bool has_proxy = MAY_HAVE_PROXY && __builtin_expect(state.work.fifo != nullptr, 0);
  return has_proxy ? exchange_offers_by_rail(pass, has_posted) : exchange_offers(pass, has_posted);
}

/* The start of a launch that has a fused group, of which each of three warps does a part. All threads then call
 * `meanwhile`, while the offers are under way. It leaves the first pass in `position.item_pass`, and the ranks'
 * decision in `state.is_fused`. Returns false on giving up. */
template <bool MAY_HAVE_PROXY, class Meanwhile> DEVICE bool agree_on_group(const launch *work, Meanwhile meanwhile) {
  const uint64_t pass = load_first_pass(control_of(work->arena), blockIdx.x);
  bool has_posted = true;
  if (warps_after_own() == 0) {
    has_posted = offer_at_once(*work, pass);
  } else if (warps_after_own() == 1) {
    fill_block_state(*work, work->work_list, pass);
    state.work.work_list = work->work_list;
  } else if (warps_after_own() == 2 && blockIdx.x == 0) {
    open_pass(work, pass, warp_share());
  }
  meanwhile();
  __syncthreads();

  if (!all_succeed(in_last_warp() ? decide_on_group<MAY_HAVE_PROXY>(pass, has_posted)
                                  : threadIdx.x != 0 || check_failure()))
    return false;
  state.is_fused = !state.declined;
  __syncthreads();
  return true;
}

/* The same for a block that is to interpret its turns. */
static __device__ __noinline__ bool agree_and_fetch_turn(const launch *work) {
  return agree_on_group<true>(work, [=] {
    if (threadIdx.x < WARP_THREADS) fetch_turn(*work, blockIdx.x);
  });
}

/* For all threads, at the end of a pass of the group. */
DEVICE bool begin_next_group_pass(uint64_t finished) {
  finish_pass(finished);

  bool may_begin = true;
#pragma unroll 1
  for (uint32_t rank = threadIdx.x; may_begin && rank < state.work.ranks; rank += blockDim.x) {
    block_wait wait;
    may_begin = await_group_pass(&state.work, rank, finished + 1, &wait);
  }
  return all_succeed(may_begin);
}

/* Makes the next turn's item, if it has one, the present item. */
DEVICE group_turn take_fetched_turn(uint64_t pass) {
  __syncthreads();
  const group_turn turn = state.next_turn;
  if (turn.item < state.work.item_count && threadIdx.x < WARP_THREADS) {
    copy_by_warp<sizeof(work_item)>(&present_item(), &next_item());
    state.declined = false;
    state.item_block = turn.block;
    position.item_pass = pass;
  }
  __syncthreads();

  if (turn.item != TURN_END && warps_after_own() == 1) fetch_turn(state.work, turn.next);
  return turn;
}

struct begun_turn {
  uint64_t pass;
  uint32_t item; /* as in a group_turn */
  bool has_given_up;
};

/* For all threads. It goes on to the block's next item or to its end, through any ends of passes. The block then has
 * all credits of its host, so the item's first block can post its entries at once. */
static __device__ __noinline__ begun_turn begin_turn(uint64_t pass) {
  group_turn turn = take_fetched_turn(pass);
  while (turn.item == TURN_NEXT_PASS) {
    if (!begin_next_group_pass(pass)) return {.has_given_up = true};
    pass++;
    turn = take_fetched_turn(pass);
  }

  if (turn.item != TURN_END && turn.block == 0 && in_last_warp() && posts_entries(&present_item())) {
#pragma unroll 1
    for (uint32_t rank = index_in_warp(); rank < state.work.ranks; rank += WARP_THREADS)
      post_own_entry(&state.work, &present_item(), rank, pass);
  }
  return {.pass = pass, .item = turn.item};
}

/* For all threads, before a call that runs alone and overlaps an earlier one. */
static __device__ __noinline__ bool await_earlier_calls(uint64_t pass) {
  block_wait wait;
  return all_succeed(threadIdx.x != 0 || await_earlier_passes(&state.work, pass, &wait));
}

/* For all threads, before p2p ops that overlap a collective. */
static __device__ __noinline__ bool await_all_items(uint64_t last_pass) {
  __syncthreads();
  block_wait wait;
  return all_succeed(threadIdx.x != 0 || await_last_pass(&state.work, last_pass, gridDim.x, &wait));
}
