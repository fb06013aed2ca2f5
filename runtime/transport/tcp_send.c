/* The sending half of a TCP link. */
#include <sys/socket.h>

#include "runtime/transport/tcp_link.h"

/* Lists the header and the data of each queued operation, and returns the number of parts. */
static size_t list_queued_parts(tcp_link *link, struct iovec *parts) {
  size_t count = 0;
  for (uint64_t i = link->completed; i < link->queued; i++) {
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
int tcp_send(tcp_link *link) {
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
