/* Tells the other ranks which pass and call this one has reached. See launch.h. */
#pragma once

#include "interpreter/cuda/decoding.cuh"

/* These are for one warp. */

DEVICE peer_state *state_at(const launch &own, uint32_t rank) {
  return &control_of(arena_of(own, rank))->peers[own.rank];
}

static __device__ __noinline__ void clear_packets(uint4 *packets, uint64_t bytes) {
  for (uint64_t i = threadIdx.x % 32; i < bytes / sizeof(uint4); i += 32) packets[i] = uint4{};
  __syncwarp();
  fence_system();
}

DEVICE void open_pass(const launch &own, uint64_t pass) {
  if (must_clear_on_opening(pass)) clear_packets((uint4 *)half_of(&own, own.arena, pass + 1), own.packet_bytes);
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32)
    store_relaxed(&state_at(own, rank)->opened, pass);
}

DEVICE void announce_item(const launch &own, const work_item &item, uint64_t pass) {
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32)
    store_relaxed(&state_at(own, rank)->calls[pass % CALL_HISTORY], call_stamp(&item, pass));
}

/* For the whole block. The last block to finish a pass opens the next; the fences chain the others' work to it. */
DEVICE void finish_pass(uint64_t pass) {
  __syncthreads();
  if (threadIdx.x / 32 != blockDim.x / 32 - 1) return;
  bool last = false;
  if (threadIdx.x % 32 == 0) {
    fence_device();
    last = atomicInc(&own_control()->arrivals[pass % 2], gridDim.x - 1) == gridDim.x - 1;
    fence_device();
  }
  if (!__any_sync(~0U, last)) return;
  __syncwarp();
  fence_system();
  open_pass(state.own, pass + 1);
}
