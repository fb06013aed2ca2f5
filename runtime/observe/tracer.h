/* A thread that turns a rank's trace records into events. See interpreter/trace.h. */
#ifndef WEFT_RUNTIME_OBSERVE_TRACER_H
#define WEFT_RUNTIME_OBSERVE_TRACER_H

#include "interpreter/abi/trace.h"
#include "runtime/base/api.h"

typedef struct tracer tracer;

/* In the record of a call, the step is its weft_collective, or NONE for a group. */
typedef enum { TRACK_CALLS, TRACK_PROXY, TRACK_BLOCKS } trace_track;

/* Close it whatever the status. */
status tracer_open(weft_comm *comm, const char *path, tracer **result);

/* These accept NULL. */
trace_ring *tracer_ring(const tracer *t, trace_track track);
/* Writes all that has been recorded, and says whether any could not be. */
status tracer_flush(tracer *t);
void tracer_close(tracer *t);

#endif
