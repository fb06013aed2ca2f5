/* How a thread runs one lane of a decoded call, on its own words of every chunk. See parameter.h.
 *
 * In a round, the thread does one move on DEPTH words. Most of a round's instructions do not depend on that number, so
 * one word suits a call of one round, and two suit a longer one. */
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

/* Where a round's words lie in each chunk. One that would lie past the end is the first again, since doing that twice
 * costs less than a branch. */
template <int DEPTH> struct lane_round {
  uint32_t offset;           /* of the first */
  uint32_t distances[DEPTH]; /* from that */
};

template <int DEPTH> DEVICE lane_round<DEPTH> round_at(const packet_header &header, uint32_t offset, uint32_t stride) {
  lane_round<DEPTH> round = {.offset = offset};
#pragma unroll
  for (int d = 1; d < DEPTH; d++) round.distances[d] = offset + d * stride < header.chunk_bytes ? d * stride : 0;
  return round;
}

template <int DEPTH> struct round_words { uint64_t at[DEPTH]; };

/* Bytes that do not exist read as zero. */
DEVICE uint64_t load_input(const packet_move &move, uint32_t offset) {
  if (offset + PACKET_DATA_BYTES <= move.input_bytes && (uintptr_t)move.input % PACKET_DATA_BYTES == 0)
    return load_plain_word(move.input + offset);
  return offset < move.input_bytes ? load_bytes(move.input + offset, 0, move.input_bytes - offset) : 0;
}

/* load_input waits for a misaligned word, so several are loaded by a way that lets all loads be under way at once. */
template <int DEPTH> DEVICE round_words<DEPTH> load_inputs(const packet_move &move, lane_round<DEPTH> round) {
  round_words<DEPTH> words;
  if (DEPTH > 1 && round.offset + round.distances[DEPTH - 1] + 2 * BYTES_PER_WORD <= move.input_bytes) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++) words.at[d] = load_straddling_word(move.input + round.offset + round.distances[d]);
    return words;
  }

#pragma unroll
  for (int d = 0; d < DEPTH; d++) words.at[d] = load_input(move, round.offset + round.distances[d]);
  return words;
}

DEVICE void store_output(const packet_move &move, uint32_t offset, uint64_t value) {
  if (offset + PACKET_DATA_BYTES <= move.output_bytes && (uintptr_t)move.output % PACKET_DATA_BYTES == 0)
    store_word(move.output + offset, value);
  else if (offset < move.output_bytes)
    store_bytes(move.output + offset, 0, move.output_bytes - offset, value);
}

/* A lane of many rounds would spend much of its time on the calls that store misaligned words. */
template <int DEPTH>
DEVICE void store_outputs(const packet_move &move, lane_round<DEPTH> round, round_words<DEPTH> words) {
  const bool are_whole = round.offset + round.distances[DEPTH - 1] + PACKET_DATA_BYTES <= move.output_bytes;
  if (DEPTH > 1 && are_whole && (uintptr_t)move.output % PACKET_DATA_BYTES) {
#pragma unroll
    for (int d = 0; d < DEPTH; d++) store_straddling_word(move.output + round.offset + round.distances[d], words.at[d]);
    return;
  }

#pragma unroll
  for (int d = 0; d < DEPTH; d++) store_output(move, round.offset + round.distances[d], words.at[d]);
}

/* Where a thread finds the packets of its present round. */
template <int DEPTH> struct packet_sources {
  uint32_t list;       /* the word of the first source */
  const char *packets; /* of the round's first word, to which a source's offset is added */
  uint32_t flag;
  lane_round<DEPTH> round;
};

/* Returns whether all have arrived. All loads are under way before the first is looked at. */
template <int BATCH, int DEPTH>
DEVICE bool load_batch(const char *const *from, packet_sources<DEPTH> sources, packet (&loaded)[DEPTH][BATCH]) {
#pragma unroll
  for (int d = 0; d < DEPTH; d++)
#pragma unroll
    for (int i = 0; i < BATCH; i++) loaded[d][i] = load_packet(from[i] + PACKET_EXPANSION * sources.round.distances[d]);

  bool have_arrived = true;
#pragma unroll
  for (int d = 0; d < DEPTH; d++)
#pragma unroll
    for (int i = 0; i < BATCH; i++) have_arrived &= loaded[d][i].has(sources.flag);
  return have_arrived;
}

/* The move as a policy of arithmetic takes it. */
DEVICE ::move arithmetic_of(const packet_header &header, const packet_move &move) {
  const uint16_t divisor = move.flags & PACKET_MOVE_DIVIDES ? header.divisor : 0;
  return {.type = header.type, .reduction = header.reduction, .epilogue = {.divisor = divisor}};
}

/* Adds one word of up to BATCH sources, from `first` on, to `sum`. A batch of one or two is always full. */
template <class Math, int BATCH, class Sum>
DEVICE void add_loaded(const packet_header &header, const packet_move &move, uint32_t first,
                       const packet (&loaded)[BATCH], uint64_t input, Sum &sum) {
  constexpr bool IS_FULL = BATCH <= 2;
  const ::move arithmetic = arithmetic_of(header, move);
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
}

/* Waits for such a batch, and adds it to the round's sums. Returns false if a source is very late. A batch that is not
 * full loads the last source again in its spare places, which costs less than a branch. */
template <class Math, int BATCH, int WORDS, int DEPTH, class Sum>
DEVICE bool add_batch(const sized_packet_parameter<WORDS> &call, const packet_move &move, packet_sources<DEPTH> sources,
                      uint32_t first, round_words<DEPTH> inputs, Sum (&sums)[DEPTH]) {
  const char *from[BATCH];
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    const uint32_t place = BATCH <= 2 ? i : min_u32(first + i, move.sources - 1);
    from[i] = sources.packets + packet_source_offset(call.words[sources.list + place]);
  }

  packet loaded[DEPTH][BATCH];
  short_wait wait;
  SPIN_UNTIL(load_batch(from, sources, loaded), &wait, nullptr);

#pragma unroll
  for (int d = 0; d < DEPTH; d++) add_loaded<Math>(call.header, move, first, loaded[d], inputs.at[d], sums[d]);
  return true;
}

/* Adds two or more sources to the round's sums. Returns false if one is very late. */
template <class Math, int WORDS, int DEPTH, class Sum>
DEVICE bool add_sources(const sized_packet_parameter<WORDS> &call, const packet_move &move,
                        packet_sources<DEPTH> sources, round_words<DEPTH> inputs, Sum (&sums)[DEPTH]) {
  /* A sum in floats takes many registers, and so do several words. */
  constexpr int WIDEST = std::is_same_v<Math, sum_in_floats> || DEPTH > 1 ? 4 : word_batch::MAX_WORDS;
  if (move.sources == 2) return add_batch<Math, 2>(call, move, sources, 0, inputs, sums);
  if (WIDEST > 4 && move.sources <= 4) return add_batch<Math, 4>(call, move, sources, 0, inputs, sums);

#pragma unroll 1
  for (uint32_t first = 0; first < move.sources; first += WIDEST)
    if (!add_batch<Math, WIDEST>(call, move, sources, first, inputs, sums)) return false;
  return true;
}

/* Turns `values` from the move's input into its result. Returns false if a source is very late. A single source is only
 * copied, so any inlined sum serves it. */
template <class Math, int WORDS, int DEPTH>
DEVICE bool sum_sources(const sized_packet_parameter<WORDS> &call, const packet_move &move,
                        packet_sources<DEPTH> sources, round_words<DEPTH> &values) {
  const ::move arithmetic = arithmetic_of(call.header, move);
  const move_operand input = {.scaled = (move.flags & PACKET_MOVE_SCALES) != 0, .scalar = call.header.scalar};
#pragma unroll
  for (uint64_t &value : values.at) value = Math::read(arithmetic, input, value);

  if (move.sources == 0) return true;
  if (move.sources == 1) return add_batch<plain_sum<float>, 1>(call, move, sources, 0, values, values.at);

  typename Math::template running_sum<uint64_t> sums[DEPTH] = {};
  if (!add_sources<Math>(call, move, sources, values, sums)) return false;
#pragma unroll
  for (int d = 0; d < DEPTH; d++) values.at[d] = Math::finish(arithmetic, sums[d]);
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

/* Sends the round's results to the move's destinations, which follow its sources. They lie `shift` bytes on. */
template <int WORDS, int DEPTH>
DEVICE void send_packets(const sized_packet_parameter<WORDS> &call, const packet_move &move,
                         packet_sources<DEPTH> sources, uint64_t shift, round_words<DEPTH> results) {
  constexpr int BATCH = DEPTH == 1 ? 4 : 1;
#pragma unroll 1
  for (uint32_t first = 0; first < move.destinations; first += BATCH) {
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      if (first + i >= move.destinations) continue;
      char *to = (char *)call.words[sources.list + move.sources + first + i] + shift;
#pragma unroll
      for (int d = 0; d < DEPTH; d++)
        store_packet(to + PACKET_EXPANSION * sources.round.distances[d], packet::of(results.at[d], sources.flag));
    }
  }
}

/* A thread's first move, and the input that it has loaded for its first round. */
template <int DEPTH> struct packet_lane {
  uint32_t at;
  packet_move move;
  round_words<DEPTH> values;
};

/* This needs no credit, so it can be under way while those are. */
template <int DEPTH, int WORDS>
DEVICE packet_lane<DEPTH> start_packet_lane(const sized_packet_parameter<WORDS> &call, uint32_t lane,
                                            uint32_t first_offset, uint32_t stride) {
  const uint32_t at = call.header.lane_starts[lane];
  const packet_move move = move_at(call, at);
  return {.at = at, .move = move, .values = load_inputs(move, round_at<DEPTH>(call.header, first_offset, stride))};
}

/* Runs each move of the lane at `first_offset`, and then every `stride` bytes. Returns false on giving up.
 *
 * `shared_pass` is in shared memory. Rare paths read it from there again, which frees its registers. */
template <class Math, int WORDS, int DEPTH>
DEVICE bool run_packet_lane(const sized_packet_parameter<WORDS> &call, packet_lane<DEPTH> lane, uint32_t first_offset,
                            uint32_t stride, const uint64_t &shared_pass) {
  const packet_header &header = call.header;
  const uint64_t half = shared_pass % 2 * header.half_bytes;
  const uint32_t flag = pass_flag(header.signature, shared_pass);
  auto [at, move, values] = lane;

  /* Each round ends by loading the next round's input. */
  uint64_t waiting_since = 0;
  lane_round<DEPTH> round = round_at<DEPTH>(header, first_offset, stride);
  while (round.offset < header.chunk_bytes) {
    /* If each address took more than one addition, the compiler would put each store behind a branch of its own. */
    const uint64_t shift = kept_in_register(half + PACKET_EXPANSION * round.offset);
    const packet_sources<DEPTH> sources = {
        .list = at + MOVE_WORDS, .packets = halves_of(header.arena) + shift, .flag = flag, .round = round};

    if (__builtin_expect(!sum_sources<Math>(call, move, sources, values), 0)) {
      /* Words are sent in their order, so a rank that is late is so with the last. */
      const char *last_packets = sources.packets + PACKET_EXPANSION * round.distances[DEPTH - 1];
      const uint32_t late = late_rank(call.words + sources.list, move.sources, last_packets, flag);
      waiting_since = check_packet_wait(&header, shared_pass, move.step, late, waiting_since);
      if (!waiting_since) return false;

      /* The round starts over. Reading the move again spares the registers that would keep it during the check. */
      move = move_at(call, at);
    } else {
      waiting_since = 0;
      send_packets(call, move, sources, shift, values);
      store_outputs(move, round, values);

      uint32_t next_offset = round.offset + DEPTH * stride;
      if (next_offset >= header.chunk_bytes) {
        if (move.flags & PACKET_MOVE_IS_LAST) break;
        at = sources.list + move.sources + move.destinations;
        move = move_at(call, at);
        next_offset = first_offset;
      }
      round = round_at<DEPTH>(header, next_offset, stride);
    }
    values = load_inputs(move, round);
  }
  return true;
}
