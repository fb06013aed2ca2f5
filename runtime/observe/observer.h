/* All that the user can switch on to watch a rank's calls: the log, the hooks, NVTX ranges, the trace and NCCL's
 * profiler plugin. The observer owns them, and the thread that makes the calls uses it. While all are off, a call pays
 * one test of a flag. */
#ifndef WEFT_RUNTIME_OBSERVE_OBSERVER_H
#define WEFT_RUNTIME_OBSERVE_OBSERVER_H

#include "runtime/observe/call_log.h"
#include "runtime/observe/hooks.h"
#include "runtime/observe/profiler.h"
#include "runtime/observe/tracer.h"

typedef struct {
  const rank_info *info;
  const peer_table *peers;
  device *device;
  const host_report *report; /* an abort in it ends a wait for room in the trace */
  selector *selector;
  program_store *programs;
  weft_comm_info description;
} observer_options;

typedef struct {
  const rank_info *info;
  const host_report *report;
  bool on_gpu;
  bool sees_launches; /* something below wants observer_before and observer_after */

  call_log log;
  hooks hooks;
  bool marks_ranges;
  tracer *tracer; /* NULL unless the rank is traced */
  trace_detail trace_detail;
  uint64_t launch_began_ns;
  profiler *profiler; /* NULL without that plugin */
} observer;

/* Stop and close it whatever the status. Both accept a zeroed observer. */
status observer_open(observer *self, const observer_options *options);
/* Ends the log and the hooks, when the user destroys the rank. It may be called twice. */
void observer_stop(observer *self);
/* Ends the trace and the profiler, once no kernel or proxy reports to them any more. */
void observer_close(observer *self);

status observer_set_hooks(observer *self, const weft_hooks *callbacks);

/* `kernel` is the row of the kernel table that was launched, or NONE if nothing was. */
void observer_before(observer *self, const observed_launch *seen);
void observer_after(observer *self, const observed_launch *seen, uint32_t kernel, status result);

#endif
