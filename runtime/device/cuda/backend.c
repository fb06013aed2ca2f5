/* The CUDA back end. It works in each GPU's primary context, which is the one that the CUDA runtime uses.
 * Loading a kernel or freeing memory can wait for running kernels, which may be waiting for this rank; so all of that
 * happens at set-up and tear-down, or when the caller frees a buffer or an exchange. */
#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cuda/cuda_device.h"

enum { BLOCKS_WHEN_ALONE = 32, DEFAULT_CONNECTIONS = 8, MAX_CONNECTIONS = 32 };

static const backend cuda_backend;
static pthread_mutex_t open_devices_lock = PTHREAD_MUTEX_INITIALIZER;
static cuda_device *open_devices;

status cuda_enter(device *d) { return CUDA(cuCtxPushCurrent, ((cuda_device *)d)->context); }

status cuda_leave(status result) {
  CUcontext left;
  driver.cuCtxPopCurrent(&left);
  return result;
}

static _Thread_local CUstreamCaptureMode usual_mode;

status cuda_relax(device *d) {
  TRY(cuda_enter(d));
  usual_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&usual_mode);
  return OK;
}

status cuda_unrelax(status result) {
  driver.cuThreadExchangeStreamCaptureMode(&usual_mode);
  return cuda_leave(result);
}

/* Streams share this many hardware queues, and two waiting kernels in one queue would never meet. */
static uint32_t hardware_queues(void) {
  const char *text = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  long count = text ? strtol(text, NULL, 10) : 0;
  return count < 1 ? DEFAULT_CONNECTIONS : (uint32_t)min_u64((uint64_t)count, MAX_CONNECTIONS);
}

static status set_up(cuda_device *d) {
  int processors, ordering;
  TRY(CUDA(cuDeviceGet, &d->handle, d->base.index));
  TRY(CUDA(cuDeviceGetName, d->base.name, sizeof d->base.name, d->handle));
  memcpy(d->base.kind, d->base.name, sizeof d->base.kind);
  TRY(CUDA(cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, d->handle));
  TRY(CUDA(cuDeviceGetPCIBusId, d->base.pci_address, sizeof d->base.pci_address, d->handle));
  for (char *c = d->base.pci_address; *c; c++) *c = (char)tolower(*c);
  TRY(CUDA(cuDeviceGetAttribute, &ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, d->handle));
  d->base.needs_flush = ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
  CUuuid uuid;
  TRY(CUDA(cuDeviceGetUuid, &uuid, d->handle));
  /* A block takes all the registers of a multiprocessor. */
  d->base.capacity = (device_capacity){hash_bytes(uuid.bytes, sizeof uuid.bytes) | 1, (uint32_t)processors,
                                       .preferred_blocks = BLOCKS_WHEN_ALONE};
  d->base.concurrent_ranks = max_u32(1, hardware_queues() / 2); /* the rest is for the program's other streams */
  d->base.preferred_slice = UINT64_MAX;
  TRY(CUDA(cuDevicePrimaryCtxRetain, &d->context, d->handle));
  return IN_CONTEXT(&d->base, cuda_load_kernels(d));
}

static void tear_down(cuda_device *d) {
  if (d->context && cuda_enter(&d->base) == OK) {
    cuda_unload_kernels(d);
    cuda_leave(OK);
  }
  if (d->context) driver.cuDevicePrimaryCtxRelease(d->handle);
  free(d);
}

static status find_or_open(int index, device **result) {
  cuda_device *d = open_devices;
  while (d && d->base.index != index) d = d->next;
  if (!d) {
    if (!(d = calloc(1, sizeof *d))) return FAIL(ERROR_MEMORY, "out of memory for a device");
    *d = (cuda_device){.base = {.backend = &cuda_backend, .index = index}, .next = open_devices};
    status ready = set_up(d);
    if (ready != OK) {
      tear_down(d);
      return FAIL(ready, "cannot use GPU %d: %s", index, error_message());
    }
    open_devices = d;
  }
  d->users++;
  *result = &d->base;
  return OK;
}

static status cuda_open(int index, uint32_t blocks, device **result) {
  (void)blocks;
  pthread_mutex_lock(&open_devices_lock);
  status opened = find_or_open(index, result);
  pthread_mutex_unlock(&open_devices_lock);
  return opened;
}

static void cuda_close(device *base) {
  cuda_device *d = (cuda_device *)base, **link = &open_devices;
  pthread_mutex_lock(&open_devices_lock);
  if (--d->users == 0) {
    while (*link != d) link = &(*link)->next;
    *link = d->next;
    tear_down(d);
  }
  pthread_mutex_unlock(&open_devices_lock);
}

static status cuda_make_current(device *d) { return CUDA(cuCtxSetCurrent, ((cuda_device *)d)->context); }

static status cuda_count_devices(int *count) { return CUDA(cuDeviceGetCount, count); }

static int cuda_current_device(void) {
  CUdevice current;
  return driver.cuCtxGetDevice(&current) == CUDA_SUCCESS ? current : -1;
}

static status enable_peer(const cuda_device *peer) {
  CUresult result = driver.cuCtxEnablePeerAccess(peer->context, 0);
  return driver_check(result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result,
                      "cuCtxEnablePeerAccess");
}

static status cuda_connect(device *d, device *peer) {
  if (d == peer || IN_CONTEXT(d, enable_peer((cuda_device *)peer)) == OK) return OK;
  return FAIL(ERROR_UNAVAILABLE, "GPU %d cannot reach the memory of GPU %d: %s", d->index, peer->index,
              error_message());
}

static status cuda_allocate_raw(device *d, size_t size, void **memory) {
  CUdeviceptr address = 0;
  status result = BESIDE_CAPTURE(d, CUDA(cuMemAlloc, &address, size));
  memcpy(memory, &address, sizeof *memory);
  return result;
}

static void cuda_release(device *d, void *memory, size_t size) {
  (void)size;
  if (memory) BESIDE_CAPTURE(d, (driver.cuMemFree((CUdeviceptr)memory), OK));
}

static status zero(cuda_device *d, void *memory, size_t size) {
  TRY(CUDA(cuMemsetD8Async, (CUdeviceptr)memory, 0, size, d->aside));
  return CUDA(cuStreamSynchronize, d->aside);
}

static status cuda_allocate(device *d, size_t size, void **memory) {
  TRY(cuda_allocate_raw(d, size, memory));
  return BESIDE_CAPTURE(d, zero((cuda_device *)d, *memory, size));
}

static status cuda_allocate_host(device *d, size_t size, void **memory) {
  TRY(IN_CONTEXT(d, CUDA(cuMemHostAlloc, memory, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)));
  memset(*memory, 0, size);
  return OK;
}

static void cuda_release_host(device *d, void *memory, size_t size) {
  (void)size;
  if (memory) IN_CONTEXT(d, (driver.cuMemFreeHost(memory), OK));
}

static status cuda_copy(device *d, void *to, const void *from, size_t size, void *stream) {
  return size ? IN_CONTEXT(d, CUDA(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, size, stream)) : OK;
}

static status cuda_stream_wait(device *d, void *stream) { return IN_CONTEXT(d, CUDA(cuStreamSynchronize, stream)); }

static status copy_and_wait(device *d, void *to, const void *from, size_t size) {
  TRY(cuda_copy(d, to, from, size, ((cuda_device *)d)->aside));
  return cuda_stream_wait(d, ((cuda_device *)d)->aside);
}

static status cuda_copy_aside(device *d, void *to, const void *from, size_t size) {
  return BESIDE_CAPTURE(d, copy_and_wait(d, to, from, size));
}

static const backend cuda_backend = {
    .name = "cuda",
    .id = WEFT_BACKEND_CUDA,
    .is_asynchronous = true,
    .packet_bytes = 16 << 10,
    .count_devices = cuda_count_devices,
    .open = cuda_open,
    .close = cuda_close,
    .connect = cuda_connect,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .allocate_raw = cuda_allocate_raw,
    .current_device = cuda_current_device,
    .allocate_shared = cuda_allocate_shared,
    .map_shared = cuda_map_shared,
    .unmap_shared = cuda_unmap_shared,
    .stop_sharing = cuda_stop_sharing,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .describe = cuda_describe,
    .identify = cuda_identify,
    .is_open_to_peers = cuda_is_open_to_peers,
    .export_dmabuf = cuda_export_dmabuf,
    .allocate_host = cuda_allocate_host,
    .release_host = cuda_release_host,
    .hold = cuda_hold,
    .sweep = cuda_sweep,
    .make_current = cuda_make_current,
    .copy = cuda_copy,
    .copy_aside = cuda_copy_aside,
    .launch = cuda_launch,
    .launch_jointly = cuda_launch_jointly,
    .timer_offset = cuda_timer_offset,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .stream_wait = cuda_stream_wait,
    .is_capturing = cuda_is_capturing,
    .capture_of = cuda_capture_of,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .event_precede = cuda_event_precede,
    .event_wait = cuda_event_wait,
    .event_is_done = cuda_event_is_done,
    .capture_begin = cuda_capture_begin,
    .capture_end = cuda_capture_end,
    .graph_destroy = cuda_graph_destroy,
    .graph_launch = cuda_graph_launch,
    .graph_replay = cuda_graph_replay,
};

const backend *cuda_backend_if_usable(void) {
  int count;
  if (driver_load() != OK || cuda_count_devices(&count) != OK) return NULL;
  return count ? &cuda_backend : FAIL(NULL, "the NVIDIA driver sees no GPU");
}
