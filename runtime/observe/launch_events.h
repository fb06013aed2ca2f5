/* The events that NCCL's profiler plugin gets for one launch. From version 5 on they form this tree, and in version 4
 * the group is the parent of the calls:
 *
 *     GroupApi ── CollApi or P2pApi ── Coll or P2p ── KernelCh
 *              └─ KernelLaunch                     └─ ProxyOp ── ProxyStep
 *     Group
 *
 * All of a launch's blocks count as one channel. A reporter and its launches are for one thread at a time. */
#ifndef WEFT_RUNTIME_OBSERVE_LAUNCH_EVENTS_H
#define WEFT_RUNTIME_OBSERVE_LAUNCH_EVENTS_H

#include "runtime/observe/profiled_calls.h"
#include "runtime/plugins/profiler.h"

/* What the launches of a rank share. */
typedef struct {
  profiler_context plugin;
  call_describer describer;
  uint8_t channels;                 /* of each call: 1, or 0 if kernels cannot be timed */
  uint64_t calls_so_far[WEFT_SEND]; /* by collective */
} event_reporter;

/* The data that a launch sends to one peer, or receives from it. */
typedef struct {
  uint32_t peer;
  bool sends;
  int steps;
  void *event;
} profiled_transfer;

/* It starts zeroed, and may be described anew once its events have ended. */
typedef struct {
  profiled_calls described;
  void *stream;
  bool is_captured;

  int wanted; /* the types of event that the plugin wanted at the start */
  void *group_api, *group, *kernel_launch;
  VECTOR(profiled_transfer) transfers;
} launch_events;

/* The events of the launch itself and of its calls last while it is enqueued. They stay parents after that. Starting
 * also opens a ProxyOp for each remote sender, if the launch can be timed. */
void launch_events_start(event_reporter *reporter, launch_events *events);
void launch_events_stop(const event_reporter *reporter, const launch_events *events);

/* Starts the ProxyStep of a send, which the caller stops before the launch ends. It may return NULL. */
void *launch_events_start_step(event_reporter *reporter, launch_events *events, uint32_t peer, uint64_t bytes);
/* Stops the ProxyOp events. */
void launch_events_stop_transfers(const event_reporter *reporter, launch_events *events);
/* Gives each call its KernelCh. The times are by the blocks' timer. */
void launch_events_report_kernel(const event_reporter *reporter, const launch_events *events, uint64_t start_ns,
                                 uint64_t end_ns);

#endif
