/* A packet in registers: eight bytes of data, with the flag that tells its reader that they have arrived. */
#pragma once

#include "kernels/types.h"

#define DEVICE static __device__ __forceinline__

/* Each half has the flag in its upper 32 bits and data in its lower. A half is one 64-bit access, so its data and its
 * flag arrive together, and no fence is needed. */
struct packet {
  uint64_t low, high;

  /* The packet that carries `data`. */
  __device__ static packet of(uint64_t data, uint32_t flag) {
    return {pair_key(flag, (uint32_t)data), pair_key(flag, (uint32_t)(data >> 32))};
  }

  /* Whether both halves have arrived. */
  __device__ bool has(uint32_t flag) const { return (uint32_t)(low >> 32) == flag && (uint32_t)(high >> 32) == flag; }

  __device__ uint64_t data() const { return pair_key((uint32_t)high, (uint32_t)low); }
};
