/* The driver's functions are declared here, so that this file builds without a CUDA toolkit. Each returns 0 for
 * success. */
#include "tests/device/segment.h"

#include "support/library.h"
#include "tests/support/cases.h"

/* CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE and CU_MEM_ACCESS_FLAGS_PROT_READWRITE. */
enum { PINNED = 1, ON_GPU = 1, READ_AND_WRITE = 3 };

/* CUmemAllocationProp and CUmemAccessDesc. */
typedef struct {
  int type, as_descriptor, location_type, gpu;
  uint64_t rest[2];
} properties;

typedef struct {
  int location_type, gpu, flags;
} access_right;

static struct {
  int (*reserve)(char **address, size_t size, size_t alignment, void *hint, uint64_t flags);
  int (*unreserve)(char *address, size_t size);
  int (*create)(uint64_t *handle, size_t size, const properties *wanted, uint64_t flags);
  int (*release)(uint64_t handle);
  int (*retain)(uint64_t *handle, void *address);
  int (*map)(char *address, size_t size, size_t offset, uint64_t handle, uint64_t flags);
  int (*unmap)(char *address, size_t size);
  int (*set_access)(char *address, size_t size, const access_right *rights, size_t count);
  int (*get_info)(size_t *free_bytes, size_t *total_bytes);
} cuda;

static const library_function functions[] = {{"cuMemAddressReserve", (void **)&cuda.reserve},
                                             {"cuMemAddressFree", (void **)&cuda.unreserve},
                                             {"cuMemCreate", (void **)&cuda.create},
                                             {"cuMemRelease", (void **)&cuda.release},
                                             {"cuMemRetainAllocationHandle", (void **)&cuda.retain},
                                             {"cuMemMap", (void **)&cuda.map},
                                             {"cuMemUnmap", (void **)&cuda.unmap},
                                             {"cuMemSetAccess", (void **)&cuda.set_access},
                                             {"cuMemGetInfo_v2", (void **)&cuda.get_info}};

#define EXPECT_SUCCESS(call) assert_int_equal(call, 0)

static void load_driver(void) { EXPECT_OK(library_open("libcuda.so.1", functions, COUNT_OF(functions))); }

char *segment_reserve(device *gpu, size_t size) {
  char *segment;
  load_driver();
  EXPECT_OK(gpu->backend->make_current(gpu));
  EXPECT_SUCCESS(cuda.reserve(&segment, size, 0, NULL, 0));
  return segment;
}

void segment_map(device *gpu, char *at, size_t size, bool is_exportable) {
  const properties wanted = {
      .type = PINNED, .as_descriptor = is_exportable, .location_type = ON_GPU, .gpu = gpu->index};
  const access_right own = {.location_type = ON_GPU, .gpu = gpu->index, .flags = READ_AND_WRITE};
  uint64_t handle;
  EXPECT_SUCCESS(cuda.create(&handle, size, &wanted, 0));
  EXPECT_SUCCESS(cuda.map(at, size, 0, handle, 0));
  EXPECT_SUCCESS(cuda.release(handle));
  EXPECT_SUCCESS(cuda.set_access(at, size, &own, 1));
}

void segment_unmap(char *at, size_t size) { EXPECT_SUCCESS(cuda.unmap(at, size)); }

void segment_free(char *segment, size_t size) { EXPECT_SUCCESS(cuda.unreserve(segment, size)); }

bool is_virtual_memory(void *address) {
  uint64_t handle;
  load_driver();
  return cuda.retain(&handle, address) == 0 && cuda.release(handle) == 0;
}

size_t free_gpu_bytes(device *gpu) {
  size_t free_bytes, total_bytes;
  load_driver();
  EXPECT_OK(gpu->backend->make_current(gpu));
  EXPECT_SUCCESS(cuda.get_info(&free_bytes, &total_bytes));
  return free_bytes;
}
