/* Arithmetic on arrays, once for each kind of vector unit. `out` may be an operand, but may not overlap one in part. */
#ifndef WEFT_KERNELS_CPU_ARITHMETIC_H
#define WEFT_KERNELS_CPU_ARITHMETIC_H

#include "kernels/types.h"
#include "support/status.h"

typedef struct {
  const char *name;
  void (*combine[TYPE_COUNT])(uint32_t operation, void *out, const void *a, const void *b, size_t count);
  void (*scale[TYPE_COUNT])(void *out, const void *a, uint64_t scalar, size_t count);
  void (*divide[TYPE_COUNT])(void *values, uint32_t divisor, size_t count); /* integer types only */
} arithmetic;

extern const arithmetic arithmetic_portable, arithmetic_avx2, arithmetic_avx512;

/* Finds a path by name, or the best one for "auto". One that this CPU lacks is ERROR_UNAVAILABLE. */
status arithmetic_choose(const char *name, const arithmetic **path);

#endif
