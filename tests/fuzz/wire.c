/* Fuzzes what a rank reads from its sockets. The input's first byte picks the reader, and the rest is what the reader's
 * peer sends. */
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "runtime/bootstrap/heartbeat.h"
#include "runtime/memory/mapper.h"
#include "runtime/proxy/link.h"
#include "support/clock.h"
#include "tests/fuzz/targets.h"

/* An input fits in a socket's buffer, so all of it can be sent before the reader starts. */
enum { MAX_INPUT_BYTES = 16 << 10 };

enum { ARENA_BYTES = 4096, RANKS = 4, HEARTBEAT_TIMEOUT_NS = 1000000000 };

/* No wait should come near this limit. It only keeps a fault from hanging the fuzzer. */
static wait_limit generous_limit(void) {
  return (wait_limit){.deadline_ns = clock_ns() + UINT64_C(20000000000), .interrupt = -1};
}

static void send_and_shut_down(int connection, bytes input) {
  socket_send(connection, input.at, input.size, generous_limit());
  shutdown(connection, SHUT_WR);
}

typedef struct {
  int reader, peer;
} socket_pair;

/* Returns two connected sockets. The reader's holds the input, and then the end of the stream. */
static socket_pair socket_pair_holding(bytes input) {
  int ends[2];
  PROMISE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);

  socket_pair sockets = {.reader = ends[0], .peer = ends[1]};
  send_and_shut_down(sockets.peer, input);
  return sockets;
}

/* The input is a proxy's handshake and then the TCP transport's operations. The arena is on the heap, so that the
 * address sanitizer sees any that lands outside it. */
static void feed_link(bytes input) {
  char *arena = malloc(ARENA_BYTES);
  link_owner owner = {.transport = &tcp_transport, .epoll = epoll_create1(0)};
  PROMISE(arena != NULL && owner.epoll >= 0);
  PROMISE(tcp_transport.open(arena, ARENA_BYTES, &owner.transport_rank, NULL) == 0);

  socket_pair sockets = socket_pair_holding(input);
  proxy_link link;
  link_accept(&link, &owner, 1, sockets.reader);
  while (link.phase != LINK_CLOSED) link_advance(&link, EPOLLIN | EPOLLRDHUP);

  socket_close(&owner.epoll);
  socket_close(&sockets.peer);
  tcp_transport.close(owner.transport_rank);
  free(arena);
}

/* The input is the events that rank 1 sends to rank 0. Any failure that they raise must be one that can exist. */
static void feed_heartbeat(bytes input) {
  socket_pair sockets = socket_pair_holding(input);
  tree_link child = {.rank = 1, .connections = {[FOR_DATA] = -1, [FOR_EVENTS] = sockets.reader}};
  tree tree = {.rank = 0, .ranks = RANKS, .link_count = 1, .links = {child}};

  /* The thread handles all that has arrived before it stops. */
  heartbeat heartbeat = {0};
  uint64_t failure_word = 0;
  atomic_uint dumps_wanted = 0;
  PROMISE(heartbeat_start(&heartbeat, &tree, &failure_word, &dumps_wanted, HEARTBEAT_TIMEOUT_NS) == OK);
  heartbeat_stop(&heartbeat);
  PROMISE(failure_word_kind(failure_word) <= FAILURE_DIED && failure_word_rank(failure_word) < RANKS);

  tree_close(&tree);
  socket_close(&sockets.peer);
}

/* Connects to a listener, sends the input, and reads until the other end closes. */
static void send_as_client(endpoint address, bytes input) {
  int connection = -1;
  PROMISE(socket_connect(address, generous_limit(), &connection) == OK);
  send_and_shut_down(connection, input);

  char answer[256];
  while (socket_receive(connection, answer, sizeof answer, generous_limit()) == OK) continue;

  /* Closing with a reset leaves no port in TIME_WAIT, of which a fuzzer would soon run out. */
  struct linger reset = {.l_onoff = 1, .l_linger = 0};
  setsockopt(connection, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  socket_close(&connection);
}

/* A request names a file of another process, so a fuzzed one must never really be mapped. */
static status refuse_to_map(device *device, const shared_memory *description, size_t size, void **memory) {
  (void)device;
  (void)description;
  (void)size;
  (void)memory;
  return ERROR_UNAVAILABLE;
}

/* The input is a hello and then a mapping request. The secret is all zeros, so that the fuzzer can find it. One mapper
 * serves all inputs. */
static void feed_mapper(bytes input) {
  static const backend refusing_backend = {.map_shared = refuse_to_map};
  static device refusing_device = {.backend = &refusing_backend};
  static mapper *shared_mapper;
  static endpoint address;

  if (!shared_mapper) {
    const endpoint no_peer = {0};
    PROMISE(mapper_create(&refusing_device, (hello_message){.ranks = 1}, -1, &shared_mapper, &address) == OK);
    PROMISE(mapper_start(shared_mapper, &no_peer) == OK);
  }
  send_as_client(address, input);
}

/* The input is the hellos of a few ranks, which are given the right secret. */
static void feed_rendezvous(bytes input) {
  enum { MAX_HELLOS = 4, PAUSE_NS = 5000000 };
  size_t count = min_u64(input.size / sizeof(hello_message), MAX_HELLOS);
  rendezvous_address point;
  PROMISE(rendezvous_start(PAUSE_NS, &point) == OK);

  int connections[MAX_HELLOS];
  for (size_t i = 0; i < count; i++) {
    hello_message hello;
    memcpy(&hello, input.at + i * sizeof hello, sizeof hello);
    hello.secret = point.secret;

    connections[i] = -1;
    connect_with_hello(point.listener, &hello, generous_limit(), &connections[i]);
  }

  const char linked_byte = 0;
  for (size_t i = 0; i < count; i++) socket_send(connections[i], &linked_byte, sizeof linked_byte, generous_limit());

  /* The thread of a server that has failed lingers, and the pause keeps such threads from piling up. */
  sleep_ns(PAUSE_NS);
  for (size_t i = 0; i < count; i++) socket_close(&connections[i]);
}

void feed_wire(bytes input) {
  static void (*const readers[])(bytes) = {feed_link, feed_heartbeat, feed_mapper, feed_rendezvous};
  if (input.size == 0 || input.size > MAX_INPUT_BYTES) return;

  size_t choice = (unsigned char)input.at[0] % COUNT_OF(readers);
  readers[choice]((bytes){.at = input.at + 1, .size = input.size - 1});
}
