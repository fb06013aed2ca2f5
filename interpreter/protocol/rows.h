/* Rows that go by index, for both interpreters. A transfer of rows is an ordinary one whose buffer is imagined: the
 * rows of its list, one after another. Its one move between that buffer and the channel becomes a move of rows. */
#ifndef WEFT_INTERPRETER_PROTOCOL_ROWS_H
#define WEFT_INTERPRETER_PROTOCOL_ROWS_H

#include "interpreter/abi/launch.h"

enum { ROW_PIECE_BYTES = 48 << 10 };

/* `ends` are those of the move, and `bytes` its length. */
SHARED_INLINE row_move rows_of_p2p_op(const row_move *common, const p2p_op *t, const move_end *ends, uint64_t bytes) {
  const move_end *user = &ends[!t->sends];
  row_end listed = {t->buffer, NULL, t->list}, channel = {ends[t->sends].at, NULL, NONE};
  row_move m = {common->table,
                t->sends ? listed : channel,
                t->sends ? channel : listed,
                (uintptr_t)user->at - (uintptr_t)t->buffer,
                min_u64(user->valid, bytes),
                common->row_bytes,
                common->type};
  return m;
}

/* The blocks take pieces of the launch's own move in turn. */
SHARED_INLINE row_move piece_of_rows(row_move whole, uint64_t start) {
  whole.start = start;
  whole.bytes = min_u64(whole.bytes - start, ROW_PIECE_BYTES);
  if (whole.to.list == NONE) whole.to.rows += start;
  return whole;
}

#endif
