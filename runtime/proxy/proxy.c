#include "runtime/proxy/proxy.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "interpreter/isa/bytecode.h"
#include "runtime/proxy/link.h"
#include "runtime/topology/pci.h"
#include "support/clock.h"
#include "support/thread.h"

/* Two ranks may connect to each other at the same time, and then keep both links. */
enum { MAX_PROXY_LINKS = 2 * MAX_RANKS };

enum {
  SPIN_NS = 200000,               /* After any activity, the thread polls without a pause for this long. */
  IDLE_TIME_PER_PAUSE = 16,       /* Then each pause is the time since that activity, divided by this. */
  MAX_PAUSE_NS = 100000,          /* No pause is longer while work is expected. */
  STAY_AWAKE_NS = 2000000,        /* The rank's last progress may follow its last request, so sleep waits this long. */
  LOST_LINK_GRACE_NS = 200000000, /* A lost link is reported this late, since the true cause may be on its way. */
  SHUTDOWN_NS = 500000000,        /* The longest wait for peers to close their ends. */
};

static const uint64_t UNTIL_WOKEN = UINT64_MAX;

/* What the thread remembers of a request between posting and completing it. */
typedef struct {
  uint64_t link_operations; /* The request is complete when its link has completed this many operations. */
  uint64_t start_ns;        /* This is set only while tracing. */
} posted_request;

struct proxy {
  /* These are constant while the thread runs. */
  proxy_options options;
  link_owner link_owner;
  endpoint peers[MAX_RANKS];
  graph_ref *graphs;
  int wake; /* An eventfd that ends the thread's sleep. */
  pthread_t thread;
  bool running;

  /* The calling thread and the proxy's share these. All accesses are sequentially consistent. */
  atomic_bool stopping;                /* proxy_destroy sets it and then writes `wake`; run_proxy reads it. */
  atomic_bool is_needed[MAX_RANKS];    /* proxy_request_link sets one of these, */
  atomic_bool has_new_needs;           /* and then this, which connect_needed_links clears before it reads them. */
  atomic_uint_fast64_t eager_launches; /* How many proxy_announce_launch has announced. It pairs with `sleeping`: */
  atomic_bool sleeping;                /* see decide_to_sleep. */

  /* Only the proxy's thread uses the rest. */
  listener listener;
  proxy_link *links; /* All of them, newest first. A closed link stays in the list. */
  uint32_t link_count;
  proxy_link *send_links[MAX_RANKS]; /* The link that carries this rank's operations to each peer, or NULL. */
  uint64_t posted, completed;        /* These count the FIFO's requests. */
  posted_request in_flight[FIFO_SLOTS];
  uint64_t link_lost_ns;     /* When a request first met a lost link, or 0. */
  uint64_t last_activity_ns; /* When a request or a socket last moved. */
  uint64_t last_expected_ns; /* When there was last a reason to stay awake. */
  struct pollfd poll_entries[1 + MAX_PROXY_LINKS + LISTENER_POLL_ENTRIES];
};

/* Links and their sockets. */

/* Returns NULL if there is no such rank, or no room for the link. */
static proxy_link *add_link(proxy *proxy, uint32_t peer) {
  if (peer >= proxy->options.ranks || proxy->link_count >= MAX_PROXY_LINKS) return NULL;
  proxy_link *link = calloc(1, sizeof *link);
  if (!link) return NULL;

  *link = (proxy_link){.owner = &proxy->link_owner, .peer = peer, .socket = -1, .next = proxy->links};
  proxy->links = link;
  proxy->link_count++;

  /* All operations to a peer go over the first link to it, which keeps them in order. A second link only receives. */
  if (!proxy->send_links[peer]) proxy->send_links[peer] = link;
  return link;
}

static void accept_links(proxy *proxy) {
  for (;;) {
    hello_message hello;
    int connection = listener_accept(&proxy->listener, &hello);
    if (connection < 0) return;

    proxy_link *link = add_link(proxy, hello.rank);
    if (link)
      link_accept(link, connection);
    else
      socket_close(&connection);
  }
}

static void connect_needed_links(proxy *proxy) {
  /* Pairs with the store in proxy_request_link. */
  bool has_new_needs = atomic_exchange(&proxy->has_new_needs, false);
  if (!has_new_needs) return;

  for (uint32_t peer = 0; peer < proxy->options.ranks; peer++) {
    if (!proxy->is_needed[peer] || proxy->send_links[peer]) continue;
    proxy_link *link = add_link(proxy, peer);
    if (link) link_connect(link, proxy->peers[peer]);
  }
}

static bool is_any_ready(const struct pollfd *entries, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (entries[i].revents) return true;
  return false;
}

/* Waits for at most `pause_ns`, which may be UNTIL_WOKEN, and serves what is ready. Returns whether anything was. */
static bool serve_sockets(proxy *proxy, uint64_t pause_ns) {
  struct pollfd *wake_entry = proxy->poll_entries;
  struct pollfd *link_entries = wake_entry + 1;
  struct pollfd *listener_entries = link_entries + proxy->link_count;
  nfds_t entry_count = 1 + proxy->link_count + LISTENER_POLL_ENTRIES;

  *wake_entry = poll_for_input(proxy->wake);
  struct pollfd *entry = link_entries;
  for (const proxy_link *link = proxy->links; link; link = link->next) {
    *entry = link_poll_entry(link);
    entry++;
  }
  listener_poll_entries(&proxy->listener, listener_entries);

  /* The pauses are shorter than the millisecond in which poll counts. */
  struct timespec pause = timespec_of(pause_ns);
  int ready = ppoll(proxy->poll_entries, entry_count, pause_ns == UNTIL_WOKEN ? NULL : &pause, NULL);

  eventfd_t wake_count;
  if (wake_entry->revents) eventfd_read(proxy->wake, &wake_count);

  entry = link_entries;
  for (proxy_link *link = proxy->links; link; link = link->next) {
    link_advance(link, entry->revents);
    entry++;
  }

  /* New links come last, since they shift the list against the entries. */
  if (is_any_ready(listener_entries, LISTENER_POLL_ENTRIES)) accept_links(proxy);
  connect_needed_links(proxy);
  return ready > 0;
}

/* The FIFO's requests. They are posted in order, and completed in order. */

static const proxy_request *request_at(const proxy *proxy, uint64_t number) {
  return &proxy->options.fifo->slots[number % FIFO_SLOTS];
}

/* The device writes the request, so its peer is kept within the table. */
static proxy_link *link_for(const proxy *proxy, const proxy_request *request) {
  return proxy->send_links[request->peer % MAX_RANKS];
}

/* It is called on each round in which a request is stuck, and raises the failure once the grace has passed. */
static void report_lost_link(proxy *proxy, const proxy_link *link) {
  uint64_t now_ns = clock_ns();
  if (proxy->link_lost_ns == 0) proxy->link_lost_ns = now_ns;
  if (now_ns - proxy->link_lost_ns > LOST_LINK_GRACE_NS)
    heartbeat_raise(proxy->options.heartbeat, FAILURE_DIED, link->peer);
}

/* Returns false if the request has to stay in the FIFO. */
static bool post_request(proxy *proxy, proxy_link *link, const proxy_request *request) {
  if (link_has_ended(link)) {
    /* A peer that has finished and left has no use for a credit. */
    if (request->is_credit) return true;
    report_lost_link(proxy, link);
    return false;
  }

  if (request->size == 0) return link_store(link, request->to, request->from);
  return link_write(link, request->from, request->to, request->size);
}

static void post_requests(proxy *proxy) {
  for (;;) {
    /* The acquire pairs with the interpreter's release of the ticket, which publishes the request and its data. */
    const proxy_request *request = request_at(proxy, proxy->posted);
    uint32_t ticket = __atomic_load_n(&request->ticket, __ATOMIC_ACQUIRE);
    if (ticket != (uint32_t)(proxy->posted + 1)) return;

    posted_request *posted = &proxy->in_flight[proxy->posted % FIFO_SLOTS];
    if (proxy->options.trace) posted->start_ns = wall_clock_ns();

    proxy_link *link = link_for(proxy, request);
    if (!link || !post_request(proxy, link, request)) return;
    posted->link_operations = link->posted;
    proxy->posted++;
  }
}

static uint8_t opcode_of_request(const proxy_request *request) {
  if (request->size > 0) return OPCODE_SEND;
  return request->is_credit ? OPCODE_CREDIT : OPCODE_NOTIFY;
}

static void trace_request(const proxy *proxy, const proxy_request *request, uint64_t start_ns) {
  trace_record record = {.start = start_ns,
                         .end = wall_clock_ns(),
                         .bytes = request->size,
                         .partner = request->peer,
                         .opcode = opcode_of_request(request)};
  trace_write(proxy->options.trace, &record, proxy->options.report, proxy->options.timeout_ns);
}

static void complete_requests(proxy *proxy) {
  while (proxy->completed < proxy->posted) {
    const proxy_request *request = request_at(proxy, proxy->completed);
    const posted_request *posted = &proxy->in_flight[proxy->completed % FIFO_SLOTS];
    const proxy_link *link = link_for(proxy, request);

    /* A credit has no source to protect and may be dropped, so it is complete as soon as it is posted. */
    bool is_complete = request->is_credit || link->completed >= posted->link_operations;
    if (!is_complete) {
      if (link->phase == LINK_CLOSED) report_lost_link(proxy, link);
      break;
    }

    if (proxy->options.trace) trace_request(proxy, request, posted->start_ns);
    proxy->completed++;
  }

  /* The release pairs with the interpreter's acquire of this count, after which it reuses the slots and the sources. */
  __atomic_store_n(&proxy->options.fifo->completed, proxy->completed, __ATOMIC_RELEASE);
}

/* The rank's progress. The interpreter stores it straight into the arenas of its own host, and into the FIFO, from
 * where the proxy copies it to the other hosts. */

/* The acquire pairs with the release, or the fence, with which the interpreter publishes this word of the FIFO. */
static uint64_t load_fifo_word(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

/* Sends a word of the progress if it differs from `*sent`. Returns whether the peer is now up to date. */
static bool send_progress_word(const proxy *proxy, proxy_link *link, const uint64_t *word, uint64_t *sent) {
  uint64_t value = load_fifo_word(word);
  if (value == *sent) return true;

  /* The word goes to the same place within this rank's entry in the peer's control block. */
  uint64_t entry_offset = offsetof(control_block, peers) + proxy->options.rank * sizeof(peer_state);
  uint64_t word_offset = (uint64_t)((const char *)word - (const char *)&proxy->options.fifo->progress);
  if (!link_store(link, entry_offset + offsetof(peer_state, progress) + word_offset, value)) return false;

  *sent = value;
  return true;
}

/* Returns whether the peer is now up to date. */
static bool send_progress(const proxy *proxy, proxy_link *link) {
  const rank_progress *own = &proxy->options.fifo->progress;
  rank_progress *sent = &link->sent_progress;
  bool is_up_to_date = true;

  for (int i = 0; i < CALL_HISTORY; i++)
    if (!send_progress_word(proxy, link, &own->calls[i], &sent->calls[i])) is_up_to_date = false;
  if (!send_progress_word(proxy, link, &own->opened, &sent->opened)) is_up_to_date = false;
  return is_up_to_date;
}

/* Sends the rank's progress, and has the transport work on all that is posted. Returns whether work remains. */
static bool drive_links(const proxy *proxy) {
  bool has_work = false;

  for (proxy_link *link = proxy->links; link; link = link->next) {
    bool carries_progress = link == proxy->send_links[link->peer] && link->phase == LINK_OPEN;
    if (carries_progress && !send_progress(proxy, link)) has_work = true;

    if (!link_is_drained(link)) link_advance(link, 0);
    if (!link_is_drained(link) && link->phase != LINK_CLOSED) has_work = true;
  }
  return has_work;
}

/* The thread. */

/* Relaxed loads are enough, because nothing else is read on the strength of these words. */
static bool has_rank_failed(const proxy *proxy) {
  return __atomic_load_n(proxy->options.heartbeat->failure_word, __ATOMIC_RELAXED) != 0 ||
         __atomic_load_n(&proxy->options.report->failure, __ATOMIC_RELAXED) != 0;
}

/* Whether a launch may still make a request or open a pass. */
static bool expects_work(const proxy *proxy) {
  const proxy_fifo *fifo = proxy->options.fifo;
  if (graph_ref_is_held(proxy->graphs)) return true;

  /* `begun` is read first. A launch writes it last, so once it is seen, the two totals below include that launch. */
  if (load_fifo_word(&fifo->begun) < proxy->eager_launches) return true;
  if (proxy->completed < load_fifo_word(&fifo->requests_due)) return true;

  uint64_t next_pass = max_u64(load_fifo_word(&fifo->progress.opened) + 1, FIRST_PASS);
  return next_pass < load_fifo_word(&fifo->passes_due);
}

/* No wake-up is lost. This sets `sleeping` and then looks for work, while proxy_announce_launch announces its work and
 * then reads `sleeping`. So at least one of the two sees what the other wrote. */
static void decide_to_sleep(proxy *proxy, bool links_have_work, uint64_t now_ns) {
  proxy->sleeping = now_ns - proxy->last_expected_ns > STAY_AWAKE_NS;

  if (has_rank_failed(proxy)) return;
  if (links_have_work || expects_work(proxy)) {
    proxy->last_expected_ns = now_ns;
    proxy->sleeping = false;
  }
}

static uint64_t pause_after(uint64_t idle_ns) {
  if (idle_ns < SPIN_NS) return 0;
  return min_u64(idle_ns / IDLE_TIME_PER_PAUSE, MAX_PAUSE_NS);
}

static void run_round(proxy *proxy) {
  uint64_t now_ns = clock_ns();
  uint64_t posted_before = proxy->posted;
  uint64_t completed_before = proxy->completed;

  post_requests(proxy);
  bool links_have_work = drive_links(proxy);
  complete_requests(proxy);
  if (proxy->posted != posted_before || proxy->completed != completed_before) proxy->last_activity_ns = now_ns;

  decide_to_sleep(proxy, links_have_work, now_ns);
  uint64_t pause_ns = pause_after(now_ns - proxy->last_activity_ns);

  /* The thread that it waits for may need this core. */
  if (pause_ns == 0) sched_yield();

  bool was_any_ready = serve_sockets(proxy, proxy->sleeping ? UNTIL_WOKEN : pause_ns);
  if (was_any_ready) {
    proxy->last_activity_ns = clock_ns();
    proxy->last_expected_ns = proxy->last_activity_ns;
  }
}

/* Ends the sending side of each link that has nothing left to send. Returns whether all links are closed. */
static bool half_close_links(proxy *proxy) {
  bool are_all_closed = true;

  for (proxy_link *link = proxy->links; link; link = link->next) {
    if (link_is_opening(link)) link_close(link);
    if (link->phase == LINK_OPEN && link_is_drained(link)) shutdown(link->socket, SHUT_WR);
    if (link->phase != LINK_CLOSED) are_all_closed = false;
  }
  return are_all_closed;
}

/* Closing a socket that has unread data resets the connection, which discards what it has yet to send. So each end
 * only stops sending, and goes on reading until its peer has closed too. */
static void shut_down_links(proxy *proxy) {
  uint64_t deadline_ns = clock_ns() + SHUTDOWN_NS;
  bool are_all_closed = false;

  while (!are_all_closed && !has_rank_failed(proxy) && clock_ns() < deadline_ns) {
    are_all_closed = half_close_links(proxy);
    serve_sockets(proxy, are_all_closed ? 0 : MAX_PAUSE_NS);
  }
}

static void *run_proxy(void *argument) {
  proxy *proxy = argument;
  while (!proxy->stopping) run_round(proxy);

  /* Peers may still be waiting for the progress of the rank's last call. */
  drive_links(proxy);
  shut_down_links(proxy);
  return NULL;
}

/* The calling thread's side. */

status proxy_create(const proxy_options *options, proxy **result, endpoint *own_address) {
  proxy *proxy = calloc(1, sizeof *proxy);
  *result = proxy;
  if (!proxy) return FAIL(ERROR_MEMORY, "out of memory for a proxy");

  proxy->options = *options;
  proxy->link_owner = (link_owner){
      .transport = options->transport,
      .hello = {.secret = options->secret, .version = PROTOCOL_VERSION, .rank = options->rank, .ranks = options->ranks},
  };

  /* Both are set up before either is checked, since proxy_destroy closes both. */
  proxy->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  TRY(listener_open(&proxy->listener, options->secret));
  if (proxy->wake < 0) return FAIL(ERROR_SYSTEM, "cannot make an event: too many open files");
  *own_address = proxy->listener.address;

  TRY(graph_ref_create(&proxy->graphs));
  return transport_open(options->transport, &options->memory, &proxy->link_owner.transport_rank);
}

status proxy_start(proxy *proxy, const endpoint *peers) {
  memcpy(proxy->peers, peers, proxy->options.ranks * sizeof *peers);

  TRY(thread_start(&proxy->thread, &proxy->running, run_proxy, proxy));
  pci_keep_near(proxy->thread, proxy->options.memory.gpu);
  return OK;
}

void proxy_destroy(proxy *proxy) {
  if (!proxy) return;

  if (proxy->running) {
    proxy->stopping = true;
    eventfd_write(proxy->wake, 1);
    pthread_join(proxy->thread, NULL);
  }

  while (proxy->links) {
    proxy_link *link = proxy->links;
    proxy->links = link->next;
    link_close(link);
    free(link);
  }

  if (proxy->link_owner.transport_rank) proxy->options.transport->close(proxy->link_owner.transport_rank);
  listener_close(&proxy->listener);
  socket_close(&proxy->wake);
  graph_ref_drop(proxy->graphs);
  free(proxy);
}

void proxy_request_link(proxy *proxy, uint32_t peer) {
  bool was_needed = atomic_exchange(&proxy->is_needed[peer], true);
  if (was_needed) return;

  /* Pairs with the exchange in connect_needed_links. */
  proxy->has_new_needs = true;
  eventfd_write(proxy->wake, 1);
}

bool proxy_has_requested_link(const proxy *proxy, uint32_t peer) { return proxy->is_needed[peer]; }

graph_ref *proxy_graph_ref(proxy *proxy) { return proxy->graphs; }

uint64_t proxy_announce_launch(proxy *proxy, bool is_captured) {
  /* The work is announced before `sleeping` is read, which pairs with decide_to_sleep. A captured launch has been
   * announced already, by its graph's reference. */
  uint64_t serial = 0;
  if (!is_captured) serial = atomic_fetch_add(&proxy->eager_launches, 1) + 1;

  if (proxy->sleeping) eventfd_write(proxy->wake, 1);
  return serial;
}
