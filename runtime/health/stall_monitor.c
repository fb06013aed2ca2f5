#include "runtime/health/stall_monitor.h"

#include <limits.h>
#include <sys/stat.h>

#include "runtime/health/dump.h"
#include "runtime/health/dump_format.h"
#include "runtime/health/wait_records.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/settings.h"
#include "support/thread.h"

enum {
  ROUND_NS = 50000000,
  STILL_STALLED_NS = 1000000000, /* a stall that was seen this recently is taken to go on */
};

/* When `weft diagnose --ask` last asked for dumps, or 0. */
static uint64_t request_time(const health *rank) {
  if (!*rank->dump_folder) return 0;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/" DUMP_REQUEST_FILE, rank->dump_folder);

  struct stat facts;
  if (stat(path, &facts) != 0) return 0;
  return pair_key((uint32_t)facts.st_mtim.tv_sec, (uint32_t)facts.st_mtim.tv_nsec);
}

static void dump(const stall_monitor *self, const char *reason, bool asks_others) {
  health *rank = self->rank;
  if (!*rank->dump_folder) return;

  /* A failure that only ends a stall, as when the user kills a job that hangs, must not hide the stall. */
  if (clock_ns() < self->stall_last_seen_ns + STILL_STALLED_NS) reason = "stall";

  if (asks_others) rank->given.ops->ask_for_dumps(rank->given.context);
  if (dump_write(rank, rank->dump_folder, reason) != OK)
    log_line(LOG_ERRORS, "rank %u: %s", rank->given.info->rank, error_message());
}

static void log_stall(const health *rank, wait_record record) {
  phrase wait =
      health_describe_wait(rank, wait_record_program(record), wait_record_step(record), wait_record_peer(record));
  const char *advice = *rank->dump_folder ? ". For the cause, run: weft diagnose " : "";
  log_line(LOG_ERRORS, "after %g s, %s; it waits on%s%s", rank->given.info->timeout_seconds, wait.text, advice,
           rank->dump_folder);
}

static void look_for_stall(stall_monitor *self) {
  health *rank = self->rank;
  wait_record longest = wait_records_longest(rank->report);
  uint64_t waited_ns = wait_record_waited_ns(longest);
  if (wait_record_state(longest) == WAIT_UNKNOWN || waited_ns < rank->given.info->timeout_ns) return;

  /* Otherwise the record would stay after the wait has ended. */
  wait_records_clear(rank->report);

  /* Each stall is reported once. A wait that began before the last report is part of that stall. */
  self->stall_last_seen_ns = clock_ns();
  uint64_t began_ns = self->stall_last_seen_ns - waited_ns;
  if (began_ns < self->stall_first_seen_ns) return;
  self->stall_first_seen_ns = self->stall_last_seen_ns;

  log_stall(rank, longest);
  dump(self, "stall", true);
}

/* Programs also abort as a way to end. That is worth no dump, unless a block was waiting or the user has named a
 * folder. */
static bool has_failure_to_dump(const health *rank) {
  if (report_failure_kind(rank->report) != FAILURE_NONE) return true;
  return *rank->dump_folder && report_abort_word(rank->report) && setting_is_given(SETTING_DUMP_FOLDER);
}

static void fail_wait_for_departed_rank(stall_monitor *self) {
  const health_options *given = &self->rank->given;
  uint32_t gone = departed_waits_look(&self->departed, self->rank);
  if (gone != NONE) given->ops->raise(given->context, FAILURE_DIED, gone);
}

static void check_once(stall_monitor *self) {
  bool failed = has_failure_to_dump(self->rank);

  uint64_t requested_at = request_time(self->rank);
  bool asked_by_file = requested_at && requested_at != self->request_time_seen;
  self->request_time_seen = requested_at;

  unsigned dumps_wanted = self->rank->dumps_wanted;
  bool asked_by_peer = dumps_wanted != self->dumps_wanted_seen;
  self->dumps_wanted_seen = dumps_wanted;

  /* A peer that asks has asked all others too. A request file may be seen by only some hosts. */
  if (failed && !self->has_seen_failure)
    dump(self, "failure", !asked_by_peer);
  else if (asked_by_peer || asked_by_file)
    dump(self, failed ? "failure" : "request", asked_by_file);
  self->has_seen_failure = failed;

  if (!failed && only_reports_lateness(self->rank->given.info)) look_for_stall(self);
  if (!health_has_failed(self->rank)) fail_wait_for_departed_rank(self);
}

static void *run_monitor(void *argument) {
  stall_monitor *self = argument;
  bool stopping = false;
  while (!stopping) {
    pthread_mutex_lock(&self->lock);
    if (!self->stopping) wait_until(&self->changed, &self->lock, clock_ns() + ROUND_NS);
    stopping = self->stopping;
    pthread_mutex_unlock(&self->lock);

    check_once(self);
  }
  return NULL;
}

status stall_monitor_start(stall_monitor *self, health *rank) {
  *self = (stall_monitor){.rank = rank,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .request_time_seen = request_time(rank)};
  return thread_start(&self->thread, &self->running, run_monitor, self);
}

void stall_monitor_stop(stall_monitor *self) {
  if (!self->running) return;
  pthread_mutex_lock(&self->lock);
  self->stopping = true;
  pthread_cond_signal(&self->changed);
  pthread_mutex_unlock(&self->lock);

  pthread_join(self->thread, NULL);
  self->running = false;
}
