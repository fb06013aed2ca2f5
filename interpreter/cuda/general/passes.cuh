/* Which threads of a block see to credits, entries and the count of passes. */
#pragma once

#include "interpreter/cuda/general/state.cuh"
#include "interpreter/protocol/entries.h"

/* For a rank whose progress comes into the arena itself. */
DEVICE bool await_credit_of(uint32_t rank, uint64_t pass) {
  block_wait wait;
  return await_credit(own_control(), rank, pass, &wait);
}

/* It stays out of line, since only a launch with a twin needs more than the function above. */
static __device__ __noinline__ bool await_lane_credit_of(uint32_t rank, uint64_t pass) {
  block_wait wait;
  return await_lane_credit(&state.work, rank, pass, &wait);
}

/* For one warp of block 0. */
static __device__ __noinline__ bool post_entries(uint64_t pass) {
  for (uint32_t rank = index_in_warp(); rank < state.work.ranks; rank += WARP_THREADS) {
    if (is_on_other_host(&state.work, rank)) continue;
    if (!await_credit_of(rank, pass)) return false;
    post_own_entry(&state.work, &present_item(), rank, pass);
  }
  return true;
}

/* For one warp of each block. */
DEVICE bool await_entries(const work_item &item, uint64_t pass) {
#pragma unroll 1
  for (uint32_t rank = index_in_warp(); rank < state.work.ranks; rank += WARP_THREADS) {
    if (is_on_other_host(&state.work, rank)) continue;

    entry_record entry;
    block_wait wait;
    if (!await_entry(entry_place_of(&item, state.work.arena, rank, pass), rank, &entry, &wait)) return false;

    const entry_verdict verdict = take_entry(&item, &entry, &peers[rank]);
    if (verdict == ENTRY_DISAGREES) return give_up(FAILURE_MISMATCH, rank);
    if (verdict == ENTRY_DECLINES) state.declined = true;
  }
  return true;
}

/* For one warp of each block. */
DEVICE void commit_block_passes(uint64_t next_pass) {
  commit_passes(own_control(), next_pass, state.work.max_blocks, pass_copies(index_in_warp(), WARP_THREADS));
}

/* For all threads, after any pass but the launch's last. The barriers carry the order that is_last_to_finish gives one
 * thread: from all threads of the block to that one, and from it to the rest of its warp. */
DEVICE void finish_pass(uint64_t pass) {
  __syncthreads();
  if (!in_last_warp()) return;

  bool is_last = false;
  if (index_in_warp() == 0) is_last = is_last_to_finish(own_control(), pass, gridDim.x);
  if (!__any_sync(ALL_LANES, is_last)) return;

  __syncwarp();
  open_next_pass(&state.work, pass, warp_share());
}
