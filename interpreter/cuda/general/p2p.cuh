/* A block's sends and receives. Each thread watches one queue. See transfers.h. */
#pragma once

#include "interpreter/cuda/general/requests.cuh"

DEVICE p2p_queue *queues() { return (p2p_queue *)(peers + viewed_ranks(state.own.ranks)); }
DEVICE const p2p_op *all_p2p_ops() { return (const p2p_op *)(state.own.work_list + state.own.item_count); }

static __device__ __noinline__ void open_queues() {
  queues()[threadIdx.x] = open_queue(&state.own, all_p2p_ops(), blockIdx.x + threadIdx.x * gridDim.x);
}

/* Makes the pass of a ready queue the present item. Returns false at the end, and on giving up. */
static __device__ __noinline__ bool take_turn() {
  __syncthreads();
  if (threadIdx.x == 0) state.turn = present_item().program = present_item().partner = NONE;
  const p2p_queue &q = queues()[threadIdx.x];
  const bool open = q.p2p_op != NONE;
  if (!__syncthreads_or(open)) return false;
  const p2p_op t = open ? all_p2p_ops()[q.p2p_op] : p2p_op{};
  const uint32_t peer = t.peer;
  for (spin_wait wait;;) {
    queue_readiness found = open ? judge_queue(&t, &q, load_acquire(readiness_word(&state.own, &t, &q))) : QUEUE_WAITS;
    if (found == QUEUE_READY) atomicMin(&state.turn, threadIdx.x);
    bool going = found == QUEUE_DISAGREES ? give_up(FAILURE_MISMATCH, peer) : !open || wait.keep_waiting(&peer);
    if (!all_succeed(going)) return false;
    if (__syncthreads_or(found == QUEUE_READY)) break;
  }
  if (threadIdx.x == state.turn) {
    present_item() = stripe_item(&state.own, &t, q.stripe);
    view_channel(&state.own, &t, &q, peers);
  }
  __syncthreads();
  return true;
}

/* The block's reads are done once it has met, so the credit needs no fence. */
static __device__ __noinline__ bool end_turn() {
  p2p_queue &q = queues()[state.turn];
  const p2p_op &t = all_p2p_ops()[q.p2p_op];
  const bool clears = !t.sends && must_clear_on_opening(q.pass + 1);
  bool granted = true;
  __syncthreads();
  if (clears && threadIdx.x < 32)
    clear_packets(half_of(&present_item(), peers[RECEIVING_RANK].halves, q.pass), present_item().packet_bytes);
  if (clears) __syncthreads();
  if (threadIdx.x == 0) {
    if (!t.sends && t.proxied) granted = enqueue(grant_request(&t, &q));
    if (!t.sends && !t.proxied) store_relaxed(&channel_at(state.own.arenas[t.peer], &q)->granted, q.pass + 1);
    advance_queue(&state.own, all_p2p_ops(), &present_item(), &q);
  }
  return all_succeed(granted);
}
