/* Moves through an NVSwitch, by all threads of a block. Both ends are aligned and whole, since they lie in arenas. None
 * of the loops has a barrier. */
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/multicast.h"

struct switch_move {
  const char *from;
  char *to;
  uint64_t bytes;  /* of data, without the flags of packets */
  bool reduces;    /* `from` is a multicast address */
  bool broadcasts; /* `to` is one */
};

template <uint32_t TYPE, uint32_t HOW> DEVICE uint4 multicast_reduce_vector(const char *at) {
  if constexpr (TYPE == TYPE_F32 || TYPE == TYPE_F16 || TYPE == TYPE_BF16) {
    return multicast_sum_floats<TYPE>(at);
  } else if constexpr (TYPE == TYPE_I32 || TYPE == TYPE_U32) {
    const auto part = [=](uint32_t index) { return multicast_reduce_32<TYPE, HOW>(at + index * sizeof(uint32_t)); };
    return {part(0), part(1), part(2), part(3)};
  } else {
    const uint64_t low = multicast_reduce_64<TYPE, HOW>(at);
    const uint64_t high = multicast_reduce_64<TYPE, HOW>(at + sizeof low);
    return {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)};
  }
}

/* A trip through the switch is long, so a thread starts several loads before it stores the first. It stores only where
 * it has loaded itself, so both ends may be the same place. */
template <class Load> DEVICE void move_switch_vectors(const switch_move &work, Load load) {
  constexpr int DEPTH = 4;
  const uint32_t round_bytes = blockDim.x * VECTOR_BYTES;

#pragma unroll 1
  for (uint64_t first = threadIdx.x * VECTOR_BYTES; first < work.bytes; first += DEPTH * round_bytes) {
    uint4 loaded[DEPTH] = {};
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (first + d * round_bytes < work.bytes) loaded[d] = load(work.from + first + d * round_bytes);

#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const uint64_t offset = first + d * round_bytes;
      if (offset >= work.bytes) break;
      if (work.broadcasts)
        multicast_store_parts(work.to + offset, loaded[d]);
      else
        store_parts(work.to + offset, loaded[d]);
    }
  }
}

/* If the move reduces, switch_can_reduce must hold. */
DEVICE void cuda_switch_move(const switch_move &work, uint32_t type, uint32_t how) {
  if (!work.reduces) return move_switch_vectors(work, [](const char *at) { return load_parts(at); });

#define MOVE_IF_REDUCED_BY(TYPE, HOW)                                                                                  \
  if (type == (TYPE) && how == (HOW))                                                                                  \
    return move_switch_vectors(work, [](const char *at) { return multicast_reduce_vector<TYPE, HOW>(at); });
  SWITCH_REDUCTIONS(MOVE_IF_REDUCED_BY)
#undef MOVE_IF_REDUCED_BY
}

/* Waits for each packet from `writer`, and passes it on to all GPUs. Returns false in a thread that gave up. SpinWait
 * is as in move_loops.cuh. */
template <class SpinWait>
DEVICE bool cuda_broadcast_packets(const switch_move &work, uint32_t flag, const uint32_t *writer) {
  const uint64_t end = PACKET_EXPANSION * work.bytes;

#pragma unroll 1
  for (uint64_t offset = threadIdx.x * PACKET_BYTES; offset < end; offset += blockDim.x * PACKET_BYTES) {
    SpinWait wait;
    packet arrived = load_packet(work.from + offset);
    while (!arrived.has(flag)) {
      if (!wait.keep_waiting(writer)) return false;
      arrived = load_packet(work.from + offset);
    }

    multicast_store_word(work.to + offset, arrived.low);
    multicast_store_word(work.to + offset + sizeof arrived.low, arrived.high);
  }
  return true;
}
