/* Two-dimensional arrays in NumPy's .npy format. */
#ifndef WEFT_CLI_HARNESS_NPY_H
#define WEFT_CLI_HARNESS_NPY_H

#include "cli/harness/numbers.h"
#include "support/file.h"

typedef struct {
  char kind; /* NumPy's: i, u, f, or V for raw bytes */
  uint32_t size;
  size_t rows, columns;
  char *data; /* row by row, in this machine's byte order */
} npy_array;

status npy_read(arena *memory, const char *path, npy_array *array);
status npy_parse(arena *memory, const char *path, bytes file, npy_array *array);
status npy_write(const char *path, const npy_array *array);

/* NumPy has no bf16 or fp8, so those are taken from the bits of any elements of their size, if `*type` names one.
 * `*type` is NONE where the user has named none. */
status npy_element_type(const char *path, const npy_array *array, uint32_t *type);

#endif
