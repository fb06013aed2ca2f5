/* Chooses the protocol and the program for a call's shape. Each function does nothing the second time. */
#ifndef WEFT_RUNTIME_ENQUEUE_VARIANT_H
#define WEFT_RUNTIME_ENQUEUE_VARIANT_H

#include "runtime/enqueue/call_shape.h"

typedef enum { VARIANT_STAGED, VARIANT_DIRECT } variant_kind;

/* Decides the protocol, and whether the direct variant is worth offering. */
status variant_choose(const enqueue_context *context, call_shape *shape, placement where);

/* Compiles and uploads a variant's program, and cuts the call into slices. Where both variants may run, the staged one
 * must be made first. `stream` is as for device_heap_upload. */
status variant_make(const enqueue_context *context, call_shape *shape, placement where, variant_kind kind,
                    void *const *stream);

#endif
