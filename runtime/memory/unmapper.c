#include "runtime/memory/unmapper.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/bootstrap/socket.h"

/* A pipe carries so few bytes whole. */
typedef struct {
  void *address;
  size_t size;
  int64_t connection;
} chore;

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

void unmappers_pause(void) { pthread_rwlock_rdlock(&gate); }
void unmappers_resume(void) { pthread_rwlock_unlock(&gate); }

static void carry_out(const unmapper *u, chore c) {
  int connection = (int)c.connection;
  bool holds_up_launches = u->device->backend->is_asynchronous;
  if (holds_up_launches) pthread_rwlock_wrlock(&gate);
  u->device->backend->unmap_shared(u->device, c.address, c.size);
  if (holds_up_launches) pthread_rwlock_unlock(&gate);
  socket_close(&connection);
}

static void *serve(void *argument) {
  const unmapper *u = argument;
  for (chore c; TEMP_FAILURE_RETRY(read(u->queue[0], &c, sizeof c)) == sizeof c;) carry_out(u, c);
  return NULL;
}

static bool start(unmapper *u) {
  if (pipe2(u->queue, O_CLOEXEC) != 0) return false;
  u->running = pthread_create(&u->thread, NULL, serve, u) == 0;
  for (int end = 0; end < 2 && !u->running; end++) close(u->queue[end]);
  return u->running;
}

void unmapper_add(unmapper *u, void *address, size_t size, int connection) {
  chore c = {address, size, connection};
  if (!(u->running || start(u)) || TEMP_FAILURE_RETRY(write(u->queue[1], &c, sizeof c)) != sizeof c) carry_out(u, c);
}

/* A forked child may hold the pipe open, so its end is marked by a short chore. */
void unmapper_close(unmapper *u) {
  if (!u->running) return;
  while (write(u->queue[1], "", 1) < 0 && errno == EINTR) continue;
  pthread_join(u->thread, NULL);
  for (int end = 0; end < 2; end++) close(u->queue[end]);
  u->running = false;
}
