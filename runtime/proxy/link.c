#include "runtime/proxy/link.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "support/log.h"

void link_close(proxy_link *link) {
  if (link->handle) link->owner->transport->disconnect(link->handle);
  link->handle = NULL;
  socket_close(&link->socket);
  link->phase = LINK_CLOSED;
}

void link_connect(proxy_link *link, endpoint peer) {
  link->is_initiator = true;
  link->phase = LINK_CONNECTING;
  if (socket_start_connect(peer, &link->socket) == OK) return;

  log_line(LOG_ERRORS, "rank %u has no link to rank %u: %s", link->owner->hello.rank, link->peer, error_message());
  link_close(link);
}

void link_accept(proxy_link *link, int connection) {
  link->socket = connection;
  link->phase = LINK_AWAITS_ADDRESS;
}

struct pollfd link_poll_entry(const proxy_link *link) {
  if (link->phase == LINK_CONNECTING) return (struct pollfd){.fd = link->socket, .events = POLLOUT};

  /* A socket that the peer has closed is always ready, so it must be left out. */
  if (link->phase == LINK_CLOSING) return (struct pollfd){.fd = -1};
  return (struct pollfd){.fd = link->socket, .events = POLLIN | POLLRDHUP};
}

/* The handshake is far smaller than a new socket's buffer, so a send that is cut short has failed. */
static bool send_handshake(const proxy_link *link, const void *message, size_t size) {
  return send(link->socket, message, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* Returns whether the message is complete. */
static bool receive_handshake(proxy_link *link, void *message, uint32_t size) {
  receive_result result = socket_receive_part(link->socket, message, size, &link->received_bytes);
  if (result == RECEIVED_CLOSE) link_close(link);
  return result == RECEIVED_ALL;
}

/* Has the transport make its end of the link. A handle from an offer that failed is not kept. */
static bool make_offer(proxy_link *link, char *own_address) {
  const link_owner *owner = link->owner;
  void *handle = NULL;
  if (owner->transport->offer(owner->transport_rank, link->socket, &handle, own_address) != 0) return false;

  link->handle = handle;
  return true;
}

static bool accept_peer_address(const proxy_link *link) {
  return link->owner->transport->accept(link->handle, link->peer_address) == 0;
}

/* The next three functions each send one message of the handshake, and return false if the link has failed. */

static bool send_first_address(proxy_link *link) {
  char own_address[WEFT_TRANSPORT_ADDRESS_BYTES] = {0};
  if (!make_offer(link, own_address)) return false;
  if (!send_handshake(link, &link->owner->hello, sizeof link->owner->hello)) return false;

  link->phase = LINK_AWAITS_ADDRESS;
  return send_handshake(link, own_address, sizeof own_address);
}

static bool answer_with_address(proxy_link *link) {
  char own_address[WEFT_TRANSPORT_ADDRESS_BYTES] = {0};
  if (!make_offer(link, own_address)) return false;
  if (!accept_peer_address(link)) return false;

  link->phase = LINK_AWAITS_READY;
  return send_handshake(link, own_address, sizeof own_address);
}

static bool answer_with_ready(proxy_link *link) {
  const char ready = 0;
  if (!accept_peer_address(link)) return false;

  link->phase = LINK_OPEN;
  return send_handshake(link, &ready, sizeof ready);
}

static void advance_handshake(proxy_link *link) {
  if (link->phase == LINK_CONNECTING) {
    /* If the attempt to connect has failed, so does the first send. */
    if (!send_first_address(link)) link_close(link);
  } else if (link->phase == LINK_AWAITS_ADDRESS) {
    if (!receive_handshake(link, link->peer_address, sizeof link->peer_address)) return;
    bool has_answered = link->is_initiator ? answer_with_ready(link) : answer_with_address(link);
    if (!has_answered) link_close(link);
  } else {
    char ready;
    if (receive_handshake(link, &ready, sizeof ready)) link->phase = LINK_OPEN;
  }
}

/* A peer has left once it has closed its end and the transport has read all that it sent before. */
static bool has_peer_left(const proxy_link *link, short events) {
  if (!(events & (POLLRDHUP | POLLHUP | POLLERR))) return false;

  int unread_bytes = 0;
  return ioctl(link->socket, FIONREAD, &unread_bytes) != 0 || unread_bytes == 0;
}

static void advance_transfers(proxy_link *link, short events) {
  bool is_idle = link->phase == LINK_OPEN && !events && link_is_drained(link);
  if (is_idle) return;

  if (link->owner->transport->progress(link->handle, &link->completed) != 0) {
    link_close(link);
    return;
  }

  /* A peer that leaves in order waits for this end to close, so what has been posted can still complete. */
  if (has_peer_left(link, events)) link->phase = LINK_CLOSING;
  if (link->phase == LINK_CLOSING && link_is_drained(link)) link_close(link);
}

void link_advance(proxy_link *link, short events) {
  if (link_is_opening(link)) {
    if (events) advance_handshake(link);
  } else if (link->phase != LINK_CLOSED) {
    advance_transfers(link, events);
  }
}

/* Takes the transport's answer to a write or a store, and returns whether the operation was posted. */
static bool record_post(proxy_link *link, int error) {
  if (error == 0) {
    link->posted++;
    return true;
  }

  if (error != EAGAIN) link_close(link);
  return false;
}

bool link_write(proxy_link *link, uint64_t from, uint64_t to, uint64_t size) {
  if (link->phase != LINK_OPEN) return false;

  int error = link->owner->transport->write(link->handle, from, to, size);
  return record_post(link, error);
}

bool link_store(proxy_link *link, uint64_t to, uint64_t value) {
  if (link->phase != LINK_OPEN) return false;

  int error = link->owner->transport->store(link->handle, to, value);
  return record_post(link, error);
}
