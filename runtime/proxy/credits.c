#include "runtime/proxy/credits.h"

#include <string.h>

/* The longest that a credit waits for data. A peer loses so much once, when the calls change. */
enum { MAX_WAIT_FOR_DATA_NS = 100000 };

/* The latest pass that other hosts may take as open. With a twin, that is one whose pending sends are complete. While
 * the rank has any, it is at most two passes further. See interpreter/protocol/pending_sends.h. */
static uint64_t pass_to_tell(const credit_sender *credits, uint64_t opened) {
  const request_queue *requests = credits->requests;
  if (!requests->options->has_twin) return opened;

  for (uint64_t pass = opened; pass > credits->own.opened && pass + 1 >= opened; pass--) {
    const uint64_t pending = __atomic_load_n(&requests->options->fifo->pending_sends[pass % 2], __ATOMIC_RELAXED);
    if (label_in(pending) == label_in(pass) && count_in(pending) <= requests->completed) return pass;
  }
  return credits->own.opened;
}

/* The acquires pair with the release, or the fence, with which the interpreter publishes each word. The offers are read
 * after the pass, so they include any that the rank made before it. */
bool credits_refresh(credit_sender *credits, uint64_t now_ns) {
  const rank_progress *published = &credits->requests->options->fifo->progress;
  const uint64_t opened = __atomic_load_n(&published->opened, __ATOMIC_ACQUIRE);
  rank_progress own = {.opened = pass_to_tell(credits, opened)};

  /* A stamp or an offer waits for its pass, which saves a message. */
  if (own.opened < opened && own.opened == credits->own.opened) return false;

  for (int i = 0; i < CALL_HISTORY; i++) own.calls[i] = __atomic_load_n(&published->calls[i], __ATOMIC_ACQUIRE);
  for (size_t i = 0; i < COUNT_OF(own.offers); i++)
    own.offers[i] = __atomic_load_n(&published->offers[i], __ATOMIC_ACQUIRE);
  if (memcmp(&own, &credits->own, sizeof own) == 0) return false;

  credits->own = own;
  credits->changed_ns = now_ns;
  return true;
}

void credits_note_data(credit_sender *credits, const rank_set *peers) {
  RANK_SET_EACH (peer, peers) credits->data_pass[peer] = credits->own.opened;
}

static bool lacks_offer(const credit_sender *credits, uint32_t peer) {
  return memcmp(credits->sent[peer].offers, credits->own.offers, sizeof credits->own.offers) != 0;
}

bool credits_await_data(const credit_sender *credits, uint32_t peer, uint64_t now_ns) {
  return credits->data_pass[peer] + 1 == credits->own.opened && !lacks_offer(credits, peer) &&
         now_ns - credits->changed_ns < MAX_WAIT_FOR_DATA_NS;
}

static bool can_be_updated(const credit_sender *credits, uint32_t peer) {
  const proxy_link *link = credits->links->send_links[peer];
  return link && link->phase == LINK_OPEN && memcmp(&credits->sent[peer], &credits->own, sizeof credits->own) != 0;
}

/* Sends one word of `own` if it differs from `*sent`. Returns false if the link had no room. */
static bool send_word(const credit_sender *credits, proxy_link *link, const uint64_t *word, uint64_t *sent) {
  if (*word == *sent) return true;

  /* The word goes to the same place within this rank's entry in the peer's control block. */
  uint64_t entry_offset = offsetof(control_block, peers) + link->owner->hello.rank * sizeof(peer_state);
  uint64_t word_offset = (uint64_t)((const char *)word - (const char *)&credits->own);
  if (!link_store(link, entry_offset + offsetof(peer_state, progress) + word_offset, *word)) return false;

  *sent = *word;
  return true;
}

/* Returns false if the link had no room. */
static bool update_peer(credit_sender *credits, uint32_t peer) {
  proxy_link *link = credits->links->send_links[peer];
  rank_progress *sent = &credits->sent[peer];
  link_set_activate(credits->links, link);
  if (lacks_offer(credits, peer)) credits->data_pass[peer] = credits->own.opened;

  /* A peer that sees a pass takes it that all earlier offers have come. The stamps go last, so that a link with little
   * room does not spend all of it on them. */
  for (size_t i = 0; i < COUNT_OF(sent->offers); i++)
    if (!send_word(credits, link, &credits->own.offers[i], &sent->offers[i])) return false;
  if (!send_word(credits, link, &credits->own.opened, &sent->opened)) return false;
  for (int i = 0; i < CALL_HISTORY; i++)
    if (!send_word(credits, link, &credits->own.calls[i], &sent->calls[i])) return false;
  return true;
}

bool credits_send(credit_sender *credits, const rank_set *peers) {
  bool was_any_full = false;
  RANK_SET_EACH (peer, peers)
    if (can_be_updated(credits, peer) && !update_peer(credits, peer)) was_any_full = true;
  return was_any_full;
}

static uint32_t first_to_update(const credit_sender *credits, uint32_t first_rank) {
  uint32_t peer = rank_set_next(&credits->links->linked_peers, first_rank);
  while (peer != NONE && !can_be_updated(credits, peer)) peer = rank_set_next(&credits->links->linked_peers, peer + 1);
  return peer;
}

bool credits_send_in_background(credit_sender *credits, uint64_t now_ns) {
  if (now_ns - credits->last_background_ns < BACKGROUND_CREDIT_INTERVAL_NS) return true;
  credits->last_background_ns = now_ns;

  uint32_t peer = first_to_update(credits, credits->next_in_background);
  if (peer == NONE) peer = first_to_update(credits, 0);
  if (peer == NONE) return false;

  credits->next_in_background = peer + 1;
  update_peer(credits, peer);
  return true;
}
