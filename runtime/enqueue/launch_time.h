/* How long a launch takes, by the cost model that has chosen its plans and protocols. */
#ifndef WEFT_RUNTIME_ENQUEUE_LAUNCH_TIME_H
#define WEFT_RUNTIME_ENQUEUE_LAUNCH_TIME_H

#include "runtime/enqueue/launch_builder.h"

/* The builder has been given its calls without a stream. The model knows only optimised programs, so a plan that runs
 * as written is ERROR_UNAVAILABLE. */
status launch_time(const enqueue_context *context, const launch_builder *builder, double *microseconds);

#endif
