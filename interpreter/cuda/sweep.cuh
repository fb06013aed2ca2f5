/* The floor that benchmarks compare with. */
#pragma once

#include "interpreter/cuda/kernel.h"
#include "kernels/cuda/memory.cuh"

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS) weft_sweep(const memory_sweep sweep) {
  const uint64_t row = KERNEL_THREADS * VECTOR_BYTES,
                 first = blockIdx.x * SWEEP_DEPTH * row + threadIdx.x * VECTOR_BYTES;
  ulonglong2 loaded[SWEEP_DEPTH] = {};
  await_earlier_kernel();
#pragma unroll
  for (int d = 0; d < SWEEP_DEPTH; d++)
    if (first + d * row < sweep.input_bytes) loaded[d] = load_vector(sweep.input + first + d * row);
      /* The odd case keeps the loads that have no store from being dropped. */
#pragma unroll
  for (int d = 0; d < SWEEP_DEPTH; d++) {
    if (first + d * row < sweep.output_bytes)
      store_vector(sweep.output + first + d * row, {loaded[d].y + first, loaded[d].x});
    else if (loaded[d].x == ~loaded[d].y)
      store_vector(sweep.output, loaded[d]);
  }
}
