/* Maps the arenas in host memory of ranks that share this rank's host, but not its PID namespace. See mailbox.h. */
#include <string.h>
#include <unistd.h>

#include "runtime/comm/bootstrap_rank.h"
#include "support/clock.h"

/* Nothing tells a sender when a full mailbox has room again. */
enum { RETRY_NS = 1000000 };

typedef struct {
  bootstrap_rank *self;
  int mailbox;
  const rank_address *all;
  uint32_t next_receiver; /* the ranks below it have been sent this rank's arena, or do not need it */
  uint32_t missing;       /* the arenas that have yet to arrive */
} arena_exchange;

bool bootstrap_rank_needs_mailbox_for(const bootstrap_rank *self, uint32_t rank) {
  const weft_comm *comm = &self->comm;
  if (arena_map_is_on_gpu(&comm->arenas) || peer_table_needs_proxy(comm->peers, comm->info.rank, rank)) return false;
  return self->profiles[rank].host.pid_namespace != self->profiles[comm->info.rank].host.pid_namespace;
}

static status send_while_there_is_room(arena_exchange *exchange) {
  const weft_comm *comm = &exchange->self->comm;
  for (; exchange->next_receiver < comm->info.ranks; exchange->next_receiver++) {
    uint32_t rank = exchange->next_receiver;
    if (!bootstrap_rank_needs_mailbox_for(exchange->self, rank)) continue;

    bool is_sent;
    mailbox_letter letter = {.peer = exchange->all[rank].mailbox, .descriptor = (int)comm->arenas.description.number};
    if (mailbox_send(exchange->mailbox, &letter, &is_sent) != OK)
      return FAIL(ERROR_PEER, "cannot pass memory to rank %u, in another container: %s", rank, error_message());
    if (!is_sent) break;
  }
  return OK;
}

/* Gives NONE for a stranger. */
static uint32_t find_sender(const arena_exchange *exchange, mailbox_address from) {
  const weft_comm *comm = &exchange->self->comm;
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) {
    bool is_awaited = bootstrap_rank_needs_mailbox_for(exchange->self, rank) && !comm->arenas.all[rank];
    if (is_awaited && memcmp(&exchange->all[rank].mailbox, &from, sizeof from) == 0) return rank;
  }
  return NONE;
}

/* The descriptor makes the arena a file of this process, which is mapped and checked like any other. */
static status map_arrived(arena_exchange *exchange, uint32_t rank, int descriptor) {
  if (descriptor < 0) return FAIL(ERROR_SYSTEM, "cannot take the memory of rank %u; raise ulimit -n", rank);

  shared_memory description = exchange->all[rank].arena;
  description.process = getpid();
  description.number = descriptor;

  exchange->missing--;
  status result = arena_map_attach(&exchange->self->comm.arenas, rank, &description);
  return result == OK ? OK : FAIL(result, "cannot map the memory of rank %u: %s", rank, error_message());
}

static status receive_one(arena_exchange *exchange) {
  mailbox_letter letter = {0};
  if (!mailbox_receive(exchange->mailbox, &letter)) return OK;

  uint32_t rank = find_sender(exchange, letter.peer);
  status result = rank == NONE ? OK : map_arrived(exchange, rank, letter.descriptor);
  socket_close(&letter.descriptor);
  return result;
}

static status wait_a_moment(const arena_exchange *exchange, setup_wait *wait) {
  struct pollfd events[] = {poll_for_input(exchange->mailbox), poll_for_input(exchange->self->heartbeat.failure_event)};
  poll_until(events, COUNT_OF(events), clock_ns() + RETRY_NS);

  TRY(comm_check(&exchange->self->comm));
  TRY(setup_wait_check(wait));
  if (clock_ns() < wait->deadline_ns) return OK;
  return FAIL(ERROR_TIMEOUT, "timed out waiting for the memory of %u ranks in other containers", exchange->missing);
}

status bootstrap_rank_map_other_containers(bootstrap_rank *self, int mailbox, const rank_address *all) {
  const rank_info *info = &self->comm.info;
  arena_exchange exchange = {.self = self, .mailbox = mailbox, .all = all};
  for (uint32_t rank = 0; rank < info->ranks; rank++) exchange.missing += bootstrap_rank_needs_mailbox_for(self, rank);

  /* A rank goes on receiving while it waits to send, so full mailboxes cannot hold each other up. */
  setup_wait wait = setup_wait_begin(info, self->comm.cancel_setup, "the memory of ranks in other containers");
  for (;;) {
    TRY(send_while_there_is_room(&exchange));
    if (exchange.next_receiver == info->ranks && exchange.missing == 0) return OK;

    TRY(wait_a_moment(&exchange, &wait));
    TRY(receive_one(&exchange));
  }
}
