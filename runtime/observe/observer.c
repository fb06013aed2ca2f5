#include "runtime/observe/observer.h"

#include "runtime/device/cuda/ranges.h"
#include "support/clock.h"
#include "support/parse.h"
#include "support/settings.h"

static void update_sees_launches(observer *self) {
  const weft_hooks *callbacks = &self->hooks.callbacks;
  self->sees_launches =
      self->log.is_on || self->marks_ranges || self->tracer || self->profiler || callbacks->before || callbacks->after;
}

static status open_trace(observer *self, const observer_options *options) {
  static const char *const details[] = {"steps", "phases"};
  uint32_t detail;
  TRY(parse_choice(setting_name(SETTING_TRACE_DETAIL), setting_value(SETTING_TRACE_DETAIL), details, COUNT_OF(details),
                   &detail));

  tracer_options wanted = {.path = setting_value(SETTING_TRACE),
                           .info = options->info,
                           .device = options->device,
                           .programs = options->programs,
                           .blocks = (uint32_t)options->description.blocks};
  if (!*wanted.path) return OK;
  self->trace_detail = TRACE_STEPS + detail;
  return tracer_open(&wanted, &self->tracer);
}

static status open_profiler(observer *self, const observer_options *options) {
  profiler_options wanted = {.info = options->info,
                             .peers = options->peers,
                             .device = options->device,
                             .programs = options->programs,
                             .hosts = options->selector->context.model.hosts.count,
                             .blocks = (uint32_t)options->description.blocks,
                             .is_traced = self->tracer != NULL};
  return profiler_open(&wanted, &self->profiler);
}

status observer_open(observer *self, const observer_options *options) {
  *self = (observer){.info = options->info,
                     .report = options->report,
                     .on_gpu = options->device->backend->is_asynchronous,
                     .hooks = {.info = options->info, .selector = options->selector, .programs = options->programs},
                     .marks_ranges = ranges_are_wanted()};
  TRY(call_log_open(&self->log, options->info, options->programs));
  TRY(open_trace(self, options));
  TRY(open_profiler(self, options));
  TRY(hooks_load(&self->hooks, &options->description));

  update_sees_launches(self);
  call_log_announce(&self->log, options->info, options->device->name);
  return OK;
}

void observer_stop(observer *self) {
  call_log_close(&self->log);
  hooks_close(&self->hooks);
}

void observer_close(observer *self) {
  profiler_close(self->profiler);
  tracer_close(self->tracer);
}

status observer_set_hooks(observer *self, const weft_hooks *callbacks) {
  TRY(hooks_set(&self->hooks, callbacks));
  update_sees_launches(self);
  return OK;
}

/* NULL for a group. */
static const call_record *only_call(const observed_launch *seen) {
  return seen->record_count == 1 ? seen->records : NULL;
}

void observer_before(observer *self, const observed_launch *seen) {
  if (self->log.is_on) call_log_count(&self->log, seen);
  hooks_before(&self->hooks, seen);
  if (self->profiler) profiler_before(self->profiler, seen);

  const call_record *call = only_call(seen);
  if (self->marks_ranges) range_begin(phrase_of("weft %s", call ? call_name(call->kind) : "group").text);
  if (self->tracer) self->launch_began_ns = wall_clock_ns();
}

/* On the CPU a launch has run even if it has failed, and on a GPU it has not. */
static uint32_t started_blocks(const observer *self, const observed_launch *seen, uint32_t kernel, status result) {
  bool has_started = kernel != NONE && (result == OK || !self->on_gpu);
  return has_started ? seen->kernel->blocks : 0;
}

void observer_after(observer *self, const observed_launch *seen, uint32_t kernel, status result) {
  if (self->tracer) {
    trace_record record = trace_record_of_call(self->launch_began_ns, wall_clock_ns(), only_call(seen), kernel);
    trace_write(tracer_ring(self->tracer, TRACK_CALLS), &record, self->report, self->info->timeout_ns);
  }
  if (self->marks_ranges) range_end();
  if (self->profiler) profiler_after(self->profiler, started_blocks(self, seen, kernel, result));
  hooks_after(&self->hooks, seen, result);
}
