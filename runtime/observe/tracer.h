/* A rank's trace. The tracer owns a ring of records for each track, and a thread that empties the rings into the file.
 * Each ring has one writer: the calling thread, the proxy or a block. See interpreter/abi/trace.h. */
#ifndef WEFT_RUNTIME_OBSERVE_TRACER_H
#define WEFT_RUNTIME_OBSERVE_TRACER_H

#include "runtime/observe/trace_events.h"

typedef struct tracer tracer;

typedef struct {
  const char *path;
  const rank_info *info;
  device *device;
  program_store *programs;
  uint32_t blocks; /* the most that a launch has */
} tracer_options;

/* Close it whatever the status. */
status tracer_open(const tracer_options *options, tracer **result);

/* The rest accepts NULL, which stands for a rank that is not traced. */

trace_ring *tracer_ring(const tracer *self, trace_track track);
/* Writes all that has been recorded. It fails if any part of the trace so far could not be written. */
status tracer_flush(tracer *self);
/* Nothing may write to the rings any more. */
void tracer_close(tracer *self);

#endif
