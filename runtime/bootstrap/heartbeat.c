#include "runtime/bootstrap/heartbeat.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "support/clock.h"
#include "support/thread.h"

/* Kinds of news, besides a failure_kind. */
enum { NEWS_PULSE = 16, NEWS_GOODBYE, NEWS_SILENT, NEWS_HEARD_AGAIN, NEWS_DUMP };
enum { DUMP_PAUSE_NS = 50000000 };
enum { LONGEST_PULSE_NS = 1000000000, SHORTEST_PULSE_NS = 10000000, PULSES_IN_TIMEOUT = 10, MISSED_PULSES = 5 };

/* A neighbour whose buffer is full has not been reading for hours, and loses the news. */
static void tell_all_but(const heartbeat *w, uint32_t except, peer_event item) {
  for (uint32_t i = 0; i < w->tree->link_count; i++)
    if (i != except && !w->neighbours[i].gone)
      send(w->tree->links[i].connections[FOR_EVENTS], &item, sizeof item, MSG_NOSIGNAL);
}

static void set_alarm(heartbeat *w, failure_kind kind, uint32_t rank) {
  uint64_t none = 0;
  __atomic_compare_exchange_n(w->alarm, &none, pair_key(kind, rank), false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* The news goes out before this rank can act on it, so that its own exit is not taken for the cause. */
static void spread_alarm(heartbeat *w, peer_event item) {
  if (w->alarm_spread) return;
  w->alarm_spread = true;
  tell_all_but(w, NONE, item);
  set_alarm(w, item.kind, item.rank);
  eventfd_write(w->raised, 1);
}

static void spread_request(heartbeat *w, uint32_t except) {
  if (clock_ns() - w->asked_ns < DUMP_PAUSE_NS) return;
  w->asked_ns = clock_ns();
  tell_all_but(w, except, (peer_event){NEWS_DUMP, NONE});
}

static void take(heartbeat *w, uint32_t link, peer_event item) {
  if (item.kind == NEWS_DUMP) {
    atomic_fetch_add(w->dumps_wanted, 1);
    spread_request(w, link);
  }
  if (item.kind == NEWS_GOODBYE) w->neighbours[link].gone = true;
  if (item.rank >= w->tree->ranks) return;
  if (item.kind != FAILURE_NONE && item.kind <= FAILURE_DIED) spread_alarm(w, item);
  if (item.kind != NEWS_SILENT && item.kind != NEWS_HEARD_AGAIN) return;
  w->silent[item.rank] = item.kind == NEWS_SILENT;
  tell_all_but(w, link, item);
}

static void note_silence(heartbeat *w, uint32_t link, bool silent) {
  if (w->neighbours[link].silent != silent)
    take(w, link, (peer_event){silent ? NEWS_SILENT : NEWS_HEARD_AGAIN, w->tree->links[link].rank});
  w->neighbours[link].silent = silent;
}

static void listen_to(heartbeat *w, uint32_t link) {
  neighbour_state *n = &w->neighbours[link];
  while (!n->gone) {
    ssize_t got = recv(w->tree->links[link].connections[FOR_EVENTS], (char *)&n->partial + n->received,
                       sizeof(peer_event) - n->received, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (got <= 0) {
      n->gone = true;
      spread_alarm(w, (peer_event){FAILURE_DIED, w->tree->links[link].rank});
      break;
    }
    n->heard_ns = clock_ns();
    n->received = (n->received + (uint32_t)got) % sizeof(peer_event);
    if (!n->received) take(w, link, n->partial);
  }
  note_silence(w, link, !n->gone && clock_ns() - n->heard_ns > MISSED_PULSES * w->pulse_ns);
}

static void *keep_watch(void *argument) {
  heartbeat *w = argument;
  struct pollfd watched[MAX_LINKS + 1] = {{w->wake, POLLIN, 0}};
  for (uint64_t next_pulse = 0;;) {
    eventfd_t ignored;
    eventfd_read(w->wake, &ignored);
    bool stopping = w->stopping;
    uint64_t alarm = __atomic_load_n(w->alarm, __ATOMIC_RELAXED);
    if (alarm) spread_alarm(w, (peer_event){(uint32_t)(alarm >> 32), (uint32_t)alarm});
    if (atomic_exchange(&w->asks_for_dumps, false)) spread_request(w, NONE);
    for (uint32_t i = 0; i < w->tree->link_count; i++) {
      listen_to(w, i);
      watched[i + 1] =
          (struct pollfd){w->neighbours[i].gone ? -1 : w->tree->links[i].connections[FOR_EVENTS], POLLIN, 0};
    }
    if (stopping) break;
    if (clock_ns() >= next_pulse) {
      tell_all_but(w, NONE, (peer_event){NEWS_PULSE, NONE});
      next_pulse = clock_ns() + w->pulse_ns;
    }
    poll_until(watched, w->tree->link_count + 1, next_pulse);
  }
  tell_all_but(w, NONE, (peer_event){NEWS_GOODBYE, NONE});
  return NULL;
}

status heartbeat_start(heartbeat *w, const tree *t, uint64_t *alarm, atomic_uint *dumps_wanted, uint64_t timeout_ns) {
  w->dumps_wanted = dumps_wanted;
  w->tree = t;
  w->alarm = alarm;
  w->pulse_ns = min_u64(max_u64(timeout_ns / PULSES_IN_TIMEOUT, SHORTEST_PULSE_NS), LONGEST_PULSE_NS);
  for (uint32_t i = 0; i < t->link_count; i++) w->neighbours[i].heard_ns = clock_ns();
  w->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  w->raised = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (w->wake < 0 || w->raised < 0) return FAIL(ERROR_SYSTEM, "cannot make an event: %s", strerror(errno));
  return thread_start(&w->thread, &w->running, keep_watch, w);
}

void heartbeat_stop(heartbeat *w) {
  if (!w->tree) return;
  if (w->running) {
    w->stopping = true;
    eventfd_write(w->wake, 1);
    pthread_join(w->thread, NULL);
  }
  socket_close(&w->wake);
  socket_close(&w->raised);
}

void heartbeat_raise(heartbeat *w, failure_kind kind, uint32_t rank) {
  if (!w->running) return;
  set_alarm(w, kind, rank);
  eventfd_write(w->wake, 1);
}

void heartbeat_ask_for_dumps(heartbeat *w) {
  w->asks_for_dumps = true;
  eventfd_write(w->wake, 1);
}

uint32_t heartbeat_silent_rank(const heartbeat *w) {
  for (uint32_t rank = 0; rank < w->tree->ranks; rank++)
    if (w->silent[rank]) return rank;
  return NONE;
}
