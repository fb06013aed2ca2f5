/* Rows that go by index. A p2p op of rows is an ordinary one whose buffer is imagined: the rows of its list, one after
 * another. Its one move between that buffer and the channel becomes a move of rows. */
#ifndef WEFT_INTERPRETER_PROTOCOL_ROWS_H
#define WEFT_INTERPRETER_PROTOCOL_ROWS_H

#include "interpreter/abi/launch.h"

/* The blocks take the launch's own move of rows in turn, in pieces of this size. */
enum { ROW_PIECE_BYTES = 48 << 10 };

/* Turns the move of a p2p op, with its source and destination in `ends`, into one of rows. `common` is the launch's. */
SHARED_INLINE row_move rows_of_p2p_op(const row_move *common, const p2p_op *op, const move_operand *ends,
                                      uint64_t bytes) {
  const move_operand *in_buffer = &ends[op->sends ? 0 : 1];
  const move_operand *in_channel = &ends[op->sends ? 1 : 0];
  row_operand listed = {.rows = op->buffer, .list = op->list};
  row_operand channel = {.rows = in_channel->at, .list = NONE};

  row_move rows = {.table = common->table,
                   .from = op->sends ? listed : channel,
                   .to = op->sends ? channel : listed,
                   .start = (uintptr_t)in_buffer->at - (uintptr_t)op->buffer,
                   .bytes = min_u64(in_buffer->valid, bytes),
                   .row_bytes = common->row_bytes,
                   .type = common->type};
  return rows;
}

/* The piece of the launch's own move that begins `start` bytes into it. */
SHARED_INLINE row_move piece_of_rows(row_move whole, uint64_t start) {
  whole.start = start;
  whole.bytes = min_u64(whole.bytes - start, ROW_PIECE_BYTES);
  if (whole.to.list == NONE) whole.to.rows += start;
  return whole;
}

#endif
