#ifndef WEFT_SUPPORT_THREAD_H
#define WEFT_SUPPORT_THREAD_H

#include <pthread.h>
#include <string.h>

#include "support/status.h"

/* `running` says whether there is a thread to join. */
static inline status thread_start(pthread_t *thread, bool *running, void *(*run)(void *), void *argument) {
  int error = pthread_create(thread, NULL, run, argument);
  *running = !error;
  return error ? FAIL(ERROR_SYSTEM, "cannot start a thread: %s", strerror(error)) : OK;
}

#endif
