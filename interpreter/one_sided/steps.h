/* The steps of puts, signals and waits, for both back ends. One thread of the launch's last block takes them. On the
 * GPU a barrier comes between each and the copy that it follows or allows. */
#ifndef WEFT_INTERPRETER_ONE_SIDED_STEPS_H
#define WEFT_INTERPRETER_ONE_SIDED_STEPS_H

#include "interpreter/one_sided/layout.h"
#include "interpreter/protocol/primitives.h"

/* A back end supplies it: it says what a report of the next wait is to name. */
PROTOCOL_WAIT void name_wait(spin_wait *wait, uint32_t step, uint32_t peer);

PROTOCOL signal_counts *own_signals(const one_sided_launch *work, uint32_t peer) {
  return signals_with(work->arena + work->signals_start, peer);
}

/* The acquire pairs with the relay's release of `delivered`. */
PROTOCOL uint64_t load_delivered(const one_sided_launch *work) {
  return ordered_load(&work->outbox->delivered, ORDER_ACQUIRE);
}

/* Only the rank's launches write it, one after another. */
PROTOCOL uint64_t load_posted(const one_sided_launch *work) {
  return work->outbox ? ordered_load(&work->outbox->posted, ORDER_RELAXED) : 0;
}

/* Waits until the rank's first `count` pieces are delivered. It takes them one by one, so as to name the right peer. */
PROTOCOL_WAIT bool await_delivery(const one_sided_launch *work, uint64_t count, spin_wait *wait) {
  NO_UNROLL
  for (uint64_t piece = count ? load_delivered(work) : 0; piece < count; piece++) {
    const uint32_t peer = outbox_slot(work->outbox, work->piece_bytes, piece)->peer;
    name_wait(wait, STEP_AWAITS_DELIVERY, peer);
    SPIN_UNTIL(load_delivered(work) > piece, wait, &peer);
  }
  return true;
}

PROTOCOL_WAIT bool await_outbox_slot(const one_sided_launch *work, uint64_t piece, spin_wait *wait) {
  return await_delivery(work, minus_or_zero(piece + 1, OUTBOX_SLOTS), wait);
}

/* The piece that begins so far into a relayed put. */
PROTOCOL piece_header piece_at(const one_sided_launch *work, const one_sided_op *op, uint64_t start) {
  const uint64_t bytes = min_u64(op->count - start, work->piece_bytes);
  const piece_header header = {.offset = op->to + start,
                               .bytes = bytes,
                               .window = op->window,
                               .peer = op->peer,
                               .is_last = start + bytes == op->count};
  return header;
}

/* Its data is in the slot. The release pairs with the relay's acquire of `posted`. */
PROTOCOL void post_piece(const one_sided_launch *work, uint64_t piece, piece_header header) {
  *outbox_slot(work->outbox, work->piece_bytes, piece) = header;
  ordered_store(&work->outbox->posted, piece + 1, ORDER_RELEASE);
}

/* Ends a direct put, after `posted` pieces. The release pairs with the acquire in has_signals. */
PROTOCOL_WAIT bool give_signal(const one_sided_launch *work, const one_sided_op *op, uint64_t posted, spin_wait *wait) {
  if (op->follows_relayed && !await_delivery(work, posted, wait)) return false;

  signal_counts *own = own_signals(work, op->peer);
  own->given++;
  signal_counts *theirs = signals_with(work->arenas[op->peer] + work->signals_start, work->rank);
  ordered_store(&theirs->direct, own->given, ORDER_RELEASE);
  return true;
}

/* The acquires pair with give_signal, and with the relay, which writes its count once its copy has ended. A signal is
 * given only when all earlier ones have arrived, whichever way they took, so the sum is safe to use. */
PROTOCOL bool has_signals(const signal_counts *counts, uint64_t total) {
  const uint64_t direct = ordered_load(&counts->direct, ORDER_ACQUIRE);
  return direct >= total || direct + ordered_load(&counts->relayed, ORDER_ACQUIRE) >= total;
}

PROTOCOL_WAIT bool take_signals(const one_sided_launch *work, const one_sided_op *op, spin_wait *wait) {
  const uint32_t peer = op->peer;
  signal_counts *counts = own_signals(work, peer);
  const uint64_t total = counts->taken + op->count;

  name_wait(wait, STEP_AWAITS_SIGNAL, peer);
  SPIN_UNTIL(has_signals(counts, total), wait, &peer);
  counts->taken = total;
  return true;
}

#endif
