#include "runtime/enqueue/plan_reaper.h"

enum { CALLS_BETWEEN_LOOKS = 64 };

/* An event that is recorded during a capture would only become part of the graph. */
static bool can_record_on(device *gpu, void *const *stream) {
  return stream && !gpu->backend->is_capturing(gpu, *stream);
}

/* On the CPU a call has ended when it returns, so no program is ever in use and this does nothing. */
static status follow_eager_launches(plan_reaper *self, const enqueue_context *context, void *const *stream) {
  device *gpu = context->device;
  if (self->awaits_event) {
    if (!gpu->backend->event_is_done(gpu, self->event)) return OK;
    program_store_advance(context->programs, EAGER_USE_DRAINING, EAGER_USE_FINISHED);
    self->awaits_event = false;
  }

  if (!program_store_has_abandoned(context->programs, EAGER_USE_UNTRACKED) || !can_record_on(gpu, stream)) return OK;
  if (!self->event) TRY(gpu->backend->event_create(gpu, &self->event));
  TRY(gpu->backend->event_record(gpu, self->event, *stream));
  program_store_advance(context->programs, EAGER_USE_UNTRACKED, EAGER_USE_DRAINING);
  self->awaits_event = true;
  return OK;
}

status plan_reaper_look(plan_reaper *self, const enqueue_context *context, shape_cache *shapes, kernel_cache *kernels,
                        void *const *stream) {
  self->calls_until_look = CALLS_BETWEEN_LOOKS;
  shapes->has_new_freeable_plan = false;

  TRY(follow_eager_launches(self, context, stream));
  if (program_store_has_abandoned(context->programs, EAGER_USE_FINISHED)) {
    /* An error and a trace both name steps of the programs that have run. A trace that fails has said so itself. */
    TRY(health_check(context->health));
    tracer_flush(context->observer->tracer);

    program_store_release_unused(context->programs);
    kernel_cache_clear(kernels);
  }

  /* This comes last, since another thread may free a plan at any moment, and no shape may outlast its program. */
  shape_cache_drop_abandoned(shapes);
  return OK;
}

void plan_reaper_close(plan_reaper *self, device *owner) {
  if (self->event) owner->backend->event_destroy(owner, self->event);
}
