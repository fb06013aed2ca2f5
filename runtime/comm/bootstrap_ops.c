/* The comm_ops of a rank that has joined by a unique id: its all-gather over the tree of sockets, whom it blames if
 * that breaks, what its heartbeat knows of the other ranks, and its end. */
#include <stdlib.h>

#include "runtime/comm/bootstrap_rank.h"
#include "support/clock.h"

static bool fails_within(const bootstrap_rank *self, uint64_t delay_ns) {
  struct pollfd raised = poll_for_input(self->heartbeat.failure_event);
  return poll_until(&raised, 1, clock_ns() + delay_ns) == OK;
}

bool bootstrap_rank_await_failure(const bootstrap_rank *self) { return fails_within(self, FAILURE_DELAY_NS); }

hello_message bootstrap_rank_hello(const bootstrap_rank *self) {
  const rank_info *info = &self->comm.info;
  return (hello_message){.secret = self->tree.secret,
                         .timeout_ns = info->timeout_ns,
                         .version = PROTOCOL_VERSION,
                         .rank = info->rank,
                         .ranks = info->ranks};
}

/* A neighbour that goes may reset its connection too, so the link is blamed only if that rank is still there. */
static void report_broken_link(bootstrap_rank *self, uint32_t neighbour, int error) {
  if (fails_within(self, LOST_LINK_GRACE_NS)) return;
  if (heartbeat_departure(&self->heartbeat, neighbour) != DEPARTURE_NONE) return;

  heartbeat_report_link(&self->heartbeat, neighbour, true, error);
  if (!fails_within(self, LOST_LINK_GRACE_NS)) heartbeat_raise(&self->heartbeat, FAILURE_DIED, neighbour);
}

/* The tree knows only which neighbour did not answer. The heartbeat may know which rank is to blame. */
static status explain_broken_allgather(const bootstrap_rank *self, status result, uint32_t neighbour) {
  if (result == ERROR_PEER) bootstrap_rank_await_failure(self);

  /* The acquire pairs with the heartbeat's release, and orders the loads of what it knows about the failure. */
  uint64_t failure_word = __atomic_load_n(self->heartbeat.failure_word, __ATOMIC_ACQUIRE);
  uint32_t silent = heartbeat_silent_rank(&self->heartbeat);
  if (silent != NONE && failure_word_kind(failure_word) != FAILURE_DIED)
    return FAIL(ERROR_TIMEOUT, "timed out: rank %u has stopped responding", silent);
  if (failure_word) return health_explain_failure(&self->comm.health, failure_word, "");

  if (result != ERROR_PEER) return FAIL(result, "timed out waiting for rank %u, or for a rank behind it", neighbour);
  if (self->comm.health.report) TRY(health_check_present(&self->comm.health, NULL));
  return FAIL(result, "rank %u, or a rank behind it, has left or has given up a split", neighbour);
}

static status bootstrap_allgather(weft_comm *comm, const void *own, void *all, size_t size, cancellation cancel) {
  bootstrap_rank *self = (bootstrap_rank *)comm;
  if (self->tree.is_abandoned)
    return FAIL(ERROR_PEER, "a rank has left or given up since the ranks last met, so they can meet only to shrink");

  setup_wait wait = setup_wait_begin(&comm->info, cancel, "the other ranks to make the same set-up, split or exchange");
  wait_limit limit = setup_wait_limit(&wait, self->heartbeat.failure_event);
  uint32_t neighbour = NONE;
  status result = tree_allgather(&self->tree, own, all, size, limit, &neighbour);
  if (result == OK || result == ERROR_SYSTEM) return result;
  if (result == ERROR_PEER && socket_break_cause()) report_broken_link(self, neighbour, socket_break_cause());

  /* No failure of the communicator need come of these two, so the ranks further along the tree must be told. */
  status cancelled = cancellation_check(cancel);
  if (cancelled != OK || result == ERROR_PEER) tree_abandon_allgathers(&self->tree);
  status explained = cancelled == OK ? explain_broken_allgather(self, result, neighbour) : cancelled;

  /* This comes after the wait for the cause, so that the other ranks hear of that first. */
  if (result != ERROR_TIMEOUT) heartbeat_give_up(&self->heartbeat);
  return explained;
}

/* A rank may abort its communicator as soon as it has it, and that may overtake the last reply to a slower rank. So the
 * ranks meet once more, and an abort that cuts this meeting short is no failure of the set-up. The first call reports
 * it, also if it comes from a rank whose own set-up has failed at its very end. */
status bootstrap_rank_await_end_of_set_up(bootstrap_rank *self) {
  weft_comm *comm = &self->comm;
  setup_wait wait = setup_wait_begin(&comm->info, comm->cancel_setup, "the other ranks to end their set-up");
  wait_limit limit = setup_wait_limit(&wait, self->heartbeat.failure_event);
  char own = 0, all[MAX_RANKS];
  uint32_t neighbour = NONE;
  status result = tree_allgather(&self->tree, &own, all, sizeof own, limit, &neighbour);
  if (result == OK || result == ERROR_SYSTEM) return result;

  if (result == ERROR_PEER && socket_break_cause()) report_broken_link(self, neighbour, socket_break_cause());
  TRY(cancellation_check(comm->cancel_setup));
  result = explain_broken_allgather(self, result, neighbour);
  return result == ERROR_ABORTED ? OK : result;
}

static void bootstrap_destroy(weft_comm *comm) {
  bootstrap_rank *self = (bootstrap_rank *)comm;
  bootstrap_rank_unwatch_exit(self);
  comm_stop(comm);

  /* The heartbeat writes into the communicator's health, so it ends before that is closed. */
  heartbeat_stop(&self->heartbeat);
  if (self->shrink_listener.address.port) listener_close(&self->shrink_listener);
  ring_close(&self->ring);
  tree_close(&self->tree);

  comm_close(comm);
  peer_table_close(&self->peers);
  selector_close(&self->selector);
  arena_free(&self->memory);
  free(self);
}

static void bootstrap_raise(void *comm, failure_kind kind, uint32_t origin) {
  heartbeat_raise(&((bootstrap_rank *)comm)->heartbeat, kind, origin);
}

static uint32_t bootstrap_silent_rank(void *comm) {
  return heartbeat_silent_rank(&((bootstrap_rank *)comm)->heartbeat);
}

static departure bootstrap_departure_of(void *comm, uint32_t rank) {
  return heartbeat_departure(&((bootstrap_rank *)comm)->heartbeat, rank);
}

static bool bootstrap_has_given_up(void *comm, uint32_t rank) {
  return heartbeat_has_given_up(&((bootstrap_rank *)comm)->heartbeat, rank);
}

static phrase bootstrap_describe_link(void *comm, uint32_t rank) {
  return heartbeat_describe_link(&((bootstrap_rank *)comm)->heartbeat, rank);
}

static bool bootstrap_hears_progress_of(void *context, uint32_t rank) {
  const weft_comm *comm = context;
  return !peer_table_needs_proxy(comm->peers, comm->info.rank, rank) || proxy_has_requested_link(comm->proxy, rank);
}

static void bootstrap_ask_for_dumps(void *comm) { heartbeat_ask_for_dumps(&((bootstrap_rank *)comm)->heartbeat); }

/* Ranks of one host that need a relay have had no network so far. */
static relay_network bootstrap_relay_network(weft_comm *comm) {
  bootstrap_rank *self = (bootstrap_rank *)comm;
  return (relay_network){.transport = self->network ? self->network : &tcp_transport,
                         .hello = bootstrap_rank_hello(self),
                         .heartbeat = &self->heartbeat};
}

const comm_ops bootstrap_ops = {.allgather = bootstrap_allgather,
                                .pass_id = bootstrap_rank_pass_id,
                                .relay_network = bootstrap_relay_network,
                                .destroy = bootstrap_destroy,
                                .health = {.raise = bootstrap_raise,
                                           .silent_rank = bootstrap_silent_rank,
                                           .departure_of = bootstrap_departure_of,
                                           .has_given_up = bootstrap_has_given_up,
                                           .describe_link = bootstrap_describe_link,
                                           .hears_progress_of = bootstrap_hears_progress_of,
                                           .ask_for_dumps = bootstrap_ask_for_dumps}};
