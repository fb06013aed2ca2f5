/* Releases the plans that the user has freed, and their uploaded code, once no launch or graph can still run them.
 *
 * Graphs say so themselves, by their references. For eager launches, an event after each would slow every call down.
 * Instead one event is recorded when a plan is found abandoned. A rank's calls are in order, so the event follows all
 * launches of that plan, and a later call sees that it has passed. Nothing here waits for the device. */
#ifndef WEFT_RUNTIME_ENQUEUE_PLAN_REAPER_H
#define WEFT_RUNTIME_ENQUEUE_PLAN_REAPER_H

#include "runtime/enqueue/call_shape.h"

/* A zeroed one is idle. */
typedef struct {
  uint32_t calls_until_look; /* 0 as long as no call has had a plan that may be freed */
  void *event;
  bool awaits_event;
} plan_reaper;

/* It looks after each call that has brought a new plan or size, and now and then otherwise. */
static inline bool plan_reaper_is_due(plan_reaper *self, const shape_cache *shapes) {
  if (shapes->has_new_freeable_plan) return true;
  if (!self->calls_until_look) return false;
  self->calls_until_look--;
  return self->calls_until_look == 0;
}

/* For the start of a call, whose `stream` is as for device_heap_upload. It empties the caches of what it releases. */
status plan_reaper_look(plan_reaper *self, const enqueue_context *context, shape_cache *shapes, kernel_cache *kernels,
                        void *const *stream);
void plan_reaper_close(plan_reaper *self, device *owner);

#endif
