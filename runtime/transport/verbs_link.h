/* A link over verbs, for InfiniBand and RoCE. It has one reliable queue pair for credits, and one or more for data.
 *
 * A write is one or more RDMA writes, on the data's queue pairs. A fabric with adaptive routing, or PCIe with relaxed
 * ordering, may place those in any order. The one promise that always holds is that a receive completes only after all
 * earlier writes of its queue pair are in memory. So a store is a message with an immediate, of which a copy follows
 * the data on each queue pair that has carried some since the last store. If none has, it takes the one for credits.
 * The receiver carries out the stores in the order of their numbers, each once all its copies have arrived.
 *
 * verbs.c makes and ends links, verbs_send.c is their sending side, and verbs_receive.c their receiving side. The
 * functions return 0 or an errno value. */
#ifndef WEFT_RUNTIME_TRANSPORT_VERBS_LINK_H
#define WEFT_RUNTIME_TRANSPORT_VERBS_LINK_H

#include "runtime/transport/verbs_rank.h"

enum { CREDIT_QUEUE_PAIR = 0, FIRST_DATA_QUEUE_PAIR = 1, MAX_QUEUE_PAIRS = 1 + MAX_DATA_QUEUE_PAIRS };

/* What the two ends of a link tell each other. */
typedef struct {
  port_address port;
  uint64_t arena;
  uint32_t remote_key, queue_pair_count;
  uint32_t queue_pair_numbers[MAX_QUEUE_PAIRS];
} verbs_address;

typedef struct {
  uint64_t to, value;
} store_message;

_Static_assert(sizeof(store_message) <= MAX_INLINE_BYTES, "a store is sent inline");

/* A store's immediate holds the low bits of its number, and below them how many copies of it there are. */
enum { COPIES_BITS = 8 };

static inline uint32_t immediate_of(uint32_t number, uint32_t copies) { return number << COPIES_BITS | copies; }
static inline uint32_t immediate_copies(uint32_t immediate) { return immediate % (1U << COPIES_BITS); }

/* The stores that have come on one queue pair, as a ring. A slot's receive is posted again once its store is done. */
typedef struct {
  store_message messages[RECEIVE_DEPTH];
  uint32_t immediates[RECEIVE_DEPTH];
  uint64_t arrived, done;
} store_inbox;

/* A write or a store in flight. */
typedef struct {
  uint32_t requests_left; /* Its requests that have not completed. */
  uint32_t depth;         /* The most of its requests that went to any one queue pair. */
} sent_operation;

typedef struct {
  verbs_rank *rank;
  verbs_address peer;
  struct ibv_comp_channel *channel;
  struct ibv_cq *completions; /* For the sends and the receives of all queue pairs. */
  struct ibv_qp *queue_pairs[MAX_QUEUE_PAIRS];
  uint32_t queue_pair_count; /* Once the peer's address is accepted, the lower of the two ends' numbers. */
  bool is_broken;            /* The device has reported a fatal error of one of the queues. */

  /* The sending side. */
  uint64_t posted, completed;            /* These count operations. */
  sent_operation operations[SEND_DEPTH]; /* Those in flight, as a ring. */
  uint32_t depth_in_use;                 /* The sum of their depths, which no send queue can exceed. */
  uint64_t pieces_sent;                  /* It chooses the queue pair for the next piece of data. */
  uint64_t unsignalled_pairs;            /* A bit for each queue pair that has carried data since the last store. */
  uint32_t stores_sent;

  /* The receiving side. */
  store_inbox *inboxes; /* By queue pair. */
  struct ibv_mr *inboxes_region;
  uint32_t stores_done;
} verbs_link;

/* The `wr_id` of a send is its operation's number. That of a receive is this bit, and the index of its queue pair. */
#define RECEIVE_REQUEST (UINT64_C(1) << 63)

/* These are the transport's `write`, `write_from` and `store`. */
int verbs_write(void *handle, uint64_t from, uint64_t to, uint64_t size);
int verbs_write_from(void *handle, void *source, uint64_t from, uint64_t to, uint64_t size);
int verbs_store(void *handle, uint64_t to, uint64_t value);
/* Notes that a request of the operation with that number has succeeded. */
void verbs_complete_send(verbs_link *link, uint64_t number);

/* Posts the first receives, on queue pairs that are not connected yet. */
int verbs_start_receiving(verbs_link *link);
/* Notes that a receive has succeeded. */
int verbs_complete_receive(verbs_link *link, const struct ibv_wc *completion);
/* Carries out the stores that are due. */
int verbs_apply_stores(verbs_link *link);

#endif
