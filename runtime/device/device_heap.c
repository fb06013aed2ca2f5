#include "runtime/device/device_heap.h"

status device_heap_take(device_heap *heap, size_t size, void **memory) {
  heap_page *last = heap->pages.count ? &heap->pages.at[heap->pages.count - 1] : NULL;
  size = round_up(size, LINE_BYTES);
  if (!last || size > last->size - last->used) {
    TRY(VECTOR_RESERVE(&heap->memory, heap->pages, 1));
    last = &heap->pages.at[heap->pages.count];
    *last = (heap_page){.size = max_u64(size, heap->page_bytes)};
    TRY(heap->device->backend->allocate_raw(heap->device, last->size, (void **)&last->memory));
    heap->pages.count++;
  }
  *memory = last->memory + last->used;
  last->used += size;
  return OK;
}

/* The caller's stream is the one that surely shares no hardware queue with a waiting peer; but a graph would repeat
 * the copy on every replay. */
status device_heap_upload(device_heap *heap, const void *data, size_t size, void *const *stream, const void **copy) {
  device *d = heap->device;
  void *to;
  TRY(device_heap_take(heap, size, &to));
  *copy = to;
  if (!stream || d->backend->is_capturing(d, *stream)) return d->backend->copy_aside(d, to, data, size);
  return d->backend->copy(d, to, data, size, *stream);
}

void device_heap_free(device_heap *heap) {
  VECTOR_EACH (page, heap->pages) heap->device->backend->release(heap->device, page->memory, page->size);
  arena_free(&heap->memory);
}
