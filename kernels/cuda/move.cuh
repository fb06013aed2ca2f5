/* Moves on the GPU, by all threads of a block. Each thread issues BATCH x DEPTH loads, from BATCH sources, before it
 * uses the first, and keeps the sums in registers. */
#pragma once

#include "kernels/cuda/arithmetic.cuh"

/* Aligned plain operands, 16 bytes at a time. */
template <int THREADS, class Math, int BATCH, int DEPTH> DEVICE void stream_vectors(const move &m, uint64_t end) {
  constexpr uint32_t ROW = THREADS * VECTOR_BYTES;
  for (uint64_t offset = threadIdx.x * VECTOR_BYTES; offset < end; offset += DEPTH * ROW) {
    uint32_t left = (uint32_t)min_u64(end - offset, DEPTH * ROW);
    ulonglong2 sum[DEPTH] = {};
    for (uint32_t first = 0; first < m.sources; first += BATCH) {
      ulonglong2 loaded[BATCH][DEPTH] = {};
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        if (first + b >= m.sources) break;
        const char *from = m.ends[first + b].at + offset;
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          if (d * ROW < left) loaded[b][d] = __ldcg((const ulonglong2 *)(from + d * ROW));
      }
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        if (first + b >= m.sources) break;
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
          uint64_t x = Math::read(m, m.ends[first + b], loaded[b][d].x),
                   y = Math::read(m, m.ends[first + b], loaded[b][d].y);
          sum[d].x = first + b ? Math::combine(m, sum[d].x, x) : x;
          sum[d].y = first + b ? Math::combine(m, sum[d].y, y) : y;
        }
      }
    }
#pragma unroll
    for (int d = 0; d < DEPTH; d++) sum[d] = {Math::finish(m, sum[d].x), Math::finish(m, sum[d].y)};
    for (uint32_t i = m.sources; i < m.sources + m.destinations; i++) {
      char *to = m.ends[i].at + offset;
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
        if (d * ROW < left) __stcg((ulonglong2 *)(to + d * ROW), sum[d]);
    }
  }
}

/* Plain data is dressed as a packet that has arrived, so that one loop serves both. */
template <bool RAGGED> DEVICE packet load_word(const move &m, const move_end &end, uint64_t offset) {
  if (end.packets) return load_packet(end.at + 2 * offset);
  return packet::of(RAGGED ? load_ragged(end, offset) : __ldcg((const uint64_t *)(end.at + offset)), m.flag);
}

template <bool RAGGED> DEVICE void store_word(const move &m, const move_end &end, uint64_t offset, uint64_t data) {
  if (end.packets)
    store_packet(end.at + 2 * offset, packet::of(data, m.flag));
  else if (RAGGED)
    store_ragged(end, offset, data);
  else
    __stcg((uint64_t *)(end.at + offset), data);
}

/* Packets, or ragged operands, 8 bytes at a time. All missing packets of a batch are polled together. */
template <int THREADS, class Math, int BATCH, int DEPTH, bool RAGGED, class Patience>
DEVICE bool stream_words(const move &m, uint64_t begin, uint64_t end) {
  constexpr uint32_t ROW = THREADS * PACKET_DATA_BYTES;
  for (uint64_t offset = begin + threadIdx.x * PACKET_DATA_BYTES; offset < end; offset += DEPTH * ROW) {
    uint32_t left = (uint32_t)min_u64(end - offset, DEPTH * ROW);
    uint64_t sum[DEPTH] = {};
    for (uint32_t first = 0; first < m.sources; first += BATCH) {
      packet loaded[BATCH][DEPTH];
#pragma unroll
      for (int b = 0; b < BATCH; b++)
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          loaded[b][d] = first + b < m.sources && d * ROW < left
                             ? load_word<RAGGED>(m, m.ends[first + b], offset + d * ROW)
                             : packet::of(0, m.flag);
      for (Patience patience;;) {
        uint32_t late = NONE;
#pragma unroll
        for (int b = 0; b < BATCH; b++)
#pragma unroll
          for (int d = 0; d < DEPTH; d++)
            if (!loaded[b][d].has(m.flag)) {
              late = first + b;
              loaded[b][d] = load_packet(m.ends[late].at + 2 * (offset + d * ROW));
            }
        if (late == NONE) break;
        if (!patience.keep_waiting(m.ends[late].peer)) return false;
      }
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        if (first + b >= m.sources) break;
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
          uint64_t x = Math::read(m, m.ends[first + b], loaded[b][d].data());
          sum[d] = first + b ? Math::combine(m, sum[d], x) : x;
        }
      }
    }
#pragma unroll
    for (int d = 0; d < DEPTH; d++) sum[d] = Math::finish(m, sum[d]);
    for (uint32_t i = m.sources; i < m.sources + m.destinations; i++)
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
        if (d * ROW < left) store_word<RAGGED>(m, m.ends[i], offset + d * ROW, sum[d]);
  }
  return true;
}

template <int THREADS, class Math, class Patience> DEVICE bool stream(const move &m, bool packets, uint64_t end) {
  bool wide = m.sources > 4 || end <= THREADS * PACKET_DATA_BYTES;
  if (packets) {
    if (wide) return stream_words<THREADS, Math, 8, 1, false, Patience>(m, 0, end);
    if (m.sources > 2) return stream_words<THREADS, Math, 4, 2, false, Patience>(m, 0, end);
    return stream_words<THREADS, Math, 2, 4, false, Patience>(m, 0, end);
  }
  if (wide)
    stream_vectors<THREADS, Math, 8, 1>(m, end);
  else if (m.sources > 2)
    stream_vectors<THREADS, Math, 4, 2>(m, end);
  else
    stream_vectors<THREADS, Math, 2, 4>(m, end);
  return true;
}

/* An end is ordinary if it is aligned, whole and not scaled. */
DEVICE bool is_ordinary(const move_end &end, uint64_t bytes) {
  return (uintptr_t)end.at % VECTOR_BYTES == 0 && end.valid >= bytes && !end.scaled;
}

/* Returns false in a thread that gave up a wait. That thread has written nothing that depends on the missing data. */
template <int THREADS, class Patience> DEVICE bool cuda_move(const move &m, bool packets, bool ordinary) {
  uint64_t even = m.bytes; /* up to here, every end is aligned and whole */
  bool simple = !m.divisor;
  for (uint32_t i = 0; !ordinary && i < m.sources + m.destinations; i++) {
    even = (uintptr_t)m.ends[i].at % VECTOR_BYTES ? 0 : min_u64(even, m.ends[i].valid / VECTOR_BYTES * VECTOR_BYTES);
    simple &= !m.ends[i].scaled;
  }
  bool copies = simple && m.sources == 1, sums = simple && m.reduction == REDUCE_SUM, done = true;
  if (copies && !packets)
    stream_vectors<THREADS, plain_sum<float>, 1, 8>(m, even);
  else if (copies || (sums && m.type == TYPE_F32))
    done = stream<THREADS, plain_sum<float>, Patience>(m, packets, even);
  else if (sums && m.type == TYPE_F16)
    done = stream<THREADS, plain_sum<__half2>, Patience>(m, packets, even);
  else if (sums && m.type == TYPE_BF16)
    done = stream<THREADS, plain_sum<__nv_bfloat162>, Patience>(m, packets, even);
  else if (packets)
    done = stream_words<THREADS, any_arithmetic, 4, 1, false, Patience>(m, 0, even);
  else
    stream_vectors<THREADS, any_arithmetic, 2, 2>(m, even);
  return done && (even == m.bytes || stream_words<THREADS, any_arithmetic, 2, 2, true, Patience>(m, even, m.bytes));
}
