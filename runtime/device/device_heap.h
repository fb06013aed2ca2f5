/* Small pieces of device memory, which are all freed at once. Taking one never waits for a kernel. */
#ifndef WEFT_RUNTIME_DEVICE_DEVICE_HEAP_H
#define WEFT_RUNTIME_DEVICE_DEVICE_HEAP_H

#include "runtime/device/device.h"
#include "support/arena.h"

typedef struct {
  char *memory;
  size_t size, used;
} heap_page;

typedef struct {
  device *device;
  size_t page_bytes;
  arena memory;
  VECTOR(heap_page) pages;
} device_heap;

status device_heap_take(device_heap *heap, size_t size, void **memory);
/* Takes a piece and fills it. `stream` points to the stream on which it will first be used, or is NULL. */
status device_heap_upload(device_heap *heap, const void *data, size_t size, void *const *stream, const void **copy);
void device_heap_free(device_heap *heap);

#endif
