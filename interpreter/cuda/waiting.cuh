/* The state that a block shares, and how its waits end: on abort, on a deadline, or when ranks disagree. */
#pragma once

#include "interpreter/cuda/kernel.h"
#include "kernels/cuda/memory.cuh"

struct block_state {
  launch own;
  uint64_t requests_made; /* to the proxy, by all blocks, up to this one's last */
};

/* Where a wait stands. Only errors read it, so it may be a step behind. */
struct block_position {
  uint64_t item_pass;
  uint32_t item, step;
};

static __shared__ block_state state;
static __shared__ volatile block_position position;

DEVICE control_block *own_control() { return control_of(state.own.arena); }

/* The first thread to fail writes the report, and alarms all ranks unless it was alarmed itself.
 * The fence pairs with the host's acquire of `failure`. */
static __device__ __noinline__ bool give_up(failure_kind kind, uint32_t peer) {
  control_block *control = own_control();
  if (atomicExch((unsigned long long *)&control->failed, 1)) return false;
  uint64_t heard = load_relaxed(&control->alarm), alarm = heard ? heard
                                                          : kind == FAILURE_ABORTED
                                                              ? load_relaxed(&state.own.report->abort)
                                                              : pair_key(kind, state.own.rank);
  for (uint32_t rank = 0; !heard && rank < state.own.ranks; rank++)
    store_relaxed(&control_of(state.own.arenas[rank])->alarm, alarm);
  host_report *report = state.own.report;
  report->origin = (uint32_t)alarm;
  report->program = state.own.items[position.item].program;
  report->step = position.step;
  report->peer = peer;
  report->absent = NONE;
  for (uint32_t rank = state.own.ranks; rank--;)
    if (rank != state.own.rank && load_relaxed(&control->peers[rank].opened) < position.item_pass)
      report->absent = rank;
  fence_system();
  store_relaxed(&report->failure, alarm >> 32);
  return false;
}

/* Returns the time at which the wait began, or 0 if it must end. */
static __device__ __noinline__ uint64_t review_wait(uint64_t since, uint32_t peer) {
  const control_block *control = own_control();
  uint64_t now = time_ns(), own = call_stamp(&state.own.items[position.item], position.item_pass);
  if (load_relaxed(&control->alarm)) return give_up(FAILURE_NONE, peer);
  for (uint32_t rank = 0; rank < state.own.ranks; rank++)
    if (stamps_disagree(own, load_relaxed(&control->peers[rank].calls[position.item_pass % CALL_HISTORY])))
      return give_up(FAILURE_MISMATCH, rank);
  if (load_relaxed(&state.own.report->abort)) return give_up(FAILURE_ABORTED, peer);
  if (!since) return now;
  return minus_or_zero(now, since) < state.own.timeout_ns ? since : give_up(FAILURE_TIMEOUT, peer);
}

/* One for each wait. A review reads host memory, so it is rare. */
struct patience {
  static constexpr uint32_t POLLS_BETWEEN_REVIEWS = 2048;
  uint32_t polls = 0;
  uint64_t since = 0;

  __device__ __forceinline__ bool keep_waiting(const uint32_t *peer) {
    return ++polls % POLLS_BETWEEN_REVIEWS || (since = review_wait(since, *peer));
  }
};
