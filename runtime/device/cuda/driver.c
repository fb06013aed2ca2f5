#include "runtime/device/cuda/driver.h"

#include <pthread.h>
#include <stdio.h>

#include "support/library.h"

cuda_driver driver;

/* Why the driver could not be loaded, or empty. It is written once, under the pthread_once of driver_load. */
static char load_failure[256];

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

static status open_driver(void) {
  static const library_function functions[] = {DRIVER_FUNCTIONS(TABLE_ENTRY)};

  if (library_open("libcuda.so.1", functions, COUNT_OF(functions)) != OK)
    return FAIL(ERROR_UNAVAILABLE, "no NVIDIA driver, or too old a one (%s)", error_message());
  return CUDA(cuInit, 0);
}

static void load_once(void) {
  if (open_driver() != OK) snprintf(load_failure, sizeof load_failure, "%s", error_message());
}

status driver_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  return *load_failure ? FAIL(ERROR_UNAVAILABLE, "%s", load_failure) : OK;
}
