/* How waits end: on abort, on a deadline, or when ranks disagree. */
#include <sched.h>

#include "interpreter/cpu/machine.h"
#include "support/clock.h"

enum { SPINS = 1024, POLLS_BETWEEN_CHECKS = 16, YIELD_NS = 2000000, LONGEST_SLEEP_NS = 200000 };

/* A transfer concerns only its own two ranks. */
static uint32_t ranks_in_call(const machine *m) { return m->item->partner == NONE ? m->launch->ranks : 0; }

static uint32_t absent_rank(const machine *m) {
  for (uint32_t rank = 0; rank < ranks_in_call(m); rank++)
    if (rank != m->launch->rank && load_acquire(&m->control->peers[rank].progress.opened) < m->first_pass) return rank;
  return NONE;
}

static uint32_t disagreeing_rank(const machine *m) {
  uint64_t own = call_stamp(m->item->own.signature, m->first_pass);
  for (uint32_t rank = 0; rank < ranks_in_call(m); rank++)
    if (stamps_disagree(own, load_acquire(&m->control->peers[rank].progress.calls[m->first_pass % CALL_HISTORY])))
      return rank;
  return NONE;
}

static void record_wait(const machine *m, wait_state kind, uint32_t peer) {
  wait_record *stand = &m->launch->report->waits[m->block];
  store_release(&stand->where, pair_key(m->item->program, m->step));
  store_release(&stand->how, wait_status_word(kind, real_rank(m->item, peer), m->waited));
}

/* The first block to fail writes the report, and alarms all ranks unless it was alarmed itself.
 * The release pairs with the host's acquire of `failure`. */
bool give_up(const machine *m, failure_kind kind, uint32_t peer) {
  record_wait(m, WAIT_GAVE_UP, peer);
  if (__atomic_exchange_n(&m->control->failed, 1, __ATOMIC_RELAXED)) return false;
  host_report *report = m->launch->report;
  uint64_t heard = load_acquire(&m->control->failure_word), failure_word = heard;
  if (!heard) failure_word = kind == FAILURE_ABORTED ? load_acquire(&report->abort) : pair_key(kind, m->launch->rank);
  for (uint32_t rank = 0; !heard && rank < m->launch->ranks; rank++)
    store_release(&control_of(m->launch->arenas[rank])->failure_word, failure_word);
  report->program = m->item->program;
  report->step = m->step;
  report->peer = real_rank(m->item, peer);
  report->absent = absent_rank(m);
  report->origin = (uint32_t)failure_word;
  store_release(&report->failure, failure_word >> 32);
  return false;
}

bool check_failure(const machine *m) {
  return !load_acquire(&m->control->failure_word) || give_up(m, FAILURE_NONE, NONE);
}

static bool may_go_on(machine *m, uint32_t peer) {
  m->waited = clock_ns() - m->waiting_since;
  if (load_acquire(&m->control->failure_word)) return give_up(m, FAILURE_NONE, peer);
  uint32_t other = disagreeing_rank(m);
  if (other != NONE) return give_up(m, FAILURE_MISMATCH, other);
  if (load_acquire(&m->launch->report->abort)) return give_up(m, FAILURE_ABORTED, peer);
  record_wait(m, WAIT_ONGOING, peer);
  return m->waited < m->launch->timeout_ns || give_up(m, FAILURE_TIMEOUT, peer);
}

/* Spins, then yields, then sleeps: with more ranks than cores, the peer needs this core. */
bool keep_waiting(void *context, uint32_t peer, uint64_t polls) {
  machine *m = context;
  uint64_t spins = m->space->oversubscribed ? 0 : SPINS;
  if (polls < spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return true;
  }
  if (polls == spins) m->waiting_since = clock_ns(), m->waited = 0;
  if ((polls - spins + 1) % POLLS_BETWEEN_CHECKS == 0 && !may_go_on(m, peer)) return false;
  if (m->waited < YIELD_NS)
    sched_yield();
  else
    sleep_ns(min_u64(m->waited / 64, LONGEST_SLEEP_NS));
  return true;
}

/* The acquire pairs with the release in open_pass. */
bool await_credit(machine *m, uint32_t rank) {
  if (m->space->known_open[rank] + 1 >= m->pass.number) return true;
  for (uint64_t polls = 0; load_acquire(&m->control->peers[rank].progress.opened) + 1 < m->pass.number; polls++)
    if (!keep_waiting(m, rank, polls)) return false;
  return true;
}
