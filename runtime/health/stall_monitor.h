/* A thread that writes a rank's dumps, reports a call which has waited past its deadline, and fails one that waits for
 * a rank which has gone. Unlike a client's watchdog, it never ends a call that could still complete. */
#ifndef WEFT_RUNTIME_HEALTH_STALL_MONITOR_H
#define WEFT_RUNTIME_HEALTH_STALL_MONITOR_H

#include "runtime/health/departed_waits.h"

typedef struct {
  health *rank;
  pthread_t thread;
  bool running;
  pthread_mutex_t lock; /* guards `stopping` */
  pthread_cond_t changed;
  bool stopping;

  /* The rest is the thread's own. */
  bool has_seen_failure;
  uint64_t stall_first_seen_ns, stall_last_seen_ns; /* of the latest stall */
  unsigned dumps_wanted_seen;
  uint64_t request_time_seen; /* of the folder's request file */
  departed_waits departed;
} stall_monitor;

status stall_monitor_start(stall_monitor *self, health *rank);
/* The thread looks once more before it ends. Accepts a zeroed or stopped monitor. */
void stall_monitor_stop(stall_monitor *self);

#endif
