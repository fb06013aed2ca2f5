/* Cuts a call to fit the arena and the blocks.
 *
 *     segment:  chunk | chunk | ...      as the plan has them
 *     chunk:    slice | slice | ...      one for each pass
 *     slice:    share | share | ...      one for each replica of the program
 *
 * These functions fill in an item's sizes, its replicas and its bytes of flags, from its `segment_bytes`. */
#ifndef WEFT_RUNTIME_ENQUEUE_SLICING_H
#define WEFT_RUNTIME_ENQUEUE_SLICING_H

#include "runtime/enqueue/call_shape.h"

typedef struct {
  const enqueue_context *context;
  const plan *source;
  const program *code;
  uint32_t blocks; /* that the call may use */
  bool has_direct_variant;
} slicing;

/* `staged` is the item of the call's staged variant, or NULL if there is none yet. */
status slice_as_written(const slicing *job, const work_item *staged, work_item *item);
status slice_optimised(const slicing *job, estimate best, work_item *item);
/* For the direct variant of a job on several hosts. Other hosts may run the staged one, so it takes the cuts of that,
 * and returns whether it fits them and has the same messages between hosts. */
bool slice_like_staged(const slicing *job, const program *staged_code, const work_item *staged, work_item *item);

/* What one pass of an item that has been cut needs. */
arena_use slice_arena_use(const work_item *item, const program *code);

#endif
