/* A launch as the log, the hooks and the trace see it. */
#ifndef WEFT_RUNTIME_OBSERVE_OBSERVED_LAUNCH_H
#define WEFT_RUNTIME_OBSERVE_OBSERVED_LAUNCH_H

#include "runtime/health/call_record.h"

typedef struct {
  const weft_call *calls; /* as the user passed them; read them with call_at */
  size_t call_count;
  const call_record *records; /* one for each collective, and one for each send or receive, in the calls' order */
  uint32_t record_count;
  void *stream;
} observed_launch;

#endif
