/* Small pieces of device memory, cut from larger pages. Freeing device memory waits for running kernels, which may be
 * waiting for this rank, so pages are freed only at the end. Nothing else here waits for a kernel. */
#ifndef WEFT_RUNTIME_DEVICE_DEVICE_HEAP_H
#define WEFT_RUNTIME_DEVICE_DEVICE_HEAP_H

#include "runtime/device/device.h"
#include "support/arena.h"

typedef struct {
  char *memory;
  size_t size, used;
} heap_page;

/* A piece that can be given back. Its size is a power of two, so that a later request can use it again. */
typedef struct {
  void *memory;
  size_t size;
} heap_piece;

/* A new heap is zeroed but for `device` and `page_bytes`. One thread at a time may use it. */
typedef struct {
  device *device;
  size_t page_bytes;
  arena memory; /* on the host; the heap's owner may use it too */
  VECTOR(heap_page) pages;
  VECTOR(heap_piece) spare_pieces;
} device_heap;

/* Takes memory for as long as the heap lives. */
status device_heap_take(device_heap *heap, size_t size, void **memory);

/* Takes a piece, and fills it with `data`. `stream` points to the stream on which it will first be used, or is NULL if
 * that is not known. */
status device_heap_upload(device_heap *heap, const void *data, size_t size, void *const *stream, heap_piece *piece);
/* No kernel, copy or graph may use the piece any more. */
void device_heap_give_back(device_heap *heap, heap_piece piece);

void device_heap_free(device_heap *heap);
/* What it has taken from the device. */
size_t device_heap_bytes(const device_heap *heap);

#endif
