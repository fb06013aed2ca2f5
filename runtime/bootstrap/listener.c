#include "runtime/bootstrap/listener.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>

status listener_open(listener *d, secret key) {
  *d = (listener){.listener = -1, .secret = key};
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++) d->pending[i].connection = -1;
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur <= LISTENER_POLL_ENTRIES)
    return FAIL(ERROR_SYSTEM, "cannot wait on %d sockets; raise ulimit -n", LISTENER_POLL_ENTRIES + 1);
  status result = socket_listen(&d->listener, &d->where);
  if (result != OK) socket_close(&d->listener);
  return result;
}

void listener_close(listener *d) {
  socket_close(&d->listener);
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++) socket_close(&d->pending[i].connection);
}

void listener_poll_entries(const listener *d, struct pollfd *watched) {
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++)
    watched[i] = (struct pollfd){d->pending[i].connection, POLLIN, 0};
  watched[MAX_PENDING_CONNECTIONS] = (struct pollfd){d->listener, POLLIN, 0};
}

static int hear(const listener *d, pending_connection *v, hello_message *said) {
  if (v->connection < 0) return -1;
  ssize_t got = recv(v->connection, (char *)&v->said + v->received, sizeof v->said - v->received, 0);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return -1;
  if (got > 0 && (v->received += (uint32_t)got) < sizeof v->said) return -1;
  /* Both words are compared at once, so the time taken tells nothing. */
  uint64_t difference = (v->said.secret.words[0] ^ d->secret.words[0]) | (v->said.secret.words[1] ^ d->secret.words[1]);
  if (got <= 0 || difference) socket_close(&v->connection);
  int admitted = v->connection;
  v->connection = -1;
  *said = v->said;
  return admitted;
}

/* When all seats are taken, they are given up in turn. */
static pending_connection *free_seat(listener *d) {
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS; i++)
    if (d->pending[i].connection < 0) return &d->pending[i];
  pending_connection *evicted = &d->pending[d->next_seat++ % MAX_PENDING_CONNECTIONS];
  socket_close(&evicted->connection);
  return evicted;
}

int listener_accept(listener *d, hello_message *said) {
  int admitted = -1;
  for (size_t i = 0; i < MAX_PENDING_CONNECTIONS && admitted < 0; i++) admitted = hear(d, &d->pending[i], said);
  int arrived = admitted < 0 ? socket_accept(d->listener) : -1;
  if (arrived < 0) return admitted;
  pending_connection *seat = free_seat(d);
  *seat = (pending_connection){.connection = arrived};
  return hear(d, seat, said);
}

status connect_with_hello(endpoint where, const hello_message *hello, wait_limit limit, int *connection) {
  TRY(socket_connect(where, limit, connection));
  return socket_send(*connection, hello, sizeof *hello, limit);
}
