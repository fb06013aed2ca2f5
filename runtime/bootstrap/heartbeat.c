#include "runtime/bootstrap/heartbeat.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "support/clock.h"
#include "support/thread.h"

/* The kinds of peer_event that are not failures. They start above every failure_kind. */
enum { EVENT_HEARTBEAT = 16, EVENT_GOODBYE, EVENT_SILENT, EVENT_HEARD_AGAIN, EVENT_DUMP_REQUEST, EVENT_LINK_FAULT };

enum {
  HEARTBEATS_PER_TIMEOUT = 10,
  MIN_INTERVAL_NS = 10000000,
  MAX_INTERVAL_NS = 1000000000,
  MAX_MISSED_HEARTBEATS = 5,  /* A neighbour that misses more is silent. */
  MIN_DUMP_GAP_NS = 50000000, /* A request for dumps that follows another more closely is not forwarded. */
};

static int event_socket(const heartbeat *heartbeat, uint32_t link) {
  return heartbeat->tree->links[link].connections[FOR_EVENTS];
}

/* Sends an event on every link but `source_link`, which may be NONE. Since a tree has no cycles, an event that each
 * rank forwards in this way reaches all ranks once.
 *
 * The send does not wait. A neighbour whose buffer is full has not read for hours, and loses the event. */
static void forward_event(const heartbeat *heartbeat, uint32_t source_link, peer_event event) {
  for (uint32_t link = 0; link < heartbeat->tree->link_count; link++) {
    if (link == source_link || heartbeat->neighbours[link].has_left) continue;
    send(event_socket(heartbeat, link), &event, sizeof event, MSG_NOSIGNAL);
  }
}

/* Keeps the first failure. Relaxed order is enough, because the word is the whole message and publishes nothing. */
static void set_failure_word(heartbeat *heartbeat, failure_kind kind, uint32_t rank) {
  uint64_t no_failure = 0;
  __atomic_compare_exchange_n(heartbeat->failure_word, &no_failure, failure_word_of(kind, rank), false,
                              __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* Relaxed, like the store in set_failure_word. */
static uint64_t load_failure_word(const heartbeat *heartbeat) {
  return __atomic_load_n(heartbeat->failure_word, __ATOMIC_RELAXED);
}

static void forward_failure(heartbeat *heartbeat, failure_kind kind, uint32_t rank) {
  if (heartbeat->has_forwarded_failure) return;
  heartbeat->has_forwarded_failure = true;

  /* The neighbours are told before this rank can react. Otherwise it might exit first, and be taken for the cause. */
  forward_event(heartbeat, NONE, (peer_event){.kind = kind, .rank = rank});
  set_failure_word(heartbeat, kind, rank);
  eventfd_write(heartbeat->failure_event, 1);
}

static void forward_dump_request(heartbeat *heartbeat, uint32_t source_link) {
  uint64_t now_ns = clock_ns();
  if (now_ns - heartbeat->last_dump_request_ns < MIN_DUMP_GAP_NS) return;

  heartbeat->last_dump_request_ns = now_ns;
  forward_event(heartbeat, source_link, (peer_event){.kind = EVENT_DUMP_REQUEST, .rank = NONE});
}

static void forward_silence(heartbeat *heartbeat, uint32_t source_link, uint32_t rank, bool is_silent) {
  heartbeat->is_silent[rank] = is_silent;

  peer_event event = {.kind = is_silent ? EVENT_SILENT : EVENT_HEARD_AGAIN, .rank = rank};
  forward_event(heartbeat, source_link, event);
}

/* Only the first fault that names a peer goes round, since every rank that is linked to a dead one may report it. */
static void forward_link_fault(heartbeat *heartbeat, uint32_t source_link, link_fault fault) {
  if (!fault.error || fault.peer >= heartbeat->tree->ranks) return;
  link_fault known = heartbeat->faults[fault.peer];
  if (known.error) return;

  heartbeat->faults[fault.peer] = fault;
  forward_event(heartbeat, source_link, (peer_event){.kind = EVENT_LINK_FAULT, .rank = NONE, .fault = fault});
}

/* The event comes from the network, so one of an unknown kind or about an unknown rank is ignored. */
static void handle_event(heartbeat *heartbeat, uint32_t link, peer_event event) {
  bool is_about_a_rank = event.rank < heartbeat->tree->ranks;
  bool is_failure = event.kind != FAILURE_NONE && event.kind <= FAILURE_DIED;
  bool is_about_silence = event.kind == EVENT_SILENT || event.kind == EVENT_HEARD_AGAIN;

  if (event.kind == EVENT_GOODBYE) {
    heartbeat->neighbours[link].has_left = true;
  } else if (event.kind == EVENT_DUMP_REQUEST) {
    /* The stall monitor polls this count, and writes a dump when it has changed. */
    atomic_fetch_add(heartbeat->dumps_wanted, 1);
    forward_dump_request(heartbeat, link);
  } else if (event.kind == EVENT_LINK_FAULT) {
    forward_link_fault(heartbeat, link, event.fault);
  } else if (is_failure && is_about_a_rank) {
    forward_failure(heartbeat, (failure_kind)event.kind, event.rank);
  } else if (is_about_silence && is_about_a_rank) {
    forward_silence(heartbeat, link, event.rank, event.kind == EVENT_SILENT);
  }
}

/* Handles all that a neighbour has sent so far. A connection that closes without a goodbye means that it has died. */
static void receive_events(heartbeat *heartbeat, uint32_t link) {
  neighbour_state *neighbour = &heartbeat->neighbours[link];

  while (!neighbour->has_left) {
    receive_result result = socket_receive_part(event_socket(heartbeat, link), &neighbour->incoming,
                                                sizeof neighbour->incoming, &neighbour->received_bytes);
    if (result == RECEIVED_NOTHING) return;
    if (result == RECEIVED_CLOSE) {
      neighbour->has_left = true;
      forward_failure(heartbeat, FAILURE_DIED, heartbeat->tree->links[link].rank);
      return;
    }

    neighbour->last_heard_ns = clock_ns();
    if (result == RECEIVED_ALL) handle_event(heartbeat, link, neighbour->incoming);
  }
}

/* Tells the other ranks when a neighbour goes silent, and when it is heard again. */
static void check_silence(heartbeat *heartbeat, uint32_t link) {
  neighbour_state *neighbour = &heartbeat->neighbours[link];
  uint64_t unheard_ns = clock_ns() - neighbour->last_heard_ns;
  bool is_silent = !neighbour->has_left && unheard_ns > MAX_MISSED_HEARTBEATS * heartbeat->interval_ns;
  if (is_silent == neighbour->is_silent) return;

  neighbour->is_silent = is_silent;
  forward_silence(heartbeat, link, heartbeat->tree->links[link].rank, is_silent);
}

/* Forwards what the rank's other threads have reported. */
static void forward_own_events(heartbeat *heartbeat) {
  /* Pairs with the exchange in heartbeat_report_link. */
  link_fault own_fault = atomic_exchange(&heartbeat->own_fault, (link_fault){0});
  forward_link_fault(heartbeat, NONE, own_fault);

  uint64_t failure_word = load_failure_word(heartbeat);
  if (failure_word) forward_failure(heartbeat, failure_word_kind(failure_word), failure_word_rank(failure_word));

  /* Pairs with the store in heartbeat_ask_for_dumps. */
  bool has_dump_request = atomic_exchange(&heartbeat->has_dump_request, false);
  if (has_dump_request) forward_dump_request(heartbeat, NONE);
}

static void wait_for_events(const heartbeat *heartbeat, uint64_t deadline_ns) {
  struct pollfd entries[1 + MAX_TREE_LINKS] = {poll_for_input(heartbeat->wake)};
  uint32_t link_count = heartbeat->tree->link_count;
  for (uint32_t link = 0; link < link_count; link++)
    entries[1 + link] = poll_for_input(heartbeat->neighbours[link].has_left ? -1 : event_socket(heartbeat, link));

  poll_until(entries, 1 + link_count, deadline_ns);
}

static void *run_heartbeat(void *argument) {
  heartbeat *heartbeat = argument;
  uint64_t next_heartbeat_ns = 0;

  for (;;) {
    eventfd_t wake_count;
    eventfd_read(heartbeat->wake, &wake_count);

    /* Pairs with the store in heartbeat_stop. It is read before the last round of events, so that a failure that was
     * raised before the stop still goes out. */
    bool stopping = heartbeat->stopping;

    forward_own_events(heartbeat);
    for (uint32_t link = 0; link < heartbeat->tree->link_count; link++) {
      receive_events(heartbeat, link);
      check_silence(heartbeat, link);
    }
    if (stopping) break;

    if (clock_ns() >= next_heartbeat_ns) {
      forward_event(heartbeat, NONE, (peer_event){.kind = EVENT_HEARTBEAT, .rank = NONE});
      next_heartbeat_ns = clock_ns() + heartbeat->interval_ns;
    }
    wait_for_events(heartbeat, next_heartbeat_ns);
  }

  forward_event(heartbeat, NONE, (peer_event){.kind = EVENT_GOODBYE, .rank = NONE});
  return NULL;
}

status heartbeat_start(heartbeat *heartbeat, const tree *tree, uint64_t *failure_word, atomic_uint *dumps_wanted,
                       uint64_t timeout_ns) {
  heartbeat->tree = tree;
  heartbeat->failure_word = failure_word;
  heartbeat->dumps_wanted = dumps_wanted;
  heartbeat->interval_ns = min_u64(max_u64(timeout_ns / HEARTBEATS_PER_TIMEOUT, MIN_INTERVAL_NS), MAX_INTERVAL_NS);
  for (uint32_t link = 0; link < tree->link_count; link++) heartbeat->neighbours[link].last_heard_ns = clock_ns();

  heartbeat->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  heartbeat->failure_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (heartbeat->wake < 0 || heartbeat->failure_event < 0)
    return FAIL(ERROR_SYSTEM, "cannot make an event: %s", strerror(errno));

  return thread_start(&heartbeat->thread, &heartbeat->running, run_heartbeat, heartbeat);
}

void heartbeat_stop(heartbeat *heartbeat) {
  bool was_started = heartbeat->tree != NULL;
  if (!was_started) return;

  if (heartbeat->running) {
    heartbeat->stopping = true;
    eventfd_write(heartbeat->wake, 1);
    pthread_join(heartbeat->thread, NULL);
  }

  socket_close(&heartbeat->wake);
  socket_close(&heartbeat->failure_event);
}

void heartbeat_raise(heartbeat *heartbeat, failure_kind kind, uint32_t rank) {
  if (!heartbeat->running) return;

  set_failure_word(heartbeat, kind, rank);
  eventfd_write(heartbeat->wake, 1);
}

bool heartbeat_has_failure(const heartbeat *heartbeat) { return load_failure_word(heartbeat) != 0; }

void heartbeat_report_link(heartbeat *heartbeat, uint32_t peer, bool had_opened, int error) {
  if (!heartbeat->running || heartbeat_has_failure(heartbeat)) return;

  /* Of two faults that come at once, the first is kept, since its failure is the first to be raised. */
  link_fault no_fault = {0};
  link_fault fault = {.reporter = (uint16_t)heartbeat->tree->rank,
                      .peer = (uint16_t)peer,
                      .error = (uint16_t)error,
                      .had_opened = had_opened};
  atomic_compare_exchange_strong(&heartbeat->own_fault, &no_fault, fault);
  eventfd_write(heartbeat->wake, 1);
}

phrase heartbeat_describe_link(const heartbeat *heartbeat, uint32_t peer) {
  link_fault fault = heartbeat->faults[peer];
  if (!fault.error) return (phrase){""};

  phrase cause = describe_socket_error(fault.error);
  if (fault.reporter == peer) return phrase_of("rank %u could not accept a link: %s", peer, cause.text);
  return phrase_of("the link from rank %u to rank %u %s: %s", fault.reporter, peer,
                   fault.had_opened ? "broke" : "could not be made", cause.text);
}

void heartbeat_ask_for_dumps(heartbeat *heartbeat) {
  heartbeat->has_dump_request = true;
  eventfd_write(heartbeat->wake, 1);
}

uint32_t heartbeat_silent_rank(const heartbeat *heartbeat) {
  for (uint32_t rank = 0; rank < heartbeat->tree->ranks; rank++)
    if (heartbeat->is_silent[rank]) return rank;
  return NONE;
}
