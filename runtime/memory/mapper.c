#include "runtime/memory/mapper.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "runtime/memory/unmapper.h"
#include "support/arena.h"
#include "support/clock.h"
#include "support/thread.h"

static const uint64_t MAPPING_NS = 20000000000, BRIEF_NS = 1000000000, UNMAPPING_NS = 20000000;

/* The answer is an address, or 0. One to unmap is answered by the end of the connection. */
typedef struct {
  uint64_t serial;
  uint64_t size; /* 0 to unmap */
  shared_memory description;
} mapping_request;

typedef struct {
  uint32_t owner;
  uint64_t serial, size;
  void *address;
} mapping;

struct mapper {
  device *device;
  hello_message hello;
  listener listener;
  int interrupt, stop;
  uint64_t longest_wait_ns;
  pthread_t thread;
  bool running;
  endpoint peers[MAX_RANKS];
  arena memory;
  VECTOR(mapping) mappings; /* the thread's */
  unmapper unmapper;
};

static void withdraw(mapper *m, uint32_t owner, uint64_t serial, int *connection) {
  VECTOR_EACH (each, m->mappings) {
    if (each->owner != owner || each->serial != serial) continue;
    unmapper_add(&m->unmapper, each->address, each->size, *connection);
    *connection = -1;
    *each = m->mappings.at[--m->mappings.count];
    return;
  }
}

static void map(mapper *m, uint32_t owner, const mapping_request *r, int connection) {
  mapping added = {owner, r->serial, r->size, NULL};
  bool mapped = VECTOR_RESERVE(&m->memory, m->mappings, 1) == OK &&
                m->device->backend->map_shared(m->device, &r->description, r->size, &added.address) == OK;
  uint64_t address = mapped ? (uintptr_t)added.address : 0;
  if (mapped) m->mappings.at[m->mappings.count++] = added;
  socket_send(connection, &address, sizeof address, (wait_limit){clock_ns() + BRIEF_NS, m->stop});
}

static void *serve(void *argument) {
  mapper *m = argument;
  struct pollfd watched[LISTENER_POLL_ENTRIES + 1];
  for (;;) {
    listener_poll_entries(&m->listener, watched);
    watched[LISTENER_POLL_ENTRIES] = (struct pollfd){m->stop, POLLIN, 0};
    if (poll(watched, COUNT_OF(watched), -1) > 0 && watched[LISTENER_POLL_ENTRIES].revents) return NULL;
    hello_message said;
    for (int connection; (connection = listener_accept(&m->listener, &said)) >= 0; socket_close(&connection)) {
      mapping_request r;
      if (socket_receive(connection, &r, sizeof r, (wait_limit){clock_ns() + MAPPING_NS, m->stop}) != OK) continue;
      r.size ? map(m, said.rank, &r, connection) : withdraw(m, said.rank, r.serial, &connection);
    }
  }
}

status mapper_create(device *d, hello_message hello, int interrupt, mapper **result, endpoint *own) {
  mapper *m = *result = calloc(1, sizeof *m);
  if (!m) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  m->device = m->unmapper.device = d;
  m->hello = hello;
  m->interrupt = interrupt;
  /* A stalled peer is for the next call to name, and that must not come much after the deadline. */
  m->longest_wait_ns = hello.timeout_ns / 8;
  m->stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  TRY(listener_open(&m->listener, hello.secret));
  *own = m->listener.where;
  return m->stop < 0 ? FAIL(ERROR_SYSTEM, "cannot make an event: too many open files") : OK;
}

status mapper_start(mapper *m, const endpoint *peers) {
  memcpy(m->peers, peers, m->hello.ranks * sizeof *peers);
  return thread_start(&m->thread, &m->running, serve, m);
}

void mapper_destroy(mapper *m) {
  if (!m) return;
  if (m->running) {
    eventfd_write(m->stop, 1);
    pthread_join(m->thread, NULL);
  }
  unmapper_close(&m->unmapper);
  VECTOR_EACH (each, m->mappings) m->device->backend->unmap_shared(m->device, each->address, each->size);
  listener_close(&m->listener);
  socket_close(&m->stop);
  arena_free(&m->memory);
  free(m);
}

static status ask(const mapper *m, uint32_t rank, const mapping_request *r, wait_limit limit, int *connection) {
  TRY(connect_with_hello(m->peers[rank], &m->hello, limit, connection));
  return socket_send(*connection, r, sizeof *r, limit);
}

/* All peers are asked before any is heard, so that they work side by side. One that fails answers 0.
 * Of the patience, at most `hearing_ns` goes to the answers. */
static void ask_all(const mapper *m, const mapping_request *r, uint64_t patience_ns, uint64_t hearing_ns,
                    uint64_t *answers) {
  int connections[MAX_RANKS];
  const uint32_t ranks = m->hello.ranks;
  wait_limit limit = {clock_ns() + min_u64(patience_ns, m->longest_wait_ns), m->interrupt};
  for (uint32_t rank = 0; rank < ranks; rank++) {
    connections[rank] = -1;
    if (m->peers[rank].port && ask(m, rank, r, limit, &connections[rank]) != OK) socket_close(&connections[rank]);
  }
  limit.deadline_ns = min_u64(limit.deadline_ns, clock_ns() + hearing_ns);
  for (uint32_t rank = 0; rank < ranks; rank++) {
    if (connections[rank] < 0 || socket_receive(connections[rank], &answers[rank], sizeof *answers, limit) != OK)
      answers[rank] = 0;
    socket_close(&connections[rank]);
  }
}

status mapper_share(mapper *m, uint64_t serial, const allocation *memory, uint64_t *shifts) {
  ask_all(m, &(mapping_request){serial, memory->size, memory->description}, MAPPING_NS, MAPPING_NS, shifts);
  for (uint32_t rank = 0; rank < m->hello.ranks; rank++) {
    if (!m->peers[rank].port) continue;
    if (!shifts[rank]) return FAIL(ERROR_UNAVAILABLE, "rank %u has not mapped it", rank);
    shifts[rank] -= (uintptr_t)memory->base;
  }
  return OK;
}

void mapper_withdraw(mapper *m, uint64_t serial) {
  uint64_t answers[MAX_RANKS];
  char earlier[ERROR_MESSAGE_BYTES];
  snprintf(earlier, sizeof earlier, "%s", error_message());
  ask_all(m, &(mapping_request){.serial = serial}, BRIEF_NS, UNMAPPING_NS, answers);
  error_set("%s", earlier);
}
