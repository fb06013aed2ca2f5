/* Follows a rank's launches for NCCL's profiler plugin, from their enqueuing to their end.
 *
 * A launch that the plugin wants timed runs as in a trace of phases, so each block leaves its times in a ring. A rank's
 * launches run one after another, so the rings' next records, and any send of the proxy, belong to the oldest launch
 * that has not ended. A graph's replay gets into that order by a host function, which the graph runs before the kernel.
 *
 * The profiler owns the rings and, on a GPU, a thread that reads them while launches are under way. That thread, the
 * calling one, the proxy's and the driver's all call the plugin, under the profiler's lock. */
#ifndef WEFT_RUNTIME_OBSERVE_PROFILER_H
#define WEFT_RUNTIME_OBSERVE_PROFILER_H

#include "runtime/base/rank_info.h"
#include "runtime/base/send_watcher.h"
#include "runtime/observe/observed_launch.h"
#include "runtime/plans/program_store.h"
#include "runtime/topology/peer_table.h"

typedef struct profiler profiler;

typedef struct {
  const rank_info *info;
  const peer_table *peers;
  device *device;
  program_store *programs;
  uint32_t hosts;
  uint32_t blocks; /* the most that a launch has */
  bool is_traced;  /* a launch has only one set of rings, which is then the trace's */
} profiler_options;

/* Gives NULL if there is no plugin that starts. Close it whatever the status. */
status profiler_open(const profiler_options *options, profiler **result);
/* Reports the last launches, and ends the plugin. No kernel or proxy may be running. It accepts NULL. */
void profiler_close(profiler *self);

/* The first may give the launch rings. `blocks` are those that have started. Nothing here fails a call: a launch that
 * cannot be followed is logged, and left out. */
void profiler_before(profiler *self, const observed_launch *seen);
void profiler_after(profiler *self, uint32_t blocks);

/* It accepts NULL. */
send_watcher profiler_send_watcher(profiler *self);

#endif
