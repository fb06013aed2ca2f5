/* Plain loops that the compiler vectorises. The build compiles this file once for each ARITHMETIC_PATH. */
#include "kernels/cpu/arithmetic.h"

#include "kernels/cpu/narrow_floats.h"

#if defined(__F16C__) || defined(__AVX512F__)
#include <immintrin.h>
#endif

#ifndef ARITHMETIC_PATH
#define ARITHMETIC_PATH portable
#endif

#ifdef __clang__
#define EACH_ELEMENT for (size_t i = 0; i < count; i++)
#else
#define EACH_ELEMENT _Pragma("GCC ivdep") for (size_t i = 0; i < count; i++)
#endif

/* Sums and products are computed in `Wrapping`, since signed overflow is undefined. */
#define DEFINE_COMBINE(name, Type, Wrapping, is_nan)                                                                   \
  static void combine_##name(uint32_t operation, void *out, const void *left, const void *right, size_t count) {       \
    typedef Type element;                                                                                              \
    element *result = out;                                                                                             \
    const element *a = left, *b = right;                                                                               \
    switch (operation) {                                                                                               \
    case REDUCE_SUM: EACH_ELEMENT result[i] = (element)((Wrapping)a[i] + (Wrapping)b[i]); break;                       \
    case REDUCE_PRODUCT: EACH_ELEMENT result[i] = (element)((Wrapping)a[i] * (Wrapping)b[i]); break;                   \
    case REDUCE_MAX: EACH_ELEMENT result[i] = (b[i] > a[i]) | is_nan(a[i]) ? b[i] : a[i]; break;                       \
    default: EACH_ELEMENT result[i] = (b[i] < a[i]) | is_nan(a[i]) ? b[i] : a[i];                                      \
    }                                                                                                                  \
  }

#define DEFINE_SCALE(name, Type, Wrapping, factor_of)                                                                  \
  static void scale_##name(void *out, const void *source, uint64_t scalar, size_t count) {                             \
    typedef Type element;                                                                                              \
    element *result = out;                                                                                             \
    const element *a = source;                                                                                         \
    Wrapping factor = factor_of(scalar);                                                                               \
    EACH_ELEMENT result[i] = (element)((Wrapping)a[i] * factor);                                                       \
  }

#define NEVER_NAN(x) false

#define DEFINE_INTEGER(name, Type, Wrapping, Wide)                                                                     \
  DEFINE_COMBINE(name, Type, Wrapping, NEVER_NAN)                                                                      \
  DEFINE_SCALE(name, Type, Wrapping, (Wrapping))                                                                       \
  static void divide_##name(void *values, uint32_t divisor, size_t count) {                                            \
    typedef Type element;                                                                                              \
    element *a = values;                                                                                               \
    EACH_ELEMENT a[i] = (element)((Wide)a[i] / (Wide)divisor);                                                         \
  }

DEFINE_INTEGER(i8, int8_t, uint8_t, int32_t)
DEFINE_INTEGER(u8, uint8_t, uint8_t, uint32_t)
DEFINE_INTEGER(i32, int32_t, uint32_t, int32_t)
DEFINE_INTEGER(u32, uint32_t, uint32_t, uint32_t)
DEFINE_INTEGER(i64, int64_t, uint64_t, int64_t)
DEFINE_INTEGER(u64, uint64_t, uint64_t, uint64_t)

static float float_scalar(uint64_t scalar) { return float_of_bits((uint32_t)scalar); }

static double double_scalar(uint64_t scalar) {
  double x;
  memcpy(&x, &scalar, sizeof x);
  return x;
}

DEFINE_COMBINE(f32, float, float, __builtin_isnan)
DEFINE_SCALE(f32, float, float, float_scalar)
DEFINE_COMBINE(f64, double, double, __builtin_isnan)
DEFINE_SCALE(f64, double, double, double_scalar)

static void widen_all_f16(float *out, const uint16_t *in, size_t count) {
  size_t i = 0;
#if defined(__AVX512F__)
  for (; i + 16 <= count; i += 16)
    _mm512_storeu_ps(out + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(in + i))));
#elif defined(__F16C__)
  for (; i + 8 <= count; i += 8) _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
#endif
  for (; i < count; i++) out[i] = widen(FORMAT_F16, in[i]);
}

static void narrow_all_f16(uint16_t *out, const float *in, size_t count) {
  size_t i = 0;
#if defined(__AVX512F__)
  for (; i + 16 <= count; i += 16)
    _mm256_storeu_si256((void *)(out + i), _mm512_cvtps_ph(_mm512_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
  for (; i + 8 <= count; i += 8)
    _mm_storeu_si128((void *)(out + i), _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
#endif
  for (; i < count; i++) out[i] = (uint16_t)narrow(FORMAT_F16, in[i]);
}

#define DEFINE_CONVERSIONS(name, Type, widened, narrowed)                                                              \
  static void widen_all_##name(float *out, const Type in[], size_t count) { EACH_ELEMENT out[i] = widened; }           \
  static void narrow_all_##name(Type out[], const float *in, size_t count) { EACH_ELEMENT out[i] = (Type)(narrowed); }

DEFINE_CONVERSIONS(bf16, uint16_t, widen_bf16(in[i]), narrow_bf16(in[i]))
DEFINE_CONVERSIONS(e4m3, uint8_t, widen(FORMAT_E4M3, in[i]), narrow(FORMAT_E4M3, in[i]))
DEFINE_CONVERSIONS(e5m2, uint8_t, widen(FORMAT_E5M2, in[i]), narrow(FORMAT_E5M2, in[i]))

enum { BATCH = 256 };

/* A float has more than twice the bits of each narrow type, so rounding through it equals rounding once. */
#define DEFINE_NARROW(name, Type)                                                                                      \
  static void combine_##name(uint32_t operation, void *out, const void *left, const void *right, size_t count) {       \
    float a[BATCH], b[BATCH];                                                                                          \
    for (size_t at = 0; at < count; at += BATCH) {                                                                     \
      size_t length = min_u64(BATCH, count - at);                                                                      \
      widen_all_##name(a, (const Type *)left + at, length);                                                            \
      widen_all_##name(b, (const Type *)right + at, length);                                                           \
      combine_f32(operation, a, a, b, length);                                                                         \
      narrow_all_##name((Type *)out + at, a, length);                                                                  \
    }                                                                                                                  \
  }                                                                                                                    \
  static void scale_##name(void *out, const void *source, uint64_t scalar, size_t count) {                             \
    float a[BATCH];                                                                                                    \
    for (size_t at = 0; at < count; at += BATCH) {                                                                     \
      size_t length = min_u64(BATCH, count - at);                                                                      \
      widen_all_##name(a, (const Type *)source + at, length);                                                          \
      scale_f32(a, a, scalar, length);                                                                                 \
      narrow_all_##name((Type *)out + at, a, length);                                                                  \
    }                                                                                                                  \
  }

DEFINE_NARROW(f16, uint16_t)
DEFINE_NARROW(bf16, uint16_t)
DEFINE_NARROW(e4m3, uint8_t)
DEFINE_NARROW(e5m2, uint8_t)

#define INTEGERS(f) f##_i8, f##_u8, f##_i32, f##_u32, f##_i64, f##_u64
#define FLOATS(f) f##_f16, f##_f32, f##_f64, f##_bf16, f##_e4m3, f##_e5m2
#define DEFINE_TABLE(path)                                                                                             \
  const arithmetic arithmetic_##path = {                                                                               \
      #path, {INTEGERS(combine), FLOATS(combine)}, {INTEGERS(scale), FLOATS(scale)}, {INTEGERS(divide)}}
#define DEFINE_TABLE_OF(path) DEFINE_TABLE(path)

DEFINE_TABLE_OF(ARITHMETIC_PATH);
