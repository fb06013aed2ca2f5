/* Arithmetic that host and device code share. */
#ifndef WEFT_SUPPORT_COMMON_H
#define WEFT_SUPPORT_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHARED_INLINE static __host__ __device__ __forceinline__
#else
#define SHARED_INLINE static inline
#endif

/* The 32-bit index that names nothing. */
#define NONE UINT32_MAX

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

SHARED_INLINE uint64_t min_u64(uint64_t a, uint64_t b) { return a < b ? a : b; }
SHARED_INLINE uint64_t max_u64(uint64_t a, uint64_t b) { return a > b ? a : b; }
SHARED_INLINE uint32_t min_u32(uint32_t a, uint32_t b) { return a < b ? a : b; }
SHARED_INLINE uint32_t max_u32(uint32_t a, uint32_t b) { return a > b ? a : b; }
SHARED_INLINE uint64_t divide_up(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }
SHARED_INLINE uint64_t round_up(uint64_t a, uint64_t b) { return divide_up(a, b) * b; }
SHARED_INLINE uint64_t minus_or_zero(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }
SHARED_INLINE int compare_u64(uint64_t a, uint64_t b) { return (a > b) - (a < b); }
SHARED_INLINE uint64_t pair_key(uint32_t high, uint32_t low) { return (uint64_t)high << 32 | low; }

/* A bijection in which each input bit affects each output bit. */
SHARED_INLINE uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

SHARED_INLINE uint64_t hash_next(uint64_t hash, uint64_t value) { return scramble(hash + 0x9e3779b97f4a7c15U) ^ value; }

SHARED_INLINE uint64_t hash_bytes(const char *at, size_t size) {
  uint64_t hash = size;
  for (size_t i = 0; i < size; i++) hash = (hash ^ (unsigned char)at[i]) * 0x100000001b3U;
  return scramble(hash);
}

static inline uint32_t largest_power_of_two(uint32_t at_most) { return 1U << (31 - __builtin_clz(at_most)); }

#endif
