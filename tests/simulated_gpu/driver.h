/* What the parts of the simulated driver share. */
#ifndef WEFT_TESTS_SIMULATED_GPU_DRIVER_H
#define WEFT_TESTS_SIMULATED_GPU_DRIVER_H

#include <cuda.h>

/* The thread's GPU, or -1. */
int current_gpu();
bool is_pageable(CUdeviceptr address);
void await_all_streams();

#define NEEDS_CONTEXT                                                                                                  \
  if (current_gpu() < 0) return CUDA_ERROR_INVALID_CONTEXT

#endif
