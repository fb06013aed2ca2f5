/* Parts of rows as floats, for the operators that compute in f32 whatever the type. */
#ifndef WEFT_KERNELS_CPU_FLOAT_ROWS_H
#define WEFT_KERNELS_CPU_FLOAT_ROWS_H

#include <string.h>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/narrow_floats.h"

/* Adding to the negative zero changes no value. */
static inline void load_floats(const arithmetic *math, uint32_t type, float *values, const char *from, size_t count) {
  if (type == TYPE_F32) {
    memcpy(values, from, count * sizeof *values);
    return;
  }
  for (size_t i = 0; i < count; i++) values[i] = -0.0F;
  math->add_to_floats[type](values, from, count);
}

/* Rounds to the type. */
static inline void store_floats(const arithmetic *math, uint32_t type, char *to, float *values, size_t count) {
  if (type == TYPE_F32)
    memcpy(to, values, count * sizeof *values);
  else
    math->round_floats[type](to, values, 1.0F, count);
}

/* The greatest of `largest` and the magnitudes, passing over NaNs. */
static inline float largest_magnitude(float largest, const float *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const float magnitude = float_of_bits(bits_of_float(values[i]) & F32_MAGNITUDE_MASK);
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest;
}

#endif
