/* The verbs transport: it opens ranks, makes and ends links, and polls their completions. verbs_link.h tells how a link
 * works. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/transport/transports.h"
#include "runtime/transport/verbs_link.h"

_Static_assert(sizeof(verbs_address) <= TRANSPORT_ADDRESS_BYTES, "the address fits");

static void verbs_close(void *rank) {
  verbs_rank_close(rank);
  free(rank);
}

static int verbs_open_near(const weft_transport_memory *memory, void **result, char *reason) {
  verbs_rank *rank = calloc(1, sizeof *rank);
  if (!rank) return ENOMEM;

  if (verbs_rank_open(rank, memory) != OK) {
    snprintf(reason, WEFT_TRANSPORT_REASON_BYTES, "%s", error_message());
    verbs_close(rank);
    return ENODEV;
  }

  *result = rank;
  return 0;
}

static int verbs_add_source(void *rank, const weft_transport_source *memory, void **result, char *reason) {
  verbs_source *source = malloc(sizeof *source);
  if (!source) return ENOMEM;

  if (verbs_rank_register(rank, memory, source) != OK) {
    snprintf(reason, WEFT_TRANSPORT_REASON_BYTES, "%s", error_message());
    free(source);
    return ENOTSUP;
  }

  *result = source;
  return 0;
}

static void verbs_remove_source(void *rank, void *source) {
  (void)rank;
  verbs.ibv_dereg_mr(((verbs_source *)source)->region);
  free(source);
}

/* Making and ending a link. */

static void verbs_disconnect(void *handle) {
  verbs_link *link = handle;
  for (uint32_t pair = 0; pair < MAX_QUEUE_PAIRS; pair++) queue_pair_destroy(link->queue_pairs[pair]);
  if (link->completions) verbs.ibv_destroy_cq(link->completions);
  if (link->channel) verbs.ibv_destroy_comp_channel(link->channel);
  if (link->inboxes_region) verbs.ibv_dereg_mr(link->inboxes_region);

  free(link->inboxes);
  free(link);
}

static int create_queues(verbs_link *link) {
  const verbs_rank *rank = link->rank;
  link->channel = verbs.ibv_create_comp_channel(rank->port.context);
  if (!link->channel) return verbs_errno();
  if (fcntl(link->channel->fd, F_SETFL, O_NONBLOCK) != 0) return errno;

  int depth = (int)link->queue_pair_count * (SEND_DEPTH + RECEIVE_DEPTH);
  link->completions = verbs.ibv_create_cq(rank->port.context, depth, &link->is_broken, link->channel, 0);
  if (!link->completions) return verbs_errno();

  int error = 0;
  for (uint32_t pair = 0; pair < link->queue_pair_count && !error; pair++)
    error = queue_pair_create(&rank->port, rank->domain, link->completions, &link->queue_pairs[pair]);
  return error;
}

static verbs_address own_address(const verbs_link *link) {
  const verbs_rank *rank = link->rank;
  verbs_address own = {.port = rank->port.address,
                       .arena = (uintptr_t)rank->memory.arena,
                       .remote_key = rank->arena_region->rkey,
                       .queue_pair_count = link->queue_pair_count};
  for (uint32_t pair = 0; pair < link->queue_pair_count; pair++)
    own.queue_pair_numbers[pair] = link->queue_pairs[pair]->qp_num;
  return own;
}

static int verbs_offer(void *rank, int socket, void **result, void *address) {
  (void)socket;
  verbs_link *link = calloc(1, sizeof *link);
  if (!link) return ENOMEM;
  link->rank = rank;
  link->queue_pair_count = FIRST_DATA_QUEUE_PAIR + link->rank->data_queue_pairs;

  int error = create_queues(link);
  if (!error) error = verbs_start_receiving(link);
  if (error) {
    verbs_disconnect(link);
    return error;
  }

  verbs_address own = own_address(link);
  memcpy(address, &own, sizeof own);
  *result = link;
  return 0;
}

static int verbs_accept(void *handle, const void *address) {
  verbs_link *link = handle;
  memcpy(&link->peer, address, sizeof link->peer);
  if (link->peer.queue_pair_count <= FIRST_DATA_QUEUE_PAIR) return EPROTO;
  link->queue_pair_count = min_u32(link->queue_pair_count, link->peer.queue_pair_count);

  const verbs_rank *rank = link->rank;
  int error = 0;
  for (uint32_t pair = 0; pair < link->queue_pair_count && !error; pair++) {
    uint8_t traffic_class = pair == CREDIT_QUEUE_PAIR ? rank->credit_class : rank->port.traffic_class;
    error = queue_pair_connect(link->queue_pairs[pair], &rank->port, &link->peer.port,
                               link->peer.queue_pair_numbers[pair], traffic_class);
  }
  return error;
}

/* Completions. */

static int take_completion(verbs_link *link, const struct ibv_wc *completion) {
  int error = completion_error(&link->rank->port, completion);
  if (error) return error;
  if (completion->wr_id & RECEIVE_REQUEST) return verbs_complete_receive(link, completion);

  verbs_complete_send(link, completion->wr_id);
  return 0;
}

/* It empties the queue, since what is left there raises no event. It stops at the first failure, which is the cause:
 * the requests after that fail only because their queue pair is drained. */
static int poll_completions(verbs_link *link) {
  for (;;) {
    struct ibv_wc completions[MAX_COMPLETIONS_PER_POLL];
    int count = ibv_poll_cq(link->completions, MAX_COMPLETIONS_PER_POLL, completions);
    if (count < 0) return EIO;

    for (int i = 0; i < count; i++) {
      int error = take_completion(link, &completions[i]);
      if (error) return error;
    }
    if (count < MAX_COMPLETIONS_PER_POLL) return 0;
  }
}

static int verbs_progress(void *handle, uint64_t *completed) {
  verbs_link *link = handle;

  /* Stores are carried out even after a failure, since a peer that has left may have sent them first. */
  int queue_error = poll_completions(link);
  int store_error = verbs_apply_stores(link);
  int rank_error = verbs_rank_check(link->rank);
  *completed = link->completed;

  if (queue_error) return queue_error;
  if (store_error) return store_error;
  return link->is_broken ? EIO : rank_error;
}

static int verbs_arm(void *handle, int *descriptor) {
  verbs_link *link = handle;

  /* Taking the old events leaves the channel unreadable. */
  struct ibv_cq *queue;
  void *context;
  while (verbs.ibv_get_cq_event(link->channel, &queue, &context) == 0) verbs.ibv_ack_cq_events(queue, 1);

  /* The peer's stores are solicited, and so is every failure. This end's own sends are not. */
  const int only_if_solicited = 1;
  *descriptor = link->channel->fd;
  return ibv_req_notify_cq(link->completions, only_if_solicited);
}

const weft_transport verbs_transport = {
    .size = sizeof(weft_transport),
    .name = "verbs",
    .open_near = verbs_open_near,
    .close = verbs_close,
    .offer = verbs_offer,
    .accept = verbs_accept,
    .disconnect = verbs_disconnect,
    .write = verbs_write,
    .store = verbs_store,
    .progress = verbs_progress,
    .arm = verbs_arm,
    .add_source = verbs_add_source,
    .remove_source = verbs_remove_source,
    .write_from = verbs_write_from,
};
