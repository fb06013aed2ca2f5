#include "runtime/windows/relay.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "runtime/proxy/link_set.h"
#include "support/clock.h"
#include "support/thread.h"

enum {
  INBOX_SLOTS = 4,
  ALL_INBOXES_BYTES = 16 << 20, /* The pieces are as long as this allows, within the next two. */
  MIN_PIECE_BYTES = 4 << 10,
  MAX_PIECE_BYTES = 256 << 10,
  PAGE_BYTES = 64 << 10,

  SPIN_NS = 200000,         /* After any activity, the thread polls without a pause for this long. */
  IDLE_TIME_PER_PAUSE = 16, /* Then each pause is the time since that activity, divided by this. */
  MAX_PAUSE_NS = 500000,
  SHUTDOWN_NS = 500000000, /* The longest wait for peers to close their ends. */
};

/* In the network arena. Only the peer's relay stores them. */
typedef struct {
  uint64_t written;   /* The pieces that it has written into its inbox here. */
  uint64_t delivered; /* Those of this rank's that it has delivered. */
} peer_counts;

typedef struct {
  uint64_t sent;      /* To the peer. */
  uint64_t delivered; /* Of the peer's. */
  uint64_t reported;  /* What the peer has been told of that. */
} peer_progress;

struct relay {
  /* These are constant while the thread runs. */
  relay_options options;
  char *memory;
  uint64_t piece_bytes, counts_start, inboxes_start, total_bytes;
  int wake; /* An eventfd that ends the thread's pause. */
  pthread_t thread;
  bool running;

  atomic_bool stopping; /* relay_stop sets it and then writes `wake`. It publishes nothing else. */

  /* Only the thread uses the rest. */
  link_set links;
  uint64_t sent, delivered;            /* Of the outbox's pieces. */
  bool lacks_count;                    /* The next has been written, but its link had no room for the store. */
  uint64_t sent_to_peer[OUTBOX_SLOTS]; /* By slot: how many pieces its peer had been sent with it. */
  peer_progress peers[MAX_RANKS];
  uint64_t last_activity_ns;
};

outbox_counts *relay_outbox(const relay *self) { return (outbox_counts *)self->memory; }

uint64_t relay_piece_bytes(const relay *self) { return self->piece_bytes; }

static uint32_t own_rank(const relay *self) { return self->options.network.hello.rank; }

/* Offsets into any rank's network arena. */

static uint64_t counts_of(const relay *self, uint32_t rank) { return self->counts_start + rank * sizeof(peer_counts); }

static uint64_t inbox_slot(const relay *self, uint32_t rank, uint64_t piece) {
  return self->inboxes_start + ((uint64_t)rank * INBOX_SLOTS + piece % INBOX_SLOTS) * slot_bytes_for(self->piece_bytes);
}

/* The acquires pair with the transport's stores, each of which lands after the writes before it. */
static peer_counts load_counts(const relay *self, uint32_t peer) {
  const peer_counts *counts = (const peer_counts *)(self->memory + counts_of(self, peer));
  return (peer_counts){.written = __atomic_load_n(&counts->written, __ATOMIC_ACQUIRE),
                       .delivered = __atomic_load_n(&counts->delivered, __ATOMIC_ACQUIRE)};
}

/* Sending. */

static const piece_header *own_piece(const relay *self, uint64_t piece) {
  return outbox_slot(relay_outbox(self), self->piece_bytes, piece);
}

/* The device writes the header, so its peer is kept within the tables. */
static uint32_t peer_of(const relay *self, const piece_header *piece) {
  return piece->peer % self->options.network.hello.ranks;
}

/* Returns whether the next piece is on its way. */
static bool send_next(relay *self) {
  const piece_header *piece = own_piece(self, self->sent);
  const uint32_t peer = peer_of(self, piece);
  uint64_t *sent = &self->peers[peer].sent;
  if (*sent >= load_counts(self, peer).delivered + INBOX_SLOTS) return false;

  proxy_link *link = link_set_reach(&self->links, peer);
  if (!link || link_is_opening(link)) return false;
  link_set_activate(&self->links, link);
  if (link_has_ended(link)) link_set_report_loss(&self->links, link);

  const uint64_t from = (uint64_t)((const char *)piece - self->memory);
  const uint64_t to = inbox_slot(self, own_rank(self), *sent);
  if (!self->lacks_count && !link_write(link, from, to, slot_bytes_for(piece->bytes))) return false;

  self->lacks_count = !link_store(link, counts_of(self, own_rank(self)) + offsetof(peer_counts, written), *sent + 1);
  if (self->lacks_count) return false;

  ++*sent;
  self->sent_to_peer[self->sent % OUTBOX_SLOTS] = *sent;
  return true;
}

static bool is_oldest_delivered(relay *self) {
  const uint32_t peer = peer_of(self, own_piece(self, self->delivered));
  if (load_counts(self, peer).delivered >= self->sent_to_peer[self->delivered % OUTBOX_SLOTS]) return true;

  proxy_link *link = self->links.send_links[peer];
  if (link_is_dead(link)) link_set_report_loss(&self->links, link);
  return false;
}

/* Returns whether any piece has moved. The acquire pairs with post_piece, and the release with load_delivered. */
static bool serve_outbox(relay *self) {
  outbox_counts *outbox = relay_outbox(self);
  const uint64_t before = self->sent + self->delivered;

  while (self->sent < __atomic_load_n(&outbox->posted, __ATOMIC_ACQUIRE) && send_next(self)) self->sent++;
  while (self->delivered < self->sent && is_oldest_delivered(self)) {
    self->delivered++;
    __atomic_store_n(&outbox->delivered, self->delivered, __ATOMIC_RELEASE);
  }
  return self->sent + self->delivered != before;
}

/* Receiving. */

/* The header is copied before it is checked, since the peer could write it again. */
static status deliver_next(relay *self, uint32_t peer) {
  const char *slot = self->memory + inbox_slot(self, peer, self->peers[peer].delivered);
  piece_header piece;
  memcpy(&piece, slot, sizeof piece);
  if (piece.bytes > self->piece_bytes)
    return FAIL(ERROR_PEER, "rank %u has sent a piece of a put that cannot be", peer);
  return self->options.deliver(self->options.context, peer, &piece, slot + sizeof piece);
}

/* Returns whether the peer has been told all, or has left. */
static bool report_deliveries(relay *self, uint32_t peer) {
  peer_progress *progress = &self->peers[peer];
  proxy_link *link = self->links.send_links[peer];
  if (progress->reported == progress->delivered || link_has_ended(link)) return true;

  link_set_activate(&self->links, link);
  if (!link_store(link, counts_of(self, own_rank(self)) + offsetof(peer_counts, delivered), progress->delivered))
    return false;
  progress->reported = progress->delivered;
  return true;
}

/* Takes one piece from each peer, so that none holds up the others. Returns whether there was any. */
static bool serve_inboxes(relay *self) {
  bool has_delivered = false;
  RANK_SET_EACH (peer, &self->links.linked_peers) {
    if (self->peers[peer].delivered < load_counts(self, peer).written) {
      status result = deliver_next(self, peer);
      if (result != OK) {
        health_fail(self->options.health, result);
        return false;
      }
      self->peers[peer].delivered++;
      has_delivered = true;
    }
    report_deliveries(self, peer);
  }
  return has_delivered;
}

/* The thread. */

static void run_round(relay *self) {
  const bool has_failed = health_has_failed(self->options.health);
  const bool has_sent = !has_failed && serve_outbox(self);
  const bool has_received = !has_failed && serve_inboxes(self);
  if (has_sent || has_received) self->last_activity_ns = clock_ns();

  const uint64_t idle_ns = clock_ns() - self->last_activity_ns;
  const uint64_t pause_ns = idle_ns < SPIN_NS ? 0 : min_u64(idle_ns / IDLE_TIME_PER_PAUSE, MAX_PAUSE_NS);
  link_set_drive(&self->links, pause_ns > 0);

  /* The thread that it waits for may need this core. */
  if (pause_ns == 0) sched_yield();
  if (link_set_serve(&self->links, self->wake, max_u64(pause_ns, self->options.device->min_sleep_ns)))
    self->last_activity_ns = clock_ns();
}

/* A peer's put ends only when it hears of the delivery, by which time this rank may have had the signal and be
 * leaving. As for a proxy, each end only stops sending, and goes on reading until its peer has closed too. */
static void shut_down_links(relay *self) {
  const uint64_t deadline_ns = clock_ns() + SHUTDOWN_NS;
  while (!health_has_failed(self->options.health) && clock_ns() < deadline_ns) {
    bool has_told_all = true;
    RANK_SET_EACH (peer, &self->links.linked_peers) has_told_all &= report_deliveries(self, peer);
    link_set_drive(&self->links, true);

    if (has_told_all && link_set_half_close(&self->links)) return;
    link_set_serve(&self->links, self->wake, MAX_PAUSE_NS);
  }
}

static void *run_relay(void *argument) {
  relay *self = argument;
  while (!self->stopping) run_round(self);
  shut_down_links(self);
  return NULL;
}

/* The calling thread's side. */

static void lay_out(relay *self, uint32_t ranks) {
  const uint64_t inbox_slots = (uint64_t)ranks * INBOX_SLOTS;
  const uint64_t share = ALL_INBOXES_BYTES / inbox_slots / MIN_PIECE_BYTES * MIN_PIECE_BYTES;
  self->piece_bytes = min_u64(max_u64(share, MIN_PIECE_BYTES), MAX_PIECE_BYTES);

  const uint64_t slot_bytes = slot_bytes_for(self->piece_bytes);
  self->counts_start = sizeof(outbox_counts) + OUTBOX_SLOTS * slot_bytes;
  self->inboxes_start = round_up(self->counts_start + ranks * sizeof(peer_counts), LINE_BYTES);
  self->total_bytes = round_up(self->inboxes_start + inbox_slots * slot_bytes, PAGE_BYTES);
}

status relay_create(const relay_options *options, relay **result, endpoint *own_address) {
  relay *self = calloc(1, sizeof *self);
  *result = self;
  if (!self) return FAIL(ERROR_MEMORY, "out of memory for a relay");

  self->options = *options;
  self->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (self->wake < 0) return FAIL(ERROR_SYSTEM, "cannot make an event: too many open files");

  device *owner = options->device;
  const relay_network *network = &options->network;
  lay_out(self, network->hello.ranks);
  TRY(owner->backend->allocate_host(owner, self->total_bytes, (void **)&self->memory));

  const weft_transport_memory memory = {.size = sizeof memory,
                                        .arena = self->memory,
                                        .arena_size = self->total_bytes,
                                        .gpu = owner->pci_address,
                                        .dmabuf = -1};
  TRY(link_set_open(&self->links, network->transport, &memory, network->hello, network->heartbeat));
  *own_address = self->links.listener.address;
  return OK;
}

status relay_start(relay *self, const endpoint *peers) {
  memcpy(self->links.listeners, peers, self->options.network.hello.ranks * sizeof *peers);
  return thread_start(&self->thread, &self->running, run_relay, self);
}

void relay_wake(const relay *self) { eventfd_write(self->wake, 1); }

void relay_stop(relay *self) {
  if (!self || !self->running) return;

  self->stopping = true;
  relay_wake(self);
  pthread_join(self->thread, NULL);
  self->running = false;
}

void relay_destroy(relay *self) {
  if (!self) return;
  relay_stop(self);

  /* The links are opened once there is memory. */
  device *owner = self->options.device;
  if (self->memory) link_set_close(&self->links);
  owner->backend->release_host(owner, self->memory, self->total_bytes);
  socket_close(&self->wake);
  free(self);
}
