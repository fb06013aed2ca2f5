#include "runtime/proxy/link_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "support/clock.h"

/* Each peer may dial while it is being dialled, and the rest is room for attempts that were dropped. */
enum { MAX_LINKS = 4 * MAX_RANKS };

enum {
  MAX_EVENTS_PER_ROUND = 64,
  LISTENER_INTERVAL_NS = 100000, /* A thread that does not pause looks at the listener only this often. */
  REST_AFTER_NS = 1000000,       /* An idle link is polled this long, since an event takes longer to arrive. */
};

/* A wait polls the listener's own entries, and then these. */
enum { WAKE_ENTRY = LISTENER_POLL_ENTRIES, LINKS_ENTRY, POLL_ENTRIES };

status link_set_open(link_set *set, const weft_transport *transport, const weft_transport_memory *memory,
                     hello_message hello, heartbeat *heartbeat) {
  set->owner = (link_owner){.transport = transport, .hello = hello, .epoll = -1};
  set->sources = (source_table){.owner = &set->owner, .lock = PTHREAD_MUTEX_INITIALIZER};
  set->heartbeat = heartbeat;
  TRY(listener_open(&set->listener, hello.secret));

  /* The thread would have nobody to tell that it cannot poll. */
  TRY(poll_check_count(POLL_ENTRIES));
  set->owner.epoll = epoll_create1(EPOLL_CLOEXEC);
  if (set->owner.epoll < 0) return FAIL(ERROR_SYSTEM, "cannot make an epoll set: %s", strerror(errno));

  return transport_open(transport, memory, &set->owner.transport_rank);
}

void link_set_close(link_set *set) {
  while (set->links) {
    proxy_link *link = set->links;
    set->links = link->next;
    link_close(link);
    free(link);
  }

  sources_close(&set->sources);
  if (set->owner.transport_rank) set->owner.transport->close(set->owner.transport_rank);
  listener_close(&set->listener);
  socket_close(&set->owner.epoll);
}

void link_set_activate(link_set *set, proxy_link *link) {
  link->last_used_ns = clock_ns();
  if (link->is_active) return;

  link->is_active = true;
  link->next_active = set->active_links;
  set->active_links = link;
}

/* All operations to a peer go over the first link to it that opens, which keeps them in order. */
static bool should_carry_operations(const proxy_link *link, const proxy_link *present) {
  if (!present) return true;
  return !present->has_opened && (link->has_opened || link_has_ended(present));
}

static void note_phase(link_set *set, proxy_link *link) {
  if (should_carry_operations(link, set->send_links[link->peer])) {
    set->send_links[link->peer] = link;
    rank_set_add(&set->linked_peers, link->peer);
  }

  /* If both ends have dialled at once, the peer may send on the other link, so the loss of either is that of both. */
  proxy_link *sending = set->send_links[link->peer];
  if (link->has_opened && !sending->error) sending->error = link->error;

  if (link_has_ended(link) && !link->error) rank_set_add(&set->departed_peers, link->peer);
}

/* Takes over a link that has just been started. */
static void add_link(link_set *set, proxy_link *link) {
  link->next = set->links;
  set->links = link;
  set->link_count++;

  note_phase(set, link);
  link_set_activate(set, link);
}

proxy_link *link_set_reach(link_set *set, uint32_t peer) {
  if (set->send_links[peer]) return set->send_links[peer];

  proxy_link *link = malloc(sizeof *link);
  if (!link) {
    heartbeat_raise(set->heartbeat, FAILURE_ABORTED, set->owner.hello.rank);
    return NULL;
  }

  link_connect(link, &set->owner, peer, set->listeners[peer]);
  add_link(set, link);
  return link;
}

/* `*lost_ns` is 0 in the first round of a loss. If the peer has left, that is the cause, and the link is not blamed. */
static void report_loss(link_set *set, uint64_t *lost_ns, uint32_t peer, bool had_opened, int error) {
  uint64_t now_ns = clock_ns();
  if (*lost_ns == 0) {
    *lost_ns = now_ns;
    bool has_left = heartbeat_departure(set->heartbeat, peer) == DEPARTURE_ORDERLY;
    if (!has_left) heartbeat_report_link(set->heartbeat, peer, had_opened, error);
  }

  if (now_ns - *lost_ns > LOST_LINK_GRACE_NS) heartbeat_raise(set->heartbeat, FAILURE_DIED, peer);
}

void link_set_report_loss(link_set *set, proxy_link *link) {
  report_loss(set, &link->lost_ns, link->peer, link->has_opened, link->error ? link->error : EPIPE);
}

/* A caller that cannot be accepted would wait for ever. Who it is cannot be known, so the rank names itself. */
static void check_listener(link_set *set) {
  if (!set->listener.accept_error) {
    set->listener_lost_ns = 0;
    return;
  }

  report_loss(set, &set->listener_lost_ns, set->owner.hello.rank, false, set->listener.accept_error);
  if (heartbeat_has_failure(set->heartbeat)) listener_close(&set->listener);
}

/* A caller that is turned away dials again, and at last reports the loss. */
static void accept_links(link_set *set) {
  for (;;) {
    hello_message hello;
    int connection = listener_accept(&set->listener, &hello);
    if (connection < 0) break;

    bool is_welcome = hello.rank < set->owner.hello.ranks && set->link_count < MAX_LINKS;
    proxy_link *link = is_welcome ? malloc(sizeof *link) : NULL;
    if (!link) {
      socket_close(&connection);
      continue;
    }

    link_accept(link, &set->owner, hello.rank, connection);
    add_link(set, link);
  }
  check_listener(set);
}

/* Returns whether the link has to stay active. */
static bool drive_link(link_set *set, proxy_link *link, uint64_t rests_if_used_before_ns) {
  bool dials_in_vain =
      link->phase == LINK_AWAITS_REDIAL && heartbeat_departure(set->heartbeat, link->peer) != DEPARTURE_NONE;
  if (dials_in_vain) link_close(link);

  if (link_needs_polling(link)) link_advance(link, 0);
  if (link_is_drained(link) && link->last_used_ns < rests_if_used_before_ns) link_arm(link);
  note_phase(set, link);

  /* The peer has not hung up, so it is the link that has failed. That is an error even if nothing needs it yet. */
  if (link->phase != LINK_FAILED) return link_needs_polling(link);
  link_set_report_loss(set, link);
  return !heartbeat_has_failure(set->heartbeat);
}

bool link_set_drive(link_set *set, bool is_before_pause) {
  if (!set->active_links) return false;
  uint64_t rests_if_used_before_ns = is_before_pause ? UINT64_MAX : clock_ns() - REST_AFTER_NS;

  proxy_link **place = &set->active_links;
  while (*place) {
    proxy_link *link = *place;
    link->is_active = drive_link(set, link, rests_if_used_before_ns);
    if (link->is_active)
      place = &link->next_active;
    else
      *place = link->next_active;
  }
  return set->active_links != NULL;
}

/* Returns whether any link was ready. */
static bool serve_links(link_set *set) {
  struct epoll_event events[MAX_EVENTS_PER_ROUND];
  int count = epoll_wait(set->owner.epoll, events, MAX_EVENTS_PER_ROUND, 0);

  for (int i = 0; i < count; i++) {
    proxy_link *link = events[i].data.ptr;
    link_advance(link, events[i].events);
    note_phase(set, link);
    link_set_activate(set, link);
  }
  return count > 0;
}

/* Waits for any descriptor, and accepts the callers. Returns whether any descriptor was ready. */
static bool wait_and_accept(link_set *set, int wake, uint64_t pause_ns) {
  struct pollfd entries[POLL_ENTRIES];
  listener_poll_entries(&set->listener, entries);
  entries[WAKE_ENTRY] = poll_for_input(wake);
  entries[LINKS_ENTRY] = poll_for_input(set->owner.epoll);

  /* The pauses are shorter than the millisecond in which poll and epoll_wait count. */
  struct timespec pause = timespec_of(pause_ns);
  int ready = ppoll(entries, POLL_ENTRIES, pause_ns == UNTIL_WOKEN ? NULL : &pause, NULL);
  set->listener_served_ns = clock_ns();

  eventfd_t wake_count;
  if (entries[WAKE_ENTRY].revents) eventfd_read(wake, &wake_count);

  int ready_elsewhere = (entries[WAKE_ENTRY].revents != 0) + (entries[LINKS_ENTRY].revents != 0);
  if (ready > ready_elsewhere) accept_links(set);
  return ready > 0;
}

bool link_set_serve(link_set *set, int wake, uint64_t pause_ns) {
  if (pause_ns == 0 && clock_ns() - set->listener_served_ns < LISTENER_INTERVAL_NS) return serve_links(set);

  bool was_any_ready = wait_and_accept(set, wake, pause_ns);
  if (was_any_ready) serve_links(set);
  return was_any_ready;
}

bool link_set_half_close(link_set *set) {
  bool have_all_ended = true;

  for (proxy_link *link = set->links; link; link = link->next) {
    if (link_is_opening(link)) link_close(link);
    if (link->phase == LINK_OPEN && !link_needs_polling(link)) shutdown(link->socket, SHUT_WR);
    if (!link_is_dead(link)) have_all_ended = false;
  }
  return have_all_ended;
}
