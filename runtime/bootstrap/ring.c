#include "runtime/bootstrap/ring.h"

#include <errno.h>
#include <sys/socket.h>

status ring_open(ring *ring, hello_message hello) {
  ring->hello = hello;
  ring->dialling = -1;
  for (size_t i = 0; i < RING_LINKS; i++) ring->links[i].socket = -1;
  return listener_open(&ring->listener, hello.secret);
}

void ring_close(ring *ring) {
  bool was_opened = ring->hello.ranks > 0;
  if (!was_opened) return;

  listener_close(&ring->listener);
  socket_close(&ring->dialling);
  for (size_t i = 0; i < RING_LINKS; i++) socket_close(&ring->links[i].socket);
}

/* Returns 0 or an errno value. The hello is far smaller than a new socket's buffer, so it goes whole once the
 * connection stands. If the attempt to connect has failed, the send gives its error. */
static int send_hello(const ring *ring) {
  return send(ring->dialling, &ring->hello, sizeof ring->hello, MSG_NOSIGNAL) < 0 ? errno : 0;
}

dial_result ring_dial(ring *ring, uint32_t successor) {
  int error = 0;
  if (ring->dialling < 0 || ring->dialled_rank != successor) {
    socket_close(&ring->dialling);
    ring->dialled_rank = successor;
    error = socket_start_connect(ring->listeners[successor], &ring->dialling);
  }

  if (!error) error = send_hello(ring);
  if (error == EAGAIN) return DIAL_PENDING;
  if (error) {
    socket_close(&ring->dialling);
    return error == ECONNREFUSED ? DIAL_REFUSED : DIAL_FAILED;
  }

  ring->links[SUCCESSOR_LINK] = (event_link){.is_open = true, .socket = ring->dialling, .rank = successor};
  ring->dialling = -1;
  return DIAL_CONNECTED;
}

/* Returns NONE if all places for predecessors are in use. */
static uint32_t find_free_link(const ring *ring) {
  for (uint32_t i = SUCCESSOR_LINK + 1; i < RING_LINKS; i++)
    if (ring->links[i].socket < 0) return i;
  return NONE;
}

event_link *ring_accept(ring *ring) {
  uint32_t place = find_free_link(ring);
  if (place == NONE) return NULL;

  hello_message hello;
  int connection = listener_accept(&ring->listener, &hello);
  if (connection >= 0 && hello.rank >= ring->hello.ranks) socket_close(&connection);
  if (connection < 0) return NULL;

  ring->links[place] = (event_link){.is_open = true, .socket = connection, .rank = hello.rank, .is_answered = true};
  return &ring->links[place];
}

void ring_drop_ended_links(ring *ring) {
  for (size_t i = 0; i < RING_LINKS; i++)
    if (!ring->links[i].is_open) socket_close(&ring->links[i].socket);
}

size_t ring_poll_entries(const ring *ring, struct pollfd *entries) {
  size_t count = 0;
  entries[count++] = (struct pollfd){.fd = ring->dialling, .events = POLLOUT};

  /* A caller that cannot be accepted now keeps the listener readable. It is tried again with each heartbeat. */
  if (ring->listener.accept_error || find_free_link(ring) == NONE) return count;

  /* Unused entries would count against the limit on open files. */
  struct pollfd of_listener[LISTENER_POLL_ENTRIES];
  listener_poll_entries(&ring->listener, of_listener);
  for (size_t i = 0; i < LISTENER_POLL_ENTRIES; i++)
    if (of_listener[i].fd >= 0) entries[count++] = of_listener[i];
  return count;
}
