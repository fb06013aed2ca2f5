/* What the indexed kernel adds to the general one: rows that go by index. See protocol/rows.h. */
#pragma once

#include "interpreter/cuda/general/p2p.cuh"
#include "interpreter/protocol/rows.h"
#include "kernels/cuda/rows.cuh"

/* Moves the block's pieces of the launch's own rows, and keeps for the p2p ops what they share with those. */
DEVICE void move_own_rows(const launch &work) {
  if (threadIdx.x == 0) state.work.rows = work.rows;

  const uint64_t stride = (uint64_t)gridDim.x * ROW_PIECE_BYTES;
  for (uint64_t start = (uint64_t)blockIdx.x * ROW_PIECE_BYTES; start < own_row_bytes(&work); start += stride)
    cuda_move_rows(piece_of_rows(work.rows, start));
  __syncthreads();
}

/* If the present item is a p2p op with a list of rows, does its move and returns true. */
DEVICE bool move_listed_rows(const move &described) {
  if (!is_p2p_item(&present_item())) return false;
  const p2p_op &op = p2p_op_of(queues()[state.served_queue]);
  if (op.list == NONE) return false;

  cuda_move_rows(rows_of_p2p_op(&state.work.rows, &op, described.ends, described.bytes));
  return true;
}
