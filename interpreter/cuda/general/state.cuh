/* What the threads of a block share while they interpret bytecode, and how they wait. A function that returns false has
 * given up, and has reported why. */
#pragma once

#include "interpreter/cuda/general/parameter.h"
#include "interpreter/cuda/primitives.cuh"

struct block_state {
  /* A copy of the launch, for functions that are not inlined. Its items[0] is the present item, and its `work_list`
   * always points to all of them. */
  launch work;
  uint32_t served_queue; /* in p2p ops, the one whose pass is running */
  uint32_t used_leases;  /* of the pool, as a lease_set */
  bool declined;         /* some rank's entry asks for the present item's fallback */
  bool is_fused;         /* the launch has a group, and all ranks run it so */
  uint32_t item_block;   /* in such a group, the block that this one plays in the present item */
  group_turn next_turn;
};

/* Where the block stands. */
struct block_position {
  uint64_t item_pass; /* the first of the present item */
  uint32_t step;      /* only reports of waits read it, so it may be one behind */
};

static __shared__ block_state state;
static __shared__ request_batch requests;
static __shared__ volatile block_position position;

/* By rank; in a p2p op, by rank of the channel's plan. */
extern __shared__ __align__(16) peer_view peers[];

DEVICE work_item &present_item() { return state.work.items[0]; }
DEVICE control_block *own_control() { return control_of(state.work.arena); }

DEVICE wait_site present_site() {
  const launch &work = state.work;
  return {.arena = work.arena,
          .arenas = work.arenas,
          .report = work.report,
          .timeout_ns = work.timeout_ns,
          .signature = present_item().own.signature,
          .first_pass = position.item_pass,
          .rank = work.rank,
          .ranks = work.ranks,
          .program = present_item().program,
          .step = position.step,
          .record = own_wait_record()};
}

/* Peers are numbered as in the item's code. */
static __device__ __noinline__ bool give_up(failure_kind kind, uint32_t peer) {
  copy_remote_progress(&state.work);
  const wait_site site = present_site();
  return report_failure(&site, kind, real_rank(&present_item(), peer));
}

/* Gives up if some rank has failed. */
DEVICE bool check_failure() { return !load_failure_word(own_control()) || give_up(FAILURE_NONE, NONE); }

static __device__ __noinline__ uint64_t check_present_wait(uint64_t since, uint32_t peer) {
  copy_remote_progress(&state.work);
  return check_wait_since(present_site(), since, real_rank(&present_item(), peer));
}

struct present_checker {
  static constexpr bool IS_MARKED_RARE = false;
  __device__ __forceinline__ uint64_t check(uint64_t since, uint32_t peer) const {
    return check_present_wait(since, peer);
  }
};

/* A wait of any thread in the block, once `state` has been filled in. */
using block_wait = checked_wait<present_checker>;
