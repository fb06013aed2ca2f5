/* Device memory that others reach. Other processes map it by CUDA IPC. A process cannot open its own IPC handles, so
 * its ranks instead find the memory in a list, and count their references to it. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cuda/cuda_device.h"
#include "support/process.h"

_Static_assert(sizeof(CUipcMemHandle) <= sizeof(((shared_memory *)0)->handle), "the description holds the handle");

/* Shared memory that this process has made. */
typedef struct local_memory {
  struct local_memory *next;
  device *device; /* is kept open, since the memory may outlive the rank that made it */
  void *memory;
  uint64_t serial; /* the `number` of its description */
  uint32_t users;  /* its maker, and the ranks of this process that have mapped it */
} local_memory;

/* The lock guards the list, each entry's `users`, and the serial number. */
static local_memory *local_memories;
static uint64_t last_serial;
static pthread_mutex_t local_memories_lock = PTHREAD_MUTEX_INITIALIZER;

static void free_local_memory(local_memory *entry) {
  cuda_release(entry->device, entry->memory, 0);
  entry->device->backend->close(entry->device);
  free(entry);
}

static status allocate_with_handle(device *base, size_t size, void **memory, CUipcMemHandle *handle) {
  TRY(cuda_allocate(base, size, memory));
  return IN_RELAXED_CAPTURE(base, CUDA(cuIpcGetMemHandle, handle, (CUdeviceptr)*memory));
}

/* Gives the entry its serial number, and its maker as its one user. */
static void add_local_memory(local_memory *entry) {
  pthread_mutex_lock(&local_memories_lock);
  last_serial++;
  entry->serial = last_serial;
  entry->users = 1;
  entry->next = local_memories;
  local_memories = entry;
  pthread_mutex_unlock(&local_memories_lock);
}

status cuda_allocate_shared(device *base, size_t size, void **memory, shared_memory *description) {
  local_memory *entry = calloc(1, sizeof *entry);
  if (!entry) return FAIL(ERROR_MEMORY, "out of memory for an arena");

  status result = base->backend->open(base->index, 0, &entry->device);
  if (result != OK) {
    free(entry);
    return result;
  }

  CUipcMemHandle handle;
  result = allocate_with_handle(base, size, &entry->memory, &handle);
  if (result != OK) {
    free_local_memory(entry);
    return result;
  }
  add_local_memory(entry);

  *description = (shared_memory){.process = (int64_t)process_identity(), .number = (int64_t)entry->serial};
  memcpy(description->handle, &handle, sizeof handle);
  *memory = entry->memory;
  return OK;
}

static status map_from_other_process(device *base, const shared_memory *description, void **memory) {
  CUipcMemHandle handle;
  memcpy(&handle, description->handle, sizeof handle);

  CUdeviceptr address = 0;
  TRY(IN_RELAXED_CAPTURE(base, CUDA(cuIpcOpenMemHandle, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
  *memory = pointer_of(address);
  return OK;
}

static status map_from_this_process(device *base, const shared_memory *description, size_t size, void **memory) {
  pthread_mutex_lock(&local_memories_lock);
  local_memory *entry = local_memories;
  while (entry && entry->serial != (uint64_t)description->number) entry = entry->next;
  if (entry) entry->users++;
  pthread_mutex_unlock(&local_memories_lock);
  if (!entry) return FAIL(ERROR_PEER, "it has been freed");

  *memory = entry->memory;
  status connected = base->backend->enable_peer_access(base, entry->device);
  if (connected != OK) cuda_unmap_shared(base, *memory, size);
  return connected;
}

status cuda_map_shared(device *base, const shared_memory *description, size_t size, void **memory) {
  if (description->process == (int64_t)process_identity())
    return map_from_this_process(base, description, size, memory);
  return map_from_other_process(base, description, memory);
}

/* Drops one use of memory that this process has made, and frees it after the last. Returns false for other memory. */
static bool drop_local_memory(const void *memory) {
  pthread_mutex_lock(&local_memories_lock);
  local_memory **link = &local_memories;
  while (*link && (*link)->memory != memory) link = &(*link)->next;

  local_memory *entry = *link;
  bool is_local = entry != NULL;
  if (is_local) entry->users--;
  bool is_unused = is_local && !entry->users;
  if (is_unused) *link = entry->next;
  pthread_mutex_unlock(&local_memories_lock);

  /* Freeing can wait for kernels, so it is done without the lock. */
  if (is_unused) free_local_memory(entry);
  return is_local;
}

void cuda_unmap_shared(device *base, void *memory, size_t size) {
  (void)size;
  if (drop_local_memory(memory)) return;

  if (cuda_relax(base) != OK) return;
  driver.cuIpcCloseMemHandle((CUdeviceptr)memory);
  cuda_unrelax(OK);
}

/* An IPC handle holds no resource, and cannot be withdrawn. */
void cuda_stop_sharing(shared_memory *description) { (void)description; }

/* An IPC handle always stands for a whole allocation. */
static status export_allocation(const void *address, allocation *result) {
  *result = (allocation){.description.process = (int64_t)process_identity()};

  CUdeviceptr start;
  CUipcMemHandle handle;
  TRY(CUDA(cuMemGetAddressRange, &start, &result->size, (CUdeviceptr)address));
  TRY(CUDA(cuIpcGetMemHandle, &handle, start));

  result->base = pointer_of(start);
  memcpy(result->description.handle, &handle, sizeof handle);
  return OK;
}

status cuda_export_allocation(device *base, const void *address, allocation *result) {
  return IN_RELAXED_CAPTURE(base, export_allocation(address, result));
}

uint64_t cuda_allocation_id(device *base, const void *address) {
  (void)base;
  unsigned long long id;
  CUresult result = driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)address);
  return result == CUDA_SUCCESS ? id + 1 : 0; /* the driver's own id may be 0 */
}

/* Peer access covers the memory of cudaMalloc, but neither that of pools nor that of the virtual memory functions. The
 * first kind is just what CUDA IPC can share. */
bool cuda_is_open_to_peers(const void *address) {
  uint64_t is_ipc_capable = 0;
  CUresult result = driver.cuPointerGetAttribute(&is_ipc_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                                 (CUdeviceptr)address);
  return result == CUDA_SUCCESS && is_ipc_capable;
}

int cuda_export_dmabuf(device *base, void *memory, size_t size) {
  int file;
  status result = IN_CONTEXT(base, CUDA(cuMemGetHandleForAddressRange, &file, (CUdeviceptr)memory, size,
                                        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
  return result == OK ? file : -1;
}
