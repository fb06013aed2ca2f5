/* A wait on the host for other ranks, as in a set-up. It fails at the rank's timeout, or under WEFT_DEADLINE=report
 * logs that once and goes on. A cancellation ends it in either case. It belongs to the thread that waits. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_SETUP_WAIT_H
#define WEFT_RUNTIME_BOOTSTRAP_SETUP_WAIT_H

#include "runtime/base/rank_info.h"
#include "runtime/bootstrap/socket.h"

typedef struct {
  const rank_info *info;
  cancellation cancel;
  const char *awaited;  /* For the log, such as "the other ranks to join". */
  uint64_t deadline_ns; /* When the wait fails, or NO_DEADLINE. */
  uint64_t report_ns;   /* When it is logged, or NO_DEADLINE. */
} setup_wait;

setup_wait setup_wait_begin(const rank_info *info, cancellation cancel, const char *awaited);
/* Logs the wait if that is due, and fails if it has been cancelled. The deadline is left to the caller. */
status setup_wait_check(setup_wait *wait);
/* A limit for waits on sockets, which makes that check. It points to `wait`. */
wait_limit setup_wait_limit(setup_wait *wait, int interrupt);

#endif
