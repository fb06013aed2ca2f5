/* The checks that the fused norm and the exchange with experts share. */
#ifndef WEFT_RUNTIME_INFERENCE_ARGUMENTS_H
#define WEFT_RUNTIME_INFERENCE_ARGUMENTS_H

#include "runtime/base/api.h"

/* With these, every count of rows, choices or tasks fits 32 bits. */
enum { MAX_HIDDEN = 1 << 20, MAX_ROWS = 1 << 30 };

/* An array that a call reads or writes. */
typedef struct {
  const char *name; /* of its field */
  const void *at;
  uint64_t count;
  uint32_t element_bytes;
  bool is_optional, is_written;
  uint32_t may_be; /* a bit for each earlier array of the list that it may be exactly */
} call_array;

status check_rows(weft_type type, size_t hidden);
/* Refuses an array that is missing or misaligned, or that overlaps another while either is written. */
status check_arrays(const call_array *arrays, size_t count);
/* Accepts NULL. `user` begins the message, as in "the fused norm". */
status check_plan_is(const weft_plan *named, weft_collective wanted, const char *user);

#endif
