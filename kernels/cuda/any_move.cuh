/* The loops for a move of any arithmetic, alignment and length, by all threads of a block. A long stretch goes in
 * tiles, a short one in pieces, and packets and shadows in words. A kernel has one copy of the loops, out of line. They
 * have no barrier. `Math` and `SpinWait` are as in move_loops.cuh. */
#pragma once

#include "kernels/cuda/move_loops.cuh"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/survey.cuh"

template <int DEPTH>
DEVICE void store_to_destinations(const move &work, uint64_t offset, uint32_t bytes,
                                  const tile_vectors<DEPTH> &result) {
#pragma unroll 1
  for (uint32_t i = 0; i < work.destinations; i++) {
    char *tile = work.ends[work.sources + i].at + offset;
    if (misalignment_of(tile))
      store_misaligned_tile(tile, bytes, result);
    else
      store_aligned_tile(tile, bytes, result);
  }
}

/* One load of a warp: a tile of one source. */
struct tile_load {
  uint64_t offset;
  uint32_t source;
};

/* Moves a range in which all operands are plain and whole.
 *
 * A warp takes its tiles in turn, and the sources of each in order. It starts two of those loads together, and then
 * works them off in a loop that is not unrolled. So that can hold the arithmetic of every type, and one switch serves
 * several vectors. No load stays under way during the arithmetic, since the compiler would wait for it at the
 * switch. */
template <class Math> DEVICE void move_any_tiles(const move &work, uint64_t begin, uint64_t end) {
  constexpr int DEPTH = Math::TILE_DEPTH, LOADS = 2;
  constexpr uint32_t TILE_BYTES = DEPTH * ROW_BYTES;
  const auto bytes_of = [=](tile_load at) { return (uint32_t)min_u64(minus_or_zero(end, at.offset), TILE_BYTES); };
  const auto load_after = [&](tile_load at) {
    if (at.source + 1 < work.sources) return tile_load{.offset = at.offset, .source = at.source + 1};
    return tile_load{.offset = at.offset + blockDim.x / WARP_THREADS * TILE_BYTES, .source = 0};
  };

  tile_load at = {.offset = begin + threadIdx.x / WARP_THREADS * TILE_BYTES, .source = 0};
  typename Math::template running_sum<tile_vectors<DEPTH>> sum = {};
#pragma unroll 1
  while (at.offset < end) {
    const tile_load second = load_after(at);
    const char *tiles[LOADS] = {work.ends[at.source].at + at.offset, work.ends[second.source].at + second.offset};
    loaded_tile<DEPTH> loaded = {}, loaded_second = {};
    load_tile<DEPTH>(tiles[0], bytes_of(at), loaded);
    if (second.offset < end) load_tile<DEPTH>(tiles[1], bytes_of(second), loaded_second);

    tile_vectors<DEPTH> term = realign_tile<DEPTH>(loaded, misalignment_of(tiles[0]));
    const tile_vectors<DEPTH> second_term = realign_tile<DEPTH>(loaded_second, misalignment_of(tiles[1]));
#pragma unroll 1
    for (int done = 0; done < LOADS && at.offset < end; done++) {
      term = Math::read(work, work.ends[at.source], term);
      sum = at.source == 0 ? Math::start(work, term) : Math::combine(work, sum, term);
      if (at.source + 1 == work.sources) store_to_destinations(work, at.offset, bytes_of(at), Math::finish(work, sum));

      term = second_term;
      at = load_after(at);
    }
  }
}

/* Threads take a move's last stretch rotated by a warp, so that a short tail falls to the last warp, which has the
 * least else to do. */
DEVICE uint32_t rotated_thread() {
  return threadIdx.x + WARP_THREADS < blockDim.x ? threadIdx.x + WARP_THREADS : index_in_warp();
}

/* Moves a range that all sources have, a row for each warp at a time. Operands are plain, and may be misaligned.
 * `aligned` is as in a piece_row. */
template <class Math>
static __device__ __noinline__ void move_in_pieces(const move work, uint64_t begin, uint64_t end, uint32_t aligned) {
  constexpr int BATCH = row_batch::MAX_TERMS;
  assume_shared(work.ends);

#pragma unroll 1
  for (uint64_t offset = begin + rotated_thread() / WARP_THREADS * ROW_BYTES; offset < end;
       offset += blockDim.x * VECTOR_BYTES) {
    const piece_row row = {.offset = offset, .bytes = (uint32_t)min_u64(end - offset, ROW_BYTES), .aligned = aligned};
    typename Math::template running_sum<uint4> sum = {};
#pragma unroll 1
    for (uint32_t first = 0; first < work.sources; first += BATCH) {
      row_batch batch = load_row(work.ends + first, work.sources - first, row);
#pragma unroll(IS_OF_ONE_TYPE <Math> ? BATCH : 1)
      for (uint32_t b = 0; b < BATCH; b++) {
        if (first + b == work.sources) break;
        const uint4 term = Math::read(work, work.ends[first + b], batch.terms[0]);
        sum = first + b == 0 ? Math::start(work, term) : Math::combine(work, sum, term);

        /* Registers cannot be indexed, so the other terms move up. */
#pragma unroll
        for (int later = 1; later < BATCH; later++) batch.terms[later - 1] = batch.terms[later];
      }
    }
    store_row(work.ends + work.sources, work.destinations, row, Math::finish(work, sum));
  }
}

/* Starts to read a word of any kind of source. A plain word is dressed as a packet that has arrived. */
DEVICE packet load_any_word(const move &work, const move_operand &source, uint64_t offset) {
  return source.packets ? load_packet(word_address(source, offset))
                        : packet::of(load_ragged(source, offset), work.flag);
}

DEVICE void store_any_word(const move &work, const move_operand &destination, uint64_t offset, uint64_t word) {
  if (destination.packets)
    store_packet(destination.at + PACKET_EXPANSION * offset, packet::of(word, work.flag));
  else
    store_ragged(destination, offset, word);
}

/* Reduces one word of all sources. Returns false if it gave up a wait. */
template <class Math, class SpinWait> DEVICE bool reduce_any_word(const move &work, uint64_t offset, uint64_t &result) {
  constexpr uint32_t BATCH = 4;
  typename Math::template running_sum<uint64_t> sum = {};

#pragma unroll 1
  for (uint32_t first = 0; first < work.sources; first += BATCH) {
    packet loaded[BATCH] = {};
#pragma unroll
    for (uint32_t b = 0; b < BATCH; b++)
      if (first + b < work.sources) loaded[b] = load_any_word(work, work.ends[first + b], offset);

#pragma unroll
    for (uint32_t b = 0; b < BATCH; b++) {
      if (first + b >= work.sources) break;
      const move_operand &source = work.ends[first + b];
      for (SpinWait wait; !loaded[b].has(work.flag); loaded[b] = load_packet(word_address(source, offset)))
        if (!wait.keep_waiting(&source.peer)) return false;

      const uint64_t term = Math::read(work, source, loaded[b].data());
      sum = first + b == 0 ? Math::start(work, term) : Math::combine(work, sum, term);
    }
  }
  result = Math::finish(work, sum);
  return true;
}

/* Moves what lies from `begin` on a word at a time. Operands may be packets, misaligned or short. Returns false if it
 * gave up a wait. */
template <class Math, class SpinWait> DEVICE bool move_any_words(const move &work, uint64_t begin) {
#pragma unroll 1
  for (uint64_t offset = begin + rotated_thread() * PACKET_DATA_BYTES; offset < work.bytes;
       offset += blockDim.x * PACKET_DATA_BYTES) {
    uint64_t result;
    if (!reduce_any_word<Math, SpinWait>(work, offset, result)) return false;

#pragma unroll 1
    for (uint32_t i = 0; i < work.destinations; i++) store_any_word(work, work.ends[work.sources + i], offset, result);
  }
  return true;
}

/* The same out of line. Only copy_anything wants its own copy of the loop. */
template <class Math, class SpinWait>
static __device__ __noinline__ bool move_in_words(const move work, uint64_t begin) {
  return move_any_words<Math, SpinWait>(work, begin);
}

/* Moves a range in which all operands are plain, whole and aligned, by a full block of THREADS. `Math` is a scaled_sum.
 * It always returns true. */
template <int THREADS, class Math> DEVICE bool move_aligned_range(const move &work, uint64_t begin, uint64_t end) {
  if (work.sources == 1) return move_many_vectors<THREADS, Math, 1, true>(work, end, begin);
  if (work.sources == 2) return move_many_vectors<THREADS, Math, 2, true>(work, end, begin);
  if (work.sources <= 4) return move_many_vectors<THREADS, Math, 4, true>(work, end, begin);
  return move_many_vectors<THREADS, Math, 8, true>(work, end, begin);
}

/* The same out of line. */
template <int THREADS, class Math>
static __device__ __noinline__ bool move_in_vectors(const move work, uint64_t begin, uint64_t end) {
  assume_shared(work.ends);
  return move_aligned_range<THREADS, Math>(work, begin, end);
}

template <class Math> static __device__ __noinline__ void move_in_tiles(const move work, uint64_t begin, uint64_t end) {
  assume_shared(work.ends);
  move_any_tiles<Math>(work, begin, end);
}

/* Moves a range in which all operands are plain and whole. An aligned sum of one type needs no tiles. */
template <int THREADS, class Math>
DEVICE void move_long_range(const move &work, uint64_t begin, uint64_t end, bool is_aligned) {
  if constexpr (IS_OF_ONE_TYPE<Math>)
    if (is_aligned && blockDim.x == THREADS) return (void)move_in_vectors<THREADS, Math>(work, begin, end);
  move_in_tiles<Math>(work, begin, end);
}

/* Calls `function` with the policy for a move's arithmetic. A switch on the type takes longer than the arithmetic does,
 * so copies, and the sums and averages of the common types, have policies of their own. */
template <class Function> DEVICE void dispatch_policy(const move &work, bool is_scaled, Function function) {
  if (work.epilogue.rounds_once) return function(sum_in_floats());

  const bool is_copy = work.sources == 1 && !is_scaled && !work.epilogue.divisor;
  const bool is_common_sum = work.reduction == REDUCE_SUM && type_has_inlined_sum(work.type);
  if (!is_copy && !is_common_sum) return function(any_arithmetic());

  /* One source is never added, so any type serves a copy. */
  dispatch_inlined_type(is_copy ? TYPE_F32 : work.type, [&](auto zero) { function(scaled_sum<decltype(zero)>()); });
}

/* Up to so many rounds, pieces are faster than tiles, of which a short move has too few for all warps. */
constexpr uint32_t MAX_ROUNDS_OF_PIECES = 2;

/* Carries out any move from `begin` on, which is a multiple of VECTOR_BYTES. Its operands are described in shared
 * memory. Returns false if it gave up a wait.
 *
 * Tiles and pieces take so many registers that they slow the rest of a kernel a little. So a kernel that expects only
 * short tails here does without them. */
template <int THREADS, class SpinWait, bool USES_TILES>
DEVICE bool move_anything(const move &work, const move_survey &survey, uint64_t begin) {
  const uint64_t most_in_pieces = MAX_ROUNDS_OF_PIECES * blockDim.x * VECTOR_BYTES;
  const bool is_long = USES_TILES && end_of_tiles(survey) > begin + most_in_pieces;
  const uint64_t rest = is_long ? end_of_tiles(survey) : begin;

  const bool needs_words = !USES_TILES || survey.has_packets || survey.has_shadow;
  if (needs_words) {
    const bool has_moved = work.epilogue.rounds_once ? move_in_words<sum_in_floats, SpinWait>(work, rest)
                                                     : move_in_words<any_arithmetic, SpinWait>(work, rest);
    if (!has_moved || !is_long) return has_moved;
  }

  if constexpr (USES_TILES) {
    const bool has_rows = !needs_words && rest + rotated_thread() / WARP_THREADS * ROW_BYTES < survey.source_bytes;
    dispatch_policy(work, survey.is_scaled, [&](auto policy) {
      using Math = decltype(policy);
      if (has_rows) move_in_pieces<Math>(work, rest, survey.source_bytes, survey.address_bits | survey.length_bits);
      if (is_long) move_long_range<THREADS, Math>(work, begin, rest, !survey.address_bits);
    });
  }
  return true;
}

/* Carries out a move of one source to one destination, with no epilogue, in a block of any size. It is inlined, so that
 * a kernel which only copies has none of the arithmetic. Returns false if it gave up a wait. */
template <class SpinWait> DEVICE bool copy_anything(const move &work, bool has_packets) {
  using Math = plain_sum<float>; /* one source is never added */
  const bool is_aligned = !misalignment_of(work.ends[0].at) && !misalignment_of(work.ends[1].at);
  const uint64_t whole_bytes = min_u64(work.bytes, min_u64(work.ends[0].valid, work.ends[1].valid));
  const uint64_t fast_bytes = is_aligned ? whole_bytes / VECTOR_BYTES * VECTOR_BYTES : end_of_tiles(survey_of(work));

  if (fast_bytes < work.bytes && !move_any_words<Math, SpinWait>(work, fast_bytes)) return false;
  if (has_packets) return move_words<ANY_THREADS, Math, 1, 4, SpinWait>(work, fast_bytes);
  if (is_aligned) return move_vectors<ANY_THREADS, Math, 1, MAX_LOADS_IN_FLIGHT>(work, fast_bytes);

  move_any_tiles<Math>(work, 0, fast_bytes);
  return true;
}
