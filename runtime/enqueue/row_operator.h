/* Adds a collective call and the row operator that follows it to a launch. */
#ifndef WEFT_RUNTIME_ENQUEUE_ROW_OPERATOR_H
#define WEFT_RUNTIME_ENQUEUE_ROW_OPERATOR_H

#include "runtime/enqueue/call_shape.h"
#include "runtime/enqueue/launch_builder.h"
#include "runtime/enqueue/operator_launch.h"

/* The builder must be empty. */
status operator_launch_add(const enqueue_context *context, shape_cache *shapes, const operator_launch *wanted,
                           launch_builder *builder);

#endif
