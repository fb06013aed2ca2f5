/* What a rank reads from its sockets. The first byte picks the reader, and the rest is what its peer says. */
#include <string.h>
#include <sys/socket.h>

#include "runtime/bootstrap/heartbeat.h"
#include "runtime/memory/mapper.h"
#include "runtime/proxy/link.h"
#include "support/clock.h"
#include "tests/fuzz/targets.h"

enum { MAX_BYTES = 16 << 10, ARENA_BYTES = 4096, RANKS = 4 };

static wait_limit soon(void) { return (wait_limit){clock_ns() + UINT64_C(20000000000), -1}; }

static void say_all(int connection, bytes said) {
  socket_send(connection, said.at, said.size, soon());
  shutdown(connection, SHUT_WR);
}

static void pair_saying(bytes said, int *ends) {
  PROMISE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  say_all(ends[1], said);
}

/* A proxy's handshake, and then the TCP transport's writes, which must stay in the arena. */
static void feed_link(bytes said) {
  link_owner owner = {.transport = &tcp_transport};
  proxy_link l = {.owner = &owner};
  char *memory = malloc(ARENA_BYTES);
  int ends[2];
  PROMISE(memory && tcp_transport.open(memory, ARENA_BYTES, &owner.rank, NULL) == 0);
  pair_saying(said, ends);
  for (link_answer(&l, ends[0]); l.phase != LINK_CLOSED;) link_advance(&l, POLLIN | POLLRDHUP);
  socket_close(&ends[1]);
  tcp_transport.close(owner.rank);
  free(memory);
}

static void feed_news(bytes said) {
  static heartbeat w;
  tree t = {0, RANKS, 1, {{1, {-1, -1}}}};
  uint64_t alarm = 0;
  atomic_uint dumps = 0;
  int ends[2];
  pair_saying(said, ends);
  t.links->connections[FOR_EVENTS] = ends[0];
  memset(&w, 0, sizeof w);
  PROMISE(heartbeat_start(&w, &t, &alarm, &dumps, 1000000000) == OK);
  heartbeat_stop(&w);
  PROMISE(alarm >> 32 <= FAILURE_DIED && (uint32_t)alarm < RANKS);
  tree_close(&t);
  socket_close(&ends[1]);
}

/* The peer hangs up at once, which spares the system a port that lingers. */
static void visit(endpoint where, bytes said) {
  char answer[256];
  int connection = -1;
  PROMISE(socket_connect(where, soon(), &connection) == OK);

  say_all(connection, said);
  while (socket_receive(connection, answer, sizeof answer, soon()) == OK) continue;
  setsockopt(connection, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  socket_close(&connection);
}

/* It never maps anything, since a request names another process's file. */
static status refuse_to_map(device *d, const shared_memory *description, size_t size, void **memory) {
  (void)d, (void)description, (void)size, (void)memory;
  return ERROR_UNAVAILABLE;
}

/* A door, by a stranger or a peer, and the requests behind it. */
static void feed_mapper(bytes said) {
  static const backend none = {.map_shared = refuse_to_map};
  static device d = {.backend = &none};
  static mapper *m;
  static endpoint where;
  if (!m)
    PROMISE(mapper_create(&d, (hello_message){.ranks = 1}, -1, &m, &where) == OK &&
            mapper_start(m, &(endpoint){0}) == OK);
  visit(where, said);
}

/* Greetings that hold the secret. A meeting that has failed lingers in a thread, so only so many are held a second. */
static void feed_rendezvous(bytes said) {
  enum { MAX_GREETINGS = 4, PAUSE_NS = 5000000 };
  int connections[MAX_GREETINGS];
  size_t count = min_u64(said.size / sizeof(hello_message), MAX_GREETINGS);
  meeting_point where;
  PROMISE(rendezvous_start(PAUSE_NS, &where) == OK);
  for (size_t i = 0; i < count; i++) {
    hello_message hello;
    memcpy(&hello, said.at + i * sizeof hello, sizeof hello);
    hello.secret = where.secret;
    connections[i] = -1;
    if (socket_connect(where.listener, soon(), &connections[i]) == OK)
      socket_send(connections[i], &hello, sizeof hello, soon());
  }
  for (size_t i = 0; i < count; i++) socket_send(connections[i], "", 1, soon());
  sleep_ns(PAUSE_NS);
  for (size_t i = 0; i < count; i++) socket_close(&connections[i]);
}

void feed_wire(bytes input) {
  static void (*const readers[])(bytes) = {feed_link, feed_news, feed_mapper, feed_rendezvous};
  if (input.size && input.size <= MAX_BYTES)
    readers[(unsigned char)*input.at % COUNT_OF(readers)]((bytes){input.at + 1, input.size - 1});
}
