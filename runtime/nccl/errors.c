/* NCCL's results, and the message of the last failure. */
#include <stdio.h>
#include <string.h>

#include "runtime/nccl/layer.h"
#include "support/log.h"

/* There is one for the whole process, since a watchdog thread reports the failure that another thread met. */
static char last_error[ERROR_MESSAGE_BYTES];
static pthread_mutex_t last_error_lock = PTHREAD_MUTEX_INITIALIZER;

/* The message of a failed call to CUDA starts with the name of the driver's function. */
static bool failed_in_cuda(void) { return strncmp(error_message(), "cu", strlen("cu")) == 0; }

static nccl_result translate_failure(status failure) {
  switch (failure) {
  case ERROR_ARGUMENT: return RESULT_INVALID_ARGUMENT;
  case ERROR_MEMORY:
  case ERROR_SYSTEM: return failed_in_cuda() ? RESULT_CUDA_ERROR : RESULT_SYSTEM_ERROR;
  case ERROR_TIMEOUT: /* PyTorch does not know RESULT_TIMEOUT */
  case ERROR_ABORTED:
  case ERROR_PEER: return RESULT_REMOTE_ERROR;
  case ERROR_INTERNAL: return RESULT_INTERNAL_ERROR;
  default: return RESULT_INVALID_USAGE;
  }
}

/* Makes the thread's message the last error. Returns whether it differs from the one before. */
static bool keep_last_error(const char *function) {
  char message[ERROR_MESSAGE_BYTES];
  snprintf(message, sizeof message, "weft: %s: %s", function, error_message());

  pthread_mutex_lock(&last_error_lock);
  bool is_new = strcmp(message, last_error) != 0;
  memcpy(last_error, message, strlen(message) + 1);
  pthread_mutex_unlock(&last_error_lock);
  return is_new;
}

nccl_result report_result(const char *function, status result) {
  if (result == OK) return RESULT_SUCCESS;

  /* A client that polls meets the same failure again and again, and is warned only once. */
  bool is_new = keep_last_error(function);
  if (is_new && environment_wants_warnings()) log_line(LOG_ERRORS, "%s: %s", function, error_message());
  return translate_failure(result);
}

const char *ncclGetLastError(handle *nccl_comm) {
  /* The caller gets a copy, which no other thread's failure can change while it is being read. */
  static _Thread_local char copy[ERROR_MESSAGE_BYTES];
  (void)nccl_comm;

  pthread_mutex_lock(&last_error_lock);
  memcpy(copy, last_error, sizeof copy);
  pthread_mutex_unlock(&last_error_lock);
  return copy;
}

const char *ncclGetErrorString(nccl_result result) {
  static const char *const texts[] = {[RESULT_SUCCESS] = "no error",
                                      [RESULT_CUDA_ERROR] = "a CUDA call failed",
                                      [RESULT_SYSTEM_ERROR] = "a system call failed",
                                      [RESULT_INTERNAL_ERROR] = "a fault in weft",
                                      [RESULT_INVALID_ARGUMENT] = "invalid argument",
                                      [RESULT_INVALID_USAGE] = "invalid usage",
                                      [RESULT_REMOTE_ERROR] = "another rank failed or cannot be reached",
                                      [RESULT_IN_PROGRESS] = "still in progress",
                                      [RESULT_TIMEOUT] = "timed out"};
  return (size_t)result < COUNT_OF(texts) ? texts[result] : "unknown result";
}
