/* Kernels that measure the GPU itself. */
#include "interpreter/cuda/probes.h"

#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/request.h"
#include "kernels/cuda/memory.cuh"

/* Reads each byte of the input once and writes each byte of the output once: the floor that benchmarks compare with. */
ENTRY_POINT(weft_sweep, SWEEP_THREADS, memory_sweep, sweep) {
  const uint64_t row = SWEEP_THREADS * VECTOR_BYTES;
  const uint64_t first = blockIdx.x * SWEEP_DEPTH * row + threadIdx.x * VECTOR_BYTES;
  ulonglong2 loaded[SWEEP_DEPTH] = {};
  await_earlier_kernel();

#pragma unroll
  for (int i = 0; i < SWEEP_DEPTH; i++)
    if (first + i * row < sweep.input_bytes) loaded[i] = load_vector(sweep.input + first + i * row);

#pragma unroll
  for (int i = 0; i < SWEEP_DEPTH; i++) {
    if (first + i * row < sweep.output_bytes) {
      store_vector(sweep.output + first + i * row, {loaded[i].y + first, loaded[i].x});
    } else if (loaded[i].x == ~loaded[i].y) {
      /* This hardly ever holds, but it keeps the compiler from dropping a load that has no store. */
      store_vector(sweep.output, loaded[i]);
    }
  }
}

/* The host reads the result after it has waited for the stream, so the store needs no order of its own. */
TRACED_ENTRY_POINT(weft_read_timer, WARP_THREADS, timer_reading, reading) {
  if (threadIdx.x == 0) store_relaxed(reading.time_ns, time_ns());
}
