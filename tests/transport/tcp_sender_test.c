/* TCP's senders, which take over a link's long messages while its proxy receives. */
#include <string.h>
#include <sys/socket.h>

#include "runtime/transport/tcp_link.h"
#include "support/clock.h"
#include "tests/transport/link_ends.h"

enum { FLAG = 0, SOURCE = 4096, PIECE_BYTES = 200 << 10, PIECES = 20, DESTINATION = SOURCE + PIECES * PIECE_BYTES };

static int open_with_senders(void **state) {
  (void)state;
  link_ends_open_with(&tcp_transport_with_senders, false);
  return 0;
}

static bool has_sender(const link_end *end) { return ((const tcp_link *)end->link)->sender.running; }

static void post_round(link_end *end, uint64_t round) {
  uint64_t *words = (uint64_t *)(end->arena + SOURCE);
  for (size_t i = 0; i < (size_t)PIECES * PIECE_BYTES / sizeof *words; i++)
    words[i] = hash_next(round, i) + (end - ends);

  for (uint64_t start = 0; start < (uint64_t)PIECES * PIECE_BYTES; start += PIECE_BYTES)
    link_end_post(end, SOURCE + start, DESTINATION + start, PIECE_BYTES);
  link_end_post(end, round, FLAG, 0);
}

static void expect_round(const link_end *from, const link_end *to, uint64_t round) {
  link_end_await(to, FLAG, round);
  assert_memory_equal(to->arena + DESTINATION, from->arena + SOURCE, (size_t)PIECES * PIECE_BYTES);
  while (from->completed < from->posted) assert_int_equal(link_ends_progress(), 0);
}

static void long_messages_both_ways_get_senders_and_land_before_their_flags(void **state) {
  (void)state;
  for (uint64_t round = 1; round <= 5; round++) {
    for (int i = 0; i < 2; i++) post_round(&ends[i], round);
    for (int i = 0; i < 2; i++) expect_round(&ends[i], &ends[!i], round);
  }
  assert_true(has_sender(&ends[0]) && has_sender(&ends[1]));
}

static void a_rank_that_only_sends_starts_no_sender(void **state) {
  (void)state;
  post_round(&ends[0], 1);
  expect_round(&ends[0], &ends[1], 1);
  assert_false(has_sender(&ends[0]));
}

/* Leaves end 0's sender with more than the socket holds. */
static void block_sender(void) {
  post_round(&ends[0], 1);
  while (!has_sender(&ends[0])) {
    ((tcp_rank *)ends[0].rank)->busy_receive_ns = clock_ns();
    assert_int_equal(tested_transport->progress(ends[0].link, &ends[0].completed), 0);
  }
}

/* The tear-down joins the thread. */
static void a_sender_that_waits_for_room_can_be_stopped(void **state) {
  (void)state;
  block_sender();
  assert_true(ends[0].completed < ends[0].posted);
}

static void the_error_of_a_sender_reaches_the_proxy(void **state) {
  (void)state;
  block_sender();
  shutdown(ends[1].socket, SHUT_RDWR);

  int error = 0;
  while (!error) error = tested_transport->progress(ends[0].link, &ends[0].completed);
  assert_int_equal(error, EPIPE);
}

#define LINKED(name) TEST(name, .set_up = open_with_senders, .tear_down = link_ends_close)

TEST_SUITE(tcp_sender) {
  const test_case cases[] = {
      LINKED(long_messages_both_ways_get_senders_and_land_before_their_flags),
      LINKED(a_rank_that_only_sends_starts_no_sender),
      LINKED(a_sender_that_waits_for_room_can_be_stopped),
      LINKED(the_error_of_a_sender_reaches_the_proxy),
  };
  return RUN_CASES(cases);
}
