/* The driver's multicast functions, as strict as their documents allow, though each GPU binds only one range.
 *
 * WEFT_TEST_MULTICAST_FAULT makes a step fail on a GPU, as in "bind 2". The steps are support, create, add and bind.
 * WEFT_TEST_MULTICAST_GRANULARITY replaces the least granularity, in bytes. */
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/support/simulated_gpu/grid.h"
#include "tests/support/simulated_gpu/virtual_memory.h"

namespace {

constexpr size_t USUAL_GRANULARITY = 2 << 20, RECOMMENDED_GRANULARITY = 512 << 20;

struct binding {
  int process, file;
  size_t offset, memory_offset, size;
  std::atomic<uint64_t> serial; /* 0 while nothing is bound. It is stored last, and so publishes the rest */
};

/* The object itself, in a file that all its handles map. */
struct team {
  CUmulticastObjectProp properties;
  std::atomic<uint32_t> devices; /* a bit for each that has been added */
  std::atomic<uint64_t> last_serial;
  binding bindings[MAX_GPUS];
};

/* This process's mapping of one GPU's bound memory. */
struct replica {
  uint64_t serial;
  char *memory;
  size_t size;
};

std::atomic<uint64_t> loads, stores;

[[noreturn]] void fault(const std::string &what) { fprintf(stderr, "%s\n", what.c_str()), abort(); }

size_t least_granularity() {
  const char *named = getenv("WEFT_TEST_MULTICAST_GRANULARITY");
  return named ? strtoull(named, nullptr, 10) : USUAL_GRANULARITY;
}

std::string path_of(int process, int file) {
  return "/proc/" + std::to_string(process) + "/fd/" + std::to_string(file);
}

} // namespace

struct multicast_object {
  team *shared;
  std::mutex lock;                             /* guards the rest */
  std::shared_ptr<allocation> bound[MAX_GPUS]; /* through this handle */
  replica replicas[MAX_GPUS] = {};

  explicit multicast_object(int file)
      : shared((team *)mmap(nullptr, sizeof(team), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) {}

  /* The documents do not say that a binding ends with a handle, so relying on that is taken for a leak. */
  ~multicast_object() {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
      if (bound[gpu]) fault("a multicast object is released while memory is bound to it");
      if (replicas[gpu].memory) munmap(replicas[gpu].memory, replicas[gpu].size);
    }
    munmap(shared, sizeof(team));
  }

  bool has(int gpu) const { return gpu >= 0 && gpu < MAX_GPUS && shared->devices >> gpu & 1; }
  bool is_complete() const { return unsigned(__builtin_popcount(shared->devices)) == shared->properties.numDevices; }

  char *place_on(int gpu, size_t offset) {
    const binding &current = shared->bindings[gpu];
    const uint64_t serial = current.serial;
    if (!serial || offset - current.offset >= current.size) fault("a multicast access where a GPU has bound no memory");

    replica &known = replicas[gpu];
    if (known.serial != serial) {
      if (known.memory) munmap(known.memory, known.size);
      const int file = open(path_of(current.process, current.file).c_str(), O_RDWR | O_CLOEXEC);
      void *memory = mmap(nullptr, current.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, current.memory_offset);
      if (memory == MAP_FAILED) fault("a multicast access to the memory of a process that has gone");
      close(file);
      known = {serial, (char *)memory, current.size};
    }
    return known.memory + (offset - current.offset);
  }
};

static std::shared_ptr<allocation> allocation_for(int file, const std::shared_ptr<multicast_object> &object) {
  const CUmulticastObjectProp &made = object->shared->properties;
  const CUmemAllocationProp properties = {.requestedHandleTypes = (CUmemAllocationHandleType)made.handleTypes};
  return std::make_shared<allocation>(file, made.size, properties, object);
}

static std::shared_ptr<multicast_object> object_of(CUmemGenericAllocationHandle handle) {
  auto found = allocation_of(handle);
  return found ? found->multicast : nullptr;
}

bool multicast_fails(const char *step, int gpu) {
  const char *named = getenv("WEFT_TEST_MULTICAST_FAULT");
  return named && named == step + (" " + std::to_string(gpu));
}

void require_all_devices(const multicast_object &object, const char *function) {
  if (!object.is_complete()) fault(std::string(function) + " would wait for a GPU that has not been added");
}

std::shared_ptr<allocation> import_multicast(int file) {
  char name[64] = "";
  if (readlink(path_of(getpid(), file).c_str(), name, sizeof name - 1) < 0) return nullptr;
  if (std::string(name).rfind("/memfd:multicast", 0) != 0) return nullptr;
  return allocation_for(fcntl(file, F_DUPFD_CLOEXEC, 0), std::make_shared<multicast_object>(file));
}

void for_each_replica(const void *at, bool is_store, const std::function<void(char *)> &access) {
  size_t offset;
  const auto found = accessible_at((CUdeviceptr)at, &offset);
  if (!found || !found->multicast) fault("a multimem instruction on an address that is no multicast address");
  ++(is_store ? stores : loads);

  multicast_object &object = *found->multicast;
  std::lock_guard held(object.lock);
  for (int gpu = MAX_GPUS; gpu--;)
    if (object.has(gpu)) access(object.place_on(gpu, offset));
}

/* For tests: how many multimem instructions this process has run. */
extern "C" uint64_t simulated_multicast_loads() { return loads; }
extern "C" uint64_t simulated_multicast_stores() { return stores; }

CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *,
                                   CUmulticastGranularity_flags option) {
  *granularity = option == CU_MULTICAST_GRANULARITY_MINIMUM ? least_granularity() : RECOMMENDED_GRANULARITY;
  return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *handle, const CUmulticastObjectProp *properties) {
  if (!properties->size || properties->size % least_granularity() || properties->flags) return CUDA_ERROR_INVALID_VALUE;
  if (properties->numDevices < 2 || properties->numDevices > MAX_GPUS) return CUDA_ERROR_INVALID_VALUE;
  if (multicast_fails("create", current_gpu())) return CUDA_ERROR_OUT_OF_MEMORY;

  const int file = memfd_create("multicast", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, sizeof(team)) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  auto object = std::make_shared<multicast_object>(file);
  object->shared->properties = *properties;
  *handle = new_handle(allocation_for(file, object));
  return CUDA_SUCCESS;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle handle, CUdevice gpu) {
  const auto object = object_of(handle);
  if (!object || object->is_complete() || object->has(gpu)) return CUDA_ERROR_INVALID_VALUE;
  if (multicast_fails("support", gpu) || multicast_fails("add", gpu)) return CUDA_ERROR_INVALID_DEVICE;
  object->shared->devices |= 1U << gpu;
  return CUDA_SUCCESS;
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle handle, size_t offset,
                            CUmemGenericAllocationHandle memory_handle, size_t memory_offset, size_t size,
                            unsigned long long flags) {
  const auto object = object_of(handle);
  const auto memory = allocation_of(memory_handle);
  if (!object || !memory || memory->multicast || flags) return CUDA_ERROR_INVALID_VALUE;
  require_all_devices(*object, "cuMulticastBindMem");

  const CUmulticastObjectProp &properties = object->shared->properties;
  const size_t unit = least_granularity();
  if (!size || size % unit || offset % unit || memory_offset % unit) return CUDA_ERROR_INVALID_VALUE;
  if (memory_offset + size > memory->size || offset + size > properties.size) return CUDA_ERROR_INVALID_VALUE;
  if (properties.handleTypes && !memory->properties.requestedHandleTypes) return CUDA_ERROR_INVALID_VALUE;

  const int gpu = memory->properties.location.id;
  binding &made = object->shared->bindings[gpu];
  if (!object->has(gpu) || made.serial) return CUDA_ERROR_INVALID_VALUE;
  if (multicast_fails("bind", gpu)) return CUDA_ERROR_SYSTEM_NOT_READY;

  std::lock_guard held(object->lock);
  object->bound[gpu] = memory;
  made.process = getpid(), made.file = memory->file;
  made.offset = offset, made.memory_offset = memory_offset, made.size = size;
  made.serial = ++object->shared->last_serial;
  return CUDA_SUCCESS;
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle handle, CUdevice gpu, size_t offset, size_t size) {
  const auto object = object_of(handle);
  if (!object || !object->has(gpu)) return CUDA_ERROR_INVALID_VALUE;

  binding &made = object->shared->bindings[gpu];
  if (!made.serial || offset != made.offset || size != made.size) fault("cuMulticastUnbind of what was not bound so");
  std::lock_guard held(object->lock);
  made.serial = 0;
  object->bound[gpu] = nullptr;
  return CUDA_SUCCESS;
}
