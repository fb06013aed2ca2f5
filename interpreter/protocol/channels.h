/* The headers and credits of a channel. See p2p.h. */
#ifndef WEFT_INTERPRETER_PROTOCOL_CHANNELS_H
#define WEFT_INTERPRETER_PROTOCOL_CHANNELS_H

#include "interpreter/protocol/p2p.h"
#include "interpreter/protocol/requests.h"

typedef enum { QUEUE_WAITS, QUEUE_READY, QUEUE_DISAGREES } queue_readiness;

enum { HEADER_PASS_SHIFT = 60 };

/* A sender begins each pass with a header, which has the exact size and content of its op. Its top bits are those of
 * the pass that tell it from the slot's last. */
PROTOCOL uint64_t header_of(const p2p_op *op, const p2p_queue *queue) {
  return queue->pass << HEADER_PASS_SHIFT | (uint64_t)op->content << P2P_BYTES_BITS | op->bytes;
}

/* A header publishes no data, so the store is relaxed. */
PROTOCOL void post_header_to_mapped_peer(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  char *slot = receiving_ring(work, op, queue) + slot_start(work, queue->pass);
  ordered_store((uint64_t *)slot, header_of(op, queue), ORDER_RELAXED);
}

/* The same for any receiver. Over the network, the header goes with the pass's data and flag. */
PROTOCOL_WAIT bool post_header(const launch *work, const p2p_op *op, const p2p_queue *queue, request_batch *requests,
                               spin_wait *wait) {
  if (op->proxied) {
    proxy_request request = {.from = header_of(op, queue),
                             .to = queue->channel + LINE_BYTES + slot_start(work, queue->pass),
                             .peer = op->peer};
    return hold_request(work, requests, request, wait);
  }

  post_header_to_mapped_peer(work, op, queue);
  return true;
}

/* The arena into which the other end of an op writes. The functions below take it as `arena`. */
PROTOCOL char *arena_for_op(const launch *work, const p2p_op *op) {
  return op->proxied ? network_arena_of(work) : work->arena;
}

/* The latest grant_word of a sender's receiver. The acquire pairs with grant_pass. */
PROTOCOL uint64_t load_granted(char *arena, const p2p_queue *queue) {
  return ordered_load(&channel_at(arena, queue)->granted, ORDER_ACQUIRE);
}

/* The first pass that uses a piece needs the grant of the pass before it, which names the lease. */
PROTOCOL uint32_t passes_ahead(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  if (is_short_op(work, op)) return CHANNEL_SLOTS;
  if (!uses_piece(work, op, queue)) return CHANNEL_HALVES;
  return queue->start == work->channel_half ? 1 : LEASE_PIECES;
}

PROTOCOL bool may_send(const launch *work, const p2p_op *op, const p2p_queue *queue, uint64_t grant) {
  return queue->pass < passes_of_grant(grant) + passes_ahead(work, op, queue);
}

PROTOCOL queue_readiness poll_sender(const launch *work, char *arena, const p2p_op *op, const p2p_queue *queue) {
  return may_send(work, op, queue, load_granted(arena, queue)) ? QUEUE_READY : QUEUE_WAITS;
}

/* A receiver needs the header, and the flag or the first packet after it. The acquire pairs with the sender's flag. */
PROTOCOL queue_readiness poll_receiver(const launch *work, char *arena, const p2p_op *op, const p2p_queue *queue) {
  const char *slot = channel_ring(arena, queue) + slot_start(work, queue->pass);
  uint64_t header = ordered_load((const uint64_t *)slot, ORDER_RELAXED);
  uint64_t first_flag = ordered_load((const uint64_t *)(slot + PACKET_BYTES), ORDER_ACQUIRE);

  uint64_t difference = header ^ header_of(op, queue);
  if (!header || difference >> HEADER_PASS_SHIFT) return QUEUE_WAITS;
  if (difference) return QUEUE_DISAGREES;
  return flag_word_flag(first_flag) == pass_flag(0, queue->pass) ? QUEUE_READY : QUEUE_WAITS;
}

/* Whether a queue's next pass can run. */
PROTOCOL queue_readiness poll_queue(const launch *work, char *arena, const p2p_op *op, const p2p_queue *queue) {
  return op->sends ? poll_sender(work, arena, op, queue) : poll_receiver(work, arena, op, queue);
}

PROTOCOL bool takes_lease(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  return !op->sends && queue->start == 0 && is_pooled_op(work, op);
}

/* Whether a queue that is otherwise ready must wait until its block has a lease for it. */
PROTOCOL bool lacks_lease(const launch *work, const p2p_op *op, const p2p_queue *queue, lease_set used) {
  return takes_lease(work, op, queue) && !has_free_lease(&work->pool, used);
}

/* Before a pass of a queue that is ready. All grants that a sender can see during a pooled op name the same lease. */
PROTOCOL void find_lease(const launch *work, const p2p_op *op, p2p_queue *queue, uint32_t block, lease_set *used) {
  if (takes_lease(work, op, queue)) queue->lease = take_lease(used, block);
  if (op->sends && uses_piece(work, op, queue))
    queue->lease = lease_of_grant(load_granted(arena_for_op(work, op), queue));
}

/* After the queue has advanced past a pass of `op`, which has ended if the queue is at a start again. The next grant of
 * the lease follows all loads from its pieces, as this op's last did. */
PROTOCOL void give_back_lease_if_done(const launch *work, const p2p_op *op, const p2p_queue *queue, lease_set *used) {
  if (takes_lease(work, op, queue)) give_back_lease(used, queue->lease);
}

/* Whether the end of the queue's present pass must clear its slot before it grants that, since flags will repeat. */
PROTOCOL bool must_clear_channel(const p2p_op *op, const p2p_queue *queue) {
  return !op->sends && (queue->pass + CHANNEL_SLOTS) % FLAG_PERIOD < CHANNEL_SLOTS;
}

PROTOCOL void clear_channel(const launch *work, char *arena, const p2p_queue *queue) {
  clear_packets(channel_ring(arena, queue) + slot_start(work, queue->pass), slot_packet_bytes(work->channel_half));
}

/* A receiver tells its sender that it has finished the queue's present pass. It has only read the ring, and the values
 * of those loads have arrived, so the store is relaxed. PTX does not promise this order: see docs/protocol.md. */
PROTOCOL void grant_to_mapped_peer(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  ordered_store(&channel_at(work->arenas[op->peer], queue)->granted, grant_word(queue->pass + 1, queue->lease),
                ORDER_RELAXED);
}

/* The same for any sender. */
PROTOCOL_WAIT bool grant_pass(const launch *work, const p2p_op *op, const p2p_queue *queue, request_batch *requests,
                              spin_wait *wait) {
  if (op->proxied) {
    proxy_request request = {.from = grant_word(queue->pass + 1, queue->lease),
                             .to = queue->channel + offsetof(channel_state, granted),
                             .peer = op->peer,
                             .is_credit = true};
    return hold_request(work, requests, request, wait) && post_requests(work, requests, wait);
  }

  grant_to_mapped_peer(work, op, queue);
  return true;
}

#endif
