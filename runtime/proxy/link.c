#include "runtime/proxy/link.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "support/log.h"

void link_close(proxy_link *l) {
  if (l->handle) l->owner->transport->disconnect(l->handle);
  socket_close(&l->socket);
  l->handle = NULL;
  l->phase = LINK_CLOSED;
}

static void go_on_if(proxy_link *l, bool succeeded, link_phase next) {
  l->phase = next;
  if (!succeeded) link_close(l);
}

/* The handshake is far smaller than a new socket's buffer. */
static bool say(const proxy_link *l, const void *data, size_t size) {
  return send(l->socket, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool offer(proxy_link *l, char *address) {
  void *handle = NULL;
  if (l->owner->transport->offer(l->owner->rank, l->socket, &handle, address) != 0) return false;
  l->handle = handle;
  return true;
}

void link_dial(proxy_link *l, endpoint peer) {
  l->is_caller = true;
  status dialled = socket_dial(peer, &l->socket);
  if (dialled != OK)
    log_line(LOG_ERRORS, "rank %u has no link to rank %u: %s", l->owner->hello.rank, l->peer, error_message());
  go_on_if(l, dialled == OK, LINK_DIALLING);
}

void link_answer(proxy_link *l, int connection) {
  l->socket = connection;
  l->phase = LINK_AWAITS_ADDRESS;
}

struct pollfd link_watch(const proxy_link *l) {
  return (struct pollfd){l->phase == LINK_CLOSING ? -1 : l->socket,
                         l->phase == LINK_DIALLING ? POLLOUT : POLLIN | POLLRDHUP, 0};
}

static void introduce(proxy_link *l) {
  char own[WEFT_TRANSPORT_ADDRESS_BYTES] = {0};
  go_on_if(l, offer(l, own) && say(l, &l->owner->hello, sizeof(hello_message)) && say(l, own, sizeof own),
           LINK_AWAITS_ADDRESS);
}

static bool hear(proxy_link *l, uint32_t size) {
  ssize_t got = recv(l->socket, l->address + l->received, size - l->received, 0);
  if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) link_close(l);
  if (got <= 0 || (l->received += (uint32_t)got) < size) return false;
  l->received = 0;
  return true;
}

static void take_address(proxy_link *l) {
  char own[WEFT_TRANSPORT_ADDRESS_BYTES] = {0};
  bool accepted = (l->is_caller || offer(l, own)) && l->owner->transport->accept(l->handle, l->address) == 0;
  go_on_if(l, accepted && say(l, own, l->is_caller ? 1 : sizeof own), l->is_caller ? LINK_OPEN : LINK_AWAITS_READY);
}

/* A peer that leaves waits for this end to close, so that what is under way can complete. */
static void carry(proxy_link *l, short events) {
  int unread = 0;
  if (!events && l->completed == l->posted && l->phase == LINK_OPEN) return;
  bool healthy = l->owner->transport->progress(l->handle, &l->completed) == 0;
  if (events & (POLLRDHUP | POLLHUP | POLLERR) && (ioctl(l->socket, FIONREAD, &unread) != 0 || !unread))
    l->phase = LINK_CLOSING;
  if (!healthy || (l->phase == LINK_CLOSING && l->completed == l->posted)) link_close(l);
}

void link_advance(proxy_link *l, short events) {
  if (l->phase == LINK_OPEN || l->phase == LINK_CLOSING)
    carry(l, events);
  else if (l->phase == LINK_DIALLING && events)
    introduce(l);
  else if (l->phase == LINK_AWAITS_ADDRESS && events && hear(l, sizeof l->address))
    take_address(l);
  else if (l->phase == LINK_AWAITS_READY && events && hear(l, 1))
    l->phase = LINK_OPEN;
}

static bool count_posted(proxy_link *l, int error) {
  if (error && error != EAGAIN) link_close(l);
  l->posted += !error;
  return !error;
}

bool link_write(proxy_link *l, uint64_t from, uint64_t to, uint64_t size) {
  return l->phase == LINK_OPEN && count_posted(l, l->owner->transport->write(l->handle, from, to, size));
}

bool link_store(proxy_link *l, uint64_t to, uint64_t value) {
  return l->phase == LINK_OPEN && count_posted(l, l->owner->transport->store(l->handle, to, value));
}
