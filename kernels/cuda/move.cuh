/* Moves on the GPU, by all threads of a block.
 *
 * A small move takes as long as the instructions that one warp runs for it, at about seven cycles each. So the choice
 * of a loop from move_loops.cuh is made beforehand, by choose_route, and cuda_move only has to jump on the resulting
 * number, the route. The routes for short moves are straight-line code. */
#pragma once

#include "kernels/cuda/any_move.cuh"

/* The arithmetic of a route. Each inlined sum has three values in a row, for batches of 2, 4 and 8 sources.
 * LOOP_SCALED has only the long route over vectors, and serves the averages and premultiplied sums of those types. */
enum { BATCH_WIDTHS = 3 };
enum {
  LOOP_COPY,
  LOOP_ANY,
  LOOP_F32,
  LOOP_F16 = LOOP_F32 + BATCH_WIDTHS,
  LOOP_BF16 = LOOP_F16 + BATCH_WIDTHS,
  LOOP_SCALED = LOOP_BF16 + BATCH_WIDTHS,
};

/* A route is ROUTES_PER_LOOP times one of the above, plus these bits. */
enum {
  ROUTE_PACKETS = 1, /* some operand is packets */
  ROUTE_LONG = 2,    /* the move takes more than one round */
  ROUTES_PER_LOOP = 4,
  SCALED_ROUTE = ROUTES_PER_LOOP * LOOP_SCALED + ROUTE_LONG,
};

/* The loops that a kernel has beyond the usual ones, which take registers from all its other code. */
template <bool WITH_TILES, bool WITH_STREAMING> struct loop_set {
  static constexpr bool USES_TILES = WITH_TILES;  /* see move_anything */
  static constexpr bool STREAMS = WITH_STREAMING; /* see move_loops.cuh */
  static constexpr bool HAS_SCALED_ROUTE = WITH_TILES || WITH_STREAMING;
};

/* The first loop of the inlined sum of a type, or 0 if it has none. */
DEVICE uint32_t first_sum_loop(uint32_t type) {
  if (type == TYPE_F32) return LOOP_F32;
  if (type == TYPE_F16) return LOOP_F16;
  return type == TYPE_BF16 ? LOOP_BF16 : 0;
}

DEVICE uint32_t choose_loop(const move &work) {
  const uint32_t sum_loop = first_sum_loop(work.type);
  if (work.sources == 1) return LOOP_COPY;
  if (!sum_loop || work.reduction != REDUCE_SUM || work.epilogue.rounds_once) return LOOP_ANY;

  /* The narrowest batch that holds all sources, or else the widest. */
  return sum_loop + (work.sources > 2) + (work.sources > 4);
}

DEVICE bool takes_scaled_route(const move &work, bool packets) {
  return work.epilogue.scales && !work.epilogue.rounds_once && type_has_inlined_sum(work.type) && !packets &&
         work.bytes > blockDim.x * VECTOR_BYTES;
}

/* Chooses the route of a move for this block, without reading its ends. `packets` says whether any of them is
 * packets. */
DEVICE uint32_t choose_route(const move &work, bool packets) {
  if (takes_scaled_route(work, packets)) return SCALED_ROUTE;
  const uint32_t loop = choose_loop(work);

  /* With packets, a thread moves a word in each round, which is half a vector. */
  const uint32_t round_bytes = (blockDim.x * VECTOR_BYTES) >> packets;
  return ROUTES_PER_LOOP * loop + (packets ? ROUTE_PACKETS : 0) + (work.bytes > round_bytes ? ROUTE_LONG : 0);
}

/* An end is ordinary if it is aligned, holds all bytes of its move, and is scaled only on the route for that. Routes
 * assume that all ends are. */
DEVICE bool is_ordinary(const move_operand &end, const move &work, bool packets) {
  const bool is_whole = (uintptr_t)end.at % VECTOR_BYTES == 0 && end.valid >= work.bytes;
  return is_whole && (!end.scaled || takes_scaled_route(work, packets));
}

/* The four routes of one loop. A single round is short enough for 32-bit offsets. */
#define ROUTE_CASES(loop, Math, BATCH)                                                                                 \
  case ROUTES_PER_LOOP *(loop): return move_vectors<ONE_ROUND, Math, BATCH, 1>(work, (uint32_t)bytes);                 \
  case ROUTES_PER_LOOP *(loop) + ROUTE_PACKETS:                                                                        \
    return move_words<ONE_ROUND, Math, BATCH, 1, SpinWait>(work, (uint32_t)bytes);                                     \
  case ROUTES_PER_LOOP *(loop) + ROUTE_LONG:                                                                           \
    return move_many_vectors<THREADS, Math, BATCH, Loops::STREAMS>(work, bytes);                                       \
  case ROUTES_PER_LOOP *(loop) + ROUTE_LONG + ROUTE_PACKETS:                                                           \
    return move_words<THREADS, Math, BATCH, MAX_LOADS_IN_FLIGHT / BATCH, SpinWait>(work, bytes);

#define SUM_ROUTE_CASES(loop, Math)                                                                                    \
  ROUTE_CASES(loop, Math, 2) ROUTE_CASES(loop + 1, Math, 4) ROUTE_CASES(loop + 2, Math, 8)

/* A kernel with tiles has these loops out of line already. In any other, a call would cost it registers. */
template <int THREADS, class Loops> DEVICE bool move_scaled(const move &work, uint64_t bytes) {
  return dispatch_inlined_type(work.type, [&](auto zero) {
    using Math = scaled_sum<decltype(zero)>;
    if constexpr (Loops::USES_TILES)
      return move_in_vectors<THREADS, Math>(work, 0, bytes);
    else
      return move_aligned_range<THREADS, Math>(work, 0, bytes);
  });
}

/* Moves the first `bytes`, in which every end is aligned and whole. */
template <int THREADS, class SpinWait, class Loops>
DEVICE bool follow_route(const move &work, uint32_t route, uint64_t bytes) {
  switch (route) {
    ROUTE_CASES(LOOP_COPY, plain_sum<float>, 1) /* one source is never added, so the type does not matter */
    SUM_ROUTE_CASES(LOOP_F32, plain_sum<float>)
    SUM_ROUTE_CASES(LOOP_F16, plain_sum<__half2>)
    SUM_ROUTE_CASES(LOOP_BF16, plain_sum<__nv_bfloat162>)
  case SCALED_ROUTE:
    if constexpr (Loops::HAS_SCALED_ROUTE) return move_scaled<THREADS, Loops>(work, bytes);
    [[fallthrough]];
  default: return move_words<ANY_THREADS, any_arithmetic, 4, 1, SpinWait>(work, bytes);
  }
}

/* Of the arithmetic that is not inlined, only a move with packets that rounds at each step has a route. */
DEVICE bool has_route(const move &work, uint32_t route) {
  return route / ROUTES_PER_LOOP != LOOP_ANY || (route & ROUTE_PACKETS && !work.epilogue.rounds_once);
}

/* In ordinary moves of one whole chunk a thread has the same bytes each time, unless this says otherwise. A kernel
 * without the scaled route takes words in its place. */
template <class Loops> DEVICE bool keeps_bytes_of_thread(uint32_t route) {
  return Loops::HAS_SCALED_ROUTE || route != SCALED_ROUTE;
}

/* What move_irregular_part leaves to a route: the first `bytes` of the move. */
struct routed_part {
  uint64_t bytes;
  uint32_t route;
  bool rest_has_moved; /* false in a thread that gave up a wait, which then has no bytes left */
};

/* Moves what no route can. That cannot deadlock although it goes first: whoever writes its packets waits for nothing in
 * this move. */
template <int THREADS, class SpinWait, bool USES_TILES>
static __device__ __noinline__ routed_part move_irregular_part(const move work, uint32_t route) {
  assume_shared(work.ends);
  const move_survey survey = survey_of(work);
  if (survey.is_scaled && route != SCALED_ROUTE) route = ROUTES_PER_LOOP * LOOP_ANY + route % ROUTES_PER_LOOP;

  const bool can_be_routed = has_route(work, route) && !survey.address_bits;
  const uint64_t bytes = can_be_routed ? survey.whole_bytes / VECTOR_BYTES * VECTOR_BYTES : 0;

  const bool has_moved = bytes == work.bytes || move_anything<THREADS, SpinWait, USES_TILES>(work, survey, bytes);
  return {.bytes = has_moved ? bytes : 0, .route = route, .rest_has_moved = has_moved};
}

/* Carries out a move. All threads of the block call it, with the route from choose_route, and with `ordinary` set if
 * the move has_route and every end is_ordinary. THREADS is the size of a full block, SpinWait is as in
 * move_loops.cuh, and Loops is a loop_set.
 *
 * Returns false in a thread that gave up a wait. That thread has written nothing that depends on the missing data.
 *
 * Every thread goes on to the route, if only with no bytes. An early return would nest the branches so deep that the
 * compiler saves a convergence barrier around each move, which costs about 0.1 us. */
template <int THREADS, class SpinWait, class Loops>
DEVICE bool cuda_move(const move &work, uint32_t route, bool ordinary) {
  routed_part part = {.bytes = work.bytes, .route = route, .rest_has_moved = true};
  if (__builtin_expect(!ordinary, 0)) part = move_irregular_part<THREADS, SpinWait, Loops::USES_TILES>(work, route);

  const bool has_moved = follow_route<THREADS, SpinWait, Loops>(work, part.route, part.bytes);
  return has_moved && part.rest_has_moved;
}
