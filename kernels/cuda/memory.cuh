/* Loads and stores of one 8-byte word of ragged data, which is data that is misaligned or that ends inside the word.
 * None of them touches a byte past the end of a user's buffer. */
#pragma once

#include "kernels/cuda/ptx.cuh"

constexpr uint32_t BYTES_PER_WORD = 8, BYTES_PER_HALF_WORD = 4, BITS_PER_BYTE = 8;
constexpr uint32_t ALL_LANES = ~0U; /* of a warp, as a mask */

DEVICE uint32_t index_in_warp() { return threadIdx.x % WARP_THREADS; }

/* Calls `access(piece, start)` for each of the fewest aligned pieces that make up a word at any address. `piece` is a
 * zero of the piece's type, and `start` is its first byte in the word. Each case is spelt out, since constant starts
 * spare most of the instructions. */
template <class Access> DEVICE void for_each_piece(const char *at, Access access) {
  const uint32_t misalignment = (uintptr_t)at % BYTES_PER_HALF_WORD;
  if (misalignment == 0) {
    access(uint32_t(), 0);
    access(uint32_t(), 4);
  } else if (misalignment == 2) {
    access(uint16_t(), 0);
    access(uint32_t(), 2);
    access(uint16_t(), 6);
  } else if (misalignment == 1) {
    access(uint8_t(), 0);
    access(uint16_t(), 1);
    access(uint32_t(), 3);
    access(uint8_t(), 7);
  } else {
    access(uint8_t(), 0);
    access(uint32_t(), 1);
    access(uint16_t(), 5);
    access(uint8_t(), 7);
  }
}

/* Loads the bytes from `begin` to before `end` of a word at any address. Its other bytes read as zero. */
static __device__ __noinline__ uint64_t load_bytes(const char *at, uint32_t begin, uint32_t end) {
  uint64_t word = 0;
  const auto load_piece = [&](auto piece, uint32_t start) {
    word |= (uint64_t)__ldcg((const decltype(piece) *)(at + start)) << (BITS_PER_BYTE * start);
  };

  if (begin == 0 && end >= BYTES_PER_WORD) {
    for_each_piece(at, load_piece);
    return word;
  }

#pragma unroll
  for (uint32_t i = 0; i < BYTES_PER_WORD; i++)
    if (begin <= i && i < end) load_piece(uint8_t(), i);
  return word;
}

/* Loads a word at any address, with no branch, from the two aligned words at and after it. Both must be in a buffer's
 * allocation. The loads are cached, so no other rank may be writing the word. */
DEVICE uint64_t load_straddling_word(const char *at) {
  const uint32_t misalignment = (uintptr_t)at % BYTES_PER_WORD;
  const uint64_t first = load_plain_word(at - misalignment);
  const uint64_t second = load_plain_word(at - misalignment + BYTES_PER_WORD);

  /* The halves move down by a half, and then by bytes. */
  const bool skips_half = misalignment >= BYTES_PER_HALF_WORD;
  const uint32_t low = skips_half ? high_word(first) : low_word(first);
  const uint32_t middle = skips_half ? low_word(second) : high_word(first);
  const uint32_t high = skips_half ? high_word(second) : low_word(second);
  const uint32_t bits = misalignment * BITS_PER_BYTE;
  return pair_key(__funnelshift_r(middle, high, bits), __funnelshift_r(low, middle, bits));
}

/* Stores the piece of a word that begins `start` bytes into it. */
template <class Piece> DEVICE void store_piece(char *at, uint64_t word, uint32_t start) {
  __stcg((Piece *)(at + start), Piece(word >> (BITS_PER_BYTE * start)));
}

/* Stores a whole word at any address. */
DEVICE void store_straddling_word(char *at, uint64_t word) {
  for_each_piece(at, [=](auto piece, uint32_t start) { store_piece<decltype(piece)>(at, word, start); });
}

/* Stores the bytes from `begin` to before `end` of a word at any address. */
static __device__ __noinline__ void store_bytes(char *at, uint32_t begin, uint32_t end, uint64_t word) {
  if (begin == 0 && end >= BYTES_PER_WORD) return store_straddling_word(at, word);

#pragma unroll
  for (uint32_t i = 0; i < BYTES_PER_WORD; i++)
    if (begin <= i && i < end) store_piece<uint8_t>(at, word, i);
}

/* How many bytes of the word at `offset` lie in the end's own buffer. */
DEVICE uint32_t bytes_present(const move_operand &end, uint64_t offset) {
  return (uint32_t)min_u64(minus_or_zero(end.valid, offset), BYTES_PER_WORD);
}

/* Whether a word can be accessed as two aligned 32-bit halves, neither of which crosses the end of the buffer. */
DEVICE bool splits_into_halves(const move_operand &end, uint32_t present) {
  return ((uintptr_t)end.at | present) % BYTES_PER_HALF_WORD == 0;
}

/* Finds the half that begins `start` bytes into a word. It is in the buffer, in the shadow, or nowhere. */
DEVICE uint32_t *half_address(const move_operand &end, uint64_t offset, uint32_t present, uint32_t start) {
  char *in_shadow = end.shadow ? end.shadow + offset + start : nullptr;
  return (uint32_t *)(start < present ? end.at + offset + start : in_shadow);
}

/* Loads the word at `offset` of a plain source. */
DEVICE uint64_t load_ragged(const move_operand &end, uint64_t offset) {
  const uint32_t present = bytes_present(end, offset);

  if (splits_into_halves(end, present)) {
    const uint32_t *halves = (const uint32_t *)(end.at + offset);
    if (present == BYTES_PER_WORD) return pair_key(__ldcg(halves + 1), __ldcg(halves));

    const uint32_t *low = half_address(end, offset, present, 0);
    const uint32_t *high = half_address(end, offset, present, BYTES_PER_HALF_WORD);
    return pair_key(high ? __ldcg(high) : 0, low ? __ldcg(low) : 0);
  }

  const uint64_t from_buffer = present ? load_bytes(end.at + offset, 0, present) : 0;
  const uint64_t from_shadow =
      present < BYTES_PER_WORD && end.shadow ? load_bytes(end.shadow + offset, present, BYTES_PER_WORD) : 0;
  return from_buffer | from_shadow;
}

/* Stores the word at `offset` of a plain destination. */
DEVICE void store_ragged(const move_operand &end, uint64_t offset, uint64_t word) {
  const uint32_t present = bytes_present(end, offset);

  if (splits_into_halves(end, present)) {
    uint32_t *halves = (uint32_t *)(end.at + offset);
    if (present == BYTES_PER_WORD) {
      __stcg(halves, (uint32_t)word);
      __stcg(halves + 1, (uint32_t)(word >> 32));
      return;
    }

    uint32_t *low = half_address(end, offset, present, 0);
    uint32_t *high = half_address(end, offset, present, BYTES_PER_HALF_WORD);
    if (low) __stcg(low, (uint32_t)word);
    if (high) __stcg(high, (uint32_t)(word >> 32));
    return;
  }

  if (present) store_bytes(end.at + offset, 0, present, word);
  if (present < BYTES_PER_WORD && end.shadow) store_bytes(end.shadow + offset, present, BYTES_PER_WORD, word);
}
