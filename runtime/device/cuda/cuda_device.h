/* What the files of the CUDA back end share. It needs the toolkit, so nothing outside this folder includes it. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_CUDA_DEVICE_H
#define WEFT_RUNTIME_DEVICE_CUDA_CUDA_DEVICE_H

#include <stdatomic.h>
#include <string.h>

#include "interpreter/table.h"
#include "runtime/device/cuda/driver.h"
#include "runtime/device/device.h"

/* A set of GPUs has a bit for each. */
enum { MAX_SET_GPUS = 64 };
static inline uint64_t gpu_bit(int index) { return index < MAX_SET_GPUS ? UINT64_C(1) << index : 0; }

/* All ranks of a process that are on one GPU share this. The last of them to close it frees it. */
typedef struct cuda_device {
  device base;
  CUdevice handle;
  CUcontext context; /* the GPU's primary one */
  CUmodule module, traced_module, one_sided_module;
  bool can_trace;                                         /* the traced module has been loaded whole */
  CUfunction entry_points[MAX_KERNELS][MAX_ENTRY_POINTS]; /* by row of the kernel table */
  CUfunction sweep, read_timer;
  CUfunction one_sided;     /* NULL until its module has been loaded whole */
  uint64_t *timer_word;     /* in host memory, for read_timer to write */
  CUstream internal_stream; /* for work that must not wait for the user's streams, or be captured with them */
  bool starts_early;        /* a kernel waits for the one before it by itself, so their end and start may overlap */
  bool uses_remote_domain;  /* a fence in one memory sync domain does not wait for the accesses of another */

  atomic_uint_fast64_t connected_gpus; /* the set of those that have enabled peer access to it; it publishes nothing */
  struct handle_server *handle_server; /* NULL until it first shares virtual memory */

  uint32_t users;           /* how many times it is open */
  struct cuda_device *next; /* in backend.c's list of open devices */
} cuda_device;

static inline cuda_device *cuda_device_of(device *base) { return (cuda_device *)base; }

/* The driver gives device addresses as integers. */
static inline void *pointer_of(CUdeviceptr address) {
  void *pointer;
  memcpy(&pointer, &address, sizeof pointer);
  return pointer;
}

/* Makes the device's context current. These calls may nest. */
status cuda_enter(device *base);
/* Puts back the context that was current before cuda_enter, and returns `result`. */
status cuda_leave(status result);

/* Evaluates `call`, which gives a status, with the device's context current. */
#define IN_CONTEXT(base, call) (cuda_enter(base) == OK ? cuda_leave(call) : ERROR_SYSTEM)

/* The same for work on a caller's stream. A default stream means that of the current context, so a green context of
 * this GPU stays current for it. Nothing that weft keeps may be made there, since it would end with that context. */
status cuda_enter_stream(device *base, CUstream stream);
#define ON_STREAM(base, stream, call) (cuda_enter_stream(base, stream) == OK ? cuda_leave(call) : ERROR_SYSTEM)

/* Fails if the stream is in a green context that cannot run so many blocks at once. It needs the context that
 * cuda_enter_stream makes current. */
status cuda_check_resident(const cuda_device *gpu, CUstream stream, uint32_t blocks);

/* Like cuda_enter and cuda_leave, but they also relax the thread's capture mode. CUDA otherwise forbids calls such as
 * cuMemAlloc while any stream captures. These do not nest. */
status cuda_relax(device *base);
status cuda_unrelax(status result);

/* Evaluates `call` between those two. */
#define IN_RELAXED_CAPTURE(base, call) (cuda_relax(base) == OK ? cuda_unrelax(call) : ERROR_SYSTEM)

/* These two need the device's context current. Unloading also undoes a load that failed. */
status cuda_load_kernels(cuda_device *gpu);
void cuda_unload_kernels(cuda_device *gpu);

/* Zeroes device memory, and waits for that. It needs the device's context current. */
status cuda_zero(const cuda_device *gpu, void *memory, size_t size);

/* Each function below is the entry of `struct backend` that has its name, and device.h says what it promises. */

/* context.c */
int cuda_current_device(void);
status cuda_make_current(device *base);
status cuda_await_launches(device *base);

/* green_contexts.c */
uint32_t cuda_current_multiprocessors(void);

/* memory.c */
status cuda_allocate(device *base, size_t size, void **memory);
status cuda_allocate_uninitialized(device *base, size_t size, void **memory);
void cuda_release(device *base, void *memory, size_t size);
status cuda_allocate_host(device *base, size_t size, void **memory);
void cuda_release_host(device *base, void *memory, size_t size);
status cuda_pin(device *base, void *memory, size_t size);
void cuda_unpin(device *base, void *memory);
status cuda_copy(device *base, void *to, const void *from, size_t size, void *stream);
status cuda_copy_blocking(device *base, void *to, const void *from, size_t size);

/* sharing.c */
status cuda_allocate_shared(device *base, size_t size, void **memory, shared_memory *description);
status cuda_map_shared(device *base, const shared_memory *description, size_t size, void **memory);
void cuda_unmap_shared(device *base, void *memory, size_t size);
void cuda_stop_sharing(shared_memory *description);
status cuda_export_allocation(device *base, const void *address, size_t size, allocation *result);
uint64_t cuda_allocation_id(device *base, const void *address);
size_t cuda_allocation_rest(device *base, const void *address);
bool cuda_is_open_to_peers(device *base, const void *address, size_t size);
status cuda_open_to_peers(device *base, const void *address, size_t size);
status cuda_allocate_virtual(device *base, size_t size, void **memory, shared_memory *description);
void cuda_empty_virtual(device *base, void *memory);
status cuda_refill_virtual(device *base, void *memory);
int cuda_export_dmabuf(device *base, void *memory, size_t size);

/* multicast.c */
status cuda_multicast_check(device *base);
status cuda_multicast_create(device *base, multicast_team *team, multicast_member **member);
status cuda_multicast_join(device *base, const multicast_team *team, multicast_member **member);
status cuda_multicast_bind(multicast_member *member, void *memory, void **address);
void cuda_multicast_unbind(multicast_member *member);
void cuda_multicast_leave(multicast_member *member);

/* kernels.c */
status cuda_launch(device *base, const kernel_launch *chosen, void *stream);
status cuda_launch_jointly(device *base, const joint_launch *joint);
status cuda_prepare_tracing(device *base, int64_t *offset_ns);
status cuda_prepare_one_sided(device *base);
status cuda_launch_one_sided(device *base, const one_sided_launch *work, uint32_t max_blocks, void *stream);
status cuda_sweep(device *base, const memory_sweep *sweep, void *stream);

/* streams.c */
status cuda_stream_create(device *base, void **stream);
void cuda_stream_destroy(device *base, void *stream);
status cuda_stream_synchronize(device *base, void *stream);
status cuda_stream_call_host(device *base, void *stream, void (*function)(void *), void *argument);
status cuda_event_create(device *base, void **event);
void cuda_event_destroy(device *base, void *event);
status cuda_event_record(device *base, void *event, void *stream);
status cuda_stream_wait_event(device *base, void *event, void *stream);
status cuda_event_synchronize(device *base, void *event);
bool cuda_event_is_done(device *base, void *event);

/* graphs.c */
bool cuda_is_capturing(device *base, void *stream);
uint64_t cuda_capture_id(device *base, void *stream);
status cuda_graph_retain(device *base, void *stream, graph_ref *held);
status cuda_graph_wait_event(device *base, void *event, void *stream);
status cuda_graph_record_event(device *base, void *event, void *stream, graph_record *record);
status cuda_capture_begin(device *base, void *stream);
status cuda_capture_end(device *base, void *stream, void **graph);
void cuda_graph_destroy(device *base, void *graph);
status cuda_graph_launch(device *base, void *graph, void *stream);
status cuda_graph_replay(device *base, void *graph, void *stream, uint32_t times, double *seconds);

#endif
