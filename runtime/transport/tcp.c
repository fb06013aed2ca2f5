/* The TCP transport. See tcp_link.h. */
#include <stdlib.h>

#include "runtime/transport/tcp_link.h"

status tcp_probe(void) { return OK; }

static int tcp_open(void *arena, size_t arena_size, void **result, char *reason) {
  (void)reason;
  tcp_rank *rank = calloc(1, sizeof *rank);
  if (!rank) return ENOMEM;

  rank->arena = arena;
  rank->arena_size = arena_size;
  *result = rank;
  return 0;
}

/* The socket already joins the two ends, so there is no address to offer or to accept. */
static int tcp_offer(void *rank, int socket, void **result, void *address) {
  (void)address;
  tcp_link *link = calloc(1, sizeof *link);
  if (!link) return ENOMEM;

  link->rank = rank;
  link->socket = socket;
  *result = link;
  return 0;
}

static int tcp_accept(void *link, const void *address) {
  (void)link;
  (void)address;
  return 0;
}

static int enqueue(tcp_link *link, tcp_operation header, char *data) {
  const uint64_t number = link->queued;
  if (number - link->completed == TCP_QUEUE_DEPTH) return EAGAIN;

  link->queue[number % TCP_QUEUE_DEPTH] = header;
  link->data[number % TCP_QUEUE_DEPTH] = data;
  link->queued = number + 1;
  return 0;
}

/* A socket reads whatever is at an address, so a source is only that address. */
static int tcp_add_source(void *rank, const weft_transport_source *memory, void **source, char *reason) {
  (void)rank;
  (void)reason;
  *source = memory->address;
  return 0;
}

static void tcp_remove_source(void *rank, void *source) {
  (void)rank;
  (void)source;
}

static int tcp_write_from(void *link, void *source, uint64_t from, uint64_t to, uint64_t size) {
  return enqueue(link, (tcp_operation){.to = to, .size = size}, (char *)source + from);
}

static int tcp_write(void *link, uint64_t from, uint64_t to, uint64_t size) {
  return tcp_write_from(link, ((tcp_link *)link)->rank->arena, from, to, size);
}

static int tcp_store(void *link, uint64_t to, uint64_t value) {
  return enqueue(link, (tcp_operation){.to = to, .size = 0, .value = value}, NULL);
}

static int tcp_progress(void *handle, uint64_t *completed) {
  tcp_link *link = handle;
  const bool had_work = !tcp_is_drained(link);
  const int send_error = tcp_send(link);
  *completed = link->completed;

  /* A call that was made to send saves the system call of a receive, since a readable socket brings another call.
   * Receiving does go on after a failed send, since a peer that has left may have sent data first. */
  if (had_work && !send_error && tcp_is_drained(link)) return 0;
  const int receive_error = tcp_receive(link);
  return receive_error ? receive_error : send_error;
}

const weft_transport tcp_transport = {.size = sizeof(weft_transport),
                                      .name = "tcp",
                                      .open = tcp_open,
                                      .close = free,
                                      .offer = tcp_offer,
                                      .accept = tcp_accept,
                                      .disconnect = free,
                                      .write = tcp_write,
                                      .store = tcp_store,
                                      .progress = tcp_progress,
                                      .add_source = tcp_add_source,
                                      .remove_source = tcp_remove_source,
                                      .write_from = tcp_write_from};
