/* Device memory that others reach. Other processes map it by CUDA IPC, or import it if it is virtual memory. A process
 * cannot open its own IPC handles, so its ranks instead find the memory in a list, and count their references to it. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cuda/virtual_memory.h"
#include "support/process.h"

_Static_assert(sizeof(CUipcMemHandle) <= sizeof(((shared_memory *)0)->handle), "the description holds the handle");
_Static_assert(sizeof(handle_ticket) <= sizeof(((shared_memory *)0)->handle), "or the ticket");

/* Shared memory that this process has made, or virtual memory that it has imported. */
typedef struct local_memory {
  struct local_memory *next;
  device *device; /* is kept open, since the memory may outlive the rank that made it */
  void *memory;
  uint64_t serial;     /* the `number` of its description */
  uint32_t users;      /* its maker, and the ranks of this process that have mapped it */
  virtual_range range; /* zeros unless the memory is virtual */
} local_memory;

/* The lock guards the list, each entry's `users`, and the serial number. */
static local_memory *local_memories;
static uint64_t last_serial;
static pthread_mutex_t local_memories_lock = PTHREAD_MUTEX_INITIALIZER;

static status create_local_memory(device *base, local_memory **result) {
  local_memory *entry = calloc(1, sizeof *entry);
  if (!entry) return FAIL(ERROR_MEMORY, "out of memory for an arena");

  status opened = base->backend->open(base->index, 0, &entry->device);
  if (opened != OK) {
    free(entry);
    return opened;
  }
  *result = entry;
  return OK;
}

/* Callers rely on freeing to wait for kernels. */
static void free_range(local_memory *entry) {
  if (cuda_relax(entry->device) != OK) return;

  if (entry->range.mapped_bytes) virtual_memory_await_kernels();
  virtual_range_free(&entry->range);
  cuda_unrelax(OK);
}

static void free_local_memory(local_memory *entry) {
  if (entry->range.address)
    free_range(entry);
  else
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
  local_memory *entry;
  TRY(create_local_memory(base, &entry));

  CUipcMemHandle handle;
  status result = allocate_with_handle(base, size, &entry->memory, &handle);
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

static status reserve_and_fill(local_memory *entry, size_t size) {
  const cuda_device *gpu = cuda_device_of(entry->device);
  TRY(virtual_range_reserve(gpu, size, &entry->range));
  entry->memory = pointer_of(entry->range.address);
  return virtual_range_fill(gpu, &entry->range);
}

/* The range says where its memory is to come from. */
static status add_virtual_memory(device *base, virtual_range range, size_t size, local_memory **result) {
  local_memory *entry;
  TRY(create_local_memory(base, &entry));
  entry->range = range;

  status filled = IN_RELAXED_CAPTURE(base, reserve_and_fill(entry, size));
  if (filled != OK) {
    free_local_memory(entry);
    return filled;
  }
  add_local_memory(entry);
  *result = entry;
  return OK;
}

static status describe_virtual(device *base, const void *address, shared_memory *description) {
  handle_ticket ticket;
  TRY(handle_server_ticket(cuda_device_of(base), address, &ticket));

  *description = (shared_memory){.process = (int64_t)process_identity(), .is_virtual = true};
  memcpy(description->handle, &ticket, sizeof ticket);
  return OK;
}

status cuda_allocate_virtual(device *base, size_t size, void **memory, shared_memory *description) {
  local_memory *entry;
  TRY(add_virtual_memory(base, (virtual_range){0}, size, &entry));

  status result = describe_virtual(base, entry->memory, description);
  if (result != OK) {
    cuda_unmap_shared(base, entry->memory, size);
    return result;
  }
  description->number = (int64_t)entry->serial;
  *memory = entry->memory;
  return OK;
}

static status import_virtual(device *base, const shared_memory *description, size_t size, void **memory) {
  virtual_range range = {.is_imported = true};
  memcpy(&range.source, description->handle, sizeof range.source);

  local_memory *entry;
  TRY(add_virtual_memory(base, range, size, &entry));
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
  if (description->is_virtual) return import_virtual(base, description, size, memory);
  return map_from_other_process(base, description, memory);
}

/* Drops one use of memory that is in the list, and frees it after the last. Returns false for other memory. */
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

/* An IPC handle or a ticket holds no resource, and cannot be withdrawn. */
void cuda_stop_sharing(shared_memory *description) { (void)description; }

/* An IPC handle always stands for a whole allocation. */
static status export_by_ipc(device *base, const void *address, allocation *result) {
  *result = (allocation){.description.process = (int64_t)process_identity()};

  CUdeviceptr start;
  CUipcMemHandle handle;
  TRY(CUDA(cuMemGetAddressRange, &start, &result->size, (CUdeviceptr)address));
  TRY(CUDA(cuIpcGetMemHandle, &handle, start));

  result->base = pointer_of(start);
  result->identity = cuda_allocation_id(base, result->base);
  memcpy(result->description.handle, &handle, sizeof handle);
  return OK;
}

/* Returns NULL unless virtual memory of the list begins there. The entry lasts while the caller uses the memory. */
static local_memory *find_virtual_memory(const void *memory) {
  pthread_mutex_lock(&local_memories_lock);
  local_memory *entry = local_memories;
  while (entry && (entry->memory != memory || !entry->range.address)) entry = entry->next;
  pthread_mutex_unlock(&local_memories_lock);
  return entry;
}

/* The ranks of a process share a range, and each of them empties and refills it. */
static pthread_mutex_t refill_lock = PTHREAD_MUTEX_INITIALIZER;

void cuda_empty_virtual(device *base, void *memory) {
  local_memory *entry = find_virtual_memory(memory);
  if (!entry || cuda_relax(base) != OK) return;

  pthread_mutex_lock(&refill_lock);
  virtual_range_empty(&entry->range);
  pthread_mutex_unlock(&refill_lock);
  cuda_unrelax(OK);
}

status cuda_refill_virtual(device *base, void *memory) {
  (void)base;
  local_memory *entry = find_virtual_memory(memory);
  if (!entry) return OK;

  status result = OK;
  pthread_mutex_lock(&refill_lock);
  if (!entry->range.mapped_bytes)
    result = IN_RELAXED_CAPTURE(entry->device, virtual_range_fill(cuda_device_of(entry->device), &entry->range));
  pthread_mutex_unlock(&refill_lock);
  return result;
}

static status export_allocation(device *base, const void *address, size_t size, allocation *result) {
  status exported = export_by_ipc(base, address, result);
  if (exported == OK || !virtual_memory_is_at(address)) return exported;

  TRY(virtual_memory_find(base, address, size, result));
  result->may_be_remapped = !find_virtual_memory(result->base);
  return describe_virtual(base, result->base, &result->description);
}

status cuda_export_allocation(device *base, const void *address, size_t size, allocation *result) {
  return IN_RELAXED_CAPTURE(base, export_allocation(base, address, size, result));
}

uint64_t cuda_allocation_id(device *base, const void *address) {
  (void)base;
  unsigned long long id;
  CUresult result = driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)address);
  return result == CUDA_SUCCESS ? id + 1 : 0; /* the driver's own id may be 0 */
}

size_t cuda_allocation_rest(device *base, const void *address) {
  CUdeviceptr start;
  size_t size;
  if (IN_CONTEXT(base, CUDA(cuMemGetAddressRange, &start, &size, (CUdeviceptr)address)) != OK) return 0;
  return minus_or_zero(start + size, (CUdeviceptr)address);
}

/* Peer access covers the memory of cudaMalloc, but neither that of pools nor that of the virtual memory functions. The
 * first kind is just what CUDA IPC can share. */
static bool is_covered_by_peer_access(const void *address) {
  uint64_t is_ipc_capable = 0;
  CUresult result = driver.cuPointerGetAttribute(&is_ipc_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                                 (CUdeviceptr)address);
  return result == CUDA_SUCCESS && is_ipc_capable;
}

bool cuda_is_open_to_peers(device *base, const void *address, size_t size) {
  if (is_covered_by_peer_access(address)) return true;
  if (cuda_relax(base) != OK) return false;

  bool is_open =
      virtual_memory_is_at(address) && virtual_memory_is_open_to(cuda_device_of(base)->connected_gpus, address, size);
  cuda_unrelax(OK);
  return is_open;
}

status cuda_open_to_peers(device *base, const void *address, size_t size) {
  const uint64_t gpus = cuda_device_of(base)->connected_gpus;
  if (!gpus || is_covered_by_peer_access(address)) return OK;
  return IN_RELAXED_CAPTURE(base, virtual_memory_is_at(address) ? virtual_memory_open_to(gpus, address, size) : OK);
}

int cuda_export_dmabuf(device *base, void *memory, size_t size) {
  int file;
  status result = IN_CONTEXT(base, CUDA(cuMemGetHandleForAddressRange, &file, (CUdeviceptr)memory, size,
                                        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
  return result == OK ? file : -1;
}
