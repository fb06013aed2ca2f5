/* What the parts of the simulated driver share. */
#ifndef WEFT_TESTS_SIMULATED_GPU_DRIVER_H
#define WEFT_TESTS_SIMULATED_GPU_DRIVER_H

#include <cuda.h>

#include <atomic>
#include <mutex>

#include "support/common.h"

enum { MAX_GPUS = 16, MULTIPROCESSORS = 36 };

struct CUctx_st {
  std::atomic<int> gpu;
  unsigned green_multiprocessors; /* 0 in a primary context */
  std::atomic<unsigned> resident_blocks;
  std::atomic<bool> is_destroyed;
  CUstream default_stream; /* made at its first use */
};

/* The thread's context, or null, and its GPU, or -1. */
CUcontext current_context();
int current_gpu();

/* A block holds a multiprocessor while its kernel runs. If a green context has too few for all its kernels, a real GPU
 * could hang, and this one ends the program. */
void claim_multiprocessors(CUcontext context, const char *kernel, unsigned blocks);
void release_multiprocessors(CUcontext context, unsigned blocks);

CUstream create_stream(CUcontext context);
/* A default stream is in the thread's context. */
CUcontext context_of(CUstream stream);

/* Whether WEFT_TEST_MULTICAST_FAULT names this step and GPU. See multicast.cc. */
bool multicast_fails(const char *step, int gpu);
bool has_sync_domains();
bool is_pageable(CUdeviceptr address);
void await_all_streams();

/* As seen on an H100: while freeing or unmapping waits for all work, nothing is launched, copied or allocated; and
 * while a copy to pageable memory waits for its stream, nothing is allocated or copied there. */
inline std::mutex &freeing = *new std::mutex, &copying_out = *new std::mutex;
inline void pass_through(std::mutex &gate) { std::lock_guard held(gate); }

#define NEEDS_CONTEXT                                                                                                  \
  if (current_gpu() < 0) return CUDA_ERROR_INVALID_CONTEXT

#endif
