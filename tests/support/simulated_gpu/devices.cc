/* The driver's devices and memory. WEFT_TEST_GPUS says how many there are, WEFT_TEST_NO_PEERS that they cannot reach
 * each other, and WEFT_TEST_NO_SYNC_DOMAINS that the driver knows no memory sync domains. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "tests/support/simulated_gpu/memory.h"

namespace {

enum { SYNC_DOMAINS = 4 };

std::mutex &lock = *new std::mutex;
auto &blocks = *new std::map<CUdeviceptr, memory_block>;
auto &pinned = *new std::map<CUdeviceptr, size_t>;
unsigned long long last_id;

CUresult map_block(memory_block block, CUdeviceptr *address) {
  void *mapped = mmap(nullptr, block.size, PROT_READ | PROT_WRITE, MAP_SHARED, block.file, 0);
  if (mapped == MAP_FAILED) return close(block.file), CUDA_ERROR_OUT_OF_MEMORY;
  add_block(*address = (CUdeviceptr)mapped, block);
  used_bytes += block.size;
  return CUDA_SUCCESS;
}

} // namespace

void add_block(CUdeviceptr address, memory_block block) {
  std::lock_guard held(lock);
  block.id = ++last_id;
  blocks[address] = block;
}

void remove_block(CUdeviceptr address) {
  std::lock_guard held(lock);
  blocks.erase(address);
}

bool find_block(CUdeviceptr address, CUdeviceptr *base, memory_block *block) {
  std::lock_guard held(lock);
  auto found = blocks.upper_bound(address);
  if (found == blocks.begin() || (--found, address >= found->first + found->second.size)) return false;
  *base = found->first, *block = found->second;
  return true;
}

bool has_sync_domains() {
  static const bool is_known = !getenv("WEFT_TEST_NO_SYNC_DOMAINS");
  return is_known;
}

bool is_pageable(CUdeviceptr address) {
  memory_block block;
  if (find_block(address, &address, &block)) return false;
  std::lock_guard held(lock);
  auto found = pinned.upper_bound(address);
  return found == pinned.begin() || (--found, address >= found->first + found->second);
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char **text) {
  static thread_local std::string kept;
  *text = (kept = "simulated error " + std::to_string(error)).c_str();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = atoi(getenv("WEFT_TEST_GPUS") ?: "1"), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int index) { return *device = index, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return snprintf(name, size, "simulated GPU"), CUDA_SUCCESS; }
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice gpu) {
  return snprintf(id, size, "FFFF:%02X:00.0", gpu), CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice gpu) { return *uuid = {{(char)gpu}}, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice gpu) {
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED)
    return *value = !multicast_fails("support", gpu), CUDA_SUCCESS;
  if (attribute == CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT)
    return *value = SYNC_DOMAINS, has_sync_domains() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
      attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
    return *value = 1, CUDA_SUCCESS;
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? MULTIPROCESSORS : 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice gpu, CUdevice peer) {
  return *can_access = gpu != peer && !getenv("WEFT_TEST_NO_PEERS"), CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  NEEDS_CONTEXT;
  *free = minus_or_zero(TOTAL_BYTES, used_bytes);
  *total = TOTAL_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  NEEDS_CONTEXT;
  if (!size) return CUDA_ERROR_INVALID_VALUE;
  pass_through(freeing), pass_through(copying_out);
  int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, size) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = map_block({size, file, getpid(), current_gpu()}, address);
  if (result == CUDA_SUCCESS) memset((void *)*address, FILLING, std::min<size_t>(size, FILLED_BYTES));
  return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  std::lock_guard others(freeing);
  await_all_streams();
  std::lock_guard held(lock);
  if (!blocks.count(address) || blocks[address].is_virtual) return CUDA_ERROR_INVALID_VALUE;
  auto found = blocks.extract(address);
  used_bytes -= found.mapped().size;
  munmap((void *)address, found.mapped().size);
  close(found.mapped().file);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return cuIpcCloseMemHandle(address); }

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  memory_block block;
  if (!find_block(address, base, &block)) return CUDA_ERROR_NOT_FOUND;
  return *size = block.size, CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  memory_block block;
  if (!find_block(address, &address, &block)) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
    return *(int *)value = !block.is_virtual, CUDA_SUCCESS;
  return memcpy(value, &block.id, sizeof block.id), CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  NEEDS_CONTEXT;
  *handle = {};
  memory_block *block = (memory_block *)handle;
  return find_block(address, &address, block) && !block->is_virtual ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned) {
  NEEDS_CONTEXT;
  memory_block block;
  memcpy(&block, &handle, sizeof block);
  if (block.gpu != current_gpu() && getenv("WEFT_TEST_NO_PEERS")) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  std::string path = "/proc/" + std::to_string(block.process) + "/fd/" + std::to_string(block.file);
  if (block.process == getpid() || (block.file = open(path.c_str(), O_RDWR | O_CLOEXEC)) < 0)
    return CUDA_ERROR_INVALID_HANDLE;
  return map_block(block, address);
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned) {
  NEEDS_CONTEXT;
  if (posix_memalign(memory, 4096, size)) return CUDA_ERROR_OUT_OF_MEMORY;
  std::lock_guard held(lock);
  pinned[(CUdeviceptr)*memory] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
  await_all_streams();
  std::lock_guard held(lock);
  pinned.erase((CUdeviceptr)memory);
  return free(memory), CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *, size_t, unsigned) { return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void *) { return CUDA_SUCCESS; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned) {
  return *address = (CUdeviceptr)memory, CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *, CUdeviceptr, size_t, CUmemRangeHandleType, unsigned long long) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
