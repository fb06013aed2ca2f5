/* The two loops that carry out a move of aligned operands with all threads of a block: over vectors, and over words
 * where there are packets. move.cuh chooses among them and those of any_move.cuh. None has a barrier, so the caller
 * synchronises the block.
 *
 * In one round, each thread of the block handles one vector or word. To hide latency, a thread issues BATCH x DEPTH
 * loads before it uses the first: DEPTH rounds of each of BATCH sources. The sums stay in registers.
 *
 *   THREADS    the size of the block, or one of the two values below
 *   Math       the arithmetic: see arithmetic.cuh
 *   STREAMS    whether the loop heeds the hint of a `streamed` operand
 *   SpinWait   one is made for each wait. Its keep_waiting(&peer) is called between polls, and returns false to give up
 *
 * The shape of these loops is tuned. Most conditions are on constants and vanish on unrolling, and the rest are meant
 * to become predicates. Compare the machine code before and after a change. */
#pragma once

#include "kernels/cuda/arithmetic.cuh"

/* As THREADS: the move takes a single round, so the loop does not repeat. A launch with less than a full block sizes it
 * so that this holds for every move. */
constexpr int ONE_ROUND = 0;
/* As THREADS: the loop fits any size of block and any number of sources. */
constexpr int ANY_THREADS = 1;

/* The most loads that a thread has in flight, and so the largest BATCH x DEPTH, except in move_many_vectors. */
constexpr int MAX_LOADS_IN_FLIGHT = 8;

template <int THREADS> DEVICE uint32_t block_threads() { return THREADS <= ANY_THREADS ? blockDim.x : THREADS; }

/* Whether a loop may be given more sources than one batch holds. A narrower one is chosen only if it holds them all. */
template <int THREADS, int BATCH>
constexpr bool HAS_MANY_BATCHES = THREADS == ANY_THREADS || BATCH >= MAX_LOADS_IN_FLIGHT;

/* The index of operand `first + b` among `count`. A batch that runs past the last operand names that one again, which
 * costs less than a branch. Operand `first` always exists. */
DEVICE uint32_t index_in_batch(uint32_t first, int b, uint32_t count) {
  return b ? min_u32(first + b, count - 1) : first;
}

template <int DEPTH> struct round_vectors { ulonglong2 at[DEPTH]; };

/* Adds a batch of sources, from `first` on, to the thread's sums. Its rounds end `remaining` bytes after `offset`. */
template <class Math, int BATCH, int DEPTH, bool STREAMS>
DEVICE void reduce_vectors(const move &work, uint32_t first, uint64_t offset, uint32_t round_bytes, uint32_t remaining,
                           ulonglong2 (&sums)[DEPTH]) {
  round_vectors<DEPTH> loaded[BATCH] = {};
#pragma unroll
  for (int b = 0; b < BATCH; b++) {
    const move_operand &source = work.ends[index_in_batch(first, b, work.sources)];
    const char *from = source.at + offset;
    const uint64_t policy = cache_policy(source.streamed);
    const auto load = [=](const char *at) { return STREAMS ? load_vector(at, policy) : load_vector(at); };
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if ((b == 0 || first + b < work.sources) && d * round_bytes < remaining)
        loaded[b].at[d] = load(from + d * round_bytes);
  }

#pragma unroll
  for (int b = 0; b < BATCH; b++) {
    const uint32_t source = first + b;
    if (b > 0 && source >= work.sources) break;
    const round_vectors<DEPTH> terms = Math::read(work, work.ends[source], loaded[b]);
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const ulonglong2 term = terms.at[d];
      sums[d].x = source ? Math::combine(work, sums[d].x, term.x) : term.x;
      sums[d].y = source ? Math::combine(work, sums[d].y, term.y) : term.y;
    }
  }
}

/* Stores the thread's sums to every destination. */
template <int BATCH, int DEPTH, bool STREAMS>
DEVICE void store_vector_sums(const move &work, uint64_t offset, uint32_t round_bytes, uint32_t remaining,
                              const ulonglong2 (&sums)[DEPTH]) {
  const move_operand *destinations = work.ends + work.sources;
#pragma unroll 1
  for (uint32_t first = 0; first < work.destinations; first += BATCH) {
#pragma unroll
    for (int b = 0; b < BATCH; b++) {
      const move_operand &destination = destinations[index_in_batch(first, b, work.destinations)];
      char *to = destination.at + offset;
      const auto store_all_by = [&](auto store) {
#pragma unroll
        for (int d = 0; d < DEPTH; d++)
          if (first + b < work.destinations && d * round_bytes < remaining) store(to + d * round_bytes, sums[d]);
      };

      if (STREAMS && destination.streamed)
        store_all_by(store_streamed_vector);
      else
        store_all_by(store_vector);
    }
  }
}

/* Moves the first `bytes` of operands that are all plain and aligned, from `begin` on, a vector at a time. `Math` is a
 * plain_sum or a scaled_sum. It never waits, and so it always returns true. */
template <int THREADS, class Math, int BATCH, int DEPTH, bool STREAMS = false>
DEVICE bool move_vectors(const move &work, uint64_t bytes, uint64_t begin = 0) {
  const uint32_t round_bytes = block_threads<THREADS>() * VECTOR_BYTES;
#pragma unroll 1
  for (uint64_t offset = begin + threadIdx.x * VECTOR_BYTES; offset < bytes; offset += DEPTH * round_bytes) {
    /* The loop's condition already covers the first round, so a constant spares its test. */
    const uint32_t remaining = DEPTH == 1 ? 1 : (uint32_t)min_u64(bytes - offset, DEPTH * round_bytes);

    uint32_t first = 0;
    ulonglong2 sums[DEPTH] = {};
#pragma unroll 1
    do {
      reduce_vectors<Math, BATCH, DEPTH, STREAMS>(work, first, offset, round_bytes, remaining, sums);
      first += BATCH;
    } while (HAS_MANY_BATCHES<THREADS, BATCH> && first < work.sources);

    store_vector_sums<BATCH, DEPTH, STREAMS>(work, offset, round_bytes, remaining, sums);
    if (THREADS == ONE_ROUND) break;
  }
  return true;
}

/* The same for a move of several rounds, by a full block. Such a move waits for its loads most of the time. So where
 * it STREAMS, it goes in stretches that are twice as deep and need no test of the length, while those are whole. */
template <int THREADS, class Math, int BATCH, bool STREAMS>
DEVICE bool move_many_vectors(const move &work, uint64_t bytes, uint64_t begin = 0) {
  constexpr int DEPTH = MAX_LOADS_IN_FLIGHT / BATCH, STRETCH_DEPTH = 2 * DEPTH;
  constexpr uint32_t ROUND_BYTES = THREADS * VECTOR_BYTES, STRETCH_BYTES = STRETCH_DEPTH * ROUND_BYTES;

#pragma unroll 1
  for (; STREAMS && begin + STRETCH_BYTES <= bytes && work.sources <= BATCH; begin += STRETCH_BYTES) {
    const uint64_t offset = begin + threadIdx.x * VECTOR_BYTES;
    ulonglong2 sums[STRETCH_DEPTH] = {};
    reduce_vectors<Math, BATCH, STRETCH_DEPTH, STREAMS>(work, 0, offset, ROUND_BYTES, STRETCH_BYTES, sums);
    store_vector_sums<1, STRETCH_DEPTH, STREAMS>(work, offset, ROUND_BYTES, STRETCH_BYTES, sums);
  }
  return move_vectors<THREADS, Math, BATCH, DEPTH, STREAMS>(work, bytes, begin);
}

/* How much memory so many bytes of data take in an operand. Packets take twice as much, and a shift needs no branch. */
template <class Integer> DEVICE Integer stored_bytes(const move_operand &end, Integer data_bytes) {
  return data_bytes << end.packets;
}

/* The address of the 16 bytes that hold the word at `offset`: its packet, or the aligned vector around a plain word.
 * One instruction can then load from either kind of source, so that no load waits behind a branch. */
DEVICE const char *word_address(const move_operand &source, uint64_t offset) {
  return source.at + (stored_bytes(source, offset) & ~uint64_t(VECTOR_BYTES - 1));
}

/* The thread's word among the 16 bytes at word_address. Two neighbouring threads load the same plain vector. */
DEVICE uint64_t extract_word(const move_operand &source, packet loaded) {
  if (source.packets) return loaded.data();
  return threadIdx.x % 2 ? loaded.high : loaded.low;
}

/* Stores the first `rounds` of the thread's words, which may be none, to one destination. */
template <int DEPTH>
DEVICE void store_words(const move_operand &destination, uint64_t offset, uint32_t round_bytes, uint32_t rounds,
                        const uint64_t *words, uint32_t flag) {
  char *to = destination.at + stored_bytes(destination, offset);

  if (DEPTH == 1) {
    /* For one round, two predicated stores cost less than the branches that && and else would make. */
    if ((rounds > 0) & destination.packets) store_packet(to, packet::of(words[0], flag));
    if ((rounds > 0) & !destination.packets) store_word(to, words[0]);
  } else if (rounds && destination.packets) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (d < rounds) store_packet(to + PACKET_EXPANSION * d * round_bytes, packet::of(words[d], flag));
  } else if (rounds) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      if (d < rounds) store_word(to + d * round_bytes, words[d]);
  }
}

/* Stores the thread's sums to every destination. */
template <int BATCH, int DEPTH>
DEVICE void store_word_sums(const move &work, uint64_t offset, uint32_t round_bytes, uint32_t rounds,
                            const uint64_t (&sums)[DEPTH]) {
  const move_operand *destinations = work.ends + work.sources;
#pragma unroll 1
  for (uint32_t first = 0; first < work.destinations; first += BATCH) {
#pragma unroll
    for (int b = 0; b < BATCH; b++)
      store_words<DEPTH>(destinations[index_in_batch(first, b, work.destinations)], offset, round_bytes,
                         first + b < work.destinations ? rounds : 0, sums, work.flag);
  }
}

/* Loads a batch once. Returns the place in the batch of a source whose packets have not all arrived, or NONE. A round
 * past the last loads the last again. */
template <int BATCH, int DEPTH>
DEVICE uint32_t poll_batch(const move &work, const move_operand *const (&sources)[BATCH],
                           const char *const (&from)[BATCH], uint32_t round_bytes, uint32_t rounds,
                           packet (&loaded)[BATCH][DEPTH]) {
#pragma unroll
  for (int b = 0; b < BATCH; b++)
#pragma unroll
    for (int d = 0; d < DEPTH; d++)
      loaded[b][d] = load_packet(from[b] + (uint64_t)min_u32(d, rounds - 1) * stored_bytes(*sources[b], round_bytes));

  uint32_t late = NONE;
#pragma unroll
  for (int b = 0; b < BATCH; b++)
#pragma unroll
    for (int d = 0; d < DEPTH; d++) late = sources[b]->packets & !loaded[b][d].has(work.flag) ? b : late;
  return late;
}

/* Adds the loaded words of a batch of sources, from `first` on, to the thread's sums. */
template <class Math, int BATCH, int DEPTH>
DEVICE void reduce_words(const move &work, uint32_t first, const move_operand *const (&sources)[BATCH],
                         const packet (&loaded)[BATCH][DEPTH], uint64_t (&sums)[DEPTH]) {
#pragma unroll
  for (int b = 0; b < BATCH; b++) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++) {
      const uint64_t word = Math::read(work, *sources[b], extract_word(*sources[b], loaded[b][d]));
      if (b == 0 || first + b < work.sources) sums[d] = first + b ? Math::combine(work, sums[d], word) : word;
    }
  }
}

/* Moves the first `bytes` of aligned operands, some of which are packets, a word at a time. Returns false if it gave up
 * a wait. */
template <int THREADS, class Math, int BATCH, int DEPTH, class SpinWait>
DEVICE bool move_words(const move &work, uint64_t bytes) {
  const uint32_t round_bytes = block_threads<THREADS>() * PACKET_DATA_BYTES;
#pragma unroll 1
  for (uint64_t offset = threadIdx.x * PACKET_DATA_BYTES; offset < bytes; offset += DEPTH * round_bytes) {
    const uint32_t rounds =
        DEPTH == 1 ? 1 : ((uint32_t)min_u64(bytes - offset, DEPTH * round_bytes) + round_bytes - 1) / round_bytes;

    uint32_t first = 0;
    uint64_t sums[DEPTH] = {};
#pragma unroll 1
    do {
      const move_operand *sources[BATCH];
      const char *from[BATCH];
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        sources[b] = &work.ends[index_in_batch(first, b, work.sources)];
        from[b] = word_address(*sources[b], offset);
      }

      /* The whole batch is loaded again until all of it has arrived, so the waits for several peers overlap. */
      packet loaded[BATCH][DEPTH];
      SpinWait wait;
      for (;;) {
        const uint32_t late = poll_batch(work, sources, from, round_bytes, rounds, loaded);
        if (__builtin_expect(late == NONE, 1)) break;
        if (!wait.keep_waiting(&work.ends[min_u32(first + late, work.sources - 1)].peer)) return false;
      }

      reduce_words<Math>(work, first, sources, loaded, sums);
      first += BATCH;
    } while (HAS_MANY_BATCHES<THREADS, BATCH> && first < work.sources);

#pragma unroll
    for (int d = 0; d < DEPTH; d++) sums[d] = Math::finish(work, sums[d]);

    store_word_sums<BATCH>(work, offset, round_bytes, rounds, sums);
    if (THREADS == ONE_ROUND) break;
  }
  return true;
}
