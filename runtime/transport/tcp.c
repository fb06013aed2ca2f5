/* The TCP transport. It sends operations over the socket on which the link was made, and TCP keeps them in order. Each
 * is a header, followed for a write by its bytes. All but the first few go straight from arena to arena. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "runtime/transport/transports.h"

enum {
  QUEUE_DEPTH = 256,
  READ_AHEAD_BYTES = 16384, /* So one system call takes in a small write, its flag and the credits around them. */
};

/* The header of a write or a store, both in the send queue and on the wire. */
typedef struct {
  uint64_t to;    /* An offset into the receiver's arena. */
  uint64_t size;  /* The bytes that follow the header. It is 0 for a store. */
  uint64_t value; /* The word that a store stores. In a write it is the source's offset, which the receiver ignores. */
} operation;

typedef struct {
  char *arena;
  size_t arena_size;
} tcp_rank;

typedef struct {
  tcp_rank rank;
  int socket;

  /* The send queue is a ring. An operation is complete once the socket has taken all of it. */
  operation queue[QUEUE_DEPTH];
  uint64_t queued, completed;
  uint64_t sent_bytes; /* How much of the oldest operation has been sent, counting its header. */

  operation incoming;
  uint64_t received_bytes; /* How much of the incoming operation has arrived, counting its header. */
} tcp_link;

static bool is_store(const operation *header) { return header->size == 0; }

static uint64_t wire_bytes(const operation *header) { return sizeof *header + header->size; }

/* The result for a send or recv that has failed. A socket that is merely full or empty is not an error. */
static int errno_unless_blocked(void) { return errno == EAGAIN || errno == EINTR ? 0 : errno; }

status tcp_probe(void) { return OK; }

static int tcp_open(void *arena, size_t arena_size, void **result, char *reason) {
  (void)reason;
  tcp_rank *rank = malloc(sizeof *rank);
  if (!rank) return ENOMEM;

  *rank = (tcp_rank){.arena = arena, .arena_size = arena_size};
  *result = rank;
  return 0;
}

/* The socket already joins the two ends, so there is no address to offer or to accept. */
static int tcp_offer(void *rank, int socket, void **result, void *address) {
  (void)address;
  tcp_link *link = malloc(sizeof *link);
  if (!link) return ENOMEM;

  *link = (tcp_link){.rank = *(tcp_rank *)rank, .socket = socket};
  *result = link;
  return 0;
}

static int tcp_accept(void *link, const void *address) {
  (void)link;
  (void)address;
  return 0;
}

static int enqueue(tcp_link *link, operation header) {
  if (link->queued - link->completed == QUEUE_DEPTH) return EAGAIN;

  link->queue[link->queued % QUEUE_DEPTH] = header;
  link->queued++;
  return 0;
}

static int tcp_write(void *link, uint64_t from, uint64_t to, uint64_t size) {
  return enqueue(link, (operation){.to = to, .size = size, .value = from});
}

static int tcp_store(void *link, uint64_t to, uint64_t value) {
  return enqueue(link, (operation){.to = to, .size = 0, .value = value});
}

/* Lists the header and the data of each queued operation, and returns the number of parts. */
static size_t list_queued_parts(tcp_link *link, struct iovec *parts) {
  size_t count = 0;
  for (uint64_t i = link->completed; i < link->queued; i++) {
    operation *header = &link->queue[i % QUEUE_DEPTH];
    parts[count++] = (struct iovec){.iov_base = header, .iov_len = sizeof *header};
    if (!is_store(header))
      parts[count++] = (struct iovec){.iov_base = link->rank.arena + header->value, .iov_len = header->size};
  }
  return count;
}

/* Removes from the front of a message the bytes that an earlier call has sent. At least one byte always remains. */
static void skip_sent_bytes(struct msghdr *message, uint64_t sent_bytes) {
  while (message->msg_iovlen > 1 && sent_bytes >= message->msg_iov->iov_len) {
    sent_bytes -= message->msg_iov->iov_len;
    message->msg_iov++;
    message->msg_iovlen--;
  }

  struct iovec *first = message->msg_iov;
  first->iov_base = (char *)first->iov_base + sent_bytes;
  first->iov_len -= sent_bytes;
}

static void complete_sent_operations(tcp_link *link) {
  while (link->completed < link->queued) {
    uint64_t oldest_bytes = wire_bytes(&link->queue[link->completed % QUEUE_DEPTH]);
    if (link->sent_bytes < oldest_bytes) return;

    link->sent_bytes -= oldest_bytes;
    link->completed++;
  }
}

/* The whole queue goes in one system call, so that a small write and the flag after it share a TCP segment. */
static int send_queued(tcp_link *link) {
  struct iovec parts[2 * QUEUE_DEPTH];
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = list_queued_parts(link, parts)};
  if (message.msg_iovlen == 0) return 0;
  skip_sent_bytes(&message, link->sent_bytes);

  ssize_t sent = sendmsg(link->socket, &message, MSG_NOSIGNAL);
  if (sent < 0) return errno_unless_blocked();

  link->sent_bytes += (uint64_t)sent;
  complete_sent_operations(link);
  return 0;
}

/* The place for the rest of the incoming header or, once that is complete, of its data. */
static struct iovec missing_part(tcp_link *link) {
  operation *header = &link->incoming;
  if (link->received_bytes < sizeof *header)
    return (struct iovec){.iov_base = (char *)header + link->received_bytes,
                          .iov_len = sizeof *header - link->received_bytes};

  uint64_t landed = link->received_bytes - sizeof *header;
  return (struct iovec){.iov_base = link->rank.arena + header->to + landed, .iov_len = header->size - landed};
}

/* Takes note of bytes that have been put into the missing part. A header is checked before any of its data lands. */
static int count_received(tcp_link *link, size_t size) {
  const operation *header = &link->incoming;
  link->received_bytes += size;
  if (link->received_bytes < sizeof *header) return 0;
  if (!operation_fits(link->rank.arena_size, header->to, header->size)) return EFAULT;

  /* The release pairs with the interpreter's acquire of this word, and publishes the writes received before it. */
  if (is_store(header)) __atomic_store_n((uint64_t *)(link->rank.arena + header->to), header->value, __ATOMIC_RELEASE);
  if (link->received_bytes == wire_bytes(header)) link->received_bytes = 0;
  return 0;
}

static int take_read_ahead(tcp_link *link, const char *bytes, size_t size) {
  for (size_t taken = 0; taken < size;) {
    struct iovec part = missing_part(link);
    size_t length = min_u64(part.iov_len, size - taken);
    memcpy(part.iov_base, bytes + taken, length);
    taken += length;

    int error = count_received(link, length);
    if (error) return error;
  }
  return 0;
}

/* Carries out all that has arrived. The end of the stream is not an error here: the proxy sees it on the socket. */
static int receive_available(tcp_link *link) {
  char ahead[READ_AHEAD_BYTES];

  for (;;) {
    struct iovec parts[] = {missing_part(link), {.iov_base = ahead, .iov_len = sizeof ahead}};
    ssize_t received = recvmsg(link->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)}, 0);
    if (received < 0) return errno_unless_blocked();
    if (received == 0) return 0;

    size_t in_place = min_u64((size_t)received, parts[0].iov_len);
    size_t read_ahead = (size_t)received - in_place;
    int error = count_received(link, in_place);
    if (!error) error = take_read_ahead(link, ahead, read_ahead);

    /* A short read has emptied the socket. */
    if (error || read_ahead < sizeof ahead) return error;
  }
}

static int tcp_progress(void *handle, uint64_t *completed) {
  tcp_link *link = handle;

  /* Receiving goes on after a failed send, since a peer that has left may have sent data first. */
  int send_error = send_queued(link);
  int receive_error = receive_available(link);

  *completed = link->completed;
  return receive_error ? receive_error : send_error;
}

const weft_transport tcp_transport = {
    .size = sizeof(weft_transport),
    .name = "tcp",
    .open = tcp_open,
    .close = free,
    .offer = tcp_offer,
    .accept = tcp_accept,
    .disconnect = free,
    .write = tcp_write,
    .store = tcp_store,
    .progress = tcp_progress,
};
