/* What the choice of a loop for a move depends on, over all its operands. */
#pragma once

#include "kernels/cuda/warp_tile.cuh"

struct move_survey {
  uint64_t whole_bytes;  /* that all operands have */
  uint64_t source_bytes; /* that all sources have; without a shadow, no data lies beyond */
  uint8_t address_bits;  /* the bits below a vector that are set in any address */
  uint8_t length_bits;   /* likewise, in the length of any operand that is short */
  bool has_packets, has_shadow, is_scaled;
};

/* All threads of a warp call this, and each looks at other operands. An operand lacks at most the padding of a buffer's
 * chunks, so 32 bits count what is missing. */
DEVICE move_survey survey_of(const move &work) {
  enum { LENGTH_SHIFT = 8, PACKETS = 1 << 16, SHADOW = 1 << 17, SCALED = 1 << 18 };
  uint32_t traits = 0, missing = 0, missing_in_source = 0;
#pragma unroll 1
  for (uint32_t i = index_in_warp(); i < work.sources + work.destinations; i += WARP_THREADS) {
    const move_operand &end = work.ends[i];
    const uint32_t lacks = (uint32_t)minus_or_zero(work.bytes, end.valid);
    missing = max_u32(missing, lacks);
    if (i < work.sources) missing_in_source = max_u32(missing_in_source, lacks);

    traits |= misalignment_of(end.at) | -lacks % VECTOR_BYTES << LENGTH_SHIFT;
    traits |= (end.packets ? PACKETS : 0) | (end.shadow ? SHADOW : 0) | (end.scaled ? SCALED : 0);
  }

  traits = bits_of_warp(traits);
  return {.whole_bytes = work.bytes - maximum_of_warp(missing),
          .source_bytes = work.bytes - maximum_of_warp(missing_in_source),
          .address_bits = (uint8_t)traits,
          .length_bits = (uint8_t)(traits >> LENGTH_SHIFT),
          .has_packets = (traits & PACKETS) != 0,
          .has_shadow = (traits & SHADOW) != 0,
          .is_scaled = (traits & SCALED) != 0};
}

/* Tiles go as far as every operand has whole vectors, which packets do not. A misaligned source is read a little
 * further than it is used, and that too must stay within its buffer. */
DEVICE uint64_t end_of_tiles(const move_survey &survey) {
  const uint64_t spare_bytes = survey.address_bits ? VECTOR_BYTES : 0;
  return survey.has_packets ? 0 : minus_or_zero(survey.whole_bytes, spare_bytes) / VECTOR_BYTES * VECTOR_BYTES;
}
