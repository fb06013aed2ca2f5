#include "cli/harness/numbers.h"

#include <math.h>

const type_facts types[ELEMENT_TYPES] = {
    [WEFT_I8] = {1, true, 0, 0},    [WEFT_U8] = {1, false, 0, 0},   [WEFT_I32] = {4, true, 0, 0},
    [WEFT_U32] = {4, false, 0, 0},  [WEFT_I64] = {8, true, 0, 0},   [WEFT_U64] = {8, false, 0, 0},
    [WEFT_F16] = {2, false, 11, 5}, [WEFT_F32] = {4, false, 24, 8}, [WEFT_F64] = {8, false, 53, 11},
    [WEFT_BF16] = {2, false, 8, 8}, [WEFT_E4M3] = {1, false, 4, 4}, [WEFT_E5M2] = {1, false, 3, 5},
};

uint64_t load_integer(weft_type type, const void *array, size_t index) {
  bool is_signed = types[type].is_signed;
  switch (types[type].size) {
  case 1: return is_signed ? (uint64_t)((const int8_t *)array)[index] : ((const uint8_t *)array)[index];
  case 2: return ((const uint16_t *)array)[index];
  case 4: return is_signed ? (uint64_t)((const int32_t *)array)[index] : ((const uint32_t *)array)[index];
  default: return ((const uint64_t *)array)[index];
  }
}

void store_integer(weft_type type, void *array, size_t index, uint64_t value) {
  switch (types[type].size) {
  case 1: ((uint8_t *)array)[index] = (uint8_t)value; break;
  case 2: ((uint16_t *)array)[index] = (uint16_t)value; break;
  case 4: ((uint32_t *)array)[index] = (uint32_t)value; break;
  default: ((uint64_t *)array)[index] = value;
  }
}

typedef struct {
  int fraction_bits, bias;
  uint32_t sign, largest; /* codes */
} narrow_format;

static narrow_format format_of(weft_type type) {
  const type_facts *t = &types[type];
  narrow_format f = {t->precision - 1, (1 << (t->exponent_bits - 1)) - 1, 1U << (8 * t->size - 1), 0};
  f.largest = type == WEFT_E4M3 ? f.sign - 2 : f.sign - (1U << f.fraction_bits) - 1;
  return f;
}

double load_real(weft_type type, const void *array, size_t index) {
  if (type == WEFT_F32) return ((const float *)array)[index];
  if (type == WEFT_F64) return ((const double *)array)[index];
  narrow_format f = format_of(type);
  uint32_t code = (uint32_t)load_integer(type, array, index), magnitude = code & (f.sign - 1),
           one = 1U << f.fraction_bits;
  int exponent = (int)(magnitude / one);
  double value = ldexp(magnitude % one + (exponent ? one : 0), (exponent ? exponent : 1) - f.bias - f.fraction_bits);
  if (magnitude > f.largest) value = magnitude % one ? NAN : INFINITY;
  return code & f.sign ? -value : value;
}

void store_real(weft_type type, void *array, size_t index, double value) {
  if (type == WEFT_F32) {
    ((float *)array)[index] = (float)value;
    return;
  }
  if (type == WEFT_F64) {
    ((double *)array)[index] = value;
    return;
  }
  narrow_format f = format_of(type);
  double size = fabs(value), code = f.sign - 1;
  if (!isnan(value)) {
    int exponent = isinf(value) || size < ldexp(1, 1 - f.bias) ? 1 - f.bias : ilogb(size);
    code = ldexp(exponent + f.bias - 1, f.fraction_bits) + nearbyint(ldexp(size, f.fraction_bits - exponent));
    code = fmin(code, f.largest + (types[type].size > 1));
  }
  store_integer(type, array, index, (uint32_t)code | (signbit(value) ? f.sign : 0));
}
