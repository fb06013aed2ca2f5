#include "runtime/device/device_heap.h"

static status add_page(device_heap *heap, size_t size) {
  heap_page page = {.size = max_u64(size, heap->page_bytes)};
  TRY(VECTOR_RESERVE(&heap->memory, heap->pages, 1));
  TRY(heap->device->backend->allocate_uninitialized(heap->device, page.size, (void **)&page.memory));
  return VECTOR_PUSH(&heap->memory, heap->pages, page);
}

static heap_page *last_page(const device_heap *heap) { return &heap->pages.at[heap->pages.count - 1]; }

status device_heap_take(device_heap *heap, size_t size, void **memory) {
  size = round_up(size, LINE_BYTES);
  bool fits = heap->pages.count && size <= last_page(heap)->size - last_page(heap)->used;
  if (!fits) TRY(add_page(heap, size));

  heap_page *page = last_page(heap);
  *memory = page->memory + page->used;
  page->used += size;
  return OK;
}

static status take_piece(device_heap *heap, size_t size, heap_piece *piece) {
  *piece = (heap_piece){.size = LINE_BYTES};
  while (piece->size < size) piece->size *= 2;

  VECTOR_EACH (spare, heap->spare_pieces) {
    if (spare->size != piece->size) continue;
    *piece = *spare;
    VECTOR_REMOVE(heap->spare_pieces, spare);
    return OK;
  }
  return device_heap_take(heap, piece->size, &piece->memory);
}

status device_heap_upload(device_heap *heap, const void *data, size_t size, void *const *stream, heap_piece *piece) {
  device *owner = heap->device;
  TRY(take_piece(heap, size, piece));

  /* The caller's stream is the only one that surely shares no hardware queue with a peer's waiting kernel. But during
   * a capture it would put the copy into the graph, to be repeated on every replay. */
  if (stream && !owner->backend->is_capturing(owner, *stream))
    return owner->backend->copy(owner, piece->memory, data, size, *stream);
  return owner->backend->copy_blocking(owner, piece->memory, data, size);
}

void device_heap_give_back(device_heap *heap, heap_piece piece) {
  /* Without host memory to list it, the piece merely stays unused until the heap is freed. */
  (void)VECTOR_PUSH(&heap->memory, heap->spare_pieces, piece);
}

void device_heap_free(device_heap *heap) {
  VECTOR_EACH (page, heap->pages) heap->device->backend->release(heap->device, page->memory, page->size);
  arena_free(&heap->memory);
}

size_t device_heap_bytes(const device_heap *heap) {
  size_t bytes = 0;
  VECTOR_EACH (page, heap->pages) bytes += page->size;
  return bytes;
}
