/* Sends that outlast their pass. Where the network arena is a twin, no other rank of the host touches what the proxy
 * reads. So a pass ends without draining its sends, and the next one stages its messages while those are on the wire.
 *
 * Two parties write that half of the twin again, two passes later. The rank's own lanes first wait for the pending
 * sends. The ranks of other hosts need a credit, which the proxy keeps back until those sends are complete. */
#ifndef WEFT_INTERPRETER_PROTOCOL_PENDING_SENDS_H
#define WEFT_INTERPRETER_PROTOCOL_PENDING_SENDS_H

#include "interpreter/protocol/requests.h"

/* A channel has passes of its own. A trace or a profiler takes each send to lie within its launch. And opening the next
 * pass may clear packets that have yet to be sent. */
PROTOCOL bool may_leave_sends_pending(const launch *work, const work_item *item, uint64_t pass) {
  return work->network_shift && !is_p2p_item(item) && !work->trace && !must_clear_on_opening(pass + 1);
}

/* The end of the pass orders the accesses to this word, so they are relaxed. */
PROTOCOL uint64_t *pending_sends_of(const launch *work, uint64_t pass) {
  return &control_of(work->arena)->pending_sends[pass % PENDING_PASSES];
}

/* Notes that the rank's first `requests` must be complete before the half of this pass is written again. */
PROTOCOL void leave_sends_pending(const launch *work, uint64_t pass, uint64_t requests, uint32_t peer) {
  relaxed_max(pending_sends_of(work, pass), labelled_count(requests, peer));
}

/* The caller has its own rank's credit for the pass. Every pass makes this wait, so earlier ones need none. */
PROTOCOL_WAIT bool await_pending_sends(const launch *work, uint64_t pass, spin_wait *wait) {
  const uint64_t pending = ordered_load(pending_sends_of(work, pass - 2), ORDER_RELAXED);
  return await_completed(work, count_in(pending), label_in(pending), wait);
}

/* Tells the proxy what must be complete before it passes on that the rank has opened the pass. The label ties the word
 * to that pass, so it needs no order. */
PROTOCOL void post_pending_sends(const launch *work, uint64_t opened) {
  const uint64_t pending = max_u64(ordered_load(pending_sends_of(work, opened - 2), ORDER_RELAXED),
                                   ordered_load(pending_sends_of(work, opened - 1), ORDER_RELAXED));
  ordered_store(&work->fifo->pending_sends[opened % 2], labelled_count(count_in(pending), opened), ORDER_RELAXED);
}

#endif
