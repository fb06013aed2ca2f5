/* Allocating, pinning and copying memory. Whatever must not wait for the caller's streams goes on the device's own
 * stream, `internal_stream`. */
#include <string.h>

#include "runtime/device/cuda/cuda_device.h"

status cuda_allocate_uninitialized(device *base, size_t size, void **memory) {
  CUdeviceptr address = 0;
  status result = IN_RELAXED_CAPTURE(base, CUDA(cuMemAlloc, &address, size));
  *memory = pointer_of(address);
  return result;
}

status cuda_zero(const cuda_device *gpu, void *memory, size_t size) {
  TRY(CUDA(cuMemsetD8Async, (CUdeviceptr)memory, 0, size, gpu->internal_stream));
  return CUDA(cuStreamSynchronize, gpu->internal_stream);
}

status cuda_allocate(device *base, size_t size, void **memory) {
  TRY(cuda_allocate_uninitialized(base, size, memory));
  return IN_RELAXED_CAPTURE(base, cuda_zero(cuda_device_of(base), *memory, size));
}

void cuda_release(device *base, void *memory, size_t size) {
  (void)size;
  if (!memory || cuda_relax(base) != OK) return;
  driver.cuMemFree((CUdeviceptr)memory);
  cuda_unrelax(OK);
}

status cuda_allocate_host(device *base, size_t size, void **memory) {
  TRY(IN_CONTEXT(base, CUDA(cuMemHostAlloc, memory, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)));
  memset(*memory, 0, size);
  return OK;
}

void cuda_release_host(device *base, void *memory, size_t size) {
  (void)size;
  if (!memory || cuda_enter(base) != OK) return;
  driver.cuMemFreeHost(memory);
  cuda_leave(OK);
}

static status register_host_memory(void *memory, size_t size) {
  TRY(CUDA(cuMemHostRegister, memory, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));

  /* The host and the kernels pass each other pointers into this memory. */
  CUdeviceptr address;
  TRY(CUDA(cuMemHostGetDevicePointer, &address, memory, 0));
  if (address != (CUdeviceptr)memory) return FAIL(ERROR_UNAVAILABLE, "this GPU sees host memory at other addresses");
  return OK;
}

status cuda_pin(device *base, void *memory, size_t size) {
  return IN_CONTEXT(base, register_host_memory(memory, size));
}

void cuda_unpin(device *base, void *memory) {
  if (cuda_enter(base) != OK) return;
  driver.cuMemHostUnregister(memory);
  cuda_leave(OK);
}

status cuda_copy(device *base, void *to, const void *from, size_t size, void *stream) {
  if (!size) return OK;
  return ON_STREAM(base, stream, CUDA(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, size, stream));
}

static status copy_and_wait(device *base, void *to, const void *from, size_t size) {
  CUstream internal_stream = cuda_device_of(base)->internal_stream;
  TRY(cuda_copy(base, to, from, size, internal_stream));
  return cuda_stream_synchronize(base, internal_stream);
}

status cuda_copy_blocking(device *base, void *to, const void *from, size_t size) {
  return IN_RELAXED_CAPTURE(base, copy_and_wait(base, to, from, size));
}
