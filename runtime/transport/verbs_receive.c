/* The receiving side of a link over verbs. Data lands without its help, so it only carries out the peer's stores. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "runtime/transport/verbs_link.h"

static int post_receive(verbs_link *link, uint32_t pair, uint64_t slot) {
  struct ibv_sge buffer = {.addr = (uintptr_t)&link->inboxes[pair].messages[slot % RECEIVE_DEPTH],
                           .length = sizeof(store_message),
                           .lkey = link->inboxes_region->lkey};
  struct ibv_recv_wr request = {.wr_id = RECEIVE_REQUEST | pair, .sg_list = &buffer, .num_sge = 1};
  struct ibv_recv_wr *refused;
  return ibv_post_recv(link->queue_pairs[pair], &request, &refused);
}

int verbs_start_receiving(verbs_link *link) {
  link->inboxes = calloc(link->queue_pair_count, sizeof *link->inboxes);
  if (!link->inboxes) return ENOMEM;

  size_t size = link->queue_pair_count * sizeof *link->inboxes;
  link->inboxes_region = (verbs.ibv_reg_mr)(link->rank->domain, link->inboxes, size, IBV_ACCESS_LOCAL_WRITE);
  if (!link->inboxes_region) return verbs_errno();

  int error = 0;
  for (uint32_t pair = 0; pair < link->queue_pair_count; pair++)
    for (uint32_t slot = 0; slot < RECEIVE_DEPTH && !error; slot++) error = post_receive(link, pair, slot);
  return error;
}

int verbs_complete_receive(verbs_link *link, const struct ibv_wc *completion) {
  if (completion->byte_len != sizeof(store_message) || !(completion->wc_flags & IBV_WC_WITH_IMM)) return EPROTO;

  store_inbox *inbox = &link->inboxes[completion->wr_id & ~RECEIVE_REQUEST];
  inbox->immediates[inbox->arrived % RECEIVE_DEPTH] = ntohl(completion->imm_data);
  inbox->arrived++;
  return 0;
}

static uint32_t oldest_immediate(const store_inbox *inbox) { return inbox->immediates[inbox->done % RECEIVE_DEPTH]; }

/* All earlier stores are done, so each copy of the next one is the oldest message of its inbox. */
static bool holds_next_store(const verbs_link *link, const store_inbox *inbox) {
  if (inbox->done == inbox->arrived) return false;

  uint32_t immediate = oldest_immediate(inbox);
  return immediate == immediate_of(link->stores_done, immediate_copies(immediate));
}

/* Returns a queue pair that has a copy of the next store, or NONE while some copy is missing. */
static uint32_t find_next_store(const verbs_link *link) {
  uint32_t copies = 0;
  for (uint32_t pair = 0; pair < link->queue_pair_count; pair++) {
    const store_inbox *inbox = &link->inboxes[pair];
    if (!holds_next_store(link, inbox)) continue;

    copies++;
    if (copies == immediate_copies(oldest_immediate(inbox))) return pair;
  }
  return NONE;
}

/* Frees the slots of all copies of the next store, and moves on to the store after it. */
static int retire_next_store(verbs_link *link) {
  for (uint32_t pair = 0; pair < link->queue_pair_count; pair++) {
    store_inbox *inbox = &link->inboxes[pair];
    if (!holds_next_store(link, inbox)) continue;

    int error = post_receive(link, pair, inbox->done);
    if (error) return error;
    inbox->done++;
  }

  link->stores_done++;
  return 0;
}

int verbs_apply_stores(verbs_link *link) {
  for (;;) {
    uint32_t pair = find_next_store(link);
    if (pair == NONE) return 0;

    const store_inbox *inbox = &link->inboxes[pair];
    store_message store = inbox->messages[inbox->done % RECEIVE_DEPTH];
    int error = verbs_rank_store(link->rank, store.to, store.value, pair != CREDIT_QUEUE_PAIR);
    if (!error) error = retire_next_store(link);
    if (error) return error;
  }
}
