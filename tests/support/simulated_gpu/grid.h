/* A simulated GPU, which runs the device code's own source and the host's calls to the driver where there is none. A
 * block is a thread, and its threads take turns in it. It shows faults of logic, alignment and meeting; it shows
 * nothing of a GPU's weaker memory order, its compiler or its speed. */
#ifndef WEFT_TESTS_SIMULATED_GPU_GRID_H
#define WEFT_TESTS_SIMULATED_GPU_GRID_H

#include <cstddef>
#include <cstdint>
#include <functional>

struct extent {
  uint32_t x, y;
};

struct kernel_entry {
  const char *name;
  size_t parameter_bytes;
  void (*run)(const void *parameter);
};

const kernel_entry *find_kernel(const char *name);
void run_grid(const kernel_entry *kernel, const void *parameter, extent grid, extent block);

extern thread_local extent threadIdx, blockIdx, blockDim, gridDim;

/* Calls `access` with the place on each GPU that a multicast address stands for, from the last GPU to the first, which
 * is not weft's order. It ends the program for any other address, and if a GPU has bound no memory. */
void for_each_replica(const void *at, bool stores, const std::function<void(char *)> &access);

/* Lets the block's other threads run. */
void give_way();
/* These wait for the threads of the block, of its row or of the warp, that have not ended. They give each one's
 * value. */
struct ballot {
  uint32_t voters, ayes;
};
ballot meet_block(bool vote);
ballot meet_row(bool vote);
const uint64_t *meet_warp(uint64_t value, ballot *votes);

#endif
