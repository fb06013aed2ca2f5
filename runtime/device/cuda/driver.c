#include "runtime/device/cuda/driver.h"

#include <pthread.h>
#include <stdio.h>

#include "support/library.h"
#include "support/log.h"

#define DRIVER_FILE "libcuda.so.1"

cuda_driver driver;

/* These are written once, under the pthread_once of driver_load. */
static char load_failure[256]; /* why the driver could not be loaded, or empty */
static bool is_too_old_for_program;

status driver_check(CUresult result, const char *function) {
  if (result == CUDA_SUCCESS) return OK;

  const char *reason = NULL;
  driver.cuGetErrorString(result, &reason);
  status failure = result == CUDA_ERROR_OUT_OF_MEMORY ? ERROR_MEMORY : ERROR_SYSTEM;
  return FAIL(failure, "%s failed: %s", function, reason ? reason : "unknown error");
}

/* The name passes through a second macro, so that the symbol is the versioned one that cuda.h makes of it. */
#define SYMBOL_OF(function) #function
#define TABLE_ENTRY(function) {SYMBOL_OF(function), (void **)&driver.function},

/* Finds the newest version of a function, or else an older one. */
static status find_either(library_function newest, library_function older) {
  return library_open(DRIVER_FILE, &newest, 1) == OK ? OK : library_open(DRIVER_FILE, &older, 1);
}

static CUresult (*get_capture_info_v2)(CUstream stream, CUstreamCaptureStatus *capture, cuuint64_t *id, CUgraph *graph,
                                       const CUgraphNode **dependencies, size_t *count);

/* The third version added only the data of edges, which weft does not ask for. */
static CUresult get_capture_info_by_v2(CUstream stream, CUstreamCaptureStatus *capture, cuuint64_t *id, CUgraph *graph,
                                       const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count) {
  return edges ? CUDA_ERROR_NOT_SUPPORTED : get_capture_info_v2(stream, capture, id, graph, dependencies, count);
}

static void find_all_or_none(const library_function *functions, size_t count) {
  if (library_open(DRIVER_FILE, functions, count) == OK) return;
  for (size_t i = 0; i < count; i++) *functions[i].pointer = NULL;
}

static void find_optional_functions(void) {
  static const library_function green[] = {TABLE_ENTRY(cuStreamGetGreenCtx) TABLE_ENTRY(cuGreenCtxGetDevResource)};
  static const library_function multicast[] = {MULTICAST_FUNCTIONS(TABLE_ENTRY)};
  find_all_or_none(green, COUNT_OF(green));
  find_all_or_none(multicast, COUNT_OF(multicast));
}

static status find_functions(void) {
  static const library_function functions[] = {{"cuGraphAddDependencies", (void **)&driver.add_edges},
                                               {"cuGraphRemoveDependencies", (void **)&driver.remove_edges},
                                               DRIVER_FUNCTIONS(TABLE_ENTRY)};
  TRY(library_open(DRIVER_FILE, functions, COUNT_OF(functions)));

  void **elapsed_time = (void **)&driver.cuEventElapsedTime;
  TRY(find_either((library_function){.name = "cuEventElapsedTime_v2", .pointer = elapsed_time},
                  (library_function){.name = "cuEventElapsedTime", .pointer = elapsed_time}));

  void **capture_info = (void **)&driver.cuStreamGetCaptureInfo;
  TRY(find_either((library_function){.name = "cuStreamGetCaptureInfo_v3", .pointer = capture_info},
                  (library_function){.name = "cuStreamGetCaptureInfo_v2", .pointer = (void **)&get_capture_info_v2}));
  if (get_capture_info_v2) driver.cuStreamGetCaptureInfo = get_capture_info_by_v2;

  find_optional_functions();
  return OK;
}

bool driver_has_current_context(void) {
  CUresult (*get_current)(CUcontext *);
  const library_function wanted = {.name = "cuCtxGetCurrent", .pointer = (void **)&get_current};
  if (!library_is_loaded(DRIVER_FILE) || library_open(DRIVER_FILE, &wanted, 1) != OK) return false;

  CUcontext current = NULL;
  return get_current(&current) == CUDA_SUCCESS && current;
}

static status open_driver(void) {
  bool is_used_by_program = library_is_loaded(DRIVER_FILE);
  if (find_functions() == OK) return CUDA(cuInit, 0);

  is_too_old_for_program = is_used_by_program;
  error_set("no NVIDIA driver, or too old a one (%s)", error_message());
  if (library_is_loaded(DRIVER_FILE)) log_line(LOG_ERRORS, "the GPUs cannot be used: %s", error_message());
  return ERROR_UNAVAILABLE;
}

static void load_once(void) {
  if (open_driver() != OK) snprintf(load_failure, sizeof load_failure, "%s", error_message());
}

status driver_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  return *load_failure ? FAIL(ERROR_UNAVAILABLE, "%s", load_failure) : OK;
}

bool driver_is_too_old_for_program(void) { return driver_load() != OK && is_too_old_for_program; }
