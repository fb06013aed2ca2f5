/* The handshake of one link, against a listener that the test drives by hand. */
#include <errno.h>
#include <sys/epoll.h>

#include "runtime/proxy/link.h"
#include "tests/support/cases.h"

enum { WAIT_MS = 1 };

static char arena[64];
static weft_transport transport;
static link_owner owner;
static listener peer_listener;
static proxy_link initiator, acceptor;

static int set_up(void **state) {
  (void)state;
  transport = tcp_transport;
  owner = (link_owner){.transport = &transport, .hello.version = PROTOCOL_VERSION, .epoll = epoll_create1(0)};
  assert_int_equal(transport.open(arena, sizeof arena, &owner.transport_rank, NULL), 0);
  EXPECT_OK(listener_open(&peer_listener, owner.hello.secret));
  acceptor.owner = NULL;
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  link_close(&initiator);
  if (acceptor.owner) link_close(&acceptor);
  listener_close(&peer_listener);
  socket_close(&owner.epoll);
  transport.close(owner.transport_rank);
  return 0;
}

static void advance_links(void) {
  struct epoll_event event;
  if (epoll_wait(owner.epoll, &event, 1, WAIT_MS) == 1) link_advance(event.data.ptr, event.events);
  if (link_needs_polling(&initiator)) link_advance(&initiator, 0);
}

static int await_initiator(void) {
  for (;;) {
    hello_message hello;
    int connection = listener_accept(&peer_listener, &hello);
    if (connection >= 0) return connection;

    assert_false(link_has_ended(&initiator));
    advance_links();
  }
}

static void expect_link_to_open(int connection) {
  link_accept(&acceptor, &owner, 0, connection);
  while (link_is_opening(&initiator) || link_is_opening(&acceptor)) advance_links();
  assert_int_equal(initiator.phase, LINK_OPEN);
  assert_int_equal(acceptor.phase, LINK_OPEN);
}

static void dial_closed_listener(void) {
  listener_close(&peer_listener);
  link_connect(&initiator, &owner, 1, peer_listener.address);
  while (initiator.phase == LINK_CONNECTING) advance_links();
}

static void a_refused_connection_is_tried_again(void **state) {
  (void)state;
  dial_closed_listener();
  assert_int_equal(initiator.phase, LINK_AWAITS_REDIAL);

  EXPECT_OK(listener_open_at(&peer_listener, owner.hello.secret, peer_listener.address));
  expect_link_to_open(await_initiator());
}

static void a_dropped_connection_is_tried_again(void **state) {
  (void)state;
  link_connect(&initiator, &owner, 1, peer_listener.address);
  for (int i = 0; i < 3; i++) {
    int connection = await_initiator();
    socket_close(&connection);
  }
  expect_link_to_open(await_initiator());
}

static void a_link_that_is_refused_for_long_ends_with_that_cause(void **state) {
  (void)state;
  dial_closed_listener();
  initiator.first_dial_ns = 0;
  while (!link_has_ended(&initiator)) advance_links();
  assert_int_equal(initiator.error, ECONNREFUSED);
}

static int greeted_connection;

/* It takes as long as the listener needs to get the hello. */
static int offer_slowly(void *rank, int socket, void **link, void *address) {
  enum { MAX_TRIES = 10000 };
  hello_message hello;
  for (int i = 0; i < MAX_TRIES && greeted_connection < 0; i++) {
    greeted_connection = listener_accept(&peer_listener, &hello);
    poll(NULL, 0, WAIT_MS);
  }
  return tcp_transport.offer(rank, socket, link, address);
}

static void the_hello_does_not_wait_for_a_slow_offer(void **state) {
  (void)state;
  greeted_connection = -1;
  transport.offer = offer_slowly;
  link_connect(&initiator, &owner, 1, peer_listener.address);
  while (initiator.phase == LINK_CONNECTING) advance_links();

  assert_true(greeted_connection >= 0);
  expect_link_to_open(greeted_connection);
}

#define CASE(name) TEST(name, .set_up = set_up, .tear_down = tear_down)

TEST_SUITE(handshake) {
  const test_case cases[] = {
      CASE(a_refused_connection_is_tried_again),
      CASE(a_dropped_connection_is_tried_again),
      CASE(a_link_that_is_refused_for_long_ends_with_that_cause),
      CASE(the_hello_does_not_wait_for_a_slow_offer),
  };
  return RUN_CASES(cases);
}
