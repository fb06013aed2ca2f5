/* The state that a block shares, and its waits. */
#pragma once

#include "interpreter/cuda/failing.cuh"
#include "interpreter/cuda/general/parameter.h"

struct block_state {
  launch own;             /* items[0] is the present one, and `spilled` always points to all of them */
  uint64_t requests_made; /* to the proxy, by all blocks, up to this one's last */
  uint32_t turn;          /* the thread whose queue is being served */
  bool declined;
};

/* Where a wait stands. Only errors read it, so it may be a step behind. */
struct block_position {
  uint64_t item_pass;
  uint32_t step;
};

static __shared__ block_state state;
static __shared__ volatile block_position position;

extern __shared__ __align__(16) peer_view peers[];

DEVICE work_item &present_item() { return state.own.items[0]; }
DEVICE control_block *own_control() { return control_of(state.own.arena); }
DEVICE bool all_succeed(bool succeeded) { return __syncthreads_and(succeeded); }
DEVICE bool in_last_warp() { return threadIdx.x + 32 >= blockDim.x; }

DEVICE wait_site present_site() {
  const launch &own = state.own;
  return {own.arena,          own.arenas, own.report, own.timeout_ns,         present_item().own.signature,
          position.item_pass, own.rank,   own.ranks,  present_item().program, position.step};
}

static __device__ __noinline__ bool give_up(failure_kind kind, uint32_t peer) {
  return report_failure(present_site(), kind, real_rank(&present_item(), peer));
}

static __device__ __noinline__ uint64_t check_present_wait(uint64_t since, uint32_t peer) {
  return check_wait(present_site(), since, real_rank(&present_item(), peer));
}

/* One for each wait. */
struct spin_wait {
  uint32_t polls = 0;
  uint64_t since = 0;

  __device__ __forceinline__ bool keep_waiting(const uint32_t *peer) {
    return ++polls % POLLS_BETWEEN_CHECKS || (since = check_present_wait(since, *peer));
  }
};

DEVICE bool check_failure() { return !load_relaxed(&own_control()->failure_word) || give_up(FAILURE_NONE, NONE); }

DEVICE bool await_credit(uint32_t rank, uint64_t pass) {
  for (spin_wait wait; !has_credit(own_control(), rank, pass);)
    if (!wait.keep_waiting(&rank)) return false;
  return true;
}
