/* A block's sends and receives. Each thread watches one queue. See transfers.h. */
#pragma once

#include "interpreter/cuda/requests.cuh"

DEVICE transfer_queue *queues() { return (transfer_queue *)(peers + viewed_ranks(state.own.ranks)); }
DEVICE const transfer *all_transfers() { return (const transfer *)(state.own.spilled + state.own.item_count); }

static __device__ __noinline__ void open_queues() {
  queues()[threadIdx.x] = open_queue(&state.own, all_transfers(), blockIdx.x + threadIdx.x * gridDim.x);
}

/* Makes the pass of a ready queue the present item. Returns false at the end, and on giving up. */
static __device__ __noinline__ bool take_turn() {
  __syncthreads();
  if (threadIdx.x == 0) state.turn = present_item().program = present_item().partner = NONE;
  const transfer_queue &q = queues()[threadIdx.x];
  const bool open = q.transfer != NONE;
  if (!__syncthreads_or(open)) return false;
  const transfer t = open ? all_transfers()[q.transfer] : transfer{};
  const uint32_t peer = t.peer;
  for (patience wait;;) {
    queue_readiness found = open ? judge_queue(&t, &q, load_acquire(readiness_word(&state.own, &t, &q))) : QUEUE_WAITS;
    if (found == QUEUE_READY) atomicMin(&state.turn, threadIdx.x);
    bool going = found == QUEUE_DISAGREES ? give_up(FAILURE_MISMATCH, peer) : !open || wait.keep_waiting(&peer);
    if (!all_succeed(going)) return false;
    if (__syncthreads_or(found == QUEUE_READY)) break;
  }
  if (threadIdx.x == state.turn) {
    present_item() = strand_item(&state.own, &t, q.strand);
    view_channel(&state.own, &t, &q, peers);
  }
  __syncthreads();
  return true;
}

/* The block's reads are done once it has met, so the credit needs no fence. */
static __device__ __noinline__ bool end_turn() {
  transfer_queue &q = queues()[state.turn];
  const transfer &t = all_transfers()[q.transfer];
  const bool clears = !t.sends && must_clear_on_opening(q.pass + 1);
  bool granted = true;
  __syncthreads();
  if (clears && threadIdx.x < 32)
    clear_packets(half_of(&present_item(), peers[RECEIVING_RANK].halves, q.pass), present_item().packet_bytes);
  if (clears) __syncthreads();
  if (threadIdx.x == 0) {
    if (!t.sends && t.proxied) granted = enqueue(grant_request(&t, &q));
    if (!t.sends && !t.proxied) store_relaxed(&channel_at(state.own.arenas[t.peer], &q)->granted, q.pass + 1);
    advance_queue(&state.own, all_transfers(), &present_item(), &q);
  }
  return all_succeed(granted);
}
