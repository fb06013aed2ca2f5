/* Sends and receives: where their channels lie, and how they are cut into passes. channels.h has their credits.
 *
 * Each ordered pair of ranks has some channels, and a long p2p op is cut into a stripe for each. A channel counts its
 * own passes, in which its ends run the two ranks of one small verified plan.
 *
 *     channel:  state | the receiver's ring | with a proxy, the sender's ring
 *     ring:     CHANNEL_SLOTS slots | two halves          slot:  header, flag or packets | short data
 *
 * The passes take the slots in turn. A short op lies in its slot, so a sender can be as many of those ahead as there
 * are slots. The slices of a longer one take turns between the halves, or go through the pool (pool.h).
 *
 * The p2p ops of one peer, direction and stripe form a queue. A block may have many queues, and runs a pass of one only
 * once it need not wait for the peer. So all p2p ops of a launch progress together, on any number of blocks. */
#ifndef WEFT_INTERPRETER_PROTOCOL_P2P_H
#define WEFT_INTERPRETER_PROTOCOL_P2P_H

#include <assert.h>

#include "interpreter/protocol/pool.h"

/* The two ranks of a channel's plan. */
enum { SENDING_RANK, RECEIVING_RANK };

enum {
  BLOCK_QUEUES = 512, /* the most that a block serves */
  CHANNEL_SLOTS = 8,  /* as many as a connection of NCCL has */
  CHANNEL_HALVES = 2,
  HALF_PER_SHORT_OP = 28, /* a half is so many times as long as the longest short op */
};

/* A buffer that its receiver is ready to have written. */
typedef struct {
  char *address; /* as the sender must use it */
  uint64_t bytes;
  uint64_t first_pass; /* that brings it, plus one */
} posted_buffer;

/* A rank sends on a channel to the rank so far ahead, and receives on it from the rank as far behind. */
typedef struct {
  uint64_t passes[2];     /* that this rank has finished, as the sender and as the receiver */
  uint64_t known_granted; /* only on the CPU: what this rank has last read of `granted` */
  uint64_t padding[5];    /* so that on the CPU, peers write to another cache line than the rank itself */

  uint64_t granted; /* the grant_word of the passes that its receiver has finished; only that rank writes it */

  /* Only the CPU uses these, for direct sends. */
  posted_buffer posted;                 /* its receiver writes this */
  uint64_t direct_passes[LEASE_PIECES]; /* its sender notes the latest passes that went into such a buffer, plus one */
} channel_state;

static_assert(sizeof(channel_state) <= LINE_BYTES, "the ring begins one line after the state");

/* A block's place in one queue. */
typedef struct {
  uint64_t channel; /* its offset in the arenas */
  uint64_t pass;    /* the channel's next */
  uint64_t start;   /* of that pass's slice, in the stripe */
  uint32_t p2p_op;  /* the present one; NONE at the end */
  uint16_t stripe;
  uint16_t lease; /* of the present op, if that is pooled and has begun */
} p2p_queue;

/* The rank of the channel's plan that this end runs. */
SHARED_INLINE uint32_t part_of(const p2p_op *op) { return op->sends ? SENDING_RANK : RECEIVING_RANK; }

SHARED_INLINE channel_state *channel_at(char *arena, const p2p_queue *queue) {
  return (channel_state *)(arena + queue->channel);
}

SHARED_INLINE char *channel_ring(char *arena, const p2p_queue *queue) { return arena + queue->channel + LINE_BYTES; }

/* These sizes follow from that of a half. */
SHARED_INLINE uint32_t short_op_bytes(uint32_t half) { return half / HALF_PER_SHORT_OP; }
SHARED_INLINE uint32_t slot_packet_bytes(uint32_t half) { return LINE_BYTES + PACKET_EXPANSION * short_op_bytes(half); }
SHARED_INLINE uint32_t slot_bytes_of(uint32_t half) { return slot_packet_bytes(half) + short_op_bytes(half); }
SHARED_INLINE uint32_t ring_bytes(uint32_t half) { return CHANNEL_SLOTS * slot_bytes_of(half) + CHANNEL_HALVES * half; }

/* The offset in a ring of a pass's slot, which begins with its header. */
SHARED_INLINE uint32_t slot_start(const launch *work, uint64_t pass) {
  return (uint32_t)(pass % CHANNEL_SLOTS) * slot_bytes_of(work->channel_half);
}

SHARED_INLINE bool is_short_op(const launch *work, const p2p_op *op) {
  return op->bytes <= short_op_bytes(work->channel_half);
}

/* An op that fits the halves stays in them, so it can complete before its receive is called. Where there is a pool, a
 * pair has one channel, and so an op has one stripe. */
SHARED_INLINE bool is_pooled_op(const launch *work, const p2p_op *op) {
  return work->pool.piece_bytes && op->bytes > (uint64_t)CHANNEL_HALVES * work->channel_half;
}

SHARED_INLINE bool uses_piece(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  return queue->start > 0 && is_pooled_op(work, op);
}

/* The passes that an op takes for the first so many bytes of a stripe. */
SHARED_INLINE uint64_t passes_for_bytes(const launch *work, const p2p_op *op, uint64_t bytes) {
  if (!is_pooled_op(work, op) || bytes <= work->channel_half) return divide_up(bytes, work->channel_half);
  return 1 + divide_up(bytes - work->channel_half, work->pool.piece_bytes);
}

/* Where the data of the queue's present pass lies, from the start of the receiver's ring. */
SHARED_INLINE uint64_t channel_scratch_start(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  const uint64_t pass = queue->pass;
  if (is_short_op(work, op)) return slot_start(work, pass) + slot_packet_bytes(work->channel_half);
  if (uses_piece(work, op, queue))
    return leased_piece_start(&work->pool, queue->lease, pass) - (queue->channel + LINE_BYTES);
  return CHANNEL_SLOTS * slot_bytes_of(work->channel_half) + (uint32_t)(pass % CHANNEL_HALVES) * work->channel_half;
}

/* Moves a queue to the first p2p op of its list, from `index` on, that has the queue's stripe. */
SHARED_INLINE void seek_p2p_op(const p2p_op *ops, p2p_queue *queue, uint32_t index) {
  while (index != NONE && ops[index].stripes <= queue->stripe) index = ops[index].next;
  queue->p2p_op = index;
  queue->start = 0;
}

/* Queues are numbered by stripe and then by list. Block b has queues b, b + blocks, and so on. A number past the last
 * gives an empty queue. */
SHARED_INLINE p2p_queue open_queue(const launch *work, const p2p_op *ops, uint32_t number) {
  p2p_queue queue = {.p2p_op = NONE, .stripe = (uint16_t)min_u32(number / work->p2p_lists, work->stripes)};
  if (queue.stripe == work->stripes) return queue;

  uint32_t list = number % work->p2p_lists;
  const p2p_op *head = &ops[list];
  uint32_t ahead = head->sends ? head->peer - work->rank : work->rank - head->peer;
  uint32_t distance = (work->ranks + ahead) % work->ranks;
  uint64_t channel = distance * work->pair_stripes + queue.stripe;

  queue.channel = CONTROL_BYTES + 2 * work->half_bytes + channel * work->channel_bytes;
  queue.pass = channel_at(work->arena, &queue)->passes[part_of(head)];
  seek_p2p_op(ops, &queue, list);
  return queue;
}

/* The queue's stripe of a p2p op, as a work item for its present pass. An empty stripe still takes a pass, so that its
 * ends compare their counts. */
SHARED_INLINE work_item stripe_item(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  uint64_t share = op->stripes == 1 ? op->bytes : round_up(divide_up(op->bytes, op->stripes), LINE_BYTES);
  uint64_t begin = min_u64(queue->stripe * share, op->bytes);
  uint64_t bytes = min_u64(share, op->bytes - begin);
  uint32_t slice_bytes = uses_piece(work, op, queue) ? work->pool.piece_bytes : work->channel_half;
  uint32_t after_header = slot_start(work, queue->pass) + PACKET_BYTES;

  work_item item = {.code = op->code,
                    .lane_words = op->words,
                    .lanes = 1,
                    .own = {.input = op->buffer + begin, .output = op->buffer + begin},
                    .segment_bytes = bytes,
                    .chunk_bytes = max_u64(round_up(bytes, VECTOR_BYTES), VECTOR_BYTES),
                    .slice_bytes = slice_bytes,
                    .share_bytes = slice_bytes,
                    .scratch_start = channel_scratch_start(work, op, queue),
                    .flags_start = after_header,
                    .packets_start = after_header,
                    .replicas = 1,
                    .chunk_cells = 1,
                    .program = NONE,
                    .partner = op->peer,
                    .rank = (uint16_t)part_of(op)};
  return item;
}

SHARED_INLINE char *receiving_ring(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  return channel_ring(op->sends ? work->arenas[op->peer] : work->arena, queue);
}

/* Points the views of the plan's two ranks at the channel. The plan's scratch lies at one offset in both, so the view
 * of a sender that stages in the pool is moved until that offset leads to its block's piece. */
SHARED_INLINE void view_channel(const launch *work, const p2p_op *op, const p2p_queue *queue, uint32_t block,
                                peer_view *views) {
  uint64_t sending_ring = queue->channel + LINE_BYTES + ring_bytes(work->channel_half);
  if (uses_piece(work, op, queue))
    sending_ring = staging_piece_start(&work->pool, block) - channel_scratch_start(work, op, queue);

  views[SENDING_RANK].halves = shifted(work->arena, sending_ring);
  views[RECEIVING_RANK].halves = receiving_ring(work, op, queue);
}

/* Counts a pass of `item`, the queue's present stripe, and moves on to the next p2p op after its last. */
SHARED_INLINE void advance_queue(const p2p_op *ops, const work_item *item, p2p_queue *queue) {
  queue->pass++;
  queue->start += item->slice_bytes;
  if (queue->start >= item->chunk_bytes) seek_p2p_op(ops, queue, ops[queue->p2p_op].next);
}

/* Leaves the queue's next pass in its channel, for later launches. */
SHARED_INLINE void commit_queue(const launch *work, const work_item *item, const p2p_queue *queue) {
  channel_at(work->arena, queue)->passes[item->rank] = queue->pass;
}

#endif
