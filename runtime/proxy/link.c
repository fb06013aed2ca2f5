#include "runtime/proxy/link.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "support/clock.h"

/* The pause before another dial is as long as all attempts so far, within these bounds. */
enum { MIN_REDIAL_PAUSE_NS = 10000000, MAX_REDIAL_PAUSE_NS = 1000000000 };

static const uint64_t REDIAL_FOR_NS = 5000000000;

static const uint32_t HANG_UP_EVENTS = EPOLLRDHUP | EPOLLHUP | EPOLLERR;

/* The epoll set. A descriptor leaves it before it is closed, since a forked child's copy would keep it there. */

static int change_epoll_set(proxy_link *link, int operation, int descriptor, uint32_t events) {
  struct epoll_event event = {.events = events, .data.ptr = link};
  return epoll_ctl(link->owner->epoll, operation, descriptor, &event) == 0 ? 0 : errno;
}

/* With no events, the socket leaves the set. */
static int watch_socket(proxy_link *link, uint32_t events) {
  if (events == link->watched_events) return 0;

  int operation = link->watched_events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  if (!events) operation = EPOLL_CTL_DEL;
  link->watched_events = events;
  return change_epoll_set(link, operation, link->socket, events);
}

static void disarm(proxy_link *link) {
  if (link->armed_descriptor >= 0) change_epoll_set(link, EPOLL_CTL_DEL, link->armed_descriptor, 0);
  link->armed_descriptor = -1;
  link->is_armed = false;
}

/* The ways in which a link ends. */

static void disconnect_transport(proxy_link *link) {
  disarm(link);
  if (link->handle) link->owner->transport->disconnect(link->handle);
  link->handle = NULL;
}

void link_close(proxy_link *link) {
  disconnect_transport(link);
  watch_socket(link, 0);
  socket_close(&link->socket);
  link->phase = LINK_CLOSED;
}

/* For an error of this end, or of its transport. */
static void fail(proxy_link *link, int error) {
  /* TCP gives EPIPE only after the peer has closed its end in order. */
  if (link->phase == LINK_CLOSING || error == EPIPE) {
    link_close(link);
    return;
  }

  disconnect_transport(link);
  watch_socket(link, link->socket >= 0 ? EPOLLRDHUP : 0);
  link->error = error;
  link->phase = LINK_FAILED;
}

/* For a connection that the network or the peer's listener has refused or dropped during the handshake. */
static void lose_connection(proxy_link *link, int error) {
  link_close(link);

  uint64_t now_ns = clock_ns();
  uint64_t dialled_ns = now_ns - link->first_dial_ns;
  if (!link->is_initiator || dialled_ns > REDIAL_FOR_NS) {
    link->error = error;
    return;
  }

  link->redial_ns = now_ns + min_u64(max_u64(dialled_ns, MIN_REDIAL_PAUSE_NS), MAX_REDIAL_PAUSE_NS);
  link->phase = LINK_AWAITS_REDIAL;
}

/* The handshake. Those of its steps that return a bool return false once they have ended the attempt. */

static bool enter_phase(proxy_link *link, link_phase phase) {
  link->phase = phase;
  if (phase == LINK_OPEN) link->has_opened = true;

  int error = watch_socket(link, phase == LINK_CONNECTING ? EPOLLOUT : EPOLLIN | EPOLLRDHUP);
  if (error) fail(link, error);
  return !error;
}

static void dial(proxy_link *link) {
  link->received_bytes = 0;
  int error = socket_start_connect(link->peer_listener, &link->socket);
  if (link->socket < 0)
    fail(link, error);
  else if (error)
    lose_connection(link, error);
  else
    enter_phase(link, LINK_CONNECTING);
}

void link_connect(proxy_link *link, const link_owner *owner, uint32_t peer, endpoint peer_listener) {
  *link = (proxy_link){.owner = owner,
                       .peer = peer,
                       .is_initiator = true,
                       .armed_descriptor = -1,
                       .peer_listener = peer_listener,
                       .first_dial_ns = clock_ns()};
  dial(link);
}

void link_accept(proxy_link *link, const link_owner *owner, uint32_t peer, int connection) {
  *link = (proxy_link){.owner = owner, .peer = peer, .socket = connection, .armed_descriptor = -1};
  enter_phase(link, LINK_AWAITS_ADDRESS);
}

/* The handshake is far smaller than a new socket's buffer, so a send that is cut short has failed. If the attempt to
 * connect has failed, the first send gives its error. */
static bool send_handshake(proxy_link *link, const void *message, size_t size) {
  ssize_t sent = send(link->socket, message, size, MSG_NOSIGNAL);
  if (sent == (ssize_t)size) return true;

  lose_connection(link, sent < 0 ? errno : ECONNRESET);
  return false;
}

/* Returns whether the message is complete. */
static bool receive_handshake(proxy_link *link, void *message, uint32_t size) {
  receive_result result = socket_receive_part(link->socket, message, size, &link->received_bytes);
  if (result == RECEIVED_CLOSE) lose_connection(link, ECONNRESET);
  return result == RECEIVED_ALL;
}

/* Has the transport make its end of the link. A handle from an offer that failed is not kept. */
static bool make_offer(proxy_link *link, char *own_address) {
  const link_owner *owner = link->owner;
  void *handle = NULL;
  int error = owner->transport->offer(owner->transport_rank, link->socket, &handle, own_address);
  if (error)
    fail(link, error);
  else
    link->handle = handle;
  return !error;
}

static bool accept_peer_address(proxy_link *link) {
  int error = link->owner->transport->accept(link->handle, link->peer_address);
  if (error) fail(link, error);
  return !error;
}

/* The hello goes before the offer, which may be slow, because a crowded listener drops callers that are silent. */
static void send_first_address(proxy_link *link) {
  char own_address[TRANSPORT_ADDRESS_BYTES] = {0};
  if (!send_handshake(link, &link->owner->hello, sizeof link->owner->hello)) return;
  if (!make_offer(link, own_address)) return;
  if (send_handshake(link, own_address, sizeof own_address)) enter_phase(link, LINK_AWAITS_ADDRESS);
}

static void answer_with_address(proxy_link *link) {
  char own_address[TRANSPORT_ADDRESS_BYTES] = {0};
  if (!make_offer(link, own_address) || !accept_peer_address(link)) return;
  if (send_handshake(link, own_address, sizeof own_address)) enter_phase(link, LINK_AWAITS_READY);
}

static void answer_with_ready(proxy_link *link) {
  const char ready = 0;
  if (!accept_peer_address(link)) return;
  if (send_handshake(link, &ready, sizeof ready)) enter_phase(link, LINK_OPEN);
}

static void receive_address(proxy_link *link) {
  if (!receive_handshake(link, link->peer_address, sizeof link->peer_address)) return;

  if (link->is_initiator)
    answer_with_ready(link);
  else
    answer_with_address(link);
}

static void receive_ready(proxy_link *link) {
  char ready;
  if (receive_handshake(link, &ready, sizeof ready)) enter_phase(link, LINK_OPEN);
}

/* An open link. */

/* A peer has left once it has closed its end and the transport has read all that it sent before. */
static bool has_peer_left(const proxy_link *link, uint32_t events) {
  return (events & HANG_UP_EVENTS) && !socket_has_unread_data(link->socket);
}

static bool awaits_operations(const proxy_link *link) {
  int unused = -1;
  const weft_transport *transport = link->owner->transport;
  return transport_needs_arming(transport) && transport->arm(link->handle, &unused) == EAGAIN;
}

static void advance_transfers(proxy_link *link, uint32_t events) {
  if (events) disarm(link);

  int error = link->owner->transport->progress(link->handle, &link->completed);

  /* A transport that leaves the socket alone does not notice that it has broken, which must not pass for a goodbye. */
  if (!error && (events & EPOLLERR)) error = socket_take_break_cause(link->socket);
  if (error) {
    fail(link, error);
    return;
  }

  /* A peer that leaves in order waits for this end to close, so what has been posted can still complete. Its socket
   * would be ready all that time. */
  if (has_peer_left(link, events)) {
    watch_socket(link, 0);
    link->phase = LINK_CLOSING;
  }
  if (link->phase == LINK_CLOSING && link_is_drained(link) && !awaits_operations(link)) link_close(link);
}

void link_advance(proxy_link *link, uint32_t events) {
  switch (link->phase) {
  case LINK_AWAITS_REDIAL:
    if (clock_ns() >= link->redial_ns) dial(link);
    break;
  case LINK_CONNECTING:
    if (events) send_first_address(link);
    break;
  case LINK_AWAITS_ADDRESS:
    if (events) receive_address(link);
    break;
  case LINK_AWAITS_READY:
    if (events) receive_ready(link);
    break;
  case LINK_OPEN:
  case LINK_CLOSING: advance_transfers(link, events); break;
  case LINK_FAILED:
    if (events & HANG_UP_EVENTS) link_close(link);
    break;
  case LINK_CLOSED: break;
  }
}

static bool can_be_armed(const proxy_link *link) {
  return link->phase == LINK_OPEN && !link->is_armed && transport_needs_arming(link->owner->transport);
}

bool link_needs_polling(const proxy_link *link) {
  if (link->phase == LINK_AWAITS_REDIAL || link->phase == LINK_CLOSING) return true;
  return !link_is_dead(link) && (!link_is_drained(link) || can_be_armed(link));
}

void link_arm(proxy_link *link) {
  if (!can_be_armed(link)) return;

  int descriptor = -1;
  int error = link->owner->transport->arm(link->handle, &descriptor);
  if (error == EAGAIN) return;
  if (!error && descriptor >= 0) error = change_epoll_set(link, EPOLL_CTL_ADD, descriptor, EPOLLIN);
  if (error) {
    fail(link, error);
    return;
  }

  link->is_armed = true;
  link->armed_descriptor = descriptor;

  /* What arrived before the descriptor was armed raises no event, whereas the socket stays readable until it is
   * read. */
  if (descriptor >= 0) advance_transfers(link, 0);
}

/* Takes the transport's answer to a write or a store, and returns whether the operation was posted. */
static bool record_post(proxy_link *link, int error) {
  if (error == 0) {
    disarm(link);
    link->posted++;
    return true;
  }

  if (error != EAGAIN) fail(link, error);
  return false;
}

bool link_write(proxy_link *link, uint64_t from, uint64_t to, uint64_t size) {
  if (link->phase != LINK_OPEN) return false;

  int error = link->owner->transport->write(link->handle, from, to, size);
  return record_post(link, error);
}

bool link_write_from(proxy_link *link, void *source, uint64_t from, uint64_t to, uint64_t size) {
  if (link->phase != LINK_OPEN) return false;

  int error = link->owner->transport->write_from(link->handle, source, from, to, size);
  return record_post(link, error);
}

bool link_store(proxy_link *link, uint64_t to, uint64_t value) {
  if (link->phase != LINK_OPEN) return false;

  int error = link->owner->transport->store(link->handle, to, value);
  return record_post(link, error);
}
