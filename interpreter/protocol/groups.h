/* Groups. The independent calls of a launch can be fused: they run side by side in one pass, each on its own blocks and
 * in its own part of the half. Such an item is a member of the group.
 *
 * That needs all ranks to have fused the same calls in the same way, and they need not have. One may make the calls one
 * by one, or pass buffers that overlap. So a launch also has an item for each call alone, and begins with an offer to
 * every rank: a hash of its fused layout. If all ranks make the same offer, all run their members. Otherwise all run
 * the calls one after another. Ranks that agree on a group cannot disagree on its calls, so it adds nothing to their
 * history.
 *
 * On several hosts they decide in two steps, which block 0 takes for its rank. First the ranks of each host exchange
 * offers. If those agree, each rank then makes its offer to the other ranks of its rail, and so speaks for its host. */
#ifndef WEFT_INTERPRETER_PROTOCOL_GROUPS_H
#define WEFT_INTERPRETER_PROTOCOL_GROUPS_H

#include "interpreter/protocol/passes.h"

PROTOCOL uint64_t offer_of(const launch *work, uint64_t pass) {
  return pair_key((uint32_t)pass, work->group_signature + history_of_pass(pass));
}

/* Whether an offer or a stamp was made at this pass. */
PROTOCOL bool is_of_pass(uint64_t word, uint64_t pass) { return high_word(word) == (uint32_t)pass; }

/* The caller must have the reader's credit for the pass, so the reader is done with the offer that this one replaces.
 * The end of the rank's last launch releases for it, which makes it a credit too. */
PROTOCOL void post_offer(const launch *work, uint32_t reader, uint64_t pass) {
  rank_progress *at_reader = &state_in(arena_of(work, reader), work->rank)->progress;
  ordered_store(&at_reader->offers[pass % 2], offer_of(work, pass), ORDER_RELAXED);
}

/* The same for the other ranks of the rail, whose credits the caller must have. The proxy passes the offer on ahead of
 * any later pass. */
PROTOCOL void post_offer_to_proxy(const launch *work, uint64_t pass) {
  ordered_store(&work->fifo->progress.offers[pass % 2], offer_of(work, pass), ORDER_RELAXED);
}

/* Returns whether it is known yet what a peer does in this pass. If so, `offer` is its latest offer for this half.
 *
 * A rank whose group is fused posts no stamp, so a stamp says that the peer runs a call alone. A peer that has gone
 * past the pass has made any offer before that: the acquire pairs with its open_pass. The relaxed loads come first, so
 * that a poll is one trip to memory. */
PROTOCOL bool load_offer(const peer_state *peer, uint64_t pass, uint64_t *offer) {
  const uint64_t stamp = ordered_load(&peer->progress.calls[pass % CALL_HISTORY], ORDER_RELAXED);
  const uint64_t opened = ordered_load(&peer->progress.opened, ORDER_RELAXED);
  *offer = ordered_load(&peer->progress.offers[pass % 2], ORDER_ACQUIRE);
  if (is_of_pass(*offer, pass) || is_of_pass(stamp, pass)) return true;
  if (opened <= count_of_pass(pass)) return false;

  (void)ordered_load(&peer->progress.opened, ORDER_ACQUIRE);
  *offer = ordered_load(&peer->progress.offers[pass % 2], ORDER_ACQUIRE);
  return true;
}

/* Sets `declined` unless the rank makes the same offer. */
PROTOCOL_WAIT bool await_offer(const launch *work, uint32_t rank, uint64_t pass, bool *declined, spin_wait *wait) {
  if (rank == work->rank) return true;

  uint64_t offer;
  const peer_state *peer = &control_for(work, rank)->peers[rank];
  SPIN_UNTIL(load_offer(peer, pass, &offer), wait, &rank);
  if (offer != offer_of(work, pass)) *declined = true;
  return true;
}

PROTOCOL bool is_rail_peer(const launch *work, uint32_t rank) {
  return rank % work->rail_stride == work->rank % work->rail_stride && is_on_other_host(work, rank);
}

PROTOCOL_WAIT bool await_rail_credits(const launch *work, uint64_t pass, thread_share ranks, spin_wait *wait) {
  NO_UNROLL
  for (uint32_t rank = ranks.first; rank < work->ranks; rank += ranks.stride)
    if (is_rail_peer(work, rank) && !await_any_credit(work, rank, pass, wait)) return false;
  return true;
}

typedef enum { OFFERS_OF_HOST, OFFERS_OF_RAIL } offer_step;

PROTOCOL_WAIT bool await_offers(const launch *work, offer_step step, uint64_t pass, thread_share ranks, bool *declined,
                                spin_wait *wait) {
  NO_UNROLL
  for (uint32_t rank = ranks.first; rank < work->ranks; rank += ranks.stride) {
    const bool takes_part = step == OFFERS_OF_RAIL ? is_rail_peer(work, rank) : !is_on_other_host(work, rank);
    if (takes_part && !await_offer(work, rank, pass, declined, wait)) return false;
  }
  return true;
}

/* Block 0 tells the others what the ranks have decided. The fence passes on the offers of the host, which are credits
 * too, and pairs with the acquire in await_verdict. */
PROTOCOL void post_verdict(const launch *work, uint64_t pass, bool is_declined) {
  ordered_fence(SCOPE_DEVICE);
  ordered_store(&control_of(work->arena)->group_verdict, 2 * count_of_pass(pass) + is_declined, ORDER_RELAXED);
}

PROTOCOL bool load_verdict(const launch *work, uint64_t pass, bool *declined) {
  const uint64_t verdict = ordered_load(&control_of(work->arena)->group_verdict, ORDER_ACQUIRE);
  *declined = verdict % 2;
  return verdict / 2 == count_of_pass(pass);
}

PROTOCOL_WAIT bool await_verdict(const launch *work, uint64_t pass, bool *declined, spin_wait *wait) {
  SPIN_UNTIL(load_verdict(work, pass, declined), wait, &work->rank);
  return true;
}

/* Waits until all blocks of this rank have finished the passes before `pass`, which the last of them then opens. */
PROTOCOL_WAIT bool await_earlier_passes(const launch *work, uint64_t pass, spin_wait *wait) {
  return await_credit(control_of(work->arena), work->rank, pass + 1, wait);
}

/* What a block needs of a rank to begin a later pass of a fused group: a peer's credit, and from its own rank the end
 * of all earlier calls, whose results the next ones may read. Each member awaits its own credits of other hosts. */
PROTOCOL_WAIT bool await_group_pass(const launch *work, uint32_t rank, uint64_t pass, spin_wait *wait) {
  if (rank == work->rank) return await_earlier_passes(work, pass, wait);
  return is_on_other_host(work, rank) || await_credit(control_of(work->arena), rank, pass, wait);
}

/* One thread of each block waits until all have finished the launch's last pass, after which no pass is opened. The
 * last fence of is_last_to_finish releases what it has acquired, and pairs with the acquire here. */
PROTOCOL_WAIT bool await_last_pass(const launch *work, uint64_t pass, uint32_t blocks, spin_wait *wait) {
  control_block *control = control_of(work->arena);
  if (is_last_to_finish(control, pass, blocks)) ordered_store(&control->finished, pass, ORDER_RELAXED);
  SPIN_UNTIL(ordered_load(&control->finished, ORDER_ACQUIRE) == pass, wait, &work->rank);
  return true;
}

#endif
