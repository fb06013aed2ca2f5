/* What the simulated driver's virtual memory and its multicast share. */
#ifndef WEFT_TESTS_SIMULATED_GPU_VIRTUAL_MEMORY_H
#define WEFT_TESTS_SIMULATED_GPU_VIRTUAL_MEMORY_H

#include <unistd.h>

#include <memory>

#include "tests/support/simulated_gpu/memory.h"

struct multicast_object;

/* It lasts while a handle, a mapping or a multicast object holds it. */
struct allocation {
  int file;
  size_t size;
  CUmemAllocationProp properties;
  std::shared_ptr<multicast_object> multicast; /* unless null, this is such an object, and has no memory */

  allocation(int file, size_t size, CUmemAllocationProp properties, std::shared_ptr<multicast_object> multicast = {})
      : file(file), size(size), properties(properties), multicast(multicast) {
    if (!multicast) used_bytes += size;
  }

  ~allocation() {
    close(file);
    if (!multicast) used_bytes -= size;
  }
};

CUmemGenericAllocationHandle new_handle(const std::shared_ptr<allocation> &memory);
/* These give null for a handle that is not held, and for an address to which no GPU has access. */
std::shared_ptr<allocation> allocation_of(CUmemGenericAllocationHandle handle);
std::shared_ptr<allocation> accessible_at(CUdeviceptr address, size_t *offset);

/* Gives null unless the file is a multicast object. It stays the caller's. */
std::shared_ptr<allocation> import_multicast(int file);
/* A real driver waits for the missing GPUs, perhaps for ever. This one ends the program. */
void require_all_devices(const multicast_object &object, const char *function);

#endif
