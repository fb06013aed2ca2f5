#include "runtime/proxy/proxy.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "runtime/proxy/link.h"
#include "runtime/topology/pci.h"
#include "support/clock.h"
#include "support/thread.h"

enum {
  MAX_PROXY_LINKS = 2 * MAX_RANKS, /* two ranks may call each other at once */
  SPIN_NS = 200000,
  LONGEST_PAUSE_NS = 100000,
  AWAKE_NS = 2000000,     /* after the last expected work, for the rest of the rank's state */
  BLAME_NS = 200000000,   /* before a broken link is reported, since news of its cause may be on the way */
  FAREWELL_NS = 500000000 /* for peers to close their ends */
};

struct proxy {
  proxy_options options;
  link_owner owner;
  proxy_fifo *fifo;
  graph_ref *graphs;
  listener listener;
  int wake;
  pthread_t thread;
  bool running;
  atomic_bool stopping, sleeping, has_new_needs;
  atomic_bool needed[MAX_RANKS];
  atomic_uint_fast64_t launches; /* eager ones, so far */

  /* The rest is the thread's. */
  endpoint peers[MAX_RANKS];
  proxy_link *links, *outgoing[MAX_RANKS];
  uint32_t link_count;
  uint64_t taken, completed;       /* requests */
  uint64_t operations[FIFO_SLOTS]; /* by request, its link's count of operations with it */
  uint64_t taken_ns[FIFO_SLOTS];   /* while tracing */
  uint64_t broken_since;
  struct pollfd watched[1 + LISTENER_POLL_ENTRIES + MAX_PROXY_LINKS];
};

/* All of a rank's writes to a peer go by the first link between them, which keeps them in order. */
static proxy_link *add_link(proxy *p, uint32_t peer) {
  proxy_link *l = p->link_count < MAX_PROXY_LINKS && peer < p->options.ranks ? calloc(1, sizeof *l) : NULL;
  if (!l) return NULL;
  *l = (proxy_link){.next = p->links, .owner = &p->owner, .peer = peer, .socket = -1};
  p->links = l;
  p->link_count++;
  if (!p->outgoing[peer]) p->outgoing[peer] = l;
  return l;
}

static void make_links(proxy *p, bool knocked) {
  hello_message said;
  for (int connection; knocked && (connection = listener_accept(&p->listener, &said)) >= 0;) {
    proxy_link *l = add_link(p, said.rank);
    l ? link_answer(l, connection) : socket_close(&connection);
  }
  if (!atomic_exchange(&p->has_new_needs, false)) return;
  for (uint32_t peer = 0; peer < p->options.ranks; peer++) {
    proxy_link *l = p->needed[peer] && !p->outgoing[peer] ? add_link(p, peer) : NULL;
    if (l) link_dial(l, p->peers[peer]);
  }
}

static void blame(proxy *p, uint32_t peer) {
  if (!p->broken_since) p->broken_since = clock_ns();
  if (clock_ns() - p->broken_since > BLAME_NS) heartbeat_raise(p->options.heartbeat, FAILURE_DIED, peer);
}

/* The acquire pairs with the interpreter's release of the request. */
static void take_requests(proxy *p) {
  for (;; p->taken++) {
    const proxy_request *r = &p->fifo->slots[p->taken % FIFO_SLOTS];
    if (__atomic_load_n(&r->ticket, __ATOMIC_ACQUIRE) != (uint32_t)(p->taken + 1)) return;
    proxy_link *l = p->outgoing[r->peer % MAX_RANKS];
    bool gone = l && l->phase > LINK_OPEN;
    if (gone && !r->is_credit) blame(p, l->peer);
    if (p->options.trace) p->taken_ns[p->taken % FIFO_SLOTS] = wall_clock_ns();
    if (!l ||
        !((gone && r->is_credit) || (r->size ? link_write(l, r->from, r->to, r->size) : link_store(l, r->to, r->from))))
      return;
    p->operations[p->taken % FIFO_SLOTS] = l->posted;
  }
}

/* The release lets the interpreter reuse both the slot and the request's source. */
static void complete_requests(proxy *p) {
  for (; p->completed < p->taken; p->completed++) {
    const proxy_request *r = &p->fifo->slots[p->completed % FIFO_SLOTS];
    const proxy_link *l = p->outgoing[r->peer % MAX_RANKS];
    if (!r->is_credit && l->completed < p->operations[p->completed % FIFO_SLOTS]) {
      if (l->phase == LINK_CLOSED) blame(p, l->peer);
      break;
    }
    if (p->options.trace)
      trace_write(p->options.trace,
                  &(trace_record){p->taken_ns[p->completed % FIFO_SLOTS], wall_clock_ns(), r->size, .partner = r->peer,
                                  .opcode = r->size        ? OPCODE_SEND
                                            : r->is_credit ? OPCODE_CREDIT
                                                           : OPCODE_NOTIFY},
                  p->options.report, p->options.timeout_ns);
  }
  __atomic_store_n(&p->fifo->completed, p->completed, __ATOMIC_RELEASE);
}

/* Returns whether the peer is still owed anything. */
static bool tell_word(const proxy *p, proxy_link *l, const uint64_t *word, uint64_t *told) {
  uint64_t value = __atomic_load_n(word, __ATOMIC_ACQUIRE);
  uint64_t to = offsetof(control_block, peers) + p->options.rank * sizeof(peer_state) +
                (uint64_t)((const char *)word - (const char *)&p->fifo->progress);
  if (value != *told && link_store(l, to, value)) *told = value;
  return value != *told;
}

/* Returns whether any link has work under way. */
static bool tell_state(const proxy *p) {
  const rank_progress *own = &p->fifo->progress;
  bool busy = false;
  for (proxy_link *l = p->links; l; l = l->next) {
    if (l == p->outgoing[l->peer] && l->phase == LINK_OPEN) {
      for (int i = 0; i < CALL_HISTORY; i++) busy |= tell_word(p, l, &own->calls[i], &l->told.calls[i]);
      busy |= tell_word(p, l, &own->opened, &l->told.opened);
    }
    if (l->completed < l->posted) link_advance(l, 0);
    busy |= l->phase != LINK_CLOSED && l->completed < l->posted;
  }
  return busy;
}

static bool has_alarm(const proxy *p) {
  return __atomic_load_n(p->options.heartbeat->alarm, __ATOMIC_RELAXED) ||
         __atomic_load_n(&p->options.report->failure, __ATOMIC_RELAXED);
}

static uint64_t peek(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

static bool expects_work(const proxy *p) {
  const proxy_fifo *f = p->fifo;
  return !has_alarm(p) &&
         (graph_ref_is_held(p->graphs) || peek(&f->begun) < p->launches || p->completed < peek(&f->requests_due) ||
          max_u64(peek(&f->progress.opened) + 1, FIRST_PASS) < peek(&f->passes_due));
}

/* Waits for at most `pause`, which may be NULL, and serves what is ready. Returns whether anything was. */
static bool serve_sockets(proxy *p, const struct timespec *pause) {
  struct pollfd *next = p->watched;
  *next++ = (struct pollfd){p->wake, POLLIN, 0};
  for (const proxy_link *l = p->links; l; l = l->next) *next++ = link_watch(l);
  struct pollfd *at_door = next;
  listener_poll_entries(&p->listener, at_door);
  int ready = ppoll(p->watched, (nfds_t)(at_door - p->watched) + LISTENER_POLL_ENTRIES, pause, NULL);
  eventfd_t ignored;
  if (p->watched[0].revents) eventfd_read(p->wake, &ignored);
  next = p->watched + 1;
  for (proxy_link *l = p->links; l; l = l->next) link_advance(l, next++->revents);
  bool knocked = false;
  for (int i = 0; i < LISTENER_POLL_ENTRIES; i++) knocked |= at_door[i].revents != 0;
  make_links(p, knocked);
  return ready > 0;
}

/* Closing a socket with unread data would discard what it has yet to send, so each end reads to the other's end. */
static void say_farewell(proxy *p) {
  uint64_t deadline = clock_ns() + FAREWELL_NS;
  for (bool open = true; open && !has_alarm(p) && clock_ns() < deadline;
       serve_sockets(p, &(struct timespec){0, open ? LONGEST_PAUSE_NS : 0})) {
    open = false;
    for (proxy_link *l = p->links; l; l = l->next) {
      if (l->phase < LINK_OPEN) link_close(l);
      if (l->phase == LINK_OPEN && l->completed == l->posted) shutdown(l->socket, SHUT_WR);
      open |= l->phase != LINK_CLOSED;
    }
  }
}

static void *run_proxy(void *argument) {
  proxy *p = argument;
  for (uint64_t worked = 0, expected = 0; !p->stopping;) {
    uint64_t before = p->taken + p->completed, now = clock_ns();
    take_requests(p);
    bool busy = tell_state(p);
    complete_requests(p);
    if (p->taken + p->completed != before) worked = now;
    /* proxy_expect counts its work before it looks at `sleeping`, so one of the two sees the other. */
    p->sleeping = now - expected > AWAKE_NS;
    if ((busy && !has_alarm(p)) || expects_work(p)) expected = now, p->sleeping = false;
    uint64_t pause = now - worked < SPIN_NS ? 0 : min_u64((now - worked) / 16, LONGEST_PAUSE_NS);
    if (!pause) sched_yield();
    if (serve_sockets(p, p->sleeping ? NULL : &(struct timespec){0, (long)pause})) worked = expected = clock_ns();
  }
  tell_state(p);
  say_farewell(p);
  return NULL;
}

status proxy_create(const proxy_options *options, proxy **result, endpoint *own) {
  proxy *p = *result = calloc(1, sizeof *p);
  if (!p) return FAIL(ERROR_MEMORY, "out of memory for a proxy");
  p->options = *options;
  p->fifo = options->fifo;
  p->owner = (link_owner){
      options->transport,
      NULL,
      {.secret = options->secret, .version = PROTOCOL_VERSION, .rank = options->rank, .ranks = options->ranks}};
  p->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  TRY(listener_open(&p->listener, options->secret));
  *own = p->listener.where;
  if (p->wake < 0) return FAIL(ERROR_SYSTEM, "cannot make an event: too many open files");
  TRY(graph_ref_create(&p->graphs));
  return transport_open(options->transport, &options->memory, &p->owner.rank);
}

status proxy_start(proxy *p, const endpoint *peers) {
  memcpy(p->peers, peers, p->options.ranks * sizeof *peers);
  TRY(thread_start(&p->thread, &p->running, run_proxy, p));
  pci_keep_near(p->thread, p->options.memory.gpu);
  return OK;
}

void proxy_destroy(proxy *p) {
  if (!p) return;
  p->stopping = true;
  if (p->running) {
    eventfd_write(p->wake, 1);
    pthread_join(p->thread, NULL);
  }
  for (proxy_link *l = p->links, *next; l; l = next) {
    next = l->next;
    link_close(l);
    free(l);
  }
  if (p->owner.rank) p->options.transport->close(p->owner.rank);
  listener_close(&p->listener);
  socket_close(&p->wake);
  graph_ref_drop(p->graphs);
  free(p);
}

void proxy_need(proxy *p, uint32_t peer) {
  if (atomic_exchange(&p->needed[peer], true)) return;
  p->has_new_needs = true;
  eventfd_write(p->wake, 1);
}

bool proxy_is_needed(const proxy *p, uint32_t peer) { return p->needed[peer]; }

graph_ref *proxy_graph_ref(proxy *p) { return p->graphs; }

uint64_t proxy_expect(proxy *p, bool captured) {
  uint64_t serial = captured ? 0 : ++p->launches;
  if (p->sleeping) eventfd_write(p->wake, 1);
  return serial;
}
