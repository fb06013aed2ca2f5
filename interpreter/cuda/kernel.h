/* What the host must know to launch the CUDA interpreter, whose one parameter is a `launch`. */
#ifndef WEFT_INTERPRETER_CUDA_KERNEL_H
#define WEFT_INTERPRETER_CUDA_KERNEL_H

#include "interpreter/protocol/p2p.h"

enum { KERNEL_THREADS = WINDOW_WORDS, MIN_THREADS = 128, SWEEP_DEPTH = 2 };

/* Idle warps slow the busy ones down, so a block has only the threads that its code, its widest move and its queues
 * can use. */
SHARED_INLINE uint32_t kernel_threads(const launch *l, uint32_t blocks) {
  uint64_t work = max_u64(l->longest_lane, l->widest_move / VECTOR_BYTES);
  uint64_t threads = l->shared_launch
                         ? KERNEL_THREADS
                         : max_u64(max_u64(work, 1), divide_up((uint64_t)l->p2p_lists * l->stripes, blocks));
  return (uint32_t)min_u64(round_up(threads, MIN_THREADS), KERNEL_THREADS);
}

SHARED_INLINE uint32_t viewed_ranks(uint32_t ranks) { return max_u32(ranks, RECEIVING_RANK + 1); }

SHARED_INLINE uint32_t kernel_shared_bytes(uint32_t ranks, bool p2p_ops) {
  return (uint32_t)(viewed_ranks(ranks) * sizeof(peer_view) + (p2p_ops ? BLOCK_QUEUES * sizeof(p2p_queue) : 0));
}

extern const unsigned char interpreter_fatbin[];

#endif
