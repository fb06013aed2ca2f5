#include "runtime/bootstrap/setup_wait.h"

#include "support/clock.h"
#include "support/log.h"

setup_wait setup_wait_begin(const rank_info *info, cancellation cancel, const char *awaited) {
  uint64_t due_ns = clock_ns() + info->timeout_ns;
  bool only_reports = only_reports_lateness(info);
  return (setup_wait){.info = info,
                      .cancel = cancel,
                      .awaited = awaited,
                      .deadline_ns = only_reports ? NO_DEADLINE : due_ns,
                      .report_ns = only_reports ? due_ns : NO_DEADLINE};
}

status setup_wait_check(setup_wait *wait) {
  if (clock_ns() >= wait->report_ns) {
    wait->report_ns = NO_DEADLINE;
    log_line(LOG_ERRORS, "after %g s, rank %u was waiting for %s; it waits on", wait->info->timeout_seconds,
             wait->info->rank, wait->awaited);
  }
  return cancellation_check(wait->cancel);
}

static status check_wait_of(void *wait) { return setup_wait_check(wait); }

wait_limit setup_wait_limit(setup_wait *wait, int interrupt) {
  return (wait_limit){
      .deadline_ns = wait->deadline_ns, .interrupt = interrupt, .cancel = {.check = check_wait_of, .context = wait}};
}
