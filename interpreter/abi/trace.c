#include "interpreter/abi/trace.h"

#include "support/clock.h"

enum { POLL_INTERVAL_NS = 50000 };

/* The acquire pairs with the reader's release of `taken`, after which it no longer reads those records. */
static bool has_room(const trace_ring *ring, uint64_t written) {
  return written - __atomic_load_n(&ring->taken, __ATOMIC_ACQUIRE) < TRACE_RECORDS;
}

/* `overflowed` and `abort` publish no other data, so relaxed accesses are enough. */
static bool await_room(trace_ring *ring, uint64_t written, const host_report *report, uint64_t timeout_ns) {
  if (__atomic_load_n(&ring->overflowed, __ATOMIC_RELAXED)) return false;

  uint64_t since = clock_ns();
  while (!has_room(ring, written)) {
    if (__atomic_load_n(&report->abort, __ATOMIC_RELAXED) || clock_ns() - since >= timeout_ns) {
      __atomic_store_n(&ring->overflowed, 1, __ATOMIC_RELAXED);
      return false;
    }
    sleep_ns(POLL_INTERVAL_NS);
  }
  return true;
}

void trace_write(trace_ring *ring, const trace_record *record, const host_report *report, uint64_t timeout_ns) {
  /* Only this thread changes `written`, so its own load is relaxed. */
  uint64_t written = __atomic_load_n(&ring->written, __ATOMIC_RELAXED);
  if (!has_room(ring, written) && !await_room(ring, written, report, timeout_ns)) return;

  /* The release pairs with the reader's acquire of `written`. */
  ring->records[written % TRACE_RECORDS] = *record;
  __atomic_store_n(&ring->written, written + 1, __ATOMIC_RELEASE);
}
