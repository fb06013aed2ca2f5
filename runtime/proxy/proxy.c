#include "runtime/proxy/proxy.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "runtime/base/report.h"
#include "runtime/proxy/credits.h"
#include "runtime/proxy/demand.h"
#include "runtime/proxy/requests.h"
#include "runtime/topology/this_machine.h"
#include "support/clock.h"
#include "support/thread.h"

enum {
  SPIN_NS = 200000,            /* After any activity, the thread polls without a pause for this long. */
  OWN_CORE_SPIN_NS = 20000000, /* The same on a core of its own. After a pause it may wake on that of a peer. */
  IDLE_TIME_PER_PAUSE = 16,    /* Then each pause is the time since that activity, divided by this. */
  MAX_PAUSE_NS = 100000,       /* No pause is longer while work is expected. */
  TIMER_SLACK_NS = 1000,       /* By default, Linux lengthens every pause by 50 microseconds. */
  STAY_AWAKE_NS = 2000000,     /* Another call often follows soon, and waking takes time, so sleep waits this long. */
  SHUTDOWN_NS = 500000000,     /* The longest wait for peers to close their ends. */
  GIVING_UP_NS = 2000000000,   /* The longest wait for one round, should the thread be stuck or gone. */
};

struct proxy {
  /* These are constant while the thread runs. */
  proxy_options options;
  graph_ref *graphs;
  int wake; /* An eventfd that ends the thread's sleep. */
  pthread_t thread;
  bool running;

  /* The calling thread and the proxy's share these. All accesses are sequentially consistent. */
  atomic_bool stopping;                /* proxy_stop sets it and then writes `wake`; run_proxy reads it. */
  atomic_uint_fast64_t eager_launches; /* How many proxy_announce_launch has announced. It pairs with `sleeping`: */
  atomic_bool sleeping;                /* see decide_to_sleep. */
  atomic_bool has_had_sources;
  peer_demand demand;

  /* Only the proxy's thread uses the rest. */
  link_set links;
  request_queue requests;
  credit_sender credits;
  uint64_t last_activity_ns; /* When a request, the rank's progress or a socket last moved. */
  uint64_t last_expected_ns; /* When there was last a reason to stay awake. */
};

/* What the rank is doing. */

/* The acquire pairs with the release, or the fence, with which the interpreter publishes this word of the FIFO. */
static uint64_t load_fifo_word(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

static bool has_rank_failed(const proxy *proxy) {
  return heartbeat_has_failure(proxy->options.heartbeat) || report_failure_kind(proxy->options.report) != FAILURE_NONE;
}

/* Whether a launch may still make a request, or a pass has yet to be opened to other hosts. */
static bool expects_work(const proxy *proxy) {
  const proxy_fifo *fifo = proxy->options.fifo;
  if (graph_ref_is_held(proxy->graphs)) return true;

  /* `begun` is read first. A launch writes it last, so once it is seen, the two totals below include that launch. */
  if (load_fifo_word(&fifo->begun) < proxy->eager_launches) return true;
  if (proxy->requests.completed < load_fifo_word(&fifo->requests_due)) return true;

  uint64_t next_pass = max_u64(proxy->credits.own.opened + 1, FIRST_PASS);
  return next_pass < load_fifo_word(&fifo->passes_due);
}

/* How many eager launches are sure to make no more requests. `begun` is read first, as above. */
static uint64_t finished_launches(const proxy *proxy) {
  const proxy_fifo *fifo = proxy->options.fifo;
  if (proxy->requests.has_given_up) return UINT64_MAX;

  const uint64_t begun = load_fifo_word(&fifo->begun);
  const bool has_requests_left = load_fifo_word(&fifo->completed) < load_fifo_word(&fifo->requests_due);
  return minus_or_zero(begun, has_requests_left);
}

static void collect_sources(proxy *proxy) {
  if (proxy->links.sources.withdrawn) sources_collect(&proxy->links.sources, finished_launches(proxy));
}

/* The peers of the rank's launches. */

static void connect_announced_peers(proxy *proxy) {
  if (!demand_take(&proxy->demand, &proxy->eager_launches)) return;

  /* A graph takes its reference before it announces its peers, so this sees any graph whose peers have been taken. */
  demand_forget_idle(&proxy->demand, load_fifo_word(&proxy->options.fifo->begun), graph_ref_is_held(proxy->graphs));
  RANK_SET_EACH (peer, &proxy->demand.recent) link_set_reach(&proxy->links, peer);
}

/* A launch that waits for a peer's credit or data makes no request that could find the link broken. Returns whether
 * any such link is being reported. */
static bool report_awaited_links(proxy *proxy) {
  uint64_t begun = load_fifo_word(&proxy->options.fifo->begun);
  bool is_reporting = false;

  RANK_SET_EACH (peer, &proxy->demand.recent) {
    proxy_link *link = proxy->links.send_links[peer];
    if (!link || !link->error || rank_set_has(&proxy->links.departed_peers, peer)) continue;
    if (!demand_is_current(&proxy->demand, peer, begun, graph_ref_is_held(proxy->graphs))) continue;

    link_set_report_loss(&proxy->links, link);
    is_reporting = true;
  }
  return is_reporting;
}

/* The thread. */

/* No wake-up is lost. This sets `sleeping` and then looks for work, while proxy_announce_launch announces its work and
 * then reads `sleeping`. So at least one of the two sees what the other wrote. It comes first in a round, so that the
 * round before a sleep sends all that the last launch has left. */
static void decide_to_sleep(proxy *proxy, uint64_t now_ns) {
  proxy->sleeping = now_ns - proxy->last_expected_ns > STAY_AWAKE_NS;
  if (has_rank_failed(proxy) || !expects_work(proxy)) return;

  proxy->last_expected_ns = now_ns;
  proxy->sleeping = false;
}

static bool is_before_pause(const proxy *proxy, uint64_t now_ns) {
  return now_ns - proxy->last_activity_ns >= (proxy->options.has_own_core ? OWN_CORE_SPIN_NS : SPIN_NS);
}

/* Every message costs both proxies time. So a credit goes alone only if a peer may be waiting for it, or if
 * the thread has had nothing else to do for a while. */
static rank_set peers_due_credit(const proxy *proxy, const rank_set *served, uint64_t now_ns) {
  if (now_ns - proxy->last_activity_ns >= SPIN_NS) return proxy->demand.recent;

  uint64_t begun = load_fifo_word(&proxy->options.fifo->begun);
  bool has_graphs = graph_ref_is_held(proxy->graphs);
  rank_set due = *served;
  RANK_SET_EACH (peer, &proxy->demand.recent) {
    bool awaits_data = proxy->options.uses_sockets && credits_await_data(&proxy->credits, peer, now_ns);
    if (!awaits_data && demand_is_current(&proxy->demand, peer, begun, has_graphs)) rank_set_add(&due, peer);
  }
  return due;
}

/* Sends what has been posted to `served`, with the credits that are due. Returns whether any link needs another round
 * soon. */
static bool send_with_credits(proxy *proxy, const rank_set *served, uint64_t now_ns) {
  rank_set due = peers_due_credit(proxy, served, now_ns);
  bool has_unsent_credits = credits_send(&proxy->credits, &due);

  return link_set_drive(&proxy->links, is_before_pause(proxy, now_ns)) || has_unsent_credits;
}

/* Moves the requests and the credits along. Returns whether any link needs another round soon. */
static bool move_data(proxy *proxy, uint64_t now_ns) {
  bool has_posted = requests_post(&proxy->requests);
  bool has_progressed = credits_refresh(&proxy->credits, now_ns);
  if (has_posted || has_progressed) proxy->last_activity_ns = now_ns;

  credits_note_data(&proxy->credits, &proxy->requests.served_peers);
  bool links_have_work = send_with_credits(proxy, &proxy->requests.served_peers, now_ns);
  bool has_completed = requests_complete(&proxy->requests);
  if (has_completed) proxy->last_activity_ns = now_ns;

  /* A credit that has waited for those sends goes before the next receive, which may take long. */
  if (has_completed && proxy->options.has_twin && credits_refresh(&proxy->credits, clock_ns()))
    links_have_work = send_with_credits(proxy, &(rank_set){0}, clock_ns());

  bool is_reporting = is_before_pause(proxy, now_ns) && report_awaited_links(proxy);
  return links_have_work || is_reporting;
}

static uint64_t choose_pause(const proxy *proxy, bool links_have_work, bool has_background_credits, uint64_t now_ns) {
  if (!is_before_pause(proxy, now_ns)) return 0;

  uint64_t idle_ns = now_ns - proxy->last_activity_ns;
  bool must_poll = !proxy->sleeping || proxy->stopping || (links_have_work && !has_rank_failed(proxy));
  if (must_poll) return min_u64(idle_ns / IDLE_TIME_PER_PAUSE, MAX_PAUSE_NS);
  return has_background_credits ? BACKGROUND_CREDIT_INTERVAL_NS : UNTIL_WOKEN;
}

static void run_round(proxy *proxy) {
  uint64_t now_ns = clock_ns();
  decide_to_sleep(proxy, now_ns);
  connect_announced_peers(proxy);

  if (has_rank_failed(proxy)) requests_give_up_sources(&proxy->requests);
  bool links_have_work = move_data(proxy, now_ns);
  collect_sources(proxy);
  bool has_background_credits = credits_send_in_background(&proxy->credits, now_ns);

  /* The thread that it waits for may need this core. Even beside idle ones, Linux may have put both on one. */
  uint64_t pause_ns = choose_pause(proxy, links_have_work, has_background_credits, now_ns);
  pause_ns = max_u64(pause_ns, proxy->options.min_pause_ns);
  if (pause_ns == 0) sched_yield();

  bool was_any_ready = link_set_serve(&proxy->links, proxy->wake, pause_ns);
  if (was_any_ready) {
    proxy->last_activity_ns = clock_ns();
    proxy->last_expected_ns = proxy->last_activity_ns;
  }
}

/* With a twin, a launch that has ended may have left sends pending. A round that finds none has taken all of them. */
static void complete_pending_sends(proxy *proxy) {
  const uint64_t start_ns = clock_ns();
  do {
    run_round(proxy);
  } while (proxy->requests.completed < proxy->requests.taken && !has_rank_failed(proxy) &&
           clock_ns() - start_ns < proxy->options.timeout_ns);
}

/* Closing a socket that has unread data resets the connection, which discards what it has yet to send. So each end
 * only stops sending, and goes on reading until its peer has closed too. */
static void shut_down_links(proxy *proxy) {
  uint64_t deadline_ns = clock_ns() + SHUTDOWN_NS;

  /* Peers may still be waiting for the progress of the rank's last call. */
  credits_refresh(&proxy->credits, clock_ns());
  for (;;) {
    bool has_unsent_credits = credits_send(&proxy->credits, &proxy->links.linked_peers);
    link_set_drive(&proxy->links, true);
    if (has_rank_failed(proxy) || clock_ns() > deadline_ns) return;

    if (!has_unsent_credits && link_set_half_close(&proxy->links)) return;
    link_set_serve(&proxy->links, proxy->wake, MAX_PAUSE_NS);
  }
}

static void *run_proxy(void *argument) {
  proxy *proxy = argument;
  prctl(PR_SET_TIMERSLACK, (unsigned long)TIMER_SLACK_NS);

  while (!proxy->stopping) run_round(proxy);
  if (proxy->options.has_twin) complete_pending_sends(proxy);
  shut_down_links(proxy);
  return NULL;
}

/* The calling thread's side. */

status proxy_create(const proxy_options *options, proxy **result, endpoint *own_address) {
  proxy *proxy = calloc(1, sizeof *proxy);
  *result = proxy;
  if (!proxy) return FAIL(ERROR_MEMORY, "out of memory for a proxy");

  proxy->options = *options;
  proxy->requests.options = &proxy->options;
  proxy->requests.links = &proxy->links;
  proxy->credits.requests = &proxy->requests;
  proxy->credits.links = &proxy->links;

  /* Both are set up before either is checked, since proxy_destroy closes both. */
  hello_message hello = {
      .secret = options->secret, .version = PROTOCOL_VERSION, .rank = options->rank, .ranks = options->ranks};
  proxy->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  TRY(link_set_open(&proxy->links, options->transport, &options->memory, hello, options->heartbeat));
  if (proxy->wake < 0) return FAIL(ERROR_SYSTEM, "cannot make an event: too many open files");

  *own_address = proxy->links.listener.address;
  return graph_ref_create(&proxy->graphs);
}

status proxy_start(proxy *proxy, const endpoint *peers) {
  memcpy(proxy->links.listeners, peers, proxy->options.ranks * sizeof *peers);

  TRY(thread_start(&proxy->thread, &proxy->running, run_proxy, proxy));
  this_machine_keep_near(proxy->thread, proxy->options.memory.gpu);
  return OK;
}

void proxy_stop(proxy *proxy) {
  if (!proxy || !proxy->running) return;

  proxy->stopping = true;
  eventfd_write(proxy->wake, 1);
  pthread_join(proxy->thread, NULL);
  proxy->running = false;
}

void proxy_destroy(proxy *proxy) {
  if (!proxy) return;

  proxy_stop(proxy);
  link_set_close(&proxy->links);
  socket_close(&proxy->wake);
  graph_ref_drop(proxy->graphs);
  free(proxy);
}

void proxy_request_links(proxy *proxy, const rank_set *peers) {
  demand_announce(&proxy->demand, peers, false);
  eventfd_write(proxy->wake, 1);
}

bool proxy_has_requested_link(const proxy *proxy, uint32_t peer) {
  return demand_was_ever_announced(&proxy->demand, peer);
}

graph_ref *proxy_graph_ref(proxy *proxy) { return proxy->graphs; }

uint64_t proxy_announce_launch(proxy *proxy, const rank_set *peers, bool is_captured) {
  /* The work is announced before `sleeping` is read, which pairs with decide_to_sleep. A captured launch has been
   * announced already, by its graph's reference. */
  uint64_t serial = 0;
  if (!is_captured) serial = atomic_fetch_add(&proxy->eager_launches, 1) + 1;
  demand_announce(&proxy->demand, peers, is_captured);

  if (proxy->sleeping) eventfd_write(proxy->wake, 1);
  return serial;
}

status proxy_check_sources(const proxy *proxy) {
  const proxy_options *options = &proxy->options;
  if (*options->memory.gpu && !options->memory.on_gpu) return FAIL(ERROR_UNAVAILABLE, "it has no GPUDirect");
  if (transport_takes_sources(options->transport)) return OK;
  return FAIL(ERROR_UNAVAILABLE, "the %s transport sends only from the arena", options->transport->name);
}

status proxy_add_source(proxy *proxy, const weft_transport_source *memory, send_source **result) {
  proxy->has_had_sources = true;
  return sources_add(&proxy->links.sources, memory, result);
}

void proxy_await_giving_up(proxy *proxy) {
  if (!proxy || !proxy->has_had_sources || !has_rank_failed(proxy)) return;

  const uint64_t deadline_ns = clock_ns() + GIVING_UP_NS;
  while (!proxy->requests.has_given_up && clock_ns() < deadline_ns) {
    eventfd_write(proxy->wake, 1);
    sleep_ns(MAX_PAUSE_NS);
  }
}

/* What cannot be removed yet is left to the proxy's thread, which stays awake until those launches have finished. */
void proxy_withdraw_source(proxy *proxy, send_source *source) {
  proxy_await_giving_up(proxy);
  sources_withdraw(&proxy->links.sources, source, proxy->eager_launches);
  collect_sources(proxy);
}

uint64_t proxy_sourced_bytes(const proxy *proxy) { return proxy->requests.sourced_bytes; }
