/* What the parts of the simulated driver share. */
#ifndef WEFT_TESTS_SIMULATED_GPU_DRIVER_H
#define WEFT_TESTS_SIMULATED_GPU_DRIVER_H

#include <cuda.h>

#include <mutex>

/* The thread's GPU, or -1. */
int current_gpu();
bool is_pageable(CUdeviceptr address);
void await_all_streams();

/* As seen on an H100: while freeing or unmapping waits for all work, nothing is launched, copied or allocated; and
 * while a copy to pageable memory waits for its stream, nothing is allocated or copied there. */
inline std::mutex &freeing = *new std::mutex, &copying_out = *new std::mutex;
inline void pass_through(std::mutex &gate) { std::lock_guard held(gate); }

#define NEEDS_CONTEXT                                                                                                  \
  if (current_gpu() < 0) return CUDA_ERROR_INVALID_CONTEXT

#endif
