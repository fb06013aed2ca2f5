/* What the files of the CUDA back end share. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_CUDA_DEVICE_H
#define WEFT_RUNTIME_DEVICE_CUDA_CUDA_DEVICE_H

#include "interpreter/table.h"
#include "runtime/device/cuda/driver.h"
#include "runtime/device/device.h"

/* All ranks of a process on one GPU share this. */
typedef struct cuda_device {
  device base;
  CUdevice handle;
  CUcontext context;
  CUmodule module;
  CUfunction entry_points[MAX_KERNELS][MAX_ENTRY_POINTS]; /* by row of the kernel table */
  CUfunction sweep, read_timer;
  uint64_t *timer_word; /* in host memory, for read_timer to write */
  CUstream aside;
  bool starts_early; /* the kernel waits for the one before it by itself, so their end and start may overlap */
  uint32_t users;
  struct cuda_device *next;
} cuda_device;

/* Makes the device's context current, and undoes that. */
status cuda_enter(device *d);
status cuda_leave(status result);

#define IN_CONTEXT(d, call) (cuda_enter(d) == OK ? cuda_leave(call) : ERROR_SYSTEM)

/* The same, for calls that are forbidden while any stream captures, unless the thread says that it knows. It does not
 * nest. */
status cuda_relax(device *d);
status cuda_unrelax(status result);

#define BESIDE_CAPTURE(d, call) (cuda_relax(d) == OK ? cuda_unrelax(call) : ERROR_SYSTEM)

status cuda_allocate_shared(device *d, size_t size, void **memory, shared_memory *description);
status cuda_map_shared(device *d, const shared_memory *description, size_t size, void **memory);
void cuda_unmap_shared(device *d, void *memory, size_t size);
void cuda_stop_sharing(shared_memory *description);

status cuda_describe(device *d, const void *address, allocation *result);
uint64_t cuda_identify(device *d, const void *address);
bool cuda_is_open_to_peers(const void *address);
int cuda_export_dmabuf(device *d, void *memory, size_t size);
status cuda_pin(device *d, void *memory, size_t size);
void cuda_unpin(device *d, void *memory);

/* These two need the device's context current. Unloading also undoes a load that failed. */
status cuda_load_kernels(cuda_device *gpu);
void cuda_unload_kernels(cuda_device *gpu);
status cuda_launch(device *base, const kernel_launch *chosen, void *stream);
status cuda_launch_jointly(device *base, const joint_launch *joint);
status cuda_sweep(device *base, const memory_sweep *sweep, void *stream);
status cuda_timer_offset(device *base, int64_t *offset_ns);

status cuda_stream_create(device *d, void **stream);
void cuda_stream_destroy(device *d, void *stream);
bool cuda_is_capturing(device *d, void *stream);
uint64_t cuda_capture_of(device *d, void *stream);
status cuda_event_create(device *d, void **event);
void cuda_event_destroy(device *d, void *event);
status cuda_event_record(device *d, void *event, void *stream);
status cuda_event_precede(device *d, void *event, void *stream);
status cuda_event_wait(device *d, void *event);
bool cuda_event_is_done(device *d, void *event);
status cuda_hold(device *d, void *stream, graph_ref *held);
status cuda_capture_begin(device *d, void *stream);
status cuda_capture_end(device *d, void *stream, void **graph);
void cuda_graph_destroy(device *d, void *graph);
status cuda_graph_launch(device *d, void *graph, void *stream);
status cuda_graph_replay(device *d, void *graph, void *stream, uint32_t times, double *seconds);

#endif
