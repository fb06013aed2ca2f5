/* Moves and packets on the CPU. */
#ifndef WEFT_KERNELS_CPU_MOVE_H
#define WEFT_KERNELS_CPU_MOVE_H

#include "kernels/cpu/arithmetic.h"

typedef struct {
  /* Called between polls, with the number of those that have failed. Returns false to give up. */
  bool (*keep_waiting)(void *context, uint32_t peer, uint64_t polls);
  void *context;
} waiter;

/* Returns false if a wait was given up. Nothing that depends on the missing data has then been written. */
bool cpu_move(const arithmetic *math, const move *m, const waiter *spin_wait);

void cpu_move_rows(const arithmetic *math, const row_move *m);

void cpu_pack(char *packets, const void *data, size_t size, uint32_t flag);
bool cpu_unpack(void *data, const char *packets, size_t size, uint32_t flag, uint32_t peer, const waiter *spin_wait);

#endif
