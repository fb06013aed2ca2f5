/* Moves of rows on the GPU, by all threads of a block. See row_move in kernels/types.h.
 *
 * A thread moves one unit at a time, which is a vector if all addresses allow it, and else 8, 4, 2 or 1 bytes. To hide
 * the latency of the table, it loads the heads of DEPTH chains before it follows any of them. */
#pragma once

#include "kernels/cuda/arithmetic.cuh"

/* A unit that is less than a vector is held in the lowest bytes of `x`. */
template <bool VECTORS> DEVICE ulonglong2 load_unit(const char *at, uint32_t unit_bytes) {
  if (VECTORS) return load_vector(at);
  if (unit_bytes == sizeof(uint64_t)) return {__ldcg((const uint64_t *)at), 0};
  if (unit_bytes == sizeof(uint32_t)) return {__ldcg((const uint32_t *)at), 0};
  return {load_bytes(at, 0, unit_bytes), 0};
}

template <bool VECTORS> DEVICE void store_unit(char *at, uint32_t unit_bytes, ulonglong2 unit) {
  if (VECTORS)
    store_vector(at, unit);
  else if (unit_bytes == sizeof(uint64_t))
    store_word(at, unit.x);
  else if (unit_bytes == sizeof(uint32_t))
    __stcg((uint32_t *)at, (uint32_t)unit.x);
  else
    store_bytes(at, 0, unit_bytes, unit.x);
}

/* Only the sum of floats is inlined here. */
DEVICE uint64_t add_words(uint32_t type, uint64_t left, uint64_t right) {
  return type == TYPE_F32 ? plain_sum<float>::combine({}, left, right) : combine_any(type, REDUCE_SUM, left, right);
}

/* The table does not change while a kernel runs, so a link is one load through the read-only cache. */
DEVICE row_link link_at(const row_move &work, uint32_t index) {
  const uint2 fields = __ldg((const uint2 *)work.table + index);
  return {fields.x, fields.y};
}

/* Past the end of a chain, the link's row is NONE. */
DEVICE row_link next_link(const row_move &work, row_link link) {
  return link.next == NONE ? row_link{NONE, NONE} : link_at(work, link.next);
}

/* Adds the rows that follow `head` in its chain to `sum`, at one column. */
template <bool VECTORS>
DEVICE void add_rest_of_chain(const row_move &work, row_link head, uint32_t column, uint32_t unit_bytes,
                              ulonglong2 &sum) {
#pragma unroll 1
  for (row_link link = next_link(work, head); link.row != NONE; link = next_link(work, link)) {
    const ulonglong2 unit = load_unit<VECTORS>(row_address(&work.from, link.row, work.row_bytes) + column, unit_bytes);
    sum = {add_words(work.type, sum.x, unit.x), VECTORS ? add_words(work.type, sum.y, unit.y) : 0};
  }
}

/* Stores `sum` to every row of the chain that starts with `head`, at one column. */
template <bool VECTORS>
DEVICE void store_to_chain(const row_move &work, row_link head, uint32_t column, uint32_t unit_bytes,
                           const ulonglong2 &sum) {
#pragma unroll 1
  for (row_link link = head; link.row != NONE; link = next_link(work, link))
    store_unit<VECTORS>(row_address(&work.to, link.row, work.row_bytes) + column, unit_bytes, sum);
}

/* The move must have under 2^31 bytes, since offsets have 32 bits. */
template <bool VECTORS, int DEPTH> DEVICE void move_row_units(const row_move &work, uint32_t unit_bytes) {
  const uint32_t first_row = (uint32_t)(work.start / work.row_bytes);
  const uint32_t first_column = (uint32_t)(work.start % work.row_bytes);
  const uint32_t stride = blockDim.x * unit_bytes;
  const uint32_t bytes = (uint32_t)work.bytes;

#pragma unroll 1
  for (uint32_t base = threadIdx.x * unit_bytes; base < bytes; base += DEPTH * stride) {
    row_link sources[DEPTH], destinations[DEPTH];
    uint32_t columns[DEPTH];
    ulonglong2 sums[DEPTH] = {};

    /* Load the heads of the chains. A dense end, or a unit past the end of the move, gets an empty chain. */
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const uint32_t offset = base + d * stride;
      const uint32_t row = (first_column + offset) / work.row_bytes;
      columns[d] = first_column + offset - row * work.row_bytes;
      sources[d] = offset < bytes && work.from.list != NONE ? link_at(work, work.from.list + first_row + row)
                                                            : row_link{NONE, NONE};
      destinations[d] =
          offset < bytes && work.to.list != NONE ? link_at(work, work.to.list + first_row + row) : row_link{NONE, NONE};
    }

    /* Load the first term of each sum. */
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const uint32_t offset = base + d * stride;
      const bool is_dense = work.from.list == NONE;
      const char *from =
          is_dense ? work.from.rows + offset : row_address(&work.from, sources[d].row, work.row_bytes) + columns[d];
      if (is_dense ? offset < bytes : sources[d].row != NONE) sums[d] = load_unit<VECTORS>(from, unit_bytes);
    }

    /* Complete each sum, and store it. */
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const uint32_t offset = base + d * stride;
      add_rest_of_chain<VECTORS>(work, sources[d], columns[d], unit_bytes, sums[d]);
      if (work.to.list == NONE && offset < bytes) store_unit<VECTORS>(work.to.rows + offset, unit_bytes, sums[d]);
      store_to_chain<VECTORS>(work, destinations[d], columns[d], unit_bytes, sums[d]);
    }
  }
}

/* Carries out a move of rows. All threads of the block call it, and it neither waits nor synchronises them. */
static __device__ __noinline__ void cuda_move_rows(const row_move work) {
  constexpr int VECTOR_DEPTH = 6, NARROW_DEPTH = 2;

  /* The unit is the largest power of two, up to a vector, that divides every address: the lowest bit set in any. */
  const uintptr_t addresses = (uintptr_t)work.from.rows | (uintptr_t)work.from.second | (uintptr_t)work.to.rows;
  const uint32_t bits = (uint32_t)(addresses | work.start) | work.row_bytes | VECTOR_BYTES;
  const uint32_t unit_bytes = bits & -bits;

  if (unit_bytes == VECTOR_BYTES)
    move_row_units<true, VECTOR_DEPTH>(work, VECTOR_BYTES);
  else
    move_row_units<false, NARROW_DEPTH>(work, unit_bytes);
}
