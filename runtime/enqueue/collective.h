/* Turns a collective call into work items. */
#ifndef WEFT_RUNTIME_ENQUEUE_COLLECTIVE_H
#define WEFT_RUNTIME_ENQUEUE_COLLECTIVE_H

#include "runtime/enqueue/call_shape.h"
#include "runtime/enqueue/launch_builder.h"

/* Checks the call's buffers, and adds one item, or a direct item and its staged fallback. */
status collective_add(const enqueue_context *context, const weft_call *call, call_shape *shape,
                      launch_builder *builder);
/* Call it once the builder's launch has been started on the stream. */
status collective_make_final_copies(const enqueue_context *context, const launch_builder *builder, void *stream);

#endif
