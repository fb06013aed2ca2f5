/* The CUDA back end: opening GPUs, and the table of its functions.
 *
 * Loading a kernel or freeing memory can wait for running kernels, which may in turn be waiting for this rank. So all
 * of that happens at set-up and teardown, or when the caller frees a buffer or an exchange. */
#include "runtime/device/cuda/backend.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device/cuda/cuda_device.h"
#include "runtime/device/cuda/handle_server.h"
#include "support/settings.h"

enum { MAX_PACKET_SEND_BYTES = 16 << 10 };

/* The default and the limit of CUDA_DEVICE_MAX_CONNECTIONS. */
enum { DEFAULT_HARDWARE_QUEUES = 8, MAX_HARDWARE_QUEUES = 32 };

static const backend cuda_backend;

/* One for each GPU that the process is using. The lock also guards each one's `users`. */
static cuda_device *open_devices;
static pthread_mutex_t open_devices_lock = PTHREAD_MUTEX_INITIALIZER;

/* All streams share this many hardware queues, and a kernel that waits for one behind it in its queue waits for
 * ever. */
static uint32_t hardware_queues(void) {
  const char *text = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  long count = text ? strtol(text, NULL, 10) : 0;
  if (count < 1) return DEFAULT_HARDWARE_QUEUES;
  return (uint32_t)min_u64((uint64_t)count, MAX_HARDWARE_QUEUES);
}

static status read_names(cuda_device *gpu) {
  device *base = &gpu->base;
  TRY(CUDA(cuDeviceGetName, base->name, sizeof base->name, gpu->handle));
  memcpy(base->kind, base->name, sizeof base->kind);

  /* The address is looked up in /sys, which spells it in lower case. */
  TRY(CUDA(cuDeviceGetPCIBusId, base->pci_address, sizeof base->pci_address, gpu->handle));
  for (char *digit = base->pci_address; *digit; digit++) *digit = (char)tolower(*digit);
  return OK;
}

static status read_capabilities(cuda_device *gpu) {
  int multiprocessors, write_ordering;
  CUuuid uuid;
  TRY(CUDA(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->handle));
  TRY(CUDA(cuDeviceGetAttribute, &write_ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, gpu->handle));
  TRY(CUDA(cuDeviceGetUuid, &uuid, gpu->handle));

  device *base = &gpu->base;
  base->needs_flush = write_ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
  base->capacity = (device_capacity){
      .identity = hash_bytes(uuid.bytes, sizeof uuid.bytes) | 1, /* never 0, which stands for the CPU */
      .resident_blocks = (uint32_t)multiprocessors,              /* a block takes all the registers of one */
      .preferred_blocks = PREFERRED_GPU_BLOCKS};
  base->concurrent_ranks = max_u32(1, hardware_queues() / 2); /* the other half is for the program's own streams */
  base->preferred_slice = UINT64_MAX;                         /* as much as fits */
  return OK;
}

/* GPUs have several from sm_90 on. A driver from before CUDA 12.0 does not know the attribute. */
static bool has_sync_domains(CUdevice handle) {
  int domains = 0;
  CUresult result = driver.cuDeviceGetAttribute(&domains, CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT, handle);
  return result == CUDA_SUCCESS && domains > 1;
}

static bool has_attribute(CUdevice handle, CUdevice_attribute attribute) {
  int value = 0;
  return driver.cuDeviceGetAttribute(&value, attribute, handle) == CUDA_SUCCESS && value;
}

static status set_up(cuda_device *gpu) {
  TRY(CUDA(cuDeviceGet, &gpu->handle, gpu->base.index));
  TRY(read_names(gpu));
  TRY(read_capabilities(gpu));
  gpu->base.has_virtual_memory =
      has_attribute(gpu->handle, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
      has_attribute(gpu->handle, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);

  uint64_t wants_remote_domain;
  TRY(setting_number(SETTING_SYNC_DOMAIN, 0, 1, &wants_remote_domain));
  gpu->uses_remote_domain = wants_remote_domain && has_sync_domains(gpu->handle);

  TRY(CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle));
  return IN_CONTEXT(&gpu->base, cuda_load_kernels(gpu));
}

/* Frees the device, however far its set-up got. */
static void tear_down(cuda_device *gpu) {
  handle_server_stop(gpu);
  if (gpu->context) {
    if (cuda_enter(&gpu->base) == OK) {
      cuda_unload_kernels(gpu);
      cuda_leave(OK);
    }
    driver.cuDevicePrimaryCtxRelease(gpu->handle);
  }
  free(gpu);
}

/* Opens a GPU that is not yet in the list, and adds it with no user. The caller holds the lock. */
static status add_device(int index, cuda_device **result) {
  cuda_device *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return FAIL(ERROR_MEMORY, "out of memory for a device");
  gpu->base = (device){.backend = &cuda_backend, .index = index};

  status ready = set_up(gpu);
  if (ready != OK) {
    tear_down(gpu);
    return FAIL(ready, "cannot use GPU %d: %s", index, error_message());
  }

  gpu->next = open_devices;
  open_devices = gpu;
  *result = gpu;
  return OK;
}

/* The caller holds the lock. */
static status add_user(int index, device **result) {
  cuda_device *gpu = open_devices;
  while (gpu && gpu->base.index != index) gpu = gpu->next;
  if (!gpu) TRY(add_device(index, &gpu));

  gpu->users++;
  *result = &gpu->base;
  return OK;
}

static status cuda_open(int index, uint32_t blocks, device **result) {
  (void)blocks;
  pthread_mutex_lock(&open_devices_lock);
  status opened = add_user(index, result);
  pthread_mutex_unlock(&open_devices_lock);
  return opened;
}

static void cuda_close(device *base) {
  cuda_device *gpu = cuda_device_of(base);

  pthread_mutex_lock(&open_devices_lock);
  gpu->users--;
  if (!gpu->users) {
    cuda_device **link = &open_devices;
    while (*link != gpu) link = &(*link)->next;
    *link = gpu->next;
    tear_down(gpu);
  }
  pthread_mutex_unlock(&open_devices_lock);
}

static status cuda_count_devices(int *count) { return CUDA(cuDeviceGetCount, count); }

/* The program, or another communicator, may have enabled it already. */
static status enable_peer_access(const cuda_device *peer) {
  CUresult result = driver.cuCtxEnablePeerAccess(peer->context, 0);
  if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return OK;
  return driver_check(result, "cuCtxEnablePeerAccess");
}

static status cuda_enable_peer_access(device *base, device *peer) {
  if (base == peer) return OK;

  status enabled = IN_CONTEXT(base, enable_peer_access(cuda_device_of(peer)));
  if (enabled == OK) {
    cuda_device_of(peer)->connected_gpus |= gpu_bit(base->index);
    return OK;
  }
  return FAIL(ERROR_UNAVAILABLE, "GPU %d cannot reach the memory of GPU %d: %s", base->index, peer->index,
              error_message());
}

static const backend cuda_backend = {
    .name = "cuda",
    .id = WEFT_BACKEND_CUDA,
    .is_asynchronous = true,
    .packet_bytes = MAX_PACKET_SEND_BYTES,

    .count_devices = cuda_count_devices,
    .current_device = cuda_current_device,
    .current_multiprocessors = cuda_current_multiprocessors,
    .open = cuda_open,
    .close = cuda_close,
    .enable_peer_access = cuda_enable_peer_access,

    .allocate = cuda_allocate,
    .allocate_uninitialized = cuda_allocate_uninitialized,
    .release = cuda_release,
    .allocate_host = cuda_allocate_host,
    .release_host = cuda_release_host,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .copy = cuda_copy,
    .copy_blocking = cuda_copy_blocking,

    .allocate_shared = cuda_allocate_shared,
    .map_shared = cuda_map_shared,
    .unmap_shared = cuda_unmap_shared,
    .stop_sharing = cuda_stop_sharing,
    .export_allocation = cuda_export_allocation,
    .allocation_id = cuda_allocation_id,
    .allocation_rest = cuda_allocation_rest,
    .is_open_to_peers = cuda_is_open_to_peers,
    .open_to_peers = cuda_open_to_peers,
    .export_dmabuf = cuda_export_dmabuf,
    .allocate_virtual = cuda_allocate_virtual,
    .empty_virtual = cuda_empty_virtual,
    .refill_virtual = cuda_refill_virtual,

    .multicast_check = cuda_multicast_check,
    .multicast_create = cuda_multicast_create,
    .multicast_join = cuda_multicast_join,
    .multicast_bind = cuda_multicast_bind,
    .multicast_unbind = cuda_multicast_unbind,
    .multicast_leave = cuda_multicast_leave,

    .launch = cuda_launch,
    .await_launches = cuda_await_launches,
    .launch_jointly = cuda_launch_jointly,
    .prepare_tracing = cuda_prepare_tracing,
    .prepare_one_sided = cuda_prepare_one_sided,
    .launch_one_sided = cuda_launch_one_sided,
    .sweep = cuda_sweep,

    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .stream_synchronize = cuda_stream_synchronize,
    .is_capturing = cuda_is_capturing,

    .make_current = cuda_make_current,
    .stream_call_host = cuda_stream_call_host,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .stream_wait_event = cuda_stream_wait_event,
    .event_synchronize = cuda_event_synchronize,
    .event_is_done = cuda_event_is_done,
    .capture_id = cuda_capture_id,
    .graph_retain = cuda_graph_retain,
    .graph_wait_event = cuda_graph_wait_event,
    .graph_record_event = cuda_graph_record_event,
    .capture_begin = cuda_capture_begin,
    .capture_end = cuda_capture_end,
    .graph_destroy = cuda_graph_destroy,
    .graph_launch = cuda_graph_launch,
    .graph_replay = cuda_graph_replay,
};

const backend *cuda_backend_if_usable(void) {
  if (driver_load() != OK) return NULL;

  int count;
  if (cuda_count_devices(&count) != OK) return NULL;
  return count ? &cuda_backend : FAIL(NULL, "the NVIDIA driver sees no GPU");
}

bool cuda_backend_is_missed(void) { return driver_is_too_old_for_program(); }

bool cuda_backend_has_current_context(void) { return driver_has_current_context(); }
