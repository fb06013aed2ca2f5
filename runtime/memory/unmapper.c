#include "runtime/memory/unmapper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "runtime/bootstrap/socket.h"
#include "support/thread.h"

enum { READ_END, WRITE_END };

typedef struct {
  void *address;
  size_t size;
  int64_t connection; /* It is this wide so that the struct has no padding to leave unset. */
} unmap_request;

_Static_assert(sizeof(unmap_request) <= PIPE_BUF, "a pipe carries a request in one piece");

/* Threads that launch hold this for reading, so that they do not block each other. An unmapper holds it for writing. */
static pthread_rwlock_t launch_lock = PTHREAD_RWLOCK_INITIALIZER;

void unmappers_pause(void) { pthread_rwlock_rdlock(&launch_lock); }

void unmappers_resume(void) { pthread_rwlock_unlock(&launch_lock); }

static void unmap_now(device *device, const unmap_request *request) {
  bool blocks_launches = device->backend->is_asynchronous;
  if (blocks_launches) pthread_rwlock_wrlock(&launch_lock);
  device->backend->unmap_shared(device, request->address, request->size);
  if (blocks_launches) pthread_rwlock_unlock(&launch_lock);

  int connection = (int)request->connection;
  socket_close(&connection);
}

/* The thread ends when it reads anything shorter than a request. */
static void *run_unmapper(void *argument) {
  const unmapper *unmapper = argument;

  for (;;) {
    unmap_request request;
    ssize_t received = TEMP_FAILURE_RETRY(read(unmapper->queue[READ_END], &request, sizeof request));
    if (received != sizeof request) return NULL;
    unmap_now(unmapper->device, &request);
  }
}

static void close_queue(const unmapper *unmapper) {
  close(unmapper->queue[READ_END]);
  close(unmapper->queue[WRITE_END]);
}

static void start_thread(unmapper *unmapper) {
  if (pipe2(unmapper->queue, O_CLOEXEC) != 0) return;
  if (thread_start(&unmapper->thread, &unmapper->running, run_unmapper, unmapper) != OK) close_queue(unmapper);
}

static bool write_to_queue(const unmapper *unmapper, const void *message, size_t size) {
  ssize_t written = TEMP_FAILURE_RETRY(write(unmapper->queue[WRITE_END], message, size));
  return written == (ssize_t)size;
}

void unmapper_add(unmapper *unmapper, void *address, size_t size, int connection) {
  unmap_request request = {.address = address, .size = size, .connection = connection};
  if (!unmapper->running) start_thread(unmapper);
  if (unmapper->running && write_to_queue(unmapper, &request, sizeof request)) return;

  /* Without a thread, it is better to block the caller than to keep the peer's memory for good. */
  unmap_now(unmapper->device, &request);
}

void unmapper_close(unmapper *unmapper) {
  if (!unmapper->running) return;

  /* Closing the pipe would not end the thread if a forked child still had it open, so a single byte does. */
  const char end_mark = 0;
  write_to_queue(unmapper, &end_mark, sizeof end_mark);
  pthread_join(unmapper->thread, NULL);

  close_queue(unmapper);
  unmapper->running = false;
}
