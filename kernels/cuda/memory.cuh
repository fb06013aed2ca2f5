/* Access to data that is misaligned or short. */
#pragma once

#include "kernels/cuda/ptx.cuh"

/* Of eight bytes at any address, those from `begin` to before `end`. The others read as zero. */
static __device__ __noinline__ uint64_t load_bytes(const char *at, uint32_t begin, uint32_t end) {
  uint64_t value = 0;
#pragma unroll
  for (uint32_t i = 0; i < 8; i++)
    if (begin <= i && i < end) value |= (uint64_t)__ldcg((const unsigned char *)at + i) << 8 * i;
  return value;
}

static __device__ __noinline__ void store_bytes(char *at, uint32_t begin, uint32_t end, uint64_t value) {
#pragma unroll
  for (uint32_t i = 0; i < 8; i++)
    if (begin <= i && i < end) __stcg((unsigned char *)at + i, (unsigned char)(value >> 8 * i));
}

DEVICE uint32_t bytes_present(const move_end &end, uint64_t offset) {
  return (uint32_t)min_u64(minus_or_zero(end.valid, offset), 8);
}

/* The half of a word that begins `into` bytes on: in the end, in its shadow, or nowhere. */
DEVICE uint32_t *half_at(const move_end &end, uint64_t offset, uint32_t present, uint32_t into) {
  return (uint32_t *)(into < present ? end.at + offset + into : end.shadow ? end.shadow + offset + into : nullptr);
}

DEVICE bool goes_by_halves(const move_end &end, uint32_t present) { return ((uintptr_t)end.at | present) % 4 == 0; }

/* Eight bytes of a move's end that may be misaligned, or run past what exists. */
DEVICE uint64_t load_ragged(const move_end &end, uint64_t offset) {
  const uint32_t present = bytes_present(end, offset);
  if (goes_by_halves(end, present)) {
    const uint32_t *words = (const uint32_t *)(end.at + offset);
    if (present == 8) return pair_key(__ldcg(words + 1), __ldcg(words));
    const uint32_t *low = half_at(end, offset, present, 0), *high = half_at(end, offset, present, 4);
    return pair_key(high ? __ldcg(high) : 0, low ? __ldcg(low) : 0);
  }
  return (present ? load_bytes(end.at + offset, 0, present) : 0) |
         (present < 8 && end.shadow ? load_bytes(end.shadow + offset, present, 8) : 0);
}

DEVICE void store_ragged(const move_end &end, uint64_t offset, uint64_t value) {
  const uint32_t present = bytes_present(end, offset);
  if (goes_by_halves(end, present)) {
    uint32_t *words = (uint32_t *)(end.at + offset);
    if (present == 8) return __stcg(words, (uint32_t)value), __stcg(words + 1, (uint32_t)(value >> 32));
    uint32_t *low = half_at(end, offset, present, 0), *high = half_at(end, offset, present, 4);
    if (low) __stcg(low, (uint32_t)value);
    if (high) __stcg(high, (uint32_t)(value >> 32));
    return;
  }
  if (present) store_bytes(end.at + offset, 0, present, value);
  if (present < 8 && end.shadow) store_bytes(end.shadow + offset, present, 8, value);
}
