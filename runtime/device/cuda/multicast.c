/* CUDA's multicast objects. Every member has a handle and a mapping of its own, also where several are in one process,
 * so each can leave by itself. */
#include <stdlib.h>

#include "runtime/device/cuda/virtual_memory.h"

struct multicast_member {
  cuda_device *gpu;
  handle_offer object; /* only its maker offers it */
  size_t granularity;
  CUdeviceptr address; /* 0 until it is reserved */
  bool has_handle, is_mapped, is_bound;
};

status cuda_multicast_check(device *base) {
  if (!driver.cuMulticastCreate) return FAIL(ERROR_UNAVAILABLE, "the driver is older than CUDA 12.1");

  int is_supported = 0;
  driver.cuDeviceGetAttribute(&is_supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, cuda_device_of(base)->handle);
  if (!is_supported) return FAIL(ERROR_UNAVAILABLE, "GPU %d has no multicast", base->index);
  if (!base->has_virtual_memory) return FAIL(ERROR_UNAVAILABLE, "GPU %d cannot share virtual memory", base->index);
  return OK;
}

static status new_member(device *base, multicast_member **member) {
  *member = calloc(1, sizeof **member);
  if (!*member) return FAIL(ERROR_MEMORY, "out of memory for a multicast object");
  (*member)->gpu = cuda_device_of(base);
  return OK;
}

/* The size of the object, and so that of each binding, must be a multiple of the least granularity. The recommended one
 * may be many times the size of an arena. */
static status find_properties(multicast_member *member, const multicast_team *team, CUmulticastObjectProp *properties) {
  *properties = (CUmulticastObjectProp){
      .numDevices = team->members, .size = team->size, .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  TRY(CUDA(cuMulticastGetGranularity, &member->granularity, properties, CU_MULTICAST_GRANULARITY_MINIMUM));
  properties->size = round_up(team->size, member->granularity);
  return OK;
}

static status create(multicast_member *member, multicast_team *team) {
  CUmulticastObjectProp properties;
  TRY(find_properties(member, team, &properties));
  TRY(CUDA(cuMulticastCreate, &member->object.handle, &properties));
  member->has_handle = true;
  member->object.size = properties.size;

  handle_ticket ticket;
  TRY(handle_server_offer(member->gpu, &member->object, &ticket));
  memcpy(team->description.handle, &ticket, sizeof ticket);
  return CUDA(cuMulticastAddDevice, member->object.handle, member->gpu->handle);
}

status cuda_multicast_create(device *base, multicast_team *team, multicast_member **member) {
  TRY(new_member(base, member));
  return IN_RELAXED_CAPTURE(base, create(*member, team));
}

static status join(multicast_member *member, const multicast_team *team) {
  CUmulticastObjectProp properties;
  TRY(find_properties(member, team, &properties));

  handle_ticket ticket;
  memcpy(&ticket, team->description.handle, sizeof ticket);
  TRY(virtual_memory_import(&ticket, 0, &member->object.handle, &member->object.size));
  member->has_handle = true;
  return CUDA(cuMulticastAddDevice, member->object.handle, member->gpu->handle);
}

status cuda_multicast_join(device *base, const multicast_team *team, multicast_member **member) {
  TRY(new_member(base, member));
  return IN_RELAXED_CAPTURE(base, join(*member, team));
}

static status bind_memory(multicast_member *member, void *memory) {
  CUdeviceptr start;
  size_t size;
  TRY(CUDA(cuMemGetAddressRange, &start, &size, (CUdeviceptr)memory));
  if (size < member->object.size)
    return FAIL(ERROR_UNAVAILABLE, "multicast binds multiples of %zu bytes; raise WEFT_SCRATCH_BYTES to one",
                member->granularity);

  CUmemGenericAllocationHandle handle;
  TRY(CUDA(cuMemRetainAllocationHandle, &handle, memory));
  status bound = CUDA(cuMulticastBindMem, member->object.handle, 0, handle, 0, member->object.size, 0);
  driver.cuMemRelease(handle);
  member->is_bound = bound == OK;
  return bound;
}

static status map_object(multicast_member *member) {
  const size_t size = member->object.size;
  CUdeviceptr address;
  TRY(CUDA(cuMemAddressReserve, &address, size, member->granularity, 0, 0));
  member->address = address;
  TRY(CUDA(cuMemMap, address, size, 0, member->object.handle, 0));
  member->is_mapped = true;

  const CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = member->gpu->base.index},
                                  .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return CUDA(cuMemSetAccess, address, size, &access, 1);
}

/* The mapping holds no memory, and so stays while none is bound. */
static status bind_and_map(multicast_member *member, void *memory) {
  if (!member->is_bound) TRY(bind_memory(member, memory));
  return member->is_mapped ? OK : map_object(member);
}

status cuda_multicast_bind(multicast_member *member, void *memory, void **address) {
  TRY(IN_RELAXED_CAPTURE(&member->gpu->base, bind_and_map(member, memory)));
  *address = pointer_of(member->address);
  return OK;
}

/* The offset and the size must be those of the binding. */
static void unbind(multicast_member *member) {
  if (member->is_bound) driver.cuMulticastUnbind(member->object.handle, member->gpu->handle, 0, member->object.size);
  member->is_bound = false;
}

void cuda_multicast_unbind(multicast_member *member) {
  if (cuda_relax(&member->gpu->base) != OK) return;
  unbind(member);
  cuda_unrelax(OK);
}

static void release(multicast_member *member) {
  if (member->is_mapped) {
    virtual_memory_await_kernels();
    driver.cuMemUnmap(member->address, member->object.size);
  }
  if (member->address) driver.cuMemAddressFree(member->address, member->object.size);
  unbind(member);
  if (member->has_handle) driver.cuMemRelease(member->object.handle);
}

void cuda_multicast_leave(multicast_member *member) {
  handle_server_withdraw(&member->object);
  if (cuda_relax(&member->gpu->base) == OK) {
    release(member);
    cuda_unrelax(OK);
  }
  free(member);
}
