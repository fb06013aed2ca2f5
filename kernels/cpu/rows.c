/* Moves of rows on the CPU. See row_move in kernels/types.h. */
#include <string.h>

#include "kernels/cpu/move.h"

/* The part of one row that a move covers. Only the first and the last of a move can be less than the whole row. */
typedef struct {
  uint64_t row;    /* in the moved sequence */
  uint64_t column; /* the byte of the row at which it starts */
  uint64_t size;
  uint64_t offset; /* from the start of the move, and so its place in a dense end */
} row_piece;

static const row_link END_OF_CHAIN = {.row = NONE, .next = NONE};

static row_link chain_head(const row_move *work, const row_operand *end, const row_piece *piece) {
  return work->table[end->list + piece->row];
}

static row_link next_link(const row_move *work, row_link link) {
  return link.next == NONE ? END_OF_CHAIN : work->table[link.next];
}

/* Where the piece lies in the row that a link names. */
static char *piece_address(const row_move *work, const row_operand *end, row_link link, const row_piece *piece) {
  return row_address(end, link.row, work->row_bytes) + piece->column;
}

/* Writes the value of the piece to `out`: a copy from a dense source, or else the sum of its chain. */
static void read_piece(const arithmetic *math, const row_move *work, const row_piece *piece, char *out) {
  if (work->from.list == NONE) {
    memcpy(out, work->from.rows + piece->offset, piece->size);
    return;
  }

  row_link head = chain_head(work, &work->from, piece);
  if (head.row == NONE)
    memset(out, 0, piece->size);
  else
    memcpy(out, piece_address(work, &work->from, head, piece), piece->size);

  for (row_link link = next_link(work, head); link.row != NONE; link = next_link(work, link)) {
    const char *term = piece_address(work, &work->from, link, piece);
    math->combine[work->type](REDUCE_SUM, out, out, term, piece->size / type_bytes(work->type));
  }
}

static void move_piece(const arithmetic *math, const row_move *work, const row_piece *piece) {
  if (work->to.list == NONE) {
    read_piece(math, work, piece, work->to.rows + piece->offset);
    return;
  }

  /* The value is formed in the first row of the destination's chain, and copied from there to the others. */
  row_link head = chain_head(work, &work->to, piece);
  char *first = piece_address(work, &work->to, head, piece);
  read_piece(math, work, piece, first);

  for (row_link link = next_link(work, head); link.row != NONE; link = next_link(work, link))
    memcpy(piece_address(work, &work->to, link, piece), first, piece->size);
}

void cpu_move_rows(const arithmetic *math, const row_move *work) {
  row_piece piece = {.row = work->start / work->row_bytes, .column = work->start % work->row_bytes};
  while (piece.offset < work->bytes) {
    piece.size = min_u64(work->row_bytes - piece.column, work->bytes - piece.offset);
    move_piece(math, work, &piece);

    piece.offset += piece.size;
    piece.row++;
    piece.column = 0;
  }
}
