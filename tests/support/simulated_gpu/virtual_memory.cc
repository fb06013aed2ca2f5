/* The driver's virtual memory functions, as strict as their documents allow. Addresses that are only reserved, or that
 * no GPU has been given access to, fault. Unmapping takes exactly one mapping, and does not wait for kernels. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/simulated_gpu/virtual_memory.h"

namespace {

constexpr size_t GRANULARITY = 2 << 20;
constexpr int RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct mapping {
  std::shared_ptr<allocation> memory;
  CUmemAccess_flags access[MAX_GPUS];
};

std::mutex &lock = *new std::mutex;
auto &reservations = *new std::map<CUdeviceptr, size_t>;
auto &mappings = *new std::map<CUdeviceptr, mapping>;
/* A handle is in it once for each release that is owed. */
auto &handles = *new std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<allocation>>;

/* The caller of these four holds the lock. */

CUmemGenericAllocationHandle add_handle(const std::shared_ptr<allocation> &memory) {
  return handles.emplace((CUmemGenericAllocationHandle)memory.get(), memory)->first;
}

bool is_reserved(CUdeviceptr address, size_t size) {
  auto after = reservations.upper_bound(address);
  return after != reservations.begin() && address + size <= std::prev(after)->first + std::prev(after)->second;
}

mapping *mapping_at(CUdeviceptr address) {
  auto after = mappings.upper_bound(address);
  if (after == mappings.begin()) return nullptr;
  auto &[start, found] = *std::prev(after);
  return address < start + found.memory->size ? &found : nullptr;
}

bool has_mappings(CUdeviceptr address, size_t size) {
  auto next = mappings.lower_bound(address);
  return mapping_at(address) || (next != mappings.end() && next->first < address + size);
}

bool is_gpu(CUmemLocation location) {
  int count;
  cuDeviceGetCount(&count);
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 && location.id < count;
}

} // namespace

CUmemGenericAllocationHandle new_handle(const std::shared_ptr<allocation> &memory) {
  std::lock_guard held(lock);
  return add_handle(memory);
}

std::shared_ptr<allocation> allocation_of(CUmemGenericAllocationHandle handle) {
  std::lock_guard held(lock);
  auto found = handles.find(handle);
  return found == handles.end() ? nullptr : found->second;
}

std::shared_ptr<allocation> accessible_at(CUdeviceptr address, size_t *offset) {
  std::lock_guard held(lock);
  const mapping *found = mapping_at(address);
  if (!found || !std::count(found->access, found->access + MAX_GPUS, CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
    return nullptr;
  *offset = address - std::prev(mappings.upper_bound(address))->first;
  return found->memory;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags) {
  *granularity = GRANULARITY;
  return is_gpu(properties->location) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The address is only a hint. */
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
  if (!size || size % GRANULARITY || alignment & (alignment - 1) || flags) return CUDA_ERROR_INVALID_VALUE;
  alignment = max_u64(alignment, GRANULARITY);
  char *wider = (char *)mmap(nullptr, size + alignment, PROT_NONE, RESERVED, -1, 0);
  if (wider == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;

  *address = round_up((CUdeviceptr)wider, alignment);
  size_t before = *address - (CUdeviceptr)wider;
  if (before) munmap(wider, before);
  munmap(wider + before + size, alignment - before);

  std::lock_guard held(lock);
  reservations[*address] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  std::lock_guard held(lock);
  auto found = reservations.find(address);
  if (found == reservations.end() || found->second != size || has_mappings(address, size))
    return CUDA_ERROR_INVALID_VALUE;

  reservations.erase(found);
  munmap((void *)address, size);
  return CUDA_SUCCESS;
}

/* The file's name tells an importer its GPU. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
  if (!size || size % GRANULARITY || flags) return CUDA_ERROR_INVALID_VALUE;
  if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED || !is_gpu(properties->location))
    return CUDA_ERROR_INVALID_VALUE;
  if (properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_PERMITTED;
  pass_through(freeing);
  if (used_bytes + size > TOTAL_BYTES) return CUDA_ERROR_OUT_OF_MEMORY;

  int file = memfd_create(("virtual-memory-" + std::to_string(properties->location.id)).c_str(), MFD_CLOEXEC);
  if (file < 0) return CUDA_ERROR_OUT_OF_MEMORY;
  auto memory = std::make_shared<allocation>(file, size, *properties);
  const std::vector<unsigned char> filling(FILLED_BYTES, FILLING);
  if (ftruncate(file, size) != 0 || write(file, filling.data(), filling.size()) < 0) return CUDA_ERROR_OUT_OF_MEMORY;

  std::lock_guard held(lock);
  *handle = add_handle(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  std::lock_guard held(lock);
  auto found = handles.find(handle);
  if (found == handles.end()) fprintf(stderr, "cuMemRelease of a handle that is not held\n"), abort();
  handles.erase(found);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  std::lock_guard held(lock);
  auto found = handles.find(handle);
  if (found == handles.end() || address % GRANULARITY || flags) return CUDA_ERROR_INVALID_VALUE;
  if (!is_reserved(address, size) || has_mappings(address, size)) return CUDA_ERROR_INVALID_VALUE;
  const allocation &memory = *found->second;
  if (offset || size != memory.size) return CUDA_ERROR_NOT_SUPPORTED;

  /* A multicast address stays only reserved, so an ordinary access to it faults. */
  if (memory.multicast)
    require_all_devices(*memory.multicast, "cuMemMap");
  else if (mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, memory.file, 0) == MAP_FAILED)
    return CUDA_ERROR_OUT_OF_MEMORY;
  mappings[address] = {.memory = found->second};
  add_block(address, {.size = size, .gpu = memory.properties.location.id, .is_virtual = true});
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  std::lock_guard held(lock);
  auto found = mappings.find(address);
  if (found == mappings.end() || found->second.memory->size != size) return CUDA_ERROR_INVALID_VALUE;

  remove_block(address);
  mmap((void *)address, size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0);
  mappings.erase(found);
  return CUDA_SUCCESS;
}

/* The range must be whole mappings. All GPUs share the process's pages, so access for one opens them to all. */
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *wanted, size_t count) {
  std::lock_guard held(lock);
  for (CUdeviceptr at = address; at < address + size;) {
    auto found = mappings.find(at);
    if (found == mappings.end() || at + found->second.memory->size > address + size) return CUDA_ERROR_INVALID_VALUE;

    mapping &each = found->second;
    for (const CUmemAccessDesc *access = wanted; access < wanted + count; access++) {
      bool is_peer = access->location.id != each.memory->properties.location.id;
      if (!is_gpu(access->location) || (is_peer && getenv("WEFT_TEST_NO_PEERS"))) return CUDA_ERROR_INVALID_DEVICE;
      each.access[access->location.id] = access->flags;
      if (access->flags && !each.memory->multicast) mprotect((void *)at, each.memory->size, PROT_READ | PROT_WRITE);
    }
    at += each.memory->size;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr address) {
  std::lock_guard held(lock);
  const mapping *found = mapping_at(address);
  if (!found || !is_gpu(*location)) return CUDA_ERROR_INVALID_VALUE;
  *flags = found->access[location->id];
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  std::lock_guard held(lock);
  const mapping *found = mapping_at((CUdeviceptr)address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  *handle = add_handle(found->memory);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle) {
  std::lock_guard held(lock);
  auto found = handles.find(handle);
  if (found == handles.end()) return CUDA_ERROR_INVALID_VALUE;
  *properties = found->second->properties;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  std::lock_guard held(lock);
  auto found = handles.find(handle);
  if (found == handles.end() || flags || !(found->second->properties.requestedHandleTypes & type))
    return CUDA_ERROR_INVALID_VALUE;

  *(int *)descriptor = fcntl(found->second->file, F_DUPFD_CLOEXEC, 0);
  return *(int *)descriptor < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

/* The descriptor stays the caller's. */
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type) {
  const int given = (int)(intptr_t)descriptor;
  if (auto object = import_multicast(given)) return *handle = new_handle(object), CUDA_SUCCESS;

  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
  char name[64] = "";
  struct stat attributes;
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fstat(given, &attributes) != 0 ||
      readlink(("/proc/self/fd/" + std::to_string(given)).c_str(), name, sizeof name - 1) < 0 ||
      sscanf(name, "/memfd:virtual-memory-%d", &properties.location.id) != 1)
    return CUDA_ERROR_INVALID_VALUE;

  int file = fcntl(given, F_DUPFD_CLOEXEC, 0);
  if (file < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  std::lock_guard held(lock);
  *handle = add_handle(std::make_shared<allocation>(file, attributes.st_size, properties));
  return CUDA_SUCCESS;
}
