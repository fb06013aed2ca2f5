/* Moves of rows, by all threads of a block. A thread first loads the heads of several chains, and then follows them. */
#pragma once

#include "kernels/cuda/arithmetic.cuh"

template <bool VECTORS> DEVICE ulonglong2 load_unit(const char *at, uint32_t unit) {
  if (VECTORS) return load_vector(at);
  return {unit == 8   ? __ldcg((const uint64_t *)at)
          : unit == 4 ? __ldcg((const uint32_t *)at)
                      : load_bytes(at, 0, unit),
          0};
}

template <bool VECTORS> DEVICE void store_unit(char *at, uint32_t unit, ulonglong2 value) {
  if (VECTORS) return store_vector(at, value);
  if (unit == 8) return store_word(at, value.x);
  unit == 4 ? __stcg((uint32_t *)at, (uint32_t)value.x) : store_bytes(at, 0, unit, value.x);
}

DEVICE uint64_t add_words(uint32_t type, uint64_t a, uint64_t b) {
  return type == TYPE_F32 ? plain_sum<float>::combine({}, a, b) : combine_any(type, REDUCE_SUM, a, b);
}

DEVICE row_link link_at(const row_move &m, uint32_t index) {
  const uint2 words = __ldg((const uint2 *)m.table + index);
  return {words.x, words.y};
}

DEVICE row_link next_link(const row_move &m, row_link link) {
  return link.next == NONE ? row_link{NONE, NONE} : link_at(m, link.next);
}

/* `m` has under 2^31 bytes. */
template <bool VECTORS, int DEPTH> DEVICE void move_row_units(const row_move &m, uint32_t unit) {
  const uint32_t first_row = (uint32_t)(m.start / m.row_bytes), skipped = (uint32_t)(m.start % m.row_bytes),
                 stride = blockDim.x * unit, bytes = (uint32_t)m.bytes;
#pragma unroll 1
  for (uint32_t base = threadIdx.x * unit; base < bytes; base += DEPTH * stride) {
    row_link from[DEPTH], to[DEPTH];
    uint32_t column[DEPTH];
    ulonglong2 sum[DEPTH] = {};
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const uint32_t at = base + d * stride, rows = (skipped + at) / m.row_bytes;
      column[d] = skipped + at - rows * m.row_bytes;
      from[d] = at < bytes && m.from.list != NONE ? link_at(m, m.from.list + first_row + rows) : row_link{NONE, NONE};
      to[d] = at < bytes && m.to.list != NONE ? link_at(m, m.to.list + first_row + rows) : row_link{NONE, NONE};
    }
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const bool dense = m.from.list == NONE;
      const char *at =
          dense ? m.from.rows + (base + d * stride) : row_address(&m.from, from[d].row, m.row_bytes) + column[d];
      if (dense ? base + d * stride < bytes : from[d].row != NONE) sum[d] = load_unit<VECTORS>(at, unit);
    }
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
#pragma unroll 1
      for (row_link link = next_link(m, from[d]); link.row != NONE; link = next_link(m, link)) {
        const ulonglong2 more = load_unit<VECTORS>(row_address(&m.from, link.row, m.row_bytes) + column[d], unit);
        sum[d] = {add_words(m.type, sum[d].x, more.x), VECTORS ? add_words(m.type, sum[d].y, more.y) : 0};
      }
      if (m.to.list == NONE && base + d * stride < bytes)
        store_unit<VECTORS>(m.to.rows + (base + d * stride), unit, sum[d]);
#pragma unroll 1
      for (row_link link = to[d]; link.row != NONE; link = next_link(m, link))
        store_unit<VECTORS>(row_address(&m.to, link.row, m.row_bytes) + column[d], unit, sum[d]);
    }
  }
}

/* A unit is the largest power of two that divides every address. */
static __device__ __noinline__ void cuda_move_rows(const row_move m) {
  const uint32_t bits = (uint32_t)((uintptr_t)m.from.rows | (uintptr_t)m.from.second | (uintptr_t)m.to.rows | m.start) |
                        m.row_bytes | VECTOR_BYTES;
  const uint32_t unit = bits & -bits;
  unit == VECTOR_BYTES ? move_row_units<true, 6>(m, VECTOR_BYTES) : move_row_units<false, 2>(m, unit);
}
