/* A block's sends and receives. Each thread polls one queue, and the whole block runs a pass of one that is ready.
 * See protocol/p2p.h. */
#pragma once

#include "interpreter/cuda/general/state.cuh"
#include "interpreter/protocol/channels.h"

/* By thread. */
DEVICE p2p_queue *queues() { return (p2p_queue *)(peers + viewed_ranks(state.work.ranks)); }

DEVICE const p2p_op &p2p_op_of(const p2p_queue &queue) { return p2p_ops_of(&state.work)[queue.p2p_op]; }

static __device__ __noinline__ void open_queues() {
  state.used_leases = 0;
  queues()[threadIdx.x] = open_queue(&state.work, p2p_ops_of(&state.work), blockIdx.x + threadIdx.x * gridDim.x);
}

/* Makes a report of failure name no program, and take its peer as a rank of the communicator. */
DEVICE void leave_present_item() {
  present_item().partner = NONE;
  present_item().program = NONE;
}

/* Polls until some queue is ready, and leaves the lowest such one in `served_queue`. The atomic is on shared memory,
 * and the barriers order it. */
DEVICE bool await_ready_queue(const p2p_op &op, const p2p_queue &queue, bool has_op) {
  const uint32_t peer = op.peer;
  char *arena = arena_for_op(&state.work, &op);
  block_wait wait;
  for (;;) {
    queue_readiness readiness = has_op ? poll_queue(&state.work, arena, &op, &queue) : QUEUE_WAITS;
    if (readiness == QUEUE_READY && lacks_lease(&state.work, &op, &queue, state.used_leases)) readiness = QUEUE_WAITS;
    if (readiness == QUEUE_READY) atomicMin(&state.served_queue, threadIdx.x);

    bool goes_on = true;
    if (readiness == QUEUE_DISAGREES)
      goes_on = give_up(FAILURE_MISMATCH, peer);
    else if (has_op)
      goes_on = wait.keep_waiting(&peer);
    if (!all_succeed(goes_on)) return false;
    if (__syncthreads_or(readiness == QUEUE_READY)) return true;
  }
}

/* Makes the stripe of a ready queue the present item. Returns false when all queues are empty, and on giving up. */
static __device__ __noinline__ bool select_queue() {
  __syncthreads();
  if (threadIdx.x == 0) {
    leave_present_item();
    state.served_queue = NONE;
  }

  p2p_queue &queue = queues()[threadIdx.x];
  const bool has_op = queue.p2p_op != NONE;
  if (!__syncthreads_or(has_op)) return false;

  const p2p_op op = has_op ? p2p_op_of(queue) : p2p_op{};
  if (!await_ready_queue(op, queue, has_op)) return false;

  bool has_begun = true;
  if (threadIdx.x == state.served_queue) {
    find_lease(&state.work, &op, &queue, blockIdx.x, &state.used_leases);
    present_item() = stripe_item(&state.work, &op, &queue);
    view_channel(&state.work, &op, &queue, blockIdx.x, peers);

    block_wait wait;
    if (op.sends) has_begun = post_header(&state.work, &op, &queue, &requests, &wait);
  }
  return all_succeed(has_begun);
}

/* After the first barrier, all threads have the values that they loaded from the channel, as grant_pass needs. */
static __device__ __noinline__ bool finish_queue_pass() {
  p2p_queue &queue = queues()[state.served_queue];
  const p2p_op &op = p2p_op_of(queue);
  const bool clears = must_clear_channel(&op, &queue);
  __syncthreads();

  if (clears) {
    if (threadIdx.x < WARP_THREADS) clear_channel(&state.work, arena_for_op(&state.work, &op), &queue);
    __syncthreads();
  }

  bool granted = true;
  if (threadIdx.x == 0) {
    block_wait wait;
    if (!op.sends) granted = grant_pass(&state.work, &op, &queue, &requests, &wait);
    advance_queue(p2p_ops_of(&state.work), &present_item(), &queue);
    give_back_lease_if_done(&state.work, &op, &queue, &state.used_leases);
    commit_queue(&state.work, &present_item(), &queue);
  }
  return all_succeed(granted);
}
