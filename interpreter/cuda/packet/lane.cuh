/* How a thread runs one lane of a decoded call, on its own 8 bytes of every chunk. See parameter.h. */
#pragma once

#include "interpreter/cuda/packet/parameter.h"
#include "interpreter/cuda/primitives.cuh"
#include "kernels/cuda/arithmetic.cuh"

/* The start of a packet_parameter. */
template <int WORDS> struct sized_packet_parameter {
  packet_header header;
  uint64_t words[WORDS];
};

static __device__ __noinline__ uint64_t check_packet_wait(const packet_header *header, uint64_t pass, uint32_t step,
                                                          uint32_t peer, uint64_t since) {
  const wait_site site = {.arena = header->arena,
                          .arenas = header->arenas,
                          .report = header->report,
                          .timeout_ns = header->timeout_ns,
                          .signature = header->signature,
                          .first_pass = pass,
                          .rank = header->rank,
                          .ranks = header->ranks,
                          .program = header->program,
                          .step = step,
                          .record = own_wait_record()};
  return check_wait_since(site, since, peer);
}

template <int WORDS> DEVICE packet_move move_at(const sized_packet_parameter<WORDS> &call, uint32_t at) {
  const uint64_t words[MOVE_WORDS] = {call.words[at], call.words[at + 1], call.words[at + 2], call.words[at + 3]};
  packet_move move;
  memcpy(&move, words, sizeof move);
  return move;
}

/* Bytes that do not exist read as zero. */
DEVICE uint64_t load_input(const packet_move &move, uint32_t offset) {
  if (offset + PACKET_DATA_BYTES <= move.input_bytes && (uintptr_t)move.input % PACKET_DATA_BYTES == 0)
    return load_plain_word(move.input + offset);
  return offset < move.input_bytes ? load_bytes(move.input + offset, 0, move.input_bytes - offset) : 0;
}

DEVICE void store_output(const packet_move &move, uint32_t offset, uint64_t value) {
  if (offset + PACKET_DATA_BYTES <= move.output_bytes && (uintptr_t)move.output % PACKET_DATA_BYTES == 0)
    store_word(move.output + offset, value);
  else if (offset < move.output_bytes)
    store_bytes(move.output + offset, 0, move.output_bytes - offset, value);
}

/* Where a thread finds the packets of its present move. */
struct packet_sources {
  uint32_t list;       /* the word of the first source */
  const char *packets; /* to which a source's offset is added */
  uint32_t flag;
};

/* Returns whether all have arrived. All loads are under way before the first is looked at. */
template <int BATCH> DEVICE bool load_batch(const char *const *from, uint32_t flag, packet *loaded) {
#pragma unroll
  for (int i = 0; i < BATCH; i++) loaded[i] = load_packet(from[i]);

  bool have_arrived = true;
#pragma unroll
  for (int i = 0; i < BATCH; i++) have_arrived &= loaded[i].has(flag);
  return have_arrived;
}

/* The move as a policy of arithmetic takes it. */
DEVICE ::move arithmetic_of(const packet_header &header, const packet_move &move) {
  const uint16_t divisor = move.flags & PACKET_MOVE_DIVIDES ? header.divisor : 0;
  return {.type = header.type, .reduction = header.reduction, .epilogue = {.divisor = divisor}};
}

/* Adds up to BATCH sources, from `first` on, to `sum`. Returns false if one is very late. A batch of one or two is
 * always full. A larger one loads the last source again in its spare places, which costs less than a branch. */
template <class Math, int BATCH, int WORDS, class Sum>
DEVICE bool add_batch(const sized_packet_parameter<WORDS> &call, const packet_move &move, packet_sources sources,
                      uint32_t first, uint64_t input, Sum &sum) {
  constexpr bool IS_FULL = BATCH <= 2;
  const ::move arithmetic = arithmetic_of(call.header, move);
  const char *from[BATCH];
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    const uint32_t place = IS_FULL ? i : min_u32(first + i, move.sources - 1);
    from[i] = sources.packets + packet_source_offset(call.words[sources.list + place]);
  }

  packet loaded[BATCH];
  short_wait wait;
  SPIN_UNTIL(load_batch<BATCH>(from, sources.flag, loaded), &wait, nullptr);

  const auto term_at = [&](int i) { return BATCH > 1 && first + i == move.input_place ? input : loaded[i].data(); };
  if constexpr (std::is_same_v<Math, any_arithmetic>) {
    word_batch terms = {.count = IS_FULL ? BATCH : min_u32(BATCH, move.sources - first)};
#pragma unroll
    for (int i = 0; i < BATCH; i++) terms.words[i] = term_at(i);

    if (first > 0) terms.words[0] = Math::combine(arithmetic, sum, terms.words[0]);
    sum = combine_batch(arithmetic.type, arithmetic.reduction, terms);
  } else {
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const uint32_t place = first + i;
      const uint64_t term = term_at(i);
      if (place == 0)
        sum = Math::start(arithmetic, term);
      else if (IS_FULL || place < move.sources)
        sum = Math::combine(arithmetic, sum, term);
    }
  }
  return true;
}

/* Adds two or more sources to `sum`. Returns false if one is very late. */
template <class Math, int WORDS, class Sum>
DEVICE bool add_sources(const sized_packet_parameter<WORDS> &call, const packet_move &move, packet_sources sources,
                        uint64_t input, Sum &sum) {
  /* A sum in floats takes many registers. */
  constexpr int WIDEST = std::is_same_v<Math, sum_in_floats> ? 4 : word_batch::MAX_WORDS;
  if (move.sources == 2) return add_batch<Math, 2>(call, move, sources, 0, input, sum);
  if (WIDEST > 4 && move.sources <= 4) return add_batch<Math, 4>(call, move, sources, 0, input, sum);

#pragma unroll 1
  for (uint32_t first = 0; first < move.sources; first += WIDEST)
    if (!add_batch<Math, WIDEST>(call, move, sources, first, input, sum)) return false;
  return true;
}

/* Turns `value` from the move's input into its result. Returns false if a source is very late. A single source is only
 * copied, so any inlined sum serves it. */
template <class Math, int WORDS>
DEVICE bool sum_sources(const sized_packet_parameter<WORDS> &call, const packet_move &move, packet_sources sources,
                        uint64_t &value) {
  const uint64_t input = value;
  if (move.sources == 0) return true;
  if (move.sources == 1) return add_batch<plain_sum<float>, 1>(call, move, sources, 0, input, value);

  typename Math::template running_sum<uint64_t> sum = {};
  if (!add_sources<Math>(call, move, sources, input, sum)) return false;
  value = Math::finish(arithmetic_of(call.header, move), sum);
  return true;
}

/* The writer of the first source that has not arrived, or else of the last. */
static __device__ __noinline__ uint32_t late_rank(const uint64_t *list, uint32_t count, const char *packets,
                                                  uint32_t flag) {
  const uint64_t *source = list;
  for (uint32_t later = count - 1; later > 0; later--) {
    if (!load_packet(packets + packet_source_offset(*source)).has(flag)) break;
    source++;
  }
  return packet_source_writer(*source);
}

/* Sends a packet to the move's destinations, which follow its sources from word `list` on. */
template <int WORDS>
DEVICE void send_packet(const sized_packet_parameter<WORDS> &call, const packet_move &move, uint32_t list,
                        uint64_t half, uint32_t offset, packet sent) {
  constexpr int BATCH = 4;
#pragma unroll 1
  for (uint32_t first = 0; first < move.destinations; first += BATCH) {
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (first + i < move.destinations)
        store_packet((char *)call.words[list + move.sources + first + i] + half + PACKET_EXPANSION * offset, sent);
  }
}

/* A thread's first move, and the input that it has loaded for it. */
struct packet_lane {
  uint32_t at;
  packet_move move;
  uint64_t value;
};

/* This needs no credit, so it can be under way while those are. */
template <int WORDS>
DEVICE packet_lane start_packet_lane(const sized_packet_parameter<WORDS> &call, uint32_t lane, uint32_t first_offset) {
  const uint32_t at = call.header.lane_starts[lane];
  const packet_move move = move_at(call, at);
  return {.at = at, .move = move, .value = load_input(move, first_offset)};
}

/* Runs each move of the lane at `first_offset`, and then every `stride` bytes. Returns false on giving up.
 *
 * `shared_pass` is in shared memory. Rare paths read it from there again, which frees its registers. */
template <class Math, int WORDS>
DEVICE bool run_packet_lane(const sized_packet_parameter<WORDS> &call, packet_lane lane, uint32_t first_offset,
                            uint32_t stride, const uint64_t &shared_pass) {
  const packet_header &header = call.header;
  const uint64_t half = shared_pass % 2 * header.half_bytes;
  const uint32_t flag = pass_flag(header.signature, shared_pass);
  auto [at, move, value] = lane;

  /* Each round does one move at one offset, and ends by loading the next round's input. */
  uint64_t waiting_since = 0;
  uint32_t offset = first_offset;
  while (offset < header.chunk_bytes) {
    const packet_sources sources = {
        .list = at + MOVE_WORDS, .packets = halves_of(header.arena) + half + PACKET_EXPANSION * offset, .flag = flag};
    if (!IS_INLINED<Math> && move.flags & PACKET_MOVE_SCALES) value = scale_input(header.type, value, header.scalar);

    if (__builtin_expect(!sum_sources<Math>(call, move, sources, value), 0)) {
      const uint32_t late = late_rank(call.words + sources.list, move.sources, sources.packets, flag);
      waiting_since = check_packet_wait(&header, shared_pass, move.step, late, waiting_since);
      if (!waiting_since) return false;

      /* The round starts over. Reading the move again spares the registers that would keep it during the check. */
      move = move_at(call, at);
    } else {
      waiting_since = 0;
      send_packet(call, move, sources.list, half, offset, packet::of(value, flag));
      store_output(move, offset, value);

      offset += stride;
      if (offset >= header.chunk_bytes) {
        if (move.flags & PACKET_MOVE_IS_LAST) break;
        at = sources.list + move.sources + move.destinations;
        move = move_at(call, at);
        offset = first_offset;
      }
    }
    value = load_input(move, offset);
  }
  return true;
}
