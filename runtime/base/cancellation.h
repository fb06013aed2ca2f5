/* A reason other than time for a wait to end, such as an abort from another thread. */
#ifndef WEFT_RUNTIME_BASE_CANCELLATION_H
#define WEFT_RUNTIME_BASE_CANCELLATION_H

#include "support/status.h"

/* A wait asks this often. */
enum { CANCELLATION_INTERVAL_NS = 20000000 };

/* A zeroed one never ends a wait. */
typedef struct {
  status (*check)(void *context); /* The waiting thread calls it, and ends its wait with any error that it returns. */
  void *context;
} cancellation;

static inline status cancellation_check(cancellation cancel) {
  return cancel.check ? cancel.check(cancel.context) : OK;
}

#endif
