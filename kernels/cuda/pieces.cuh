/* Loads and stores of a short stretch of plain data at any address, by a warp.
 *
 * The warp takes a row of the move, which has a vector's worth of bytes for each thread. It cuts the row into pieces
 * to which all operands are aligned, and deals those out to its threads in turn. A thread's pieces are not neighbours,
 * but they are the same in every operand, and that is all that the arithmetic needs. This takes more accesses than a
 * tile does, and far fewer instructions. */
#pragma once

#include "kernels/cuda/warp_tile.cuh"

/* Calls `function` with a zero of the widest piece to which a number is aligned. Operands are aligned to their
 * elements, so no piece cuts one. */
template <class Function> DEVICE auto dispatch_piece(uint32_t aligned, Function function) {
  if (aligned % VECTOR_BYTES == 0) return function(uint4());
  if (aligned % sizeof(uint64_t) == 0) return function(uint64_t());
  if (aligned % sizeof(uint32_t) == 0) return function(uint32_t());
  if (aligned % sizeof(uint16_t) == 0) return function(uint16_t());
  return function(uint8_t());
}

/* A narrow piece gets a register of its own, since packing it would wait for its load. */
template <class Piece> DEVICE std::common_type_t<Piece, uint32_t> load_piece(const Piece *at) { return __ldcg(at); }
DEVICE uint4 load_piece(const uint4 *at) { return load_parts((const char *)at); }

template <class Piece> DEVICE void store_piece(Piece *at, Piece piece) { __stcg(at, piece); }
DEVICE void store_piece(uint4 *at, uint4 piece) { store_parts((char *)at, piece); }

/* A row of a move. Every address and length in it is a multiple of the piece that `aligned` is. */
struct piece_row {
  uint64_t offset;
  uint32_t bytes; /* that all sources have, which is not 0 */
  uint32_t aligned;
};

/* A thread's pieces of some sources, each packed into a vector. */
struct row_batch {
  static constexpr int MAX_TERMS = 4;
  uint4 terms[MAX_TERMS];
};

/* Loads up to TERMS of `count` sources, all before it packs the first. A thread whose piece lies past the end loads the
 * last one again, which costs less than a predicate. */
template <class Piece, int TERMS>
DEVICE void load_together(const move_operand *sources, uint32_t count, piece_row row, uint4 *terms) {
  constexpr int PIECES = VECTOR_BYTES / sizeof(Piece);
  const uint32_t last = row.bytes / sizeof(Piece) - 1;

  decltype(load_piece((const Piece *)nullptr)) loaded[TERMS][PIECES] = {};
#pragma unroll
  for (int b = 0; b < TERMS; b++) {
    if (b > 0 && b >= count) break;
    const Piece *from = (const Piece *)(sources[b].at + row.offset);
#pragma unroll
    for (int i = 0; i < PIECES; i++)
      loaded[b][i] = load_piece(from + min_u32(i * WARP_THREADS + index_in_warp(), last));
  }

  Piece packed[TERMS][PIECES];
#pragma unroll
  for (int b = 0; b < TERMS; b++)
#pragma unroll
    for (int i = 0; i < PIECES; i++) packed[b][i] = Piece(loaded[b][i]);
  memcpy(terms, packed, sizeof packed);
}

/* The single bytes of a whole batch would take more registers than a kernel can spare. */
template <class Piece> DEVICE row_batch load_pieces(const move_operand *sources, uint32_t count, piece_row row) {
  constexpr int TOGETHER = sizeof(Piece) == 1 ? 1 : row_batch::MAX_TERMS;
  row_batch batch = {};
#pragma unroll
  for (int first = 0; first < row_batch::MAX_TERMS; first += TOGETHER) {
    if (first > 0 && first >= count) break;
    load_together<Piece, TOGETHER>(sources + first, count - first, row, batch.terms + first);
  }
  return batch;
}

template <class Piece>
DEVICE void store_pieces(const move_operand *destinations, uint32_t count, piece_row row, uint4 result) {
  constexpr int PIECES = VECTOR_BYTES / sizeof(Piece);
  Piece pieces[PIECES];
  memcpy(pieces, &result, sizeof result);

#pragma unroll 1
  for (const move_operand *destination = destinations; destination < destinations + count; destination++) {
    const uint32_t bytes = (uint32_t)min_u64(minus_or_zero(destination->valid, row.offset), row.bytes);
    const int32_t left = (int32_t)(bytes / sizeof(Piece) - index_in_warp());
    Piece *to = (Piece *)(destination->at + row.offset) + index_in_warp();
#pragma unroll
    for (int i = 0; i < PIECES; i++)
      if (i * WARP_THREADS < left) store_piece(to + i * WARP_THREADS, pieces[i]);
  }
}

/* The next two are out of line, or the compiler would work out the offsets for every size of piece ahead of their
 * caller's loop, and spill them. */

/* Loads a row of the first of `count` sources, as many as a batch holds. */
static __device__ __noinline__ row_batch load_row(const move_operand *sources, uint32_t count, piece_row row) {
  assume_shared(sources);
  return dispatch_piece(row.aligned, [&](auto zero) { return load_pieces<decltype(zero)>(sources, count, row); });
}

/* Stores a row to every destination, as far as that has it. The thread's pieces are packed into `result`. */
static __device__ __noinline__ void store_row(const move_operand *destinations, uint32_t count, piece_row row,
                                              uint4 result) {
  assume_shared(destinations);
  dispatch_piece(row.aligned, [&](auto zero) { store_pieces<decltype(zero)>(destinations, count, row, result); });
}
