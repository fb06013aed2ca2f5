/* All that looks on while a rank works: the flight recorder and its dumps, the trace, the hooks and the log. */
#ifndef WEFT_RUNTIME_OBSERVE_OBSERVER_H
#define WEFT_RUNTIME_OBSERVE_OBSERVER_H

#include <pthread.h>
#include <stdatomic.h>

#include "interpreter/abi/control.h"
#include "runtime/health/recorder.h"
#include "runtime/observe/tracer.h"

/* A thread, where there is anything for it to do. It notices a stall, and writes dumps. */
typedef struct {
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool running, stopping;
  bool has_seen_failure;
  uint64_t stall_seen_ns, stalled_ns; /* when the last stall was first and last seen */
  unsigned dumps_seen;
  uint64_t request_seen; /* the time of the folder's request file */
} stall_monitor;

typedef struct {
  uint64_t identity; /* the same on all ranks */
  recorder recorder;
  bool sees_calls; /* some of the next is on */
  bool logs, marks_ranges;
  weft_hooks hooks;
  tracer *tracer;
  uint64_t began_ns, transfers;
  const weft_plan **candidates;
  const char **candidate_names;

  const char *dump_folder; /* empty for none */
  atomic_uint dumps_wanted;
  pthread_mutex_t dump_lock;
  stall_monitor stall_monitor;
} observer;

uint64_t observer_new_identity(void);
/* Once the communicator has its blocks and its code store. */
status observer_open(weft_comm *comm);
/* When the rank is done, while it still knows the others. It may be said twice, or of one that was never opened. */
void observer_stop(weft_comm *comm);
/* Once nothing writes to the trace any more. */
void observer_release(weft_comm *comm);

/* Around the launch of the batch, if it `sees_calls`. */
void observer_before(weft_comm *comm, const weft_call *calls, size_t count, void *stream);
status observer_after(weft_comm *comm, const weft_call *calls, size_t count, void *stream, status result);

/* hooks.c */
status hooks_load(weft_comm *comm);
status hooks_set(weft_comm *comm, const weft_hooks *hooks);
/* May give the call a plan. */
status hooks_choose(weft_comm *comm, weft_call *call, void *stream);
void hooks_tell(weft_comm *comm, void (*hook)(void *, const weft_event *), const weft_call *calls, size_t count,
                void *stream, status result);

/* sentinel.c */
status stall_monitor_start(weft_comm *comm);
void stall_monitor_stop(weft_comm *comm);

/* dump.c. `reason` is "failure", "stall" or "request". */
#define DUMP_FORMAT "weft dump"
#define DUMP_REQUEST_FILE "request"
enum { DUMP_VERSION = 1 };
extern const char *const failure_names[FAILURE_DIED + 1];
/* The folder that the stand-in for NCCL uses unless told otherwise. */
const char *dump_usual_folder(void);
status dump_make_folder(const char *folder);
/* Forgets the lanes that wait. Those that still do say so again. */
void wait_records_clear(host_report *report);
status dump_write(weft_comm *comm, const char *folder, const char *reason);

#endif
