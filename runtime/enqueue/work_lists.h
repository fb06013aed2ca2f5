/* Where a GPU finds the work list of a launch.
 *
 * A short list travels in the kernel's parameter. Otherwise eager launches, which follow each other, all use one place
 * in device memory. A captured launch gets a place of its own, which is used again once its graph is gone. */
#ifndef WEFT_RUNTIME_ENQUEUE_WORK_LISTS_H
#define WEFT_RUNTIME_ENQUEUE_WORK_LISTS_H

#include "runtime/enqueue/launch_builder.h"

typedef struct {
  heap_piece place;
  graph_ref *graphs;
} captured_list;

/* A new one is zeroed but for `heap`. */
typedef struct {
  device_heap *heap;
  void *eager;
  size_t eager_bytes;
  VECTOR(captured_list) captured;
} work_lists;

/* Sets the launch's `work_list`, which stays NULL if the list is to go into the parameter. */
status work_lists_place(work_lists *self, launch_builder *builder, void *stream);
/* The device memory goes with the heap. */
void work_lists_close(work_lists *self);

#endif
