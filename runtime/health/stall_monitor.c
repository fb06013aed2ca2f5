#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/comm/comm.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/settings.h"
#include "support/thread.h"

enum { ROUND_NS = 50000000, STILL_STALLED_NS = 1000000000 };

/* The lane that has waited longest. A word of `how` begins with the time, and ends with the kind. */
static wait_record longest_stand(const host_report *report) {
  wait_record longest = {0};
  for (const wait_record *each = report->waits; each < report->waits + MAX_BLOCKS; each++) {
    uint64_t how = __atomic_load_n(&each->how, __ATOMIC_ACQUIRE);
    if (how > longest.how) longest = (wait_record){__atomic_load_n(&each->where, __ATOMIC_RELAXED), how};
  }
  return longest;
}

static uint64_t request_time(const observer *o) {
  char path[PATH_MAX];
  struct stat facts;
  snprintf(path, sizeof path, "%s/" DUMP_REQUEST_FILE, o->dump_folder);
  return *o->dump_folder && stat(path, &facts) == 0
             ? pair_key((uint32_t)facts.st_mtim.tv_sec, (uint32_t)facts.st_mtim.tv_nsec)
             : 0;
}

/* A failure that only ends a stall, as when the user kills a job that hangs, must not hide it. */
static void dump(weft_comm *comm, const char *reason, bool asks_others) {
  const char *folder = comm->observer.dump_folder;
  if (!*folder) return;
  if (clock_ns() < comm->observer.stall_monitor.stalled_ns + STILL_STALLED_NS) reason = "stall";
  if (asks_others) comm->membership->ask_for_dumps(comm);
  if (dump_write(comm, folder, reason) != OK) log_line(LOG_ERRORS, "rank %u: %s", comm->launch.rank, error_message());
}

/* A wait's stand stays when it has ended. So it is cleared, and a stall is new if it began after the last was seen. */
static void look_for_stall(weft_comm *comm, wait_record longest) {
  observer *o = &comm->observer;
  uint16_t peer = (uint16_t)(longest.how >> 16);
  uint64_t waited_ns = (longest.how >> 32) * 1000000, since = clock_ns() - waited_ns;
  if (!longest.how || waited_ns < comm_timeout_ns(comm)) return;
  wait_records_clear(comm->launch.report);
  o->stall_monitor.stalled_ns = clock_ns();
  if (since < o->stall_monitor.stall_seen_ns) return;
  o->stall_monitor.stall_seen_ns = o->stall_monitor.stalled_ns;
  log_line(
      LOG_ERRORS, "after %g s, %s; it waits on%s%s", comm->options.timeout_seconds,
      comm_describe_wait(comm, (uint32_t)(longest.where >> 32), (uint32_t)longest.where, peer == NO_RANK ? NONE : peer)
          .text,
      *o->dump_folder ? ". For the cause, run: weft diagnose " : "", o->dump_folder);
  dump(comm, "stall", true);
}

/* Programs also abort as a way to end, which is worth no dump unless a lane was waiting or the user has named a folder.
 */
static void look_around(weft_comm *comm) {
  observer *o = &comm->observer;
  stall_monitor *s = &o->stall_monitor;
  const host_report *report = comm->launch.report;
  bool was_waiting = __atomic_load_n(&report->failure, __ATOMIC_ACQUIRE);
  bool failed =
      was_waiting || (__atomic_load_n(&report->abort, __ATOMIC_RELAXED) && setting_is_given(SETTING_DUMP_FOLDER));
  uint64_t request = request_time(o);
  unsigned wanted = o->dumps_wanted;
  bool asked = wanted != s->dumps_seen, found_request = request && request != s->request_seen;
  s->dumps_seen = wanted;
  s->request_seen = request;
  if (failed && !s->has_seen_failure)
    dump(comm, "failure", !asked);
  else if (asked || found_request)
    dump(comm, failed ? "failure" : "request", found_request);
  s->has_seen_failure = failed;
  if (!failed && comm->launch.timeout_ns == UINT64_MAX) look_for_stall(comm, longest_stand(report));
}

static void *keep_watch(void *argument) {
  weft_comm *comm = argument;
  stall_monitor *s = &comm->observer.stall_monitor;
  for (;;) {
    pthread_mutex_lock(&s->lock);
    if (!s->stopping) wait_until(&s->changed, &s->lock, clock_ns() + ROUND_NS);
    bool stopping = s->stopping;
    pthread_mutex_unlock(&s->lock);
    look_around(comm);
    if (stopping) return NULL;
  }
}

status stall_monitor_start(weft_comm *comm) {
  observer *o = &comm->observer;
  if (!*o->dump_folder && comm->launch.timeout_ns != UINT64_MAX) return OK;
  o->stall_monitor = (stall_monitor){
      .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .request_seen = request_time(o)};
  return thread_start(&o->stall_monitor.thread, &o->stall_monitor.running, keep_watch, comm);
}

void stall_monitor_stop(weft_comm *comm) {
  stall_monitor *s = &comm->observer.stall_monitor;
  if (!s->running) return;
  pthread_mutex_lock(&s->lock);
  s->stopping = true;
  pthread_cond_signal(&s->changed);
  pthread_mutex_unlock(&s->lock);
  pthread_join(s->thread, NULL);
  s->running = false;
}
