#include "runtime/proxy/requests.h"

#include "interpreter/isa/bytecode.h"
#include "runtime/base/report.h"
#include "support/clock.h"
#include "support/log.h"

static const proxy_request *request_at(const request_queue *requests, uint64_t number) {
  return &requests->states[number % FIFO_SLOTS].request;
}

static request_state *state_at(request_queue *requests, uint64_t number) {
  return &requests->states[number % FIFO_SLOTS];
}

/* The device writes the request, so its peer is kept within the tables. */
static uint32_t peer_of(const proxy_request *request) { return request->peer % MAX_RANKS; }

static void append_to_queue(request_queue *requests, uint32_t peer, uint64_t number) {
  peer_queue *queue = &requests->queues[peer];
  if (rank_set_has(&requests->waiting_peers, peer))
    state_at(requests, queue->last)->next_to_peer = number;
  else
    queue->first = number;

  queue->last = number;
  rank_set_add(&requests->waiting_peers, peer);
}

/* Returns whether all words of the next request have come. The acquires pair with the interpreter's fence before it
 * wrote them, which publishes the data. */
static bool load_next_request(const request_queue *requests, proxy_request *request) {
  const fifo_slot *slot = &requests->options->fifo->slots[requests->taken % FIFO_SLOTS];
  fifo_slot loaded;
  for (int i = 0; i < REQUEST_WORDS; i++) {
    loaded.words[i] = __atomic_load_n(&slot->words[i], __ATOMIC_ACQUIRE);
    if (!has_request_tag(loaded.words[i], requests->taken)) return false;
  }

  *request = unpack_request(loaded);
  return true;
}

/* Returns whether there were any, and adds their sizes to `bytes`. */
static bool take_new_requests(request_queue *requests, uint64_t *bytes) {
  const uint64_t taken_before = requests->taken;
  proxy_request request;
  while (load_next_request(requests, &request)) {
    uint64_t start_ns = requests->options->trace ? wall_clock_ns() : 0;
    *state_at(requests, requests->taken) = (request_state){.request = request, .start_ns = start_ns};
    append_to_queue(requests, peer_of(&request), requests->taken);
    requests->taken++;
    *bytes += request.size;
  }
  return requests->taken != taken_before;
}

/* The blocks of a launch make their requests within microseconds of each other, which is less than a system call takes.
 * So while the launch has more to make, the first ones wait for those, unless their `bytes` are worth a call already.
 * The total only guides that, so its load is relaxed. */
static void gather_requests(request_queue *requests, uint64_t bytes) {
  enum { MAX_GAP_NS = 3000, MAX_GATHER_NS = 15000, ENOUGH_BYTES = 32 << 10 };
  const uint64_t *due = &requests->options->fifo->requests_due;
  const uint64_t start_ns = clock_ns();
  uint64_t latest_ns = start_ns;

  while (bytes < ENOUGH_BYTES && requests->taken < __atomic_load_n(due, __ATOMIC_RELAXED)) {
    const uint64_t now_ns = clock_ns();
    if (take_new_requests(requests, &bytes)) latest_ns = now_ns;
    if (now_ns - latest_ns > MAX_GAP_NS || now_ns - start_ns > MAX_GATHER_NS) return;
  }
}

static void release_source(request_queue *requests, request_state *state) {
  if (state->source) sources_release(&requests->links->sources, state->source);
  state->source = NULL;
}

/* A write that is not posted holds back the flag behind it, so the peer takes nothing else for its data. */
static bool post_from_source(request_queue *requests, proxy_link *link, request_state *state) {
  if (requests->has_given_up) return false;

  const proxy_request *request = &state->request;
  const uintptr_t address = (uintptr_t)requests->options->memory.arena + request->from;
  state->source = sources_hold(&requests->links->sources, address, request->size);
  if (!state->source) {
    log_line(LOG_ERRORS, "rank %u has deregistered a buffer while it was making a call on it", requests->options->rank);
    heartbeat_raise(requests->options->heartbeat, FAILURE_ABORTED, requests->options->rank);
    return false;
  }

  if (!link_write_from(link, state->source->handle, address - state->source->begin, request->to, request->size)) {
    release_source(requests, state);
    return false;
  }
  requests->sourced_bytes += request->size;
  return true;
}

/* Returns false if the request has to stay in its queue. */
static bool post_request(request_queue *requests, proxy_link *link, request_state *state) {
  const proxy_request *request = &state->request;
  if (link_has_ended(link)) {
    /* A peer that has finished and left has no use for a credit. */
    if (request->is_credit) return true;
    link_set_report_loss(requests->links, link);
    return false;
  }

  if (request->size == 0) return link_store(link, request->to, request->from);
  if (request->from >= requests->options->memory.arena_size) return post_from_source(requests, link, state);
  return link_write(link, request->from, request->to, request->size);
}

static bool is_watched(const request_queue *requests, const proxy_request *request) {
  return requests->options->watcher.context && request->size > 0;
}

static void mark_posted(request_queue *requests, uint64_t number, const proxy_link *link) {
  request_state *state = state_at(requests, number);
  state->is_posted = true;
  state->link_operations = link->posted;

  const send_watcher *watcher = &requests->options->watcher;
  const proxy_request *request = request_at(requests, number);
  if (is_watched(requests, request)) watcher->posted(watcher->context, number % FIFO_SLOTS, link->peer, request->size);
}

/* Returns whether any request was posted. */
static bool post_queue(request_queue *requests, uint32_t peer) {
  proxy_link *link = link_set_reach(requests->links, peer);
  if (!link || link_is_opening(link)) return false;
  link_set_activate(requests->links, link);

  peer_queue *queue = &requests->queues[peer];
  uint64_t first_before = queue->first;
  while (post_request(requests, link, state_at(requests, queue->first))) {
    mark_posted(requests, queue->first, link);
    if (queue->first == queue->last) {
      rank_set_remove(&requests->waiting_peers, peer);
      return true;
    }
    queue->first = state_at(requests, queue->first)->next_to_peer;
  }
  return queue->first != first_before;
}

bool requests_post(request_queue *requests) {
  const proxy_options *options = requests->options;
  uint64_t bytes = 0;
  if (take_new_requests(requests, &bytes) && options->uses_sockets && options->has_own_core)
    gather_requests(requests, bytes);

  requests->served_peers = (rank_set){0};
  RANK_SET_EACH (peer, &requests->waiting_peers)
    if (post_queue(requests, peer)) rank_set_add(&requests->served_peers, peer);
  return rank_set_next(&requests->served_peers, 0) != NONE;
}

static uint8_t opcode_of_request(const proxy_request *request) {
  if (request->size > 0) return OPCODE_SEND;
  return request->is_credit ? OPCODE_CREDIT : OPCODE_NOTIFY;
}

static void trace_request(const proxy_options *options, const proxy_request *request, uint64_t start_ns) {
  trace_record record = {.start = start_ns,
                         .end = wall_clock_ns(),
                         .bytes = request->size,
                         .partner = request->peer,
                         .opcode = opcode_of_request(request)};
  trace_write(options->trace, &record, options->report, options->timeout_ns);
}

/* Returns whether the oldest request that was incomplete is now complete. */
static bool complete_oldest(request_queue *requests) {
  const proxy_request *request = request_at(requests, requests->completed);
  request_state *state = state_at(requests, requests->completed);
  if (!state->is_posted) return false;

  /* A credit has no source to protect and may be dropped, so it is complete as soon as it is posted. */
  proxy_link *link = requests->links->send_links[peer_of(request)];
  if (!request->is_credit && link->completed < state->link_operations) {
    if (link_is_dead(link)) link_set_report_loss(requests->links, link);
    return false;
  }
  release_source(requests, state);

  const send_watcher *watcher = &requests->options->watcher;
  if (is_watched(requests, request)) watcher->completed(watcher->context, requests->completed % FIFO_SLOTS);
  if (requests->options->trace) trace_request(requests->options, request, state->start_ns);
  return true;
}

bool requests_complete(request_queue *requests) {
  uint64_t completed_before = requests->completed;
  while (requests->completed < requests->taken && complete_oldest(requests)) requests->completed++;
  if (requests->completed == completed_before) return false;

  /* The release pairs with the interpreter's acquire of this count, after which it reuses the slots and the sources. */
  __atomic_store_n(&requests->options->fifo->completed, requests->completed, __ATOMIC_RELEASE);
  return true;
}

/* A failure that only the interpreter knows of is spread first, or the peer would blame the link. */
static void cut_link(const proxy_options *options, proxy_link *link) {
  const failure_kind kind = report_failure_kind(options->report);
  if (kind != FAILURE_NONE) heartbeat_raise(options->heartbeat, kind, options->report->origin);
  link_close(link);
}

void requests_give_up_sources(request_queue *requests) {
  if (requests->has_given_up) return;

  for (uint64_t number = requests->completed; number < requests->taken; number++) {
    request_state *state = state_at(requests, number);
    if (!state->source) continue;

    proxy_link *link = requests->links->send_links[peer_of(&state->request)];
    if (!link_is_dead(link) && link->completed < state->link_operations) cut_link(requests->options, link);
    release_source(requests, state);
  }
  requests->has_given_up = true;
}
