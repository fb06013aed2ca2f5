/* Memory between processes, by CUDA IPC. A process cannot open its own handles, so its ranks share by a counted list.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/device/cuda/cuda_device.h"

_Static_assert(sizeof(CUipcMemHandle) <= sizeof(((shared_memory *)0)->handle), "the description holds the handle");

typedef struct own_memory {
  struct own_memory *next;
  device *device; /* a reference, which keeps its context */
  void *memory;
  uint64_t serial;
  uint32_t users;
} own_memory;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static own_memory *own_list;
static uint64_t last_serial;

static void free_own(own_memory *own) {
  const backend *b = own->device->backend;
  b->release(own->device, own->memory, 0);
  b->close(own->device);
  free(own);
}

status cuda_allocate_shared(device *d, size_t size, void **memory, shared_memory *description) {
  own_memory *own = calloc(1, sizeof *own);
  status result = own ? d->backend->open(d->index, 0, &own->device) : FAIL(ERROR_MEMORY, "out of memory for an arena");
  if (result != OK) return free(own), result;
  CUipcMemHandle handle;
  result = d->backend->allocate(d, size, &own->memory);
  if (result == OK) result = BESIDE_CAPTURE(d, CUDA(cuIpcGetMemHandle, &handle, (CUdeviceptr)own->memory));
  if (result != OK) return free_own(own), result;
  pthread_mutex_lock(&lock);
  *own = (own_memory){own_list, own->device, own->memory, ++last_serial, 1};
  own_list = own;
  pthread_mutex_unlock(&lock);
  *description = (shared_memory){.process = getpid(), .number = (int64_t)own->serial};
  memcpy(description->handle, &handle, sizeof handle);
  *memory = own->memory;
  return OK;
}

status cuda_map_shared(device *d, const shared_memory *description, size_t size, void **memory) {
  (void)size;
  if (description->process != getpid()) {
    CUipcMemHandle handle;
    CUdeviceptr address = 0;
    memcpy(&handle, description->handle, sizeof handle);
    TRY(BESIDE_CAPTURE(d, CUDA(cuIpcOpenMemHandle, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
    memcpy(memory, &address, sizeof *memory);
    return OK;
  }
  pthread_mutex_lock(&lock);
  own_memory *own = own_list;
  while (own && own->serial != (uint64_t)description->number) own = own->next;
  if (own) own->users++;
  pthread_mutex_unlock(&lock);
  if (!own) return FAIL(ERROR_PEER, "it has been freed");
  *memory = own->memory;
  status connected = d->backend->connect(d, own->device);
  if (connected != OK) cuda_unmap_shared(d, *memory, size);
  return connected;
}

void cuda_unmap_shared(device *d, void *memory, size_t size) {
  (void)size;
  pthread_mutex_lock(&lock);
  own_memory **link = &own_list;
  while (*link && (*link)->memory != memory) link = &(*link)->next;
  own_memory *own = *link;
  bool last = own && --own->users == 0;
  if (last) *link = own->next;
  pthread_mutex_unlock(&lock);
  if (last) free_own(own);
  if (!own) BESIDE_CAPTURE(d, (driver.cuIpcCloseMemHandle((CUdeviceptr)memory), OK));
}

void cuda_stop_sharing(shared_memory *description) { (void)description; }

static status export_allocation(const void *address, allocation *result) {
  CUdeviceptr base;
  CUipcMemHandle handle;
  *result = (allocation){.description.process = getpid()};
  TRY(CUDA(cuMemGetAddressRange, &base, &result->size, (CUdeviceptr)address));
  TRY(CUDA(cuIpcGetMemHandle, &handle, base));
  memcpy(&result->base, &base, sizeof result->base);
  memcpy(result->description.handle, &handle, sizeof handle);
  return OK;
}

status cuda_describe(device *d, const void *address, allocation *result) {
  return BESIDE_CAPTURE(d, export_allocation(address, result));
}

uint64_t cuda_identify(device *d, const void *address) {
  (void)d;
  unsigned long long id;
  return driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)address) ? 0 : id + 1;
}

/* Peer access covers the memory of cudaMalloc, but neither pools nor the virtual memory functions. */
bool cuda_is_open_to_peers(const void *address) {
  uint64_t is_plain = 0;
  return driver.cuPointerGetAttribute(&is_plain, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                      (CUdeviceptr)address) == CUDA_SUCCESS &&
         is_plain;
}

int cuda_export_dmabuf(device *d, void *memory, size_t size) {
  int file;
  status result = IN_CONTEXT(
      d, CUDA(cuMemGetHandleForAddressRange, &file, (CUdeviceptr)memory, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
  return result == OK ? file : -1;
}

static status register_host_memory(void *memory, size_t size) {
  CUdeviceptr address;
  TRY(CUDA(cuMemHostRegister, memory, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
  TRY(CUDA(cuMemHostGetDevicePointer, &address, memory, 0));
  return address == (CUdeviceptr)memory ? OK : FAIL(ERROR_UNAVAILABLE, "this GPU sees host memory at other addresses");
}

status cuda_pin(device *d, void *memory, size_t size) { return IN_CONTEXT(d, register_host_memory(memory, size)); }

void cuda_unpin(device *d, void *memory) {
  if (cuda_enter(d) != OK) return;
  driver.cuMemHostUnregister(memory);
  cuda_leave(OK);
}
