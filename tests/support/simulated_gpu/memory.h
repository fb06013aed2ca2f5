/* The simulated driver's list of device memory. Each allocation is a file. */
#ifndef WEFT_TESTS_SIMULATED_GPU_MEMORY_H
#define WEFT_TESTS_SIMULATED_GPU_MEMORY_H

#include "tests/support/simulated_gpu/driver.h"

enum { FILLED_BYTES = 1 << 20, FILLING = 0xa5 }; /* new memory is not zero */

struct memory_block {
  size_t size;
  int file, process, gpu;
  unsigned long long id;
  bool is_virtual;
};

/* It gives the block a new id. */
void add_block(CUdeviceptr address, memory_block block);
void remove_block(CUdeviceptr address);
bool find_block(CUdeviceptr address, CUdeviceptr *base, memory_block *block);

/* A process has this much, of which it uses what it has allocated or imported. */
constexpr size_t TOTAL_BYTES = size_t(64) << 30;
inline std::atomic<size_t> used_bytes;

#endif
