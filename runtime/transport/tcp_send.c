/* The sending half of a TCP link. A system call copies its bytes on the calling thread, so a proxy that both sends and
 * receives long messages does each at half the rate. It then lends the send queue to another thread. */
#include <poll.h>
#include <sys/socket.h>

#include "runtime/transport/tcp_link.h"
#include "support/clock.h"
#include "support/thread.h"

enum {
  TWO_WAY_NS = 10000000, /* A rank that has received much so lately is expected to do so again. */
  STOP_CHECK_MS = 10,    /* A sender whose socket is full looks this often whether it must stop. */
};

/* Lists the header and the data of each queued operation, and returns the number of parts. */
static size_t list_queued_parts(tcp_link *link, struct iovec *parts) {
  const uint64_t queued = link->queued;
  size_t count = 0;
  for (uint64_t i = link->completed; i < queued; i++) {
    tcp_operation *header = &link->queue[i % TCP_QUEUE_DEPTH];
    parts[count++] = (struct iovec){.iov_base = header, .iov_len = sizeof *header};
    if (!tcp_is_store(header))
      parts[count++] = (struct iovec){.iov_base = link->data[i % TCP_QUEUE_DEPTH], .iov_len = header->size};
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
    uint64_t oldest_bytes = tcp_wire_bytes(&link->queue[link->completed % TCP_QUEUE_DEPTH]);
    if (link->sent_bytes < oldest_bytes) return;

    link->sent_bytes -= oldest_bytes;
    link->completed++;
  }
}

/* The whole queue goes in one system call, so that a small write and the flag after it share a TCP segment. */
static int send_queued(tcp_link *link) {
  struct iovec parts[2 * TCP_QUEUE_DEPTH];
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = list_queued_parts(link, parts)};
  if (message.msg_iovlen == 0) return 0;
  skip_sent_bytes(&message, link->sent_bytes);

  ssize_t sent = sendmsg(link->socket, &message, MSG_NOSIGNAL);
  if (sent < 0) return errno_unless_blocked();

  link->sent_bytes += (uint64_t)sent;
  complete_sent_operations(link);
  return 0;
}

/* The sender's thread. */

static int send_until_drained(tcp_link *link) {
  while (!link->sender.stopping) {
    int error = send_queued(link);
    if (error || tcp_is_drained(link)) return error;

    struct pollfd room = {.fd = link->socket, .events = POLLOUT};
    poll(&room, 1, STOP_CHECK_MS);
  }
  return 0;
}

static void *run_sender(void *argument) {
  tcp_link *link = argument;
  tcp_sender *sender = &link->sender;

  while (!sender->stopping) {
    if (sem_wait(&sender->wake) != 0 || !sender->has_queue) continue;
    sender->error = send_until_drained(link);
    sender->has_queue = false;
  }
  return NULL;
}

/* The proxy's side. */

/* Returns whether the link has a sender. Without one, the proxy goes on sending by itself. */
static bool start_sender(tcp_link *link) {
  tcp_sender *sender = &link->sender;
  if (sender->running || !link->rank->spare_senders) return sender->running;

  link->rank->spare_senders--;
  sem_init(&sender->wake, 0, 0);
  if (thread_start(&sender->thread, &sender->running, run_sender, link) != OK) sem_destroy(&sender->wake);
  return sender->running;
}

static bool is_worth_a_sender(const tcp_link *link) {
  uint64_t bytes = 0;
  for (uint64_t i = link->completed; i < link->queued; i++) bytes += link->queue[i % TCP_QUEUE_DEPTH].size;
  return bytes >= link->sent_bytes + TCP_LONG_BYTES && clock_ns() - link->rank->busy_receive_ns < TWO_WAY_NS;
}

int tcp_send(tcp_link *link) {
  tcp_sender *sender = &link->sender;
  if (sender->has_queue) return 0;
  if (sender->error) return sender->error;
  if (!is_worth_a_sender(link) || !start_sender(link)) return send_queued(link);

  sender->has_queue = true;
  sem_post(&sender->wake);
  return 0;
}

void tcp_stop_sender(tcp_link *link) {
  tcp_sender *sender = &link->sender;
  if (!sender->running) return;

  sender->stopping = true;
  sem_post(&sender->wake);
  pthread_join(sender->thread, NULL);
  sem_destroy(&sender->wake);
  link->rank->spare_senders++;
}
