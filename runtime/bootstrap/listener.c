#include "runtime/bootstrap/listener.h"

#include <errno.h>

#include "support/clock.h"

/* listener_wait polls the listener's own entries, and then the interrupt. */
enum { INTERRUPT_ENTRY = LISTENER_POLL_ENTRIES, WAIT_ENTRIES };

static void clear(listener *listener, secret job_secret) {
  *listener = (struct listener){.socket = -1, .secret = job_secret};
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++) listener->pending[i].socket = -1;
}

static status start_listening(listener *listener, endpoint address) {
  /* A background thread that could not poll the listener would have nobody to tell, so find that out here. */
  TRY(poll_check_count(WAIT_ENTRIES));

  status result = socket_listen(&listener->socket, &address);
  if (result == OK)
    listener->address = address;
  else
    socket_close(&listener->socket);
  return result;
}

status listener_open_at(listener *listener, secret job_secret, endpoint address) {
  clear(listener, job_secret);
  return start_listening(listener, address);
}

status listener_open(listener *listener, secret job_secret) {
  clear(listener, job_secret);

  endpoint address;
  TRY(endpoint_of_interface(&address));
  return start_listening(listener, address);
}

void listener_close(listener *listener) {
  socket_close(&listener->socket);
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++) socket_close(&listener->pending[i].socket);
}

void listener_poll_entries(const listener *listener, struct pollfd *entries) {
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++) entries[i] = poll_for_input(listener->pending[i].socket);
  entries[MAX_PENDING_CONNECTIONS] = poll_for_input(listener->socket);
}

status listener_check(const listener *listener) {
  if (!listener->accept_error) return OK;
  return FAIL(ERROR_SYSTEM, "cannot accept a connection: %s", describe_socket_error(listener->accept_error).text);
}

status listener_wait(const listener *listener, wait_limit limit) {
  struct pollfd entries[WAIT_ENTRIES];
  listener_poll_entries(listener, entries);
  entries[INTERRUPT_ENTRY] = poll_for_input(limit.interrupt);
  TRY(poll_within(entries, WAIT_ENTRIES, limit));

  /* Clients that keep connecting must not keep the caller past its limit. */
  if (entries[INTERRUPT_ENTRY].revents) return FAIL(ERROR_ABORTED, "interrupted");
  if (clock_ns() > limit.deadline_ns) return FAIL(ERROR_TIMEOUT, "timed out");
  TRY(cancellation_check(limit.cancel));
  return listener_check(listener);
}

/* Both words are compared without a branch, so the time taken does not tell how much of a guess was right. */
static bool same_secret(secret first, secret second) {
  uint64_t difference = (first.words[0] ^ second.words[0]) | (first.words[1] ^ second.words[1]);
  return difference == 0;
}

/* The hello of another version may be shorter than this one's. */
static bool is_of_another_version(const pending_connection *pending) {
  return pending->received_bytes >= offsetof(hello_message, listener) && pending->hello.version != PROTOCOL_VERSION;
}

/* Reads more of a hello. If that completes it and its secret is right, frees the slot and returns the connection.
 * Otherwise returns -1. */
static int receive_hello(const listener *listener, pending_connection *pending, hello_message *hello) {
  receive_result result =
      socket_receive_part(pending->socket, &pending->hello, sizeof pending->hello, &pending->received_bytes);
  if (result == RECEIVED_NOTHING || (result == RECEIVED_PART && !is_of_another_version(pending))) return -1;

  if (result == RECEIVED_CLOSE || !same_secret(pending->hello.secret, listener->secret)) {
    socket_close(&pending->socket);
    return -1;
  }

  int connection = pending->socket;
  pending->socket = -1;
  *hello = pending->hello;
  return connection;
}

/* When all slots are in use they are emptied in turn, so that silent clients cannot lock the ranks out. */
static pending_connection *take_slot(listener *listener) {
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++)
    if (listener->pending[i].socket < 0) return &listener->pending[i];

  pending_connection *evicted = &listener->pending[listener->evictions % MAX_PENDING_CONNECTIONS];
  listener->evictions++;
  socket_close(&evicted->socket);
  return evicted;
}

int listener_accept(listener *listener, hello_message *hello) {
  /* Pending connections come first, so that none is evicted while its whole hello waits to be read. */
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++) {
    if (listener->pending[i].socket < 0) continue;
    int connection = receive_hello(listener, &listener->pending[i], hello);
    if (connection >= 0) return connection;
  }

  int accepted = socket_accept(listener->socket);
  listener->accept_error = accepted < 0 && (errno == EMFILE || errno == ENFILE) ? errno : 0;
  if (accepted < 0) return -1;

  pending_connection *slot = take_slot(listener);
  *slot = (pending_connection){.socket = accepted};
  return receive_hello(listener, slot, hello);
}

status connect_with_hello(endpoint peer, const hello_message *hello, wait_limit limit, int *connection) {
  TRY(socket_connect(peer, limit, connection));
  return socket_send(*connection, hello, sizeof *hello, limit);
}
