/* Turns a collective call into work items. */
#ifndef WEFT_RUNTIME_ENQUEUE_COLLECTIVE_H
#define WEFT_RUNTIME_ENQUEUE_COLLECTIVE_H

#include "runtime/enqueue/call_shape.h"
#include "runtime/enqueue/launch_builder.h"

/* Checks the call's buffers, and adds one item, or a direct item and its staged fallback. */
status collective_add(const enqueue_context *context, const weft_call *call, call_shape *shape,
                      launch_builder *builder);

/* Whether peers have mapped both buffers of a call that has been added. If so, the call gets its `regions`. */
bool collective_is_reachable(const enqueue_context *context, added_collective *call, call_shape *shape,
                             launch_builder *builder);

/* What a call needs as a member of a fused group. Unless it `needs_no_fallback`, that is alike on all ranks, whichever
 * items they add. */
typedef struct {
  bool is_one_pass;
  arena_use arena;
  uint64_t entry_bytes; /* the first so many of its packet bytes */
} member_needs;

/* For these two, `shape` is that of the call on its share of the blocks. Adding is as above, but leaves the items at
 * the start of the half. */
status collective_measure_member(const enqueue_context *context, const added_collective *call, call_shape *shape,
                                 launch_builder *builder, member_needs *needs);
status collective_add_member(const enqueue_context *context, const added_collective *call, call_shape *shape,
                             launch_builder *builder);

/* Call it once the builder's launch has been started on the stream. */
status collective_make_final_copies(const enqueue_context *context, const launch_builder *builder, void *stream);

#endif
