/* Memory between processes, for the CPU back end. Each function is the entry of `struct backend` that has its name, and
 * device.h says what it promises. Any thread may call them. */
#ifndef WEFT_RUNTIME_DEVICE_CPU_SHARING_H
#define WEFT_RUNTIME_DEVICE_CPU_SHARING_H

#include "runtime/device/device.h"

status cpu_allocate_shared(device *base, size_t size, void **memory, shared_memory *description);
status cpu_map_shared(device *base, const shared_memory *description, size_t size, void **memory);
void cpu_stop_sharing(shared_memory *description);
status cpu_export_allocation(device *base, const void *address, size_t size, allocation *result);
uint64_t cpu_allocation_id(device *base, const void *address);

#endif
