/* Elements as the reference sees them, written from the formats' definitions and apart from the interpreters. */
#ifndef WEFT_CLI_HARNESS_NUMBERS_H
#define WEFT_CLI_HARNESS_NUMBERS_H

#include "runtime/base/names.h"
#include "support/common.h"

typedef struct {
  uint32_t size;
  bool is_signed;
  int precision; /* significant bits; 0 for an integer */
  int exponent_bits;
} type_facts;

extern const type_facts types[ELEMENT_TYPES];

/* Signed integers are extended; a store keeps the low bits. */
uint64_t load_integer(weft_type type, const void *array, size_t index);
void store_integer(weft_type type, void *array, size_t index, uint64_t value);

/* A store rounds to nearest, ties to even; the 8-bit types saturate. */
double load_real(weft_type type, const void *array, size_t index);
void store_real(weft_type type, void *array, size_t index, double value);

#endif
