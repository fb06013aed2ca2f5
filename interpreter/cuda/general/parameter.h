/* What host and device agree on for the kernels that interpret bytecode: general, indexed, single_pass and
 * multi_pass. The one parameter of each is a `launch`.
 *
 *     dynamic shared memory:  a peer_view for each rank | with p2p ops, a p2p_queue for each thread */
#ifndef WEFT_INTERPRETER_CUDA_GENERAL_PARAMETER_H
#define WEFT_INTERPRETER_CUDA_GENERAL_PARAMETER_H

#include "interpreter/cuda/request.h"
#include "interpreter/protocol/p2p.h"

enum {
  KERNEL_THREADS = WINDOW_WORDS, /* in a full block, which decodes a word of the window in each thread */
  MIN_THREADS = 4 * WARP_THREADS,
  MAX_GENERAL_SHARED_BYTES = MAX_RANKS * sizeof(peer_view) + BLOCK_QUEUES * sizeof(p2p_queue),
};

/* A p2p op has two ends, even in a communicator of one rank. */
SHARED_INLINE uint32_t viewed_ranks(uint32_t ranks) { return max_u32(ranks, RECEIVING_RANK + 1); }

/* An item is simple if it runs alone, with one replica, whole chunks, sizes of 32 bits and no epilogue. */
SHARED_INLINE bool item_is_simple(const work_item *item) {
  bool has_whole_chunks =
      item->chunk_cells == 1 && item->slice_bytes == item->chunk_bytes && item->share_bytes == item->chunk_bytes;
  bool has_short_sizes =
      (item->chunk_bytes | item->segment_bytes | item->half_bytes | item->scratch_start) <= UINT32_MAX;
  return !item->is_member && item->replicas == 1 && has_whole_chunks && item->chunk_bytes >= VECTOR_BYTES &&
         has_short_sizes && epilogue_is_empty(item->epilogue);
}

/* Changes nothing in a simple item. It tells the compiler of a kernel what the decoding of one can leave out. */
SHARED_INLINE void assume_simple(work_item *item) {
  item->replicas = 1;
  item->flags_start = 0;
  item->chunk_cells = 1;
  item->chunk_bytes = max_u32((uint32_t)item->chunk_bytes, VECTOR_BYTES);
  item->slice_bytes = item->chunk_bytes;
  item->share_bytes = item->chunk_bytes;
  item->segment_bytes = (uint32_t)item->segment_bytes;
  item->half_bytes = (uint32_t)item->half_bytes;
  item->scratch_start = (uint32_t)item->scratch_start;
  item->epilogue.divisor = 0;
  item->epilogue.scales = false;
  item->epilogue.rounds_once = false;
}

#endif
