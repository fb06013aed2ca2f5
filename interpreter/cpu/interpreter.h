/* The CPU interpreter. A thread plays one block. */
#ifndef WEFT_INTERPRETER_CPU_INTERPRETER_H
#define WEFT_INTERPRETER_CPU_INTERPRETER_H

#include "interpreter/protocol/p2p.h"
#include "kernels/cpu/arithmetic.h"

typedef struct {
  const arithmetic *math;
  bool oversubscribed; /* there are more threads than cores, so spinning only delays the peer */
  peer_view peers[MAX_RANKS];
  uint64_t known_open[MAX_RANKS]; /* a pass that each rank has opened; it lasts from launch to launch */
  move_end ends[MAX_OPERANDS];
  p2p_queue queues[BLOCK_QUEUES];
  work_item stripe;
} cpu_workspace;

/* Returns when the block has run all its work, or has failed, which the launch's report then says. The launch's lists
 * must be spilled. */
void cpu_interpret(const launch *l, uint32_t block, uint32_t blocks, cpu_workspace *space);

#endif
