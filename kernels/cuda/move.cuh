/* Moves on the GPU, by all threads of a block. Each thread issues BATCH x DEPTH loads, from BATCH sources, before it
 * uses the first, and keeps the sums in registers.
 *
 * A small move takes as long as the instructions that one warp runs for it, at about seven cycles each. So the loop
 * that fits a move is chosen beforehand, as a route, and the routes for short moves have no loops. */
#pragma once

#include "kernels/cuda/arithmetic.cuh"

/* How a loop knows the size of the block. A block that is not full is sized so that each move is one row. */
constexpr int ONE_ROW = 0, ANY_THREADS = 1;

template <int THREADS> DEVICE uint32_t block_threads() { return THREADS <= ANY_THREADS ? blockDim.x : THREADS; }

/* Only the widest batch, and the loops for any arithmetic, get more sources than they hold. */
template <int THREADS, int BATCH> constexpr bool ONE_BATCH = THREADS != ANY_THREADS &&BATCH < 8;

/* Aligned plain operands, 16 bytes at a time. */
template <int THREADS, class Math, int BATCH, int DEPTH> DEVICE bool stream_vectors(const move &m, uint64_t end) {
  const uint32_t row = block_threads<THREADS>() * VECTOR_BYTES;
#pragma unroll 1
  for (uint64_t offset = threadIdx.x * VECTOR_BYTES; offset < end; offset += DEPTH * row) {
    uint32_t left = DEPTH == 1 ? 1 : (uint32_t)min_u64(end - offset, DEPTH * row), first = 0;
    ulonglong2 sum[DEPTH] = {};
#pragma unroll 1
    do {
      ulonglong2 loaded[BATCH][DEPTH] = {};
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        const char *from = m.ends[b ? min_u32(first + b, m.sources - 1) : first].at + offset;
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          if ((!b || first + b < m.sources) && d * row < left) loaded[b][d] = load_vector(from + d * row);
      }
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        if (b && first + b >= m.sources) break;
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
          uint64_t x = Math::read(m, m.ends[first + b], loaded[b][d].x),
                   y = Math::read(m, m.ends[first + b], loaded[b][d].y);
          sum[d].x = first + b ? Math::combine(m, sum[d].x, x) : x;
          sum[d].y = first + b ? Math::combine(m, sum[d].y, y) : y;
        }
      }
    } while (!ONE_BATCH<THREADS, BATCH> && (first += BATCH) < m.sources);
#pragma unroll
    for (int d = 0; d < DEPTH; d++) sum[d] = {Math::finish(m, sum[d].x), Math::finish(m, sum[d].y)};
    const move_end *destinations = m.ends + m.sources;
#pragma unroll 1
    for (uint32_t i = 0; i < m.destinations; i += BATCH) {
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        char *to = destinations[b ? min_u32(i + b, m.destinations - 1) : i].at + offset;
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          if (i + b < m.destinations && d * row < left) store_vector(to + d * row, sum[d]);
      }
    }
    if (THREADS == ONE_ROW) break;
  }
  return true;
}

/* One instruction loads either a packet or the vector that holds a plain word, so that no load waits for another. */
DEVICE const char *word_address(const move_end &end, uint64_t offset) {
  return end.at + (offset << end.packets & ~uint64_t(VECTOR_BYTES - 1));
}

/* For one row, predicates cost less than a branch. */
template <int DEPTH>
DEVICE void store_words(const move_end &target, uint64_t offset, uint32_t row, uint32_t rows, const uint64_t *words,
                        uint32_t flag) {
  char *to = target.at + (offset << target.packets);
  if (DEPTH == 1) {
    if ((rows > 0) & target.packets) store_packet(to, packet::of(*words, flag));
    if ((rows > 0) & !target.packets) store_word(to, *words);
  } else if (rows && target.packets) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (d < rows) store_packet(to + 2 * d * row, packet::of(words[d], flag));
  } else if (rows) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (d < rows) store_word(to + d * row, words[d]);
  }
}

/* Packets among aligned operands, 8 bytes at a time. The loads of a batch are repeated together until all are in. */
template <int THREADS, class Math, int BATCH, int DEPTH, class Patience>
DEVICE bool stream_words(const move &m, uint64_t end) {
  const uint32_t row = block_threads<THREADS>() * PACKET_DATA_BYTES;
#pragma unroll 1
  for (uint64_t offset = threadIdx.x * PACKET_DATA_BYTES; offset < end; offset += DEPTH * row) {
    const uint32_t rows = DEPTH == 1 ? 1 : ((uint32_t)min_u64(end - offset, DEPTH * row) + row - 1) / row;
    uint32_t first = 0;
    uint64_t sum[DEPTH] = {};
#pragma unroll 1
    do {
      /* What lies past the last source or row loads an earlier one again, which costs less than a branch. */
      const move_end *sources[BATCH];
      const char *from[BATCH];
      packet loaded[BATCH][DEPTH];
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        sources[b] = &m.ends[b ? min_u32(first + b, m.sources - 1) : first];
        from[b] = word_address(*sources[b], offset);
      }
      for (Patience spin_wait;;) {
        uint32_t late = NONE;
#pragma unroll
        for (int b = 0; b < BATCH; b++)
#pragma unroll
          for (int d = 0; d < DEPTH; d++)
            loaded[b][d] = load_packet(from[b] + (uint64_t)min_u32(d, rows - 1) * (row << sources[b]->packets));
#pragma unroll
        for (int b = 0; b < BATCH; b++)
#pragma unroll
          for (int d = 0; d < DEPTH; d++) late = sources[b]->packets & !loaded[b][d].has(m.flag) ? b : late;
        if (__builtin_expect(late == NONE, 1)) break;
        if (!spin_wait.keep_waiting(&m.ends[min_u32(first + late, m.sources - 1)].peer)) return false;
      }
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
          packet p = loaded[b][d];
          uint64_t x = Math::read(m, *sources[b], sources[b]->packets ? p.data() : threadIdx.x % 2 ? p.high : p.low);
          sum[d] = b && first + b >= m.sources ? sum[d] : first + b ? Math::combine(m, sum[d], x) : x;
        }
      }
    } while (!ONE_BATCH<THREADS, BATCH> && (first += BATCH) < m.sources);
#pragma unroll
    for (int d = 0; d < DEPTH; d++) sum[d] = Math::finish(m, sum[d]);
    const move_end *destinations = m.ends + m.sources;
#pragma unroll 1
    for (uint32_t i = 0; i < m.destinations; i += BATCH) {
#pragma unroll
      for (int b = 0; b < BATCH; b++)
        store_words<DEPTH>(destinations[b ? min_u32(i + b, m.destinations - 1) : i], offset, row,
                           i + b < m.destinations ? rows : 0, sum, m.flag);
    }
    if (THREADS == ONE_ROW) break;
  }
  return true;
}

template <class Patience>
DEVICE bool fetch_ragged(const move &m, const move_end &end, uint64_t offset, uint64_t &word) {
  if (!end.packets) return word = load_ragged(end, offset), true;
  packet p;
  for (Patience spin_wait; !(p = load_packet(word_address(end, offset))).has(m.flag);)
    if (!spin_wait.keep_waiting(&end.peer)) return false;
  return word = p.data(), true;
}

/* Operands that are misaligned or short, 8 bytes and two sources at a time. A short tail falls to the last warp, which
 * has the least else to do. */
template <class Patience> DEVICE bool stream_ragged(const move &m, uint64_t begin) {
  const uint32_t place = threadIdx.x + 32 < blockDim.x ? threadIdx.x + 32 : threadIdx.x % 32;
#pragma unroll 1
  for (uint64_t offset = begin + place * PACKET_DATA_BYTES; offset < m.bytes;
       offset += blockDim.x * PACKET_DATA_BYTES) {
    uint64_t sum = 0;
#pragma unroll 1
    for (const move_end *end = m.ends; end < m.ends + m.sources; end += 2) {
      const bool paired = end + 1 < m.ends + m.sources;
      uint64_t x, y = 0;
      if (!fetch_ragged<Patience>(m, end[0], offset, x) || (paired && !fetch_ragged<Patience>(m, end[1], offset, y)))
        return false;
      x = any_arithmetic::read(m, end[0], x);
      sum = end == m.ends ? x : any_arithmetic::combine(m, sum, x);
      if (paired) sum = any_arithmetic::combine(m, sum, any_arithmetic::read(m, end[1], y));
    }
    sum = any_arithmetic::finish(m, sum);
#pragma unroll 1
    for (const move_end *end = m.ends + m.sources; end < m.ends + m.sources + m.destinations; end++)
      end->packets ? store_packet(end->at + 2 * offset, packet::of(sum, m.flag)) : store_ragged(*end, offset, sum);
  }
  return true;
}

/* A route is 4 x its loop, plus these. */
enum { ROUTE_PACKETS = 1, ROUTE_LONG = 2 };
enum { LOOP_COPY, LOOP_ANY, LOOP_F32, LOOP_F16 = LOOP_F32 + 3, LOOP_BF16 = LOOP_F16 + 3 };

DEVICE uint32_t choose_route(const move &m, bool packets) {
  uint32_t sums = m.type == TYPE_F32 ? LOOP_F32 : m.type == TYPE_F16 ? LOOP_F16 : m.type == TYPE_BF16 ? LOOP_BF16 : 0;
  uint32_t loop = m.sources == 1                      ? LOOP_COPY
                  : sums && m.reduction == REDUCE_SUM ? sums + (m.sources > 2) + (m.sources > 4)
                                                      : LOOP_ANY;
  return 4 * loop + packets + (m.bytes > blockDim.x * VECTOR_BYTES >> packets ? ROUTE_LONG : 0);
}

/* An end is ordinary if it is aligned, whole and not scaled. */
DEVICE bool is_ordinary(const move_end &end, uint64_t bytes) {
  return (uintptr_t)end.at % VECTOR_BYTES == 0 && end.valid >= bytes && !end.scaled;
}

#define ROUTES(loop, Math, BATCH)                                                                                      \
  case 4 * (loop): return stream_vectors<ONE_ROW, Math, BATCH, 1>(m, (uint32_t)end);                                   \
  case 4 * (loop) + ROUTE_PACKETS: return stream_words<ONE_ROW, Math, BATCH, 1, Patience>(m, (uint32_t)end);           \
  case 4 * (loop) + ROUTE_LONG: return stream_vectors<THREADS, Math, BATCH, 8 / BATCH>(m, end);                        \
  case 4 * (loop) + ROUTE_LONG + ROUTE_PACKETS:                                                                        \
    return stream_words<THREADS, Math, BATCH, 8 / BATCH, Patience>(m, end);

#define SUM_ROUTES(loop, Math) ROUTES(loop, Math, 2) ROUTES(loop + 1, Math, 4) ROUTES(loop + 2, Math, 8)

template <int THREADS, class Patience> DEVICE bool follow_route(const move &m, uint32_t route, uint64_t end) {
  switch (route) {
    ROUTES(LOOP_COPY, plain_sum<float>, 1)
    SUM_ROUTES(LOOP_F32, plain_sum<float>)
    SUM_ROUTES(LOOP_F16, plain_sum<__half2>)
    SUM_ROUTES(LOOP_BF16, plain_sum<__nv_bfloat162>)
  default:
    return route & ROUTE_PACKETS ? stream_words<ANY_THREADS, any_arithmetic, 2, 2, Patience>(m, end)
                                 : stream_vectors<ANY_THREADS, any_arithmetic, 2, 2>(m, end);
  }
}

/* Returns false in a thread that gave up a wait. That thread has written nothing that depends on the missing data. */
template <int THREADS, class Patience> DEVICE bool cuda_move(const move &m, uint32_t route, bool ordinary) {
  uint64_t even = m.bytes; /* up to here, every end is aligned and whole */
  if (__builtin_expect(!ordinary, 0)) {
#pragma unroll 1
    for (uint32_t i = 0; i < m.sources + m.destinations; i++) {
      even = (uintptr_t)m.ends[i].at % VECTOR_BYTES ? 0 : min_u64(even, m.ends[i].valid / VECTOR_BYTES * VECTOR_BYTES);
      if (m.ends[i].scaled) route = 4 * LOOP_ANY + route % 4;
    }
    /* The ragged end goes first. Whatever writes its packets waits for nothing in this move. */
    if (!stream_ragged<Patience>(m, even)) return false;
  }
  return follow_route<THREADS, Patience>(m, route, even);
}
