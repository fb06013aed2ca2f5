/* Moves and packets on the CPU. Each function does all its work in the calling thread, and keeps no state. */
#ifndef WEFT_KERNELS_CPU_MOVE_H
#define WEFT_KERNELS_CPU_MOVE_H

#include "kernels/cpu/arithmetic.h"

/* What the caller does while a packet has not arrived. */
typedef struct {
  /* Called after each failed poll for a packet from `peer`, with the number of earlier ones. Returns false to give
   * up. */
  bool (*keep_waiting)(void *context, uint32_t peer, uint64_t polls);
  void *context;
} wait_callback;

/* Carries out a move. Returns false if it gave up a wait. Nothing that depends on the missing data has then been
 * written. */
typedef bool (*move_function)(const arithmetic *math, const move *work, const wait_callback *spin_wait);

/* The function that suits a move. It suits all that differ only in their addresses, scalars and flag. */
move_function cpu_move_function(const move *work);

static inline bool cpu_move(const arithmetic *math, const move *work, const wait_callback *spin_wait) {
  return cpu_move_function(work)(math, work, spin_wait);
}

/* Carries out a move of rows, which never waits. */
void cpu_move_rows(const arithmetic *math, const row_move *work);

/* Writes packets for `size` bytes, a multiple of 4, that carry `flag`. They hold the data and then zeroes. */
void cpu_pack(char *packets, size_t size, const void *data, size_t data_size, uint32_t flag);

/* Waits until packets for `size` bytes all carry `flag`, and keeps as much of their data as there is room for. Returns
 * false if it gave up. */
bool cpu_unpack(void *data, size_t data_size, const char *packets, size_t size, uint32_t flag, uint32_t peer,
                const wait_callback *spin_wait);

#endif
