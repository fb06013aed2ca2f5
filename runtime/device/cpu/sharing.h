/* Memory between processes, for the CPU back end. See device.h. */
#ifndef WEFT_RUNTIME_DEVICE_CPU_SHARING_H
#define WEFT_RUNTIME_DEVICE_CPU_SHARING_H

#include "runtime/device/device.h"

status cpu_allocate_shared(device *d, size_t size, void **memory, shared_memory *description);
status cpu_map_shared(device *d, const shared_memory *description, size_t size, void **memory);
void cpu_stop_sharing(shared_memory *description);
status cpu_describe(device *d, const void *address, allocation *result);
uint64_t cpu_identify(device *d, const void *address);

#endif
