/* Conversions between float and the 16-bit and 8-bit floating-point types. They round to nearest, ties to even.
 *
 * A `code` is the bits of a narrow number. Each function computes all its cases and then selects one, so that a loop
 * around it has no branch and can be vectorised. */
#ifndef WEFT_KERNELS_CPU_NARROW_FLOATS_H
#define WEFT_KERNELS_CPU_NARROW_FLOATS_H

#include <string.h>

#include "kernels/types.h"

/* The layout of a float. */
enum {
  F32_MANTISSA_BITS = 23,
  F32_BIAS = 127,
  F32_SIGN_BIT = 31,
  F32_MAGNITUDE_MASK = 0x7fffffff,
  F32_INFINITY = 0x7f800000,
  F32_NAN = 0x7fc00000
};

static inline uint32_t bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* The layout of a narrow type. */
typedef struct {
  uint32_t mantissa_bits, bias, sign_bit;
  uint32_t infinity; /* its code, above which are the NaNs. e4m3 has no infinity, and gives its largest number here */
  uint32_t overflow; /* the code for what is too large: infinity for f16, and the largest number for fp8 */
} float_format;

#define FORMAT_F16                                                                                                     \
  ((float_format){.mantissa_bits = 10, .bias = 15, .sign_bit = 15, .infinity = 0x7c00, .overflow = 0x7c00})
#define FORMAT_E4M3 ((float_format){.mantissa_bits = 3, .bias = 7, .sign_bit = 7, .infinity = 0x7e, .overflow = 0x7e})
#define FORMAT_E5M2 ((float_format){.mantissa_bits = 2, .bias = 15, .sign_bit = 7, .infinity = 0x7c, .overflow = 0x7b})

/* The difference between the two biases, in the place of a float's exponent. */
static inline uint32_t bias_difference(float_format format) { return (F32_BIAS - format.bias) << F32_MANTISSA_BITS; }

/* The bits of the float that is 2 to the power `shift`, times the format's smallest normal number. */
static inline uint32_t smallest_normal_bits(float_format format, int shift) {
  return (F32_BIAS + 1 - format.bias + (uint32_t)shift) << F32_MANTISSA_BITS;
}

/* Drops the lowest bits of an integer, rounding to nearest, ties to even. */
static inline uint32_t shift_and_round(uint32_t bits, uint32_t dropped_bits) {
  uint32_t just_under_half = (1U << (dropped_bits - 1)) - 1;
  uint32_t lowest_kept_bit = (bits >> dropped_bits) & 1;
  return (bits + just_under_half + lowest_kept_bit) >> dropped_bits;
}

/* The exact value of a code. */
static inline float widen(float_format format, uint32_t code) {
  uint32_t magnitude = code & ((1U << format.sign_bit) - 1);
  uint32_t sign = (code >> format.sign_bit) << F32_SIGN_BIT;

  /* A normal number only needs its fields moved. A subnormal one counts steps of the format's smallest number. */
  uint32_t normal = (magnitude << (F32_MANTISSA_BITS - format.mantissa_bits)) + bias_difference(format);
  float step = float_of_bits(smallest_normal_bits(format, -(int)format.mantissa_bits));
  uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * step);
  uint32_t bits = magnitude >> format.mantissa_bits ? normal : subnormal;

  /* The code of a true infinity has an empty mantissa. */
  bool has_infinity = !(format.infinity & ((1U << format.mantissa_bits) - 1));
  bits = has_infinity && magnitude == format.infinity ? F32_INFINITY : bits;
  bits = magnitude > format.infinity ? F32_NAN : bits;
  return float_of_bits(sign | bits);
}

/* The code that is nearest to a value. */
static inline uint32_t narrow(float_format format, float value) {
  uint32_t bits = bits_of_float(value);
  uint32_t magnitude = bits & F32_MAGNITUDE_MASK;
  uint32_t dropped_bits = F32_MANTISSA_BITS - format.mantissa_bits;

  uint32_t normal = shift_and_round(magnitude - bias_difference(format), dropped_bits);

  /* The anchor is a power of two whose last place is the format's smallest number. Adding it makes the hardware round a
   * subnormal, and leaves the code in the lowest bits of the sum. */
  uint32_t anchor = smallest_normal_bits(format, (int)dropped_bits);
  uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + float_of_bits(anchor)) - anchor;

  uint32_t code = magnitude < smallest_normal_bits(format, 0) ? subnormal : min_u32(normal, format.overflow);
  uint32_t sign = (bits >> F32_SIGN_BIT) << format.sign_bit;
  uint32_t nan_code = (1U << format.sign_bit) - 1;
  return magnitude > F32_INFINITY ? nan_code : code | sign;
}

/* A bf16 is the upper half of a float. */
enum { BF16_DROPPED_BITS = 16, BF16_NAN = 0x7fff };

static inline float widen_bf16(uint32_t code) { return float_of_bits(code << BF16_DROPPED_BITS); }

static inline uint32_t narrow_bf16(float value) {
  uint32_t bits = bits_of_float(value);
  bool is_nan = (bits & F32_MAGNITUDE_MASK) > F32_INFINITY;
  return is_nan ? BF16_NAN : shift_and_round(bits, BF16_DROPPED_BITS);
}

#endif
