/* A priority queue of indices, least key first, and among equal keys least index. A zeroed one is empty. */
#ifndef WEFT_SUPPORT_HEAP_H
#define WEFT_SUPPORT_HEAP_H

#include "support/arena.h"

typedef struct {
  double key;
  uint32_t index;
} heap_entry;

typedef VECTOR(heap_entry) heap;

status heap_push(arena *memory, heap *h, double key, uint32_t index);
/* The heap must not be empty. */
heap_entry heap_pop(heap *h);

#endif
