/* Memory of CUDA's virtual memory functions. There, a range of addresses is reserved, and allocations are mapped into
 * it side by side. Neither peer access nor CUDA IPC covers them: each GPU is given access by name, and another process
 * imports them one by one.
 *
 * All these functions need the device's context current, and its capture mode relaxed. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_VIRTUAL_MEMORY_H
#define WEFT_RUNTIME_DEVICE_CUDA_VIRTUAL_MEMORY_H

#include "runtime/device/cuda/handle_server.h"

/* ---- Ranges of anybody's. */

bool virtual_memory_is_at(const void *address);
/* Finds the allocations that hold a range, and leaves their description to the caller. It fails if the range has a
 * gap, or if other processes could not import all of it. */
status virtual_memory_find(device *base, const void *address, size_t size, allocation *result);
/* Whether a set of GPUs may read and write all of a range, and a way to let them. */
bool virtual_memory_is_open_to(uint64_t gpus, const void *address, size_t size);
status virtual_memory_open_to(uint64_t gpus, const void *address, size_t size);
/* Gets a handle of what begins so far into a ticket's range. The caller releases it. */
status virtual_memory_import(const handle_ticket *source, size_t offset, CUmemGenericAllocationHandle *handle,
                             size_t *size);
/* Waits for the device's kernels, which cuMemUnmap need not do. */
void virtual_memory_await_kernels(void);

/* ---- Ranges that weft reserves. One thread at a time may use a range. It keeps no handle, so an allocation goes with
 * its last mapping. */

typedef struct {
  CUdeviceptr address; /* 0 if nothing is reserved */
  size_t size;
  size_t mapped_bytes; /* from its start */
  bool is_imported;
  handle_ticket source; /* of an imported one */
} virtual_range;

/* Reserves at least `size` bytes in a range that is zeroed but for its last two fields. */
status virtual_range_reserve(const cuda_device *gpu, size_t size, virtual_range *range);
/* Maps the source's memory into an empty range, or else new, zeroed memory that all of the GPU's peers can reach. After
 * a failure the range is empty. */
status virtual_range_fill(const cuda_device *gpu, virtual_range *range);
/* These do not wait for kernels. */
void virtual_range_empty(virtual_range *range);
void virtual_range_free(virtual_range *range);

#endif
