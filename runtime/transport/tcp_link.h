/* What the files of the TCP transport share. It sends operations over the socket on which the link was made, and TCP
 * keeps them in order. Each is a header, followed for a write by its bytes. */
#ifndef WEFT_RUNTIME_TRANSPORT_TCP_LINK_H
#define WEFT_RUNTIME_TRANSPORT_TCP_LINK_H

#include <errno.h>

#include "runtime/transport/transports.h"

enum {
  TCP_QUEUE_DEPTH = 256,
  TCP_READ_AHEAD_BYTES = 256 << 10, /* So one system call takes in many short writes, with their flags and credits. */
};

/* The header of a write or a store, both in the send queue and on the wire. */
typedef struct {
  uint64_t to;    /* An offset into the receiver's arena. */
  uint64_t size;  /* The bytes that follow the header. It is 0 for a store. */
  uint64_t value; /* The word that a store stores. The receiver ignores it in a write. */
} tcp_operation;

typedef struct {
  char *arena;
  size_t arena_size;
  char read_ahead[TCP_READ_AHEAD_BYTES];
} tcp_rank;

typedef struct {
  tcp_rank *rank;
  int socket;

  /* The send queue is a ring. An operation is complete once the socket has taken all of it. */
  tcp_operation queue[TCP_QUEUE_DEPTH];
  char *data[TCP_QUEUE_DEPTH]; /* Of each write in the queue. Only the system call reads it. */
  uint64_t queued, completed;
  uint64_t sent_bytes; /* How much of the oldest operation has been sent, counting its header. */

  tcp_operation incoming;
  uint64_t received_bytes;   /* How much of the incoming operation has arrived, counting its header. */
  uint64_t last_write_bytes; /* The size of the latest write that has begun to arrive. */
} tcp_link;

static inline bool tcp_is_store(const tcp_operation *header) { return header->size == 0; }
static inline uint64_t tcp_wire_bytes(const tcp_operation *header) { return sizeof *header + header->size; }
static inline bool tcp_is_drained(const tcp_link *link) { return link->completed == link->queued; }

/* The result for a send or recv that has failed. A socket that is merely full or empty is not an error. */
static inline int errno_unless_blocked(void) { return errno == EAGAIN || errno == EINTR ? 0 : errno; }

/* tcp_send.c */

/* Sends as much of the queue as the socket takes. Returns 0 or an errno value. */
int tcp_send(tcp_link *link);

/* tcp_receive.c */

/* Carries out all that has arrived. The end of the stream is not an error here: the proxy sees it on the socket. */
int tcp_receive(tcp_link *link);

#endif
