#include "runtime/device/cuda/virtual_memory.h"

bool virtual_memory_is_at(const void *address) {
  CUmemGenericAllocationHandle handle;
  if (driver.cuMemRetainAllocationHandle(&handle, (void *)address) != CUDA_SUCCESS) return false;
  driver.cuMemRelease(handle);
  return true;
}

/* Of virtual memory, cuMemGetAddressRange gives one mapping, and not the reservation. Some drivers give one of host
 * memory a start of 0. */
static status find_mapping(CUdeviceptr address, CUdeviceptr *start, CUdeviceptr *end) {
  size_t size;
  if (driver.cuMemGetAddressRange(start, &size, address) != CUDA_SUCCESS || address - *start >= size)
    return FAIL(ERROR_UNAVAILABLE, "no GPU memory is mapped at %p", pointer_of(address));
  *end = *start + size;
  return OK;
}

static status check_exportable(CUdeviceptr address) {
  CUmemGenericAllocationHandle handle;
  CUmemAllocationProp properties = {0};
  TRY(CUDA(cuMemRetainAllocationHandle, &handle, pointer_of(address)));
  status result = CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, handle);
  driver.cuMemRelease(handle);
  TRY(result);

  if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE) return FAIL(ERROR_UNAVAILABLE, "it is not on a GPU");
  if (properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return OK;
  return FAIL(ERROR_UNAVAILABLE, "cuMemCreate has made it without CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
}

status virtual_memory_find(device *base, const void *address, size_t size, allocation *result) {
  *result = (allocation){0};
  CUdeviceptr start, end;
  for (CUdeviceptr at = (CUdeviceptr)address; at < (CUdeviceptr)address + size; at = end) {
    TRY(find_mapping(at, &start, &end));
    TRY(check_exportable(at));
    const uint64_t identity = cuda_allocation_id(base, pointer_of(at));
    if (!identity) return FAIL(ERROR_UNAVAILABLE, "its allocation has no identity");

    if (!result->base) result->base = pointer_of(start);
    result->size = end - (CUdeviceptr)result->base;
    result->identity = scramble(hash_next(result->identity, identity)) | 1; /* never 0 */
  }
  return OK;
}

/* cuCtxSynchronize would spoil a capture that another thread has begun, in any mode. cuMemFree waits too, and does
 * not. */
void virtual_memory_await_kernels(void) {
  CUdeviceptr address;
  if (driver.cuMemAlloc(&address, 1) == CUDA_SUCCESS) driver.cuMemFree(address);
}

/* ---- Access. */

static CUmemLocation location_of(int gpu) { return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu}; }

static bool has_access(int gpu, CUdeviceptr address) {
  const CUmemLocation location = location_of(gpu);
  unsigned long long flags;
  return driver.cuMemGetAccess(&flags, &location, address) == CUDA_SUCCESS &&
         flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

static status give_access(int gpu, CUdeviceptr start, size_t size) {
  const CUmemAccessDesc access = {.location = location_of(gpu), .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return CUDA(cuMemSetAccess, start, size, &access, 1);
}

/* Setting the access may wait for kernels, so that is done only where it is missing. */
static status check_access(uint64_t gpus, const void *address, size_t size, bool gives_missing) {
  CUdeviceptr start, end;
  for (CUdeviceptr at = (CUdeviceptr)address; at < (CUdeviceptr)address + size; at = end) {
    TRY(find_mapping(at, &start, &end));
    for (int gpu = 0; gpu < MAX_SET_GPUS; gpu++) {
      if (!(gpus & gpu_bit(gpu)) || has_access(gpu, at)) continue;
      if (!gives_missing) return FAIL(ERROR_UNAVAILABLE, "GPU %d has no access to it", gpu);
      TRY(give_access(gpu, start, end - start));
    }
  }
  return OK;
}

bool virtual_memory_is_open_to(uint64_t gpus, const void *address, size_t size) {
  return check_access(gpus, address, size, false) == OK;
}

status virtual_memory_open_to(uint64_t gpus, const void *address, size_t size) {
  return check_access(gpus, address, size, true);
}

/* ---- Ranges that weft reserves. */

static CUmemAllocationProp properties_on(const cuda_device *gpu) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                               .location = location_of(gpu->base.index)};
}

status virtual_range_reserve(const cuda_device *gpu, size_t size, virtual_range *range) {
  if (size > INT64_MAX) return FAIL(ERROR_MEMORY, "cannot allocate %zu bytes", size);

  const CUmemAllocationProp properties = properties_on(gpu);
  size_t granularity;
  TRY(CUDA(cuMemGetAllocationGranularity, &granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));

  CUdeviceptr address;
  range->size = round_up(size, granularity);
  TRY(CUDA(cuMemAddressReserve, &address, range->size, granularity, 0, 0));
  range->address = address;
  return OK;
}

/* Maps an allocation after the range's last, and releases its handle whatever the status. */
static status append(virtual_range *range, CUmemGenericAllocationHandle handle, size_t size) {
  status result = size <= range->size - range->mapped_bytes
                      ? CUDA(cuMemMap, range->address + range->mapped_bytes, size, 0, handle, 0)
                      : FAIL(ERROR_UNAVAILABLE, "its owner has put other memory in its place");
  driver.cuMemRelease(handle);
  if (result == OK) range->mapped_bytes += size;
  return result;
}

status virtual_memory_import(const handle_ticket *source, size_t offset, CUmemGenericAllocationHandle *handle,
                             size_t *size) {
  int descriptor;
  TRY(handle_server_fetch(source, offset, &descriptor, size));

  /* The driver takes the descriptor's number in place of a pointer. An open descriptor would keep the memory. */
  status imported = CUDA(cuMemImportFromShareableHandle, handle, pointer_of((CUdeviceptr)descriptor),
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  socket_close(&descriptor);
  return imported;
}

static status import_next(virtual_range *range) {
  CUmemGenericAllocationHandle handle;
  size_t size;
  TRY(virtual_memory_import(&range->source, range->mapped_bytes, &handle, &size));
  return append(range, handle, size);
}

static status fill_from_source(const cuda_device *gpu, virtual_range *range) {
  while (range->mapped_bytes < range->size) TRY(import_next(range));
  return give_access(gpu->base.index, range->address, range->size);
}

/* So the memory is as that of cudaMalloc is once peer access is on. A GPU that refuses is left out, as a call finds. */
static void give_peers_access(const cuda_device *gpu, const virtual_range *range) {
  int count = 0;
  driver.cuDeviceGetCount(&count);
  for (int index = 0; index < count; index++) {
    CUdevice peer;
    int can_access = 0;
    if (index == gpu->base.index || driver.cuDeviceGet(&peer, index) != CUDA_SUCCESS) continue;

    driver.cuDeviceCanAccessPeer(&can_access, peer, gpu->handle);
    if (can_access) (void)give_access(index, range->address, range->size);
  }
}

static status fill_anew(const cuda_device *gpu, virtual_range *range) {
  const CUmemAllocationProp properties = properties_on(gpu);
  CUmemGenericAllocationHandle handle;
  TRY(CUDA(cuMemCreate, &handle, range->size, &properties, 0));
  TRY(append(range, handle, range->size));

  TRY(give_access(gpu->base.index, range->address, range->size));
  give_peers_access(gpu, range);
  return cuda_zero(gpu, pointer_of(range->address), range->size);
}

status virtual_range_fill(const cuda_device *gpu, virtual_range *range) {
  status result = range->is_imported ? fill_from_source(gpu, range) : fill_anew(gpu, range);
  if (result != OK) virtual_range_empty(range);
  return result;
}

/* CUDA promises only that a mapping can be undone as it was made. */
void virtual_range_empty(virtual_range *range) {
  size_t size;
  for (size_t offset = 0; offset < range->mapped_bytes; offset += size) {
    CUdeviceptr start;
    if (driver.cuMemGetAddressRange(&start, &size, range->address + offset) != CUDA_SUCCESS)
      size = range->mapped_bytes - offset;
    driver.cuMemUnmap(range->address + offset, size);
  }
  range->mapped_bytes = 0;
}

void virtual_range_free(virtual_range *range) {
  virtual_range_empty(range);
  driver.cuMemAddressFree(range->address, range->size);
  range->address = 0;
}
