/* The host's side of a host_report, through which a rank's interpreter and its host threads tell each other of a
 * failure. Any thread may use these. */
#ifndef WEFT_RUNTIME_BASE_REPORT_H
#define WEFT_RUNTIME_BASE_REPORT_H

#include "interpreter/abi/control.h"

/* How the interpreter has failed, if it has. The acquire pairs with the release that completes its report, so the other
 * fields may be read after this. */
static inline failure_kind report_failure_kind(const host_report *report) {
  return (failure_kind)__atomic_load_n(&report->failure, __ATOMIC_ACQUIRE);
}

/* The failure word by which the host ends the interpreter's waits, or 0. The acquire pairs with the release below, or
 * with the heartbeat's, so a reader also sees the departure or the link's fault that explains the failure. */
static inline uint64_t report_abort_word(const host_report *report) {
  return __atomic_load_n(&report->abort, __ATOMIC_ACQUIRE);
}

static inline void report_set_abort_word(host_report *report, uint64_t failure_word) {
  __atomic_store_n(&report->abort, failure_word, __ATOMIC_RELEASE);
}

#endif
