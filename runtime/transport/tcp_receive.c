/* The receiving half of a TCP link. Each system call fills the rest of the present operation in place, and reads ahead
 * into a buffer, from which the next operations are copied. */
#include <string.h>
#include <sys/socket.h>

#include "runtime/transport/tcp_link.h"

/* After a long write, another is likely. It had better go straight into the arena, so only its header is wanted.
 * Copying it out of the buffer would take longer than a further system call. */
enum { LONG_WRITE_BYTES = 32 << 10, SHORT_READ_AHEAD_BYTES = 4096 };

/* The place for the rest of the incoming header or, once that is complete, of its data. */
static struct iovec missing_part(tcp_link *link) {
  tcp_operation *header = &link->incoming;
  if (link->received_bytes < sizeof *header)
    return (struct iovec){.iov_base = (char *)header + link->received_bytes,
                          .iov_len = sizeof *header - link->received_bytes};

  uint64_t landed = link->received_bytes - sizeof *header;
  return (struct iovec){.iov_base = link->rank->arena + header->to + landed, .iov_len = header->size - landed};
}

/* Takes note of bytes that have been put into the missing part. A header is checked before any of its data lands. */
static int count_received(tcp_link *link, size_t size) {
  const tcp_operation *header = &link->incoming;
  link->received_bytes += size;
  if (link->received_bytes < sizeof *header) return 0;
  if (!operation_fits(link->rank->arena_size, header->to, header->size)) return EFAULT;
  if (!tcp_is_store(header)) link->last_write_bytes = header->size;

  /* The release pairs with the interpreter's acquire of this word, and publishes the writes received before it. */
  if (tcp_is_store(header))
    __atomic_store_n((uint64_t *)(link->rank->arena + header->to), header->value, __ATOMIC_RELEASE);
  if (link->received_bytes == tcp_wire_bytes(header)) link->received_bytes = 0;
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

int tcp_receive(tcp_link *link) {
  char *ahead = link->rank->read_ahead;

  for (;;) {
    size_t room = link->last_write_bytes >= LONG_WRITE_BYTES ? SHORT_READ_AHEAD_BYTES : TCP_READ_AHEAD_BYTES;
    struct iovec parts[] = {missing_part(link), {.iov_base = ahead, .iov_len = room}};
    ssize_t received = recvmsg(link->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)}, 0);
    if (received < 0) return errno_unless_blocked();
    if (received == 0) return 0;

    size_t in_place = min_u64((size_t)received, parts[0].iov_len);
    size_t read_ahead = (size_t)received - in_place;
    int error = count_received(link, in_place);
    if (!error) error = take_read_ahead(link, ahead, read_ahead);

    /* A short read has emptied the socket. */
    if (error || read_ahead < room) return error;
  }
}
