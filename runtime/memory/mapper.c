#include "runtime/memory/mapper.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "interpreter/abi/control.h"
#include "runtime/memory/unmapper.h"
#include "support/arena.h"
#include "support/clock.h"
#include "support/thread.h"

static const uint64_t MAP_TIMEOUT_NS = 20000000000; /* For the whole exchange by which a peer maps an allocation. */
static const uint64_t SEND_TIMEOUT_NS = 1000000000; /* For sending an answer, or a request to unmap. */
static const uint64_t UNMAP_WAIT_NS = 20000000;     /* For peers to confirm that they have unmapped. */

/* A stalled peer is named by the next call's timeout, which waiting here must not put off by much. So no wait for peers
 * takes more than the communicator's timeout divided by this. */
enum { TIMEOUT_DIVISOR = 8 };

/* Each request has a connection of its own, on which it follows the hello. A request to map is answered with the
 * address of the mapping, or with NOT_MAPPED. A request to unmap is answered by closing the connection. */
typedef struct {
  uint64_t serial;
  uint64_t size;     /* A size of 0 asks to unmap. */
  uint64_t identity; /* The allocation's, by the owner's back end, or 0 if it has none. */
  shared_memory description;
} mapping_request;

enum { NOT_MAPPED = 0 };

/* A peer's registration, and where its allocation is mapped in this process. Those of one allocation share the
 * address, which is unmapped with the last of them. */
typedef struct {
  uint32_t owner;
  uint64_t serial, size, identity;
  void *address;
} mapping;

struct mapper {
  /* These are constant while the thread runs. */
  device *device;
  hello_message hello;
  endpoint peers[MAX_RANKS];
  int interrupt; /* The caller's descriptor, which ends this rank's waits for its peers. */
  int stop;      /* An eventfd that ends the thread. */
  pthread_t thread;
  bool running;

  /* Only the thread uses these. */
  listener listener;
  arena memory;
  VECTOR(mapping) mappings;
  unmapper unmapper;
};

/* The thread, which serves the requests of peers. */

static wait_limit unless_stopped(const mapper *mapper, uint64_t timeout_ns) {
  return (wait_limit){.deadline_ns = clock_ns() + timeout_ns, .interrupt = mapper->stop};
}

/* Returns where another registration has the same allocation mapped, or NULL. */
static void *find_same_allocation(const mapper *mapper, const mapping *wanted) {
  if (wanted->identity == 0) return NULL;

  VECTOR_EACH (other, mapper->mappings)
    if (other->owner == wanted->owner && other->identity == wanted->identity && other->size == wanted->size)
      return other->address;
  return NULL;
}

/* Returns the address of the allocation, or NOT_MAPPED. */
static uint64_t add_mapping(mapper *mapper, uint32_t owner, const mapping_request *request) {
  /* The room is reserved first, so that a mapping that has been made can always be recorded. */
  if (VECTOR_RESERVE(&mapper->memory, mapper->mappings, 1) != OK) return NOT_MAPPED;

  device *device = mapper->device;
  mapping added = {.owner = owner, .serial = request->serial, .size = request->size, .identity = request->identity};
  added.address = find_same_allocation(mapper, &added);
  if (!added.address && device->backend->map_shared(device, &request->description, request->size, &added.address) != OK)
    return NOT_MAPPED;

  mapper->mappings.at[mapper->mappings.count] = added;
  mapper->mappings.count++;
  return (uintptr_t)added.address;
}

/* Takes a mapping out of the list. Returns false if there is no such mapping. */
static bool take_mapping(mapper *mapper, uint32_t owner, uint64_t serial, mapping *taken) {
  VECTOR_EACH (candidate, mapper->mappings) {
    if (candidate->owner != owner || candidate->serial != serial) continue;

    *taken = *candidate;
    mapper->mappings.count--;
    *candidate = mapper->mappings.at[mapper->mappings.count];
    return true;
  }
  return false;
}

/* `*connection` becomes -1 if the unmapper has taken it over. */
static void serve_request(mapper *mapper, uint32_t owner, int *connection) {
  mapping_request request;
  if (socket_receive(*connection, &request, sizeof request, unless_stopped(mapper, MAP_TIMEOUT_NS)) != OK) return;

  if (request.size > 0) {
    uint64_t address = add_mapping(mapper, owner, &request);
    socket_send(*connection, &address, sizeof address, unless_stopped(mapper, SEND_TIMEOUT_NS));
    return;
  }

  mapping withdrawn;
  if (!take_mapping(mapper, owner, request.serial, &withdrawn)) return;
  if (find_same_allocation(mapper, &withdrawn)) return;

  unmapper_add(&mapper->unmapper, withdrawn.address, withdrawn.size, *connection);
  *connection = -1;
}

static void serve_waiting_peers(mapper *mapper) {
  for (;;) {
    hello_message hello;
    int connection = listener_accept(&mapper->listener, &hello);
    if (connection < 0) return;

    serve_request(mapper, hello.rank, &connection);
    socket_close(&connection);
  }
}

static void *run_mapper(void *argument) {
  mapper *mapper = argument;
  wait_limit until_stopped = {.deadline_ns = UINT64_MAX, .interrupt = mapper->stop};

  while (listener_wait(&mapper->listener, until_stopped) != ERROR_ABORTED) {
    serve_waiting_peers(mapper);
    if (mapper->listener.accept_error) sleep_ns(ACCEPT_PAUSE_NS);
  }
  return NULL;
}

status mapper_create(device *device, hello_message hello, int interrupt, mapper **result, endpoint *own_address) {
  mapper *mapper = calloc(1, sizeof *mapper);
  *result = mapper;
  if (!mapper) return FAIL(ERROR_MEMORY, "out of memory for a communicator");

  mapper->device = device;
  mapper->unmapper.device = device;
  mapper->hello = hello;
  mapper->interrupt = interrupt;

  /* Both are set up before either is checked, since mapper_destroy closes both. */
  mapper->stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  TRY(listener_open(&mapper->listener, hello.secret));
  if (mapper->stop < 0) return FAIL(ERROR_SYSTEM, "cannot make an event: too many open files");

  *own_address = mapper->listener.address;
  return OK;
}

status mapper_start(mapper *mapper, const endpoint *peers) {
  memcpy(mapper->peers, peers, mapper->hello.ranks * sizeof *peers);
  return thread_start(&mapper->thread, &mapper->running, run_mapper, mapper);
}

void mapper_destroy(mapper *mapper) {
  if (!mapper) return;

  if (mapper->running) {
    eventfd_write(mapper->stop, 1);
    pthread_join(mapper->thread, NULL);
  }

  unmapper_close(&mapper->unmapper);
  while (mapper->mappings.count) {
    mapper->mappings.count--;
    const mapping *last = &mapper->mappings.at[mapper->mappings.count];
    if (!find_same_allocation(mapper, last))
      mapper->device->backend->unmap_shared(mapper->device, last->address, last->size);
  }

  listener_close(&mapper->listener);
  socket_close(&mapper->stop);
  arena_free(&mapper->memory);
  free(mapper);
}

/* This rank's own requests to its peers. */

static bool is_in_other_process(const mapper *mapper, uint32_t rank) { return mapper->peers[rank].port != 0; }

static wait_limit limit_for_peers(const mapper *mapper, uint64_t timeout_ns) {
  uint64_t wait_ns = min_u64(timeout_ns, mapper->hello.timeout_ns / TIMEOUT_DIVISOR);
  return (wait_limit){.deadline_ns = clock_ns() + wait_ns, .interrupt = mapper->interrupt};
}

/* Returns the connection on which the answer will come, or -1 if the request could not be sent. */
static int send_request(const mapper *mapper, uint32_t rank, const mapping_request *request, wait_limit limit) {
  int connection = -1;
  status result = connect_with_hello(mapper->peers[rank], &mapper->hello, limit, &connection);
  if (result == OK) result = socket_send(connection, request, sizeof *request, limit);

  if (result != OK) socket_close(&connection);
  return connection;
}

/* All peers are asked before any answer is read, so that they work side by side. */
static void send_to_all(const mapper *mapper, const mapping_request *request, wait_limit limit, int *connections) {
  for (uint32_t rank = 0; rank < mapper->hello.ranks; rank++) {
    connections[rank] = -1;
    if (is_in_other_process(mapper, rank)) connections[rank] = send_request(mapper, rank, request, limit);
  }
}

/* Waits for an answer and closes the connection. Returns NOT_MAPPED if none comes, or if the connection is -1. */
static uint64_t receive_answer(int connection, wait_limit limit) {
  if (connection < 0) return NOT_MAPPED;

  uint64_t address;
  status received = socket_receive(connection, &address, sizeof address, limit);
  if (received == OK || received == ERROR_PEER) socket_reset_on_close(connection);
  socket_close(&connection);
  return received == OK ? address : NOT_MAPPED;
}

status mapper_share(mapper *mapper, uint64_t serial, const allocation *memory, uint64_t *shifts) {
  const uint32_t ranks = mapper->hello.ranks;
  mapping_request request = {
      .serial = serial, .size = memory->size, .identity = memory->identity, .description = memory->description};
  wait_limit limit = limit_for_peers(mapper, MAP_TIMEOUT_NS);
  int connections[MAX_RANKS];
  send_to_all(mapper, &request, limit, connections);

  /* The loop goes on after a failure, to close every connection. */
  uint32_t first_failed = NONE;
  for (uint32_t rank = 0; rank < ranks; rank++) {
    shifts[rank] = 0;
    if (!is_in_other_process(mapper, rank)) continue;

    uint64_t address = receive_answer(connections[rank], limit);
    if (address == NOT_MAPPED) first_failed = min_u32(first_failed, rank);
    shifts[rank] = address - (uintptr_t)memory->base;
  }

  if (first_failed != NONE) return FAIL(ERROR_UNAVAILABLE, "rank %u has not mapped it", first_failed);
  return OK;
}

void mapper_withdraw(mapper *mapper, uint64_t serial) {
  /* A peer answers by closing its connection, which sets the thread's message. The caller may still need the old
   * one. */
  saved_error earlier_message = error_save();

  const uint32_t ranks = mapper->hello.ranks;
  mapping_request request = {.serial = serial, .size = 0};
  wait_limit limit = limit_for_peers(mapper, SEND_TIMEOUT_NS);
  int connections[MAX_RANKS];
  send_to_all(mapper, &request, limit, connections);

  limit.deadline_ns = min_u64(limit.deadline_ns, clock_ns() + UNMAP_WAIT_NS);
  for (uint32_t rank = 0; rank < ranks; rank++) receive_answer(connections[rank], limit);

  error_set("%s", earlier_message.text);
}
