/* Results and their messages, and the functions that only refuse. */
#include <string.h>

#include "runtime/nccl/layer.h"
#include "support/log.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char last_error[ERROR_MESSAGE_BYTES];

/* PyTorch knows no RESULT_TIMEOUT. */
static nccl_result result_of(status failure) {
  switch (failure) {
  case ERROR_ARGUMENT: return RESULT_INVALID_ARGUMENT;
  case ERROR_MEMORY:
  case ERROR_SYSTEM: return strncmp(error_message(), "cu", 2) == 0 ? RESULT_CUDA_ERROR : RESULT_SYSTEM_ERROR;
  case ERROR_TIMEOUT:
  case ERROR_ABORTED:
  case ERROR_PEER: return RESULT_REMOTE_ERROR;
  case ERROR_INTERNAL: return RESULT_INTERNAL_ERROR;
  default: return RESULT_INVALID_USAGE;
  }
}

/* A client that polls is warned once. */
nccl_result answer(const char *function, status result) {
  char message[ERROR_MESSAGE_BYTES];
  if (result == OK) return RESULT_SUCCESS;
  snprintf(message, sizeof message, "weft: %s: %s", function, error_message());
  pthread_mutex_lock(&lock);
  bool is_new = strcmp(message, last_error) != 0;
  memcpy(last_error, message, strlen(message) + 1);
  pthread_mutex_unlock(&lock);
  if (is_new && environment_wants_warnings()) log_line(LOG_ERRORS, "%s: %s", function, error_message());
  return result_of(result);
}

/* The last of any thread, since a watchdog reports what another met. */
const char *ncclGetLastError(handle *h) {
  static _Thread_local char copy[ERROR_MESSAGE_BYTES];
  (void)h;
  pthread_mutex_lock(&lock);
  memcpy(copy, last_error, sizeof copy);
  pthread_mutex_unlock(&lock);
  return copy;
}

const char *ncclGetErrorString(nccl_result result) {
  static const char *const texts[] = {"no error",
                                      "a CUDA call failed",
                                      "a system call failed",
                                      "a fault in weft",
                                      "invalid argument",
                                      "invalid usage",
                                      "another rank failed or cannot be reached",
                                      "still in progress",
                                      "timed out"};
  return (size_t)result < COUNT_OF(texts) ? texts[result] : "unknown result";
}

nccl_result ncclGetVersion(int *version) {
  if (!version) return ANSWER(FAIL(ERROR_ARGUMENT, "the argument `version` is NULL"));
  *version = INTERFACE_VERSION;
  return RESULT_SUCCESS;
}

void ncclResetDebugInit(void) {}
void ncclResetDebugInitInternal(void) {}
void ncclParamDumpAll(void) {}

static nccl_result refuse(const char *function) {
  return answer(function, FAIL(ERROR_UNAVAILABLE, "weft does not provide this function"));
}

#define WITH_RESULT(name)                                                                                              \
  nccl_result name(void) { return refuse(#name); }
#define WITH_TEAM(name)                                                                                                \
  nccl_team name(void) { return refuse(#name), (nccl_team){1, 0, 1}; }
#define WITH_NUMBER(name)                                                                                              \
  int name(void) { return refuse(#name), -1; }

REFUSED_WITH_RESULT(WITH_RESULT)
REFUSED_WITH_TEAM(WITH_TEAM)
REFUSED_WITH_NUMBER(WITH_NUMBER)
