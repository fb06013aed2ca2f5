/* How a block passes the time while it waits, and how it gives up. */
#include <sched.h>

#include "interpreter/cpu/call_slots.h"
#include "interpreter/cpu/machine.h"
#include "support/clock.h"

enum {
  SPINS = 1024,              /* polls before a block first offers its core to others */
  POLLS_BETWEEN_CHECKS = 16, /* once it does */
  PAUSES_WHEN_AHEAD = 64,    /* which take as long as a few short calls */
  YIELD_NS = 2000000,        /* for which it only yields */
  SLEEP_DIVISOR = 64,        /* after that, it sleeps for this fraction of what it has waited */
  MAX_SLEEP_NS = 200000,
  CAUSE_DELAY_NS = 500000000, /* within which a rank hears that a peer has died or aborted */
};

static wait_site present_site(const machine *self) {
  const launch *work = self->work;
  return (wait_site){.arena = work->arena,
                     .arenas = work->arenas,
                     .report = work->report,
                     .timeout_ns = work->timeout_ns,
                     .signature = self->item->own.signature,
                     .first_pass = self->first_pass,
                     .rank = work->rank,
                     .ranks = work->ranks,
                     .program = self->item->program,
                     .step = self->step,
                     .record = self->block,
                     .last_wait_ns = self->waited_ns};
}

bool give_up(const machine *self, failure_kind kind, uint32_t peer) {
  wait_site site = present_site(self);
  return report_failure(&site, kind, real_rank(self->item, peer));
}

static bool check_present_wait(machine *self, uint32_t peer) {
  self->waited_ns = clock_ns() - self->space->waiting_since;
  wait_site site = present_site(self);
  if (!check_wait(&site, real_rank(self->item, peer), self->waited_ns)) return false;
  if (is_p2p_item(self->item)) return true;

  uint32_t disagreeing = find_disagreeing_kept_stamp(self->work, site.signature, site.first_pass);
  return disagreeing == NONE || give_up(self, FAILURE_MISMATCH, disagreeing);
}

/* A rank that has filled all of a peer's slots is in no hurry, and each of its polls holds up that peer, by taking the
 * cache line into which the peer writes its next credit. */
static uint32_t pauses_between_polls(const machine *self) { return self->is_far_ahead ? PAUSES_WHEN_AHEAD : 1; }

/* Most Arm cores take their `yield` for no instruction at all, while a barrier of this kind does take a moment. */
static inline void pause_core(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* Spins, then yields, then sleeps: with more ranks than cores, the peer needs this core. */
bool back_off(void *context, uint32_t peer, uint64_t polls) {
  machine *self = context;
  uint64_t spins = self->space->oversubscribed ? 0 : SPINS;
  if (polls < spins) {
    for (uint32_t left = pauses_between_polls(self); left > 0; left--) pause_core();
    return true;
  }

  if (polls == spins) {
    self->space->waiting_since = clock_ns();
    self->waited_ns = 0;
  }
  bool check_is_due = (polls - spins + 1) % POLLS_BETWEEN_CHECKS == 0;
  if (check_is_due && !check_present_wait(self, peer)) return false;

  if (self->waited_ns < YIELD_NS)
    sched_yield();
  else
    sleep_ns(max_u64(min_u64(self->waited_ns / SLEEP_DIVISOR, MAX_SLEEP_NS), self->space->min_sleep_ns));
  return true;
}

/* The peer's memory may have gone with the peer or after its abort, and then that is the better message. */
bool give_up_on_copy(machine *self, uint32_t peer, int error) {
  uint64_t deadline_ns = clock_ns() + CAUSE_DELAY_NS;
  for (uint64_t polls = 0; clock_ns() < deadline_ns; polls++)
    if (!back_off(self, peer, polls)) return false;

  /* The abort word publishes nothing else. */
  self->space->failed_copy = (failed_copy){.error = error, .peer = peer};
  ordered_store(&self->work->report->abort, failure_word_of(FAILURE_ABORTED, self->work->rank), ORDER_RELAXED);
  return give_up(self, FAILURE_ABORTED, peer);
}
