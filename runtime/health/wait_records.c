#include "runtime/health/wait_records.h"

#include "runtime/base/report.h"
#include "support/clock.h"

/* A block that waits writes its record every few milliseconds. */
enum { REFRESH_NS = 400000000, REFRESH_STEP_NS = 20000000 };

wait_record wait_records_read(const host_report *report, uint32_t block) {
  /* The interpreter writes `where` and then `how`. On the CPU, these acquires pair with its releases. */
  wait_record record;
  record.how = __atomic_load_n(&report->waits[block].how, __ATOMIC_ACQUIRE);
  record.where = __atomic_load_n(&report->waits[block].where, __ATOMIC_ACQUIRE);
  return record;
}

wait_record wait_records_longest(const host_report *report) {
  wait_record longest = {0};
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) {
    wait_record record = wait_records_read(report, block);
    if (record.how > longest.how) longest = record;
  }
  return longest;
}

void wait_records_clear(host_report *report) {
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) {
    wait_record record = wait_records_read(report, block);
    if (wait_record_state(record) != WAIT_ONGOING) continue;

    /* The exchange fails if the block has given up meanwhile, which must not be erased. It publishes nothing. */
    __atomic_compare_exchange_n(&report->waits[block].how, &record.how, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
}

void wait_records_refresh(host_report *report) {
  wait_records_clear(report);

  /* Once one block has written, or an abort is about to end all waits, the others get one more step of time. */
  uint64_t deadline = clock_ns() + REFRESH_NS;
  bool has_answer = false;
  while (!has_answer && clock_ns() < deadline) {
    has_answer = wait_record_state(wait_records_longest(report)) != WAIT_UNKNOWN || report_abort_word(report);
    sleep_ns(REFRESH_STEP_NS);
  }
}
