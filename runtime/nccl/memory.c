/* ncclMemAlloc and ncclMemFree. The memory is of a kind that other processes can map, so it can be registered. On a
 * GPU it is virtual memory, as NCCL's is, and clients may ask the driver for its handle. */
#include <stdlib.h>

#include "runtime/base/api.h"
#include "runtime/device/backends/choose.h"
#include "runtime/nccl/layer.h"

/* It belongs to no communicator, so it keeps a device open for itself. */
typedef struct user_buffer {
  struct user_buffer *next;
  device *device;
  void *memory;
  size_t size;
  shared_memory description;
} user_buffer;

static user_buffer *buffers;
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER;

/* Opens the calling thread's device, and allocates the buffer's memory on it. */
static status open_buffer(const backend *chosen, user_buffer *buffer) {
  TRY(chosen->open(calling_thread_device(chosen), 0, &buffer->device));

  device *owner = buffer->device;
  status result = owner->has_virtual_memory
                      ? chosen->allocate_virtual(owner, buffer->size, &buffer->memory, &buffer->description)
                      : chosen->allocate_shared(owner, buffer->size, &buffer->memory, &buffer->description);
  if (result != OK) chosen->close(buffer->device);
  return result;
}

static void close_buffer(user_buffer *buffer) {
  const backend *owner = buffer->device->backend;
  owner->stop_sharing(&buffer->description);
  owner->unmap_shared(buffer->device, buffer->memory, buffer->size);
  owner->close(buffer->device);
}

static status allocate_memory(void **memory, size_t size) {
  REQUIRE(memory);
  *memory = NULL;
  if (!size) return OK;

  const backend *chosen;
  TRY(backend_choose(WEFT_BACKEND_AUTO, &chosen));
  user_buffer *buffer = malloc(sizeof *buffer);
  if (!buffer) return FAIL(ERROR_MEMORY, "out of memory for a buffer");

  *buffer = (user_buffer){.size = size};
  status result = open_buffer(chosen, buffer);
  if (result != OK) {
    free(buffer);
    return result;
  }
  *memory = buffer->memory;

  pthread_mutex_lock(&buffers_lock);
  buffer->next = buffers;
  buffers = buffer;
  pthread_mutex_unlock(&buffers_lock);
  return OK;
}

nccl_result ncclMemAlloc(void **memory, size_t size) { return REPORT_RESULT(allocate_memory(memory, size)); }

/* Takes the buffer that starts at `memory` out of the list. Returns NULL if there is none. */
static user_buffer *unlink_buffer(const void *memory) {
  pthread_mutex_lock(&buffers_lock);
  user_buffer **link = &buffers;
  while (*link && (*link)->memory != memory) link = &(*link)->next;

  user_buffer *found = *link;
  if (found) *link = found->next;
  pthread_mutex_unlock(&buffers_lock);
  return found;
}

static status free_memory(void *memory) {
  if (!memory) return OK;

  user_buffer *buffer = unlink_buffer(memory);
  if (!buffer) return FAIL(ERROR_ARGUMENT, "%p was not given by ncclMemAlloc, or has been freed", memory);

  close_buffer(buffer);
  free(buffer);
  return OK;
}

nccl_result ncclMemFree(void *memory) { return REPORT_RESULT(free_memory(memory)); }
