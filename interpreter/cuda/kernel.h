/* What the host must know to launch the CUDA interpreter, whose one parameter is a `launch`. Block x runs lane x. */
#ifndef WEFT_INTERPRETER_CUDA_KERNEL_H
#define WEFT_INTERPRETER_CUDA_KERNEL_H

#include "interpreter/launch.h"

#define KERNEL_NAME "weft_interpret"

enum { KERNEL_THREADS = WINDOW_WORDS, FEWEST_THREADS = 128 };

/* Idle warps slow the busy ones down, so a block has only the threads that its code and its widest move can use. */
SHARED_INLINE uint32_t kernel_threads(const launch *l) {
  uint64_t threads = l->crowd ? KERNEL_THREADS : FEWEST_THREADS;
  for (const work_item *item = l->items; item < l->items + l->item_count; item++)
    threads = max_u64(threads, max_u64(item->lane_words, item->widest_move * item->slice_bytes / VECTOR_BYTES));
  return (uint32_t)min_u64(round_up(threads, FEWEST_THREADS), KERNEL_THREADS);
}

SHARED_INLINE uint32_t kernel_shared_bytes(uint32_t ranks) { return (uint32_t)(ranks * sizeof(peer_view)); }

extern const unsigned char interpreter_fatbin[];

#endif
