/* The TCP transport: each operation is a header, and for a write its bytes, which are received straight into the arena.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "runtime/transport/transports.h"

enum { QUEUE_DEPTH = 64 };

typedef struct {
  uint64_t to;
  uint64_t size;  /* 0 for a store */
  uint64_t value; /* of a store; in a queued write, its source */
} header;

typedef struct {
  char *arena;
  size_t size;
} tcp_rank;

typedef struct {
  tcp_rank rank;
  int socket;
  header queue[QUEUE_DEPTH];
  uint64_t queued, completed, sent; /* `sent` is bytes of the oldest operation */
  header incoming;
  uint64_t received;
} tcp_link;

static int tcp_open(void *arena, size_t size, void **rank, char *reason) {
  (void)reason;
  tcp_rank *r = *rank = malloc(sizeof *r);
  if (r) *r = (tcp_rank){arena, size};
  return r ? 0 : ENOMEM;
}

static int tcp_offer(void *rank, int socket, void **link, void *address) {
  (void)address;
  tcp_link *l = *link = malloc(sizeof *l);
  if (l) *l = (tcp_link){.rank = *(tcp_rank *)rank, .socket = socket};
  return l ? 0 : ENOMEM;
}

static int tcp_accept(void *link, const void *address) {
  (void)link, (void)address;
  return 0;
}

static int enqueue(tcp_link *l, header h) {
  if (l->queued - l->completed == QUEUE_DEPTH) return EAGAIN;
  l->queue[l->queued++ % QUEUE_DEPTH] = h;
  return 0;
}

static int tcp_write(void *link, uint64_t from, uint64_t to, uint64_t size) {
  return enqueue(link, (header){to, size, from});
}

static int tcp_store(void *link, uint64_t to, uint64_t value) { return enqueue(link, (header){to, 0, value}); }

static int quiet_if_blocked(void) { return errno == EAGAIN || errno == EINTR ? 0 : errno; }

/* All that is queued goes in one call, so data and its flag share a segment. */
static int send_queued(tcp_link *l) {
  struct iovec parts[2 * QUEUE_DEPTH], *first = parts, *end = parts;
  for (uint64_t i = l->completed; i < l->queued; i++) {
    header *h = &l->queue[i % QUEUE_DEPTH];
    *end++ = (struct iovec){h, sizeof *h};
    if (h->size) *end++ = (struct iovec){l->rank.arena + h->value, h->size};
  }
  if (first == end) return 0;
  uint64_t skipped = l->sent;
  if (skipped >= sizeof(header) && first + 1 < end) skipped -= first++->iov_len;
  *first = (struct iovec){(char *)first->iov_base + skipped, first->iov_len - skipped};
  ssize_t sent =
      sendmsg(l->socket, &(struct msghdr){.msg_iov = first, .msg_iovlen = (size_t)(end - first)}, MSG_NOSIGNAL);
  if (sent < 0) return quiet_if_blocked();
  l->sent += (uint64_t)sent;
  for (uint64_t whole;
       l->completed < l->queued && l->sent >= (whole = sizeof(header) + l->queue[l->completed % QUEUE_DEPTH].size);
       l->completed++)
    l->sent -= whole;
  return 0;
}

static bool is_inside(const tcp_link *l, const header *h) {
  uint64_t size = h->size ? h->size : sizeof h->value;
  return h->to <= l->rank.size && size <= l->rank.size - h->to && (h->size || h->to % sizeof h->value == 0);
}

/* The release pairs with the interpreter's acquire of the flag. */
static int receive_all(tcp_link *l) {
  for (header *h = &l->incoming;;) {
    bool in_header = l->received < sizeof *h;
    char *to = in_header ? (char *)h + l->received : l->rank.arena + h->to + (l->received - sizeof *h);
    ssize_t got = recv(l->socket, to, sizeof *h + (in_header ? 0 : h->size) - l->received, 0);
    if (got <= 0) return got ? quiet_if_blocked() : 0;
    if ((l->received += (uint64_t)got) < sizeof *h) continue;
    if (!is_inside(l, h)) return EFAULT;
    if (!h->size) __atomic_store_n((uint64_t *)(l->rank.arena + h->to), h->value, __ATOMIC_RELEASE);
    if (l->received == sizeof *h + h->size) l->received = 0;
  }
}

static int tcp_progress(void *link, uint64_t *completed) {
  tcp_link *l = link;
  int sending = send_queued(l), receiving = receive_all(l);
  *completed = l->completed;
  return receiving ? receiving : sending;
}

const weft_transport tcp_transport = {
    sizeof tcp_transport, "tcp", tcp_open, free, tcp_offer, tcp_accept, free, tcp_write, tcp_store, tcp_progress, NULL};
