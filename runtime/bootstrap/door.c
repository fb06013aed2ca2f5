#include "runtime/bootstrap/door.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>

status door_open(door *d, secret key) {
  *d = (door){.listener = -1, .secret = key};
  for (size_t i = 0; i < DOOR_SEATS; i++) d->visitors[i].connection = -1;
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur <= DOOR_WATCHED)
    return FAIL(ERROR_SYSTEM, "cannot wait on %d sockets; raise ulimit -n", DOOR_WATCHED + 1);
  status result = socket_listen(&d->listener, &d->where);
  if (result != OK) socket_close(&d->listener);
  return result;
}

void door_close(door *d) {
  socket_close(&d->listener);
  for (size_t i = 0; i < DOOR_SEATS; i++) socket_close(&d->visitors[i].connection);
}

void door_watch(const door *d, struct pollfd *watched) {
  for (size_t i = 0; i < DOOR_SEATS; i++) watched[i] = (struct pollfd){d->visitors[i].connection, POLLIN, 0};
  watched[DOOR_SEATS] = (struct pollfd){d->listener, POLLIN, 0};
}

static int hear(const door *d, visitor *v, greeting *said) {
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
static visitor *free_seat(door *d) {
  for (size_t i = 0; i < DOOR_SEATS; i++)
    if (d->visitors[i].connection < 0) return &d->visitors[i];
  visitor *evicted = &d->visitors[d->next_seat++ % DOOR_SEATS];
  socket_close(&evicted->connection);
  return evicted;
}

int door_admit(door *d, greeting *said) {
  int admitted = -1;
  for (size_t i = 0; i < DOOR_SEATS && admitted < 0; i++) admitted = hear(d, &d->visitors[i], said);
  int arrived = admitted < 0 ? socket_accept(d->listener) : -1;
  if (arrived < 0) return admitted;
  visitor *seat = free_seat(d);
  *seat = (visitor){.connection = arrived};
  return hear(d, seat, said);
}

status door_knock(endpoint where, const greeting *hello, wait_limit limit, int *connection) {
  TRY(socket_connect(where, limit, connection));
  return socket_send(*connection, hello, sizeof *hello, limit);
}
