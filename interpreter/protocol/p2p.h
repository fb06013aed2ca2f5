/* Sends and receives, for both interpreters.
 *
 * Each ordered pair of ranks has some channels, and a long transfer is cut into a stripe for each. A channel has two
 * halves and counts its own passes, in which its ends run the two ranks of one small verified plan.
 *
 *     channel:  state | the receiver's two halves | with a proxy, the sender's two halves
 *
 * The transfers of one peer, direction and stripe form a queue. A block may have many queues, and runs a pass of one
 * only once it need not wait for the peer. So all transfers of a launch progress together, on any number of blocks. */
#ifndef WEFT_INTERPRETER_PROTOCOL_P2P_H
#define WEFT_INTERPRETER_PROTOCOL_P2P_H

#include "interpreter/abi/launch.h"

enum { SENDING_RANK, RECEIVING_RANK };
enum { BLOCK_QUEUES = 512, CHANNEL_PACKET_SHARE = 8 };

/* A rank sends on a channel to the rank so far ahead, and receives on it from the rank as far behind. */
typedef struct {
  uint64_t passes[2]; /* finished, by this rank's part */
  uint64_t granted;   /* the passes that its receiver has finished */
} channel_state;

typedef struct {
  uint64_t channel; /* its offset in the arenas */
  uint64_t pass, start;
  uint32_t p2p_op; /* NONE at the end */
  uint32_t stripe;
} p2p_queue;

SHARED_INLINE uint32_t part_of(const p2p_op *t) { return t->sends ? SENDING_RANK : RECEIVING_RANK; }

SHARED_INLINE channel_state *channel_at(char *arena, const p2p_queue *q) {
  return (channel_state *)(arena + q->channel);
}

SHARED_INLINE char *channel_halves(char *arena, const p2p_queue *q) { return arena + q->channel + LINE_BYTES; }

SHARED_INLINE void seek_p2p_op(const p2p_op *all, p2p_queue *q, uint32_t from) {
  while (from != NONE && all[from].stripes <= q->stripe) from = all[from].next;
  q->p2p_op = from;
  q->start = 0;
}

/* Block b has queues b, b + blocks, and so on. */
SHARED_INLINE p2p_queue open_queue(const launch *l, const p2p_op *all, uint32_t number) {
  p2p_queue q = {0, 0, 0, NONE, number / l->p2p_lists};
  if (q.stripe >= l->stripes) return q;
  const p2p_op *head = &all[number % l->p2p_lists];
  uint32_t distance = (l->ranks + (head->sends ? head->peer - l->rank : l->rank - head->peer)) % l->ranks;
  q.channel = CONTROL_BYTES + 2 * l->half_bytes + (uint64_t)(distance * l->pair_stripes + q.stripe) * l->channel_bytes;
  q.pass = channel_at(l->arena, &q)->passes[part_of(head)];
  seek_p2p_op(all, &q, number % l->p2p_lists);
  return q;
}

/* The word that says whether a queue's next pass can run: the sender's credit, or the receiver's first flag. */
SHARED_INLINE const uint64_t *readiness_word(const launch *l, const p2p_op *t, const p2p_queue *q) {
  if (t->sends) return &channel_at(l->arena, q)->granted;
  return (const uint64_t *)(channel_halves(l->arena, q) + q->pass % 2 * l->channel_half);
}

typedef enum { QUEUE_WAITS, QUEUE_READY, QUEUE_DISAGREES } queue_readiness;

SHARED_INLINE queue_readiness judge_queue(const p2p_op *t, const p2p_queue *q, uint64_t word) {
  uint32_t flag = (uint32_t)(word >> 32);
  if (t->sends) return q->pass < word + 2 ? QUEUE_READY : QUEUE_WAITS;
  if (!flag || (flag - q->pass) % FLAG_PERIOD) return QUEUE_WAITS;
  return flag == pass_flag(t->signature, q->pass) ? QUEUE_READY : QUEUE_DISAGREES;
}

SHARED_INLINE uint64_t channel_packet_bytes(const launch *l) { return l->channel_half / CHANNEL_PACKET_SHARE; }

/* An empty stripe still takes a pass, so that its ends compare their counts. */
SHARED_INLINE work_item stripe_item(const launch *l, const p2p_op *t, uint32_t stripe) {
  uint64_t share = t->stripes == 1 ? t->bytes : round_up(divide_up(t->bytes, t->stripes), LINE_BYTES);
  uint64_t begin = min_u64(stripe * share, t->bytes), bytes = min_u64(share, t->bytes - begin);
  uint64_t slice = l->channel_half - channel_packet_bytes(l);
  work_item item = {.code = t->code,
                    .lane_words = t->words,
                    .lanes = 1,
                    .own = {t->buffer + begin, t->buffer + begin, 0, t->signature},
                    .segment_bytes = bytes,
                    .chunk_bytes = max_u64(round_up(bytes, VECTOR_BYTES), VECTOR_BYTES),
                    .slice_bytes = slice,
                    .share_bytes = slice,
                    .half_bytes = l->channel_half,
                    .packet_bytes = channel_packet_bytes(l),
                    .replicas = 1,
                    .chunk_cells = 1,
                    .program = NONE,
                    .partner = t->peer,
                    .rank = (uint16_t)part_of(t)};
  return item;
}

SHARED_INLINE void view_channel(const launch *l, const p2p_op *t, const p2p_queue *q, peer_view *ends) {
  ends[SENDING_RANK].halves = channel_halves(l->arena, q) + 2 * (uint64_t)l->channel_half;
  ends[RECEIVING_RANK].halves = channel_halves(t->sends ? l->arenas[t->peer] : l->arena, q);
}

SHARED_INLINE proxy_request grant_request(const p2p_op *t, const p2p_queue *q) {
  proxy_request r = {q->pass + 1, q->channel + offsetof(channel_state, granted), 0, t->peer, true, 0};
  return r;
}

SHARED_INLINE void advance_queue(const launch *l, const p2p_op *all, const work_item *item, p2p_queue *q) {
  channel_at(l->arena, q)->passes[item->rank] = ++q->pass;
  if ((q->start += item->slice_bytes) >= item->chunk_bytes) seek_p2p_op(all, q, all[q->p2p_op].next);
}

#endif
