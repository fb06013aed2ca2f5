/* What the files of the CUDA back end share. */
#ifndef WEFT_RUNTIME_DEVICES_CUDA_DEVICE_H
#define WEFT_RUNTIME_DEVICES_CUDA_DEVICE_H

#include "runtime/devices/cuda_driver.h"
#include "runtime/devices/device.h"

/* Makes the device's context current, and undoes that. */
status cuda_enter(device *d);
status cuda_leave(status result);

#define IN_CONTEXT(d, call) (cuda_enter(d) == OK ? cuda_leave(call) : ERROR_SYSTEM)

status cuda_allocate_shared(device *d, size_t size, void **memory, shared_memory *description);
status cuda_map_shared(device *d, const shared_memory *description, size_t size, void **memory);
void cuda_unmap_shared(device *d, void *memory, size_t size);
void cuda_stop_sharing(shared_memory *description);

status cuda_pin(device *d, void *memory, size_t size);
void cuda_unpin(device *d, void *memory);

#endif
