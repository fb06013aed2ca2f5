/* Conversions between float and the 16-bit and 8-bit floating-point types. They round to nearest, ties to even. */
#ifndef WEFT_KERNELS_CPU_NARROW_FLOATS_H
#define WEFT_KERNELS_CPU_NARROW_FLOATS_H

#include <string.h>

#include "kernels/types.h"

static inline uint32_t bits_of_float(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

static inline float float_of_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

typedef struct {
  uint32_t mantissa_bits, bias, sign_bit;
  uint32_t infinity; /* its code; e4m3 has none, and gives its largest number */
  uint32_t overflow; /* the code for what is too large */
} float_format;

#define FORMAT_F16 ((float_format){10, 15, 15, 0x7c00, 0x7c00})
#define FORMAT_E4M3 ((float_format){3, 7, 7, 0x7e, 0x7e})
#define FORMAT_E5M2 ((float_format){2, 15, 7, 0x7c, 0x7b})

static inline float widen(float_format f, uint32_t code) {
  uint32_t magnitude = code & ((1U << f.sign_bit) - 1), sign = code >> f.sign_bit << 31;
  uint32_t normal = (magnitude << (23 - f.mantissa_bits)) + ((127 - f.bias) << 23);
  uint32_t tiny = bits_of_float((float)(int32_t)magnitude * float_of_bits((128 - f.bias - f.mantissa_bits) << 23));
  uint32_t bits = magnitude >> f.mantissa_bits ? normal : tiny;
  bool has_infinity = !(f.infinity & ((1U << f.mantissa_bits) - 1));
  bits = has_infinity && magnitude == f.infinity ? 0x7f800000 : bits;
  bits = magnitude > f.infinity ? 0x7fc00000 : bits;
  return float_of_bits(sign | bits);
}

static inline uint32_t narrow(float_format f, float x) {
  uint32_t bits = bits_of_float(x), magnitude = bits & 0x7fffffff, dropped = 23 - f.mantissa_bits;
  uint32_t rebased = magnitude - ((127 - f.bias) << 23);
  uint32_t normal = (rebased + (1U << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
  /* Adding a power of two whose last place is the format's least step lets the hardware round a subnormal. */
  uint32_t anchor = (128 - f.bias + dropped) << 23;
  uint32_t tiny = bits_of_float(float_of_bits(magnitude) + float_of_bits(anchor)) - anchor;
  uint32_t code = magnitude < (128 - f.bias) << 23 ? tiny : min_u32(normal, f.overflow);
  return magnitude > 0x7f800000 ? (1U << f.sign_bit) - 1 : code | bits >> 31 << f.sign_bit;
}

static inline float widen_bf16(uint32_t code) { return float_of_bits(code << 16); }

static inline uint32_t narrow_bf16(float x) {
  uint32_t bits = bits_of_float(x);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#endif
