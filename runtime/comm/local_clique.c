/* The ranks that one call makes in one process. They reach each other's buffers without registering, and are freed with
 * the last of them, since each writes into the arenas of the others. */
#include <stdlib.h>
#include <string.h>

#include "runtime/comm/comm.h"
#include "support/clock.h"

typedef struct {
  weft_comm comm;
  struct team *team;
  void *gathering; /* where it wants the result of the all-gather that it waits in */
  const void *offer;
  uint32_t followers, key; /* that it has yet to give `id` to */
  weft_unique_id id;
} teammate;

typedef struct team {
  atomic_uint users;
  uint32_t ranks;
  bool is_divided; /* some of its GPUs cannot reach each other */
  selector selector;
  pthread_mutex_t lock; /* guards all-gathers and ids */
  pthread_cond_t changed;
  uint32_t present;
  teammate mates[];
} team;

static team *team_of(const weft_comm *comm) { return ((const teammate *)comm)->team; }

static void free_team(team *t) {
  for (uint32_t rank = 0; rank < t->ranks; rank++) observer_stop(&t->mates[rank].comm);
  for (uint32_t rank = 0; rank < t->ranks; rank++) {
    weft_comm *comm = &t->mates[rank].comm;
    if (comm->device) comm->device->backend->release(comm->device, comm->launch.arena, comm_arena_bytes(comm));
    if (comm->slot == 0) shared_launch_destroy(comm->shared_launch);
    comm_release(comm);
  }
  selector_close(&t->selector);
  free(t);
}

static void team_destroy(weft_comm *comm) {
  observer_stop(comm);
  if (atomic_fetch_sub(&team_of(comm)->users, 1) == 1) free_team(team_of(comm));
}

static void team_raise(weft_comm *comm, failure_kind kind, uint32_t origin) {
  if (kind != FAILURE_ABORTED) return; /* the interpreter has written any other into every arena */
  team *t = team_of(comm);
  for (uint32_t rank = 0; rank < t->ranks; rank++)
    __atomic_store_n(&t->mates[rank].comm.launch.report->abort, pair_key(kind, origin), __ATOMIC_RELAXED);
  pthread_mutex_lock(&t->lock);
  pthread_cond_broadcast(&t->changed);
  pthread_mutex_unlock(&t->lock);
}

static bool is_aborted(const weft_comm *comm) {
  const host_report *report = comm->launch.report;
  return comm->error != OK || __atomic_load_n(&report->abort, __ATOMIC_RELAXED) ||
         __atomic_load_n(&report->failure, __ATOMIC_RELAXED);
}

static status await_mates(team *t, teammate *self) {
  uint64_t deadline = clock_ns() + comm_timeout_ns(&self->comm);
  while (self->gathering && !is_aborted(&self->comm) && clock_ns() < deadline)
    wait_until(&t->changed, &t->lock, deadline);
  if (!self->gathering) return OK;
  uint32_t absent = 0;
  while (t->mates[absent].gathering) absent++;
  self->gathering = NULL;
  t->present--;
  return FAIL(ERROR_TIMEOUT, "timed out: rank %u has not made the call", absent);
}

static status team_allgather(weft_comm *comm, const void *own, void *all, size_t size) {
  team *t = team_of(comm);
  teammate *self = (teammate *)comm;
  pthread_mutex_lock(&t->lock);
  self->offer = own;
  self->gathering = all;
  if (++t->present == t->ranks) {
    for (uint32_t rank = 0; rank < t->ranks; rank++) memmove((char *)all + rank * size, t->mates[rank].offer, size);
    for (teammate *mate = t->mates; mate < t->mates + t->ranks; mate++) {
      memmove(mate->gathering, all, t->ranks * size);
      mate->gathering = NULL;
    }
    t->present = 0;
    pthread_cond_broadcast(&t->changed);
  }
  status result = await_mates(t, self);
  pthread_mutex_unlock(&t->lock);
  return result != OK && is_aborted(comm) ? comm_check(comm) : result;
}

static status team_pass_id(weft_comm *comm, uint32_t leader, uint32_t followers, uint32_t key, weft_unique_id *id) {
  team *t = team_of(comm);
  teammate *first = &t->mates[leader];
  uint64_t deadline = clock_ns() + comm_timeout_ns(comm);
  bool leads = leader == comm->launch.rank, passed;
  pthread_mutex_lock(&t->lock);
  if (leads) first->id = *id, first->followers = followers, first->key = key;
  pthread_cond_broadcast(&t->changed);
  while (!(passed = leads ? !first->followers : first->followers && first->key == key) && clock_ns() < deadline)
    wait_until(&t->changed, &t->lock, deadline);
  if (leads || passed) *id = first->id, first->followers = leads ? 0 : first->followers - 1;
  pthread_cond_broadcast(&t->changed);
  pthread_mutex_unlock(&t->lock);
  return passed ? OK : FAIL(ERROR_TIMEOUT, "timed out: not all ranks that stay have come with the same list");
}

static void team_ask_for_dumps(weft_comm *comm) {
  team *t = team_of(comm);
  for (teammate *mate = t->mates; mate < t->mates + t->ranks; mate++)
    mate->comm.observer.dumps_wanted += &mate->comm != comm;
}

static uint32_t team_silent_rank(const weft_comm *comm) {
  (void)comm;
  return NONE;
}

static const membership in_team = {team_allgather,     team_raise,   team_silent_rank,
                                   team_ask_for_dumps, team_pass_id, team_destroy};

static status join_shared_launch(team *t, weft_comm *comm) {
  if (comm->device_ranks <= comm->device->concurrent_ranks) return OK;
  const teammate *first = t->mates;
  while (first->comm.device != comm->device) first++;
  comm->shared_launch = first->comm.shared_launch;
  if (!comm->shared_launch) TRY(shared_launch_create(comm->device, comm->device_ranks, &comm->shared_launch));
  comm->slot = shared_launch_add_rank(comm->shared_launch, comm->launch.rank);
  return OK;
}

static status connect_devices(team *t, weft_comm *comm, uint32_t *blocks) {
  for (const teammate *peer = t->mates; peer < t->mates + t->ranks; peer++) {
    comm->device_ranks += peer->comm.device == comm->device;
    if (comm->device->backend->connect(comm->device, peer->comm.device) != OK)
      return t->is_divided = true, ERROR_UNAVAILABLE;
  }
  if (comm->device->backend->share_cores) comm->device->backend->share_cores(comm->device, t->ranks);
  return comm_fit_blocks(comm, &comm->device->capacity, comm->device_ranks, blocks);
}

static status set_up(team *t, const weft_comm_options *options) {
  uint32_t blocks = MAX_BLOCKS, sharers = 1;
  char *arenas[MAX_RANKS];
  uint64_t identity = observer_new_identity();
  TRY(selector_open(&t->selector, options, NULL));
  for (uint32_t rank = 0; rank < t->ranks; rank++) {
    t->mates[rank] = (teammate){
        .comm = {.membership = &in_team, .selector = &t->selector, .observer.identity = identity}, .team = t};
    TRY(comm_start(&t->mates[rank].comm, options, rank, t->ranks, rank));
  }
  for (uint32_t rank = 0; rank < t->ranks; rank++) {
    TRY(connect_devices(t, &t->mates[rank].comm, &blocks));
    sharers = max_u32(sharers, t->mates[rank].comm.device_ranks);
  }
  for (uint32_t rank = 0; rank < t->ranks; rank++) {
    weft_comm *comm = &t->mates[rank].comm;
    bool on_several = comm->device->backend->is_asynchronous && sharers < t->ranks;
    comm->registry.needs_no_registering = on_several;
    TRY(comm_fit(comm, (compile_target){.blocks = blocks, .private_buffers = on_several}, sharers));
    TRY(comm->device->backend->allocate(comm->device, comm_arena_bytes(comm), (void **)&comm->launch.arena));
    TRY(comm_prepare_arena(comm));
    TRY(join_shared_launch(t, comm));
    arenas[rank] = comm->launch.arena;
  }
  for (uint32_t rank = 0; rank < t->ranks; rank++) TRY(comm_set_arenas(&t->mates[rank].comm, arenas));
  return OK;
}

typedef struct {
  pthread_t thread;
  const weft_unique_id *id;
  const weft_comm_options *options;
  int rank, ranks;
  weft_comm **comm;
  status result;
  phrase message;
} joiner;

static void *join(void *argument) {
  joiner *j = argument;
  j->result = member_create(j->id, j->rank, j->ranks, j->options, NULL, j->comm);
  j->message = phrase_of("%s", error_message());
  return NULL;
}

static bool is_consequence(status failure) {
  return failure == ERROR_ABORTED || failure == ERROR_TIMEOUT || failure == ERROR_PEER;
}

/* Over a network transport, or without peer access, the ranks share no buffers, so they join as they would from
 * separate processes. */
static status create_apart(int ranks, const weft_comm_options *options, weft_comm **comms) {
  weft_unique_id id;
  TRY((status)weft_get_unique_id(&id));
  joiner *all = calloc((size_t)ranks, sizeof *all);
  if (!all) return FAIL(ERROR_MEMORY, "out of memory for %d communicators", ranks);
  int started = 0;
  for (; started < ranks; started++) {
    all[started] = (joiner){.id = &id, .options = options, .rank = started, .ranks = ranks, .comm = &comms[started]};
    if (pthread_create(&all[started].thread, NULL, join, &all[started]) != 0) break;
  }
  status result = started < ranks ? FAIL(ERROR_SYSTEM, "cannot start a thread for rank %d", started) : OK;
  for (joiner *j = all; j < all + started; j++) {
    pthread_join(j->thread, NULL);
    if (j->result != OK && (result == OK || (is_consequence(result) && !is_consequence(j->result))))
      result = FAIL(j->result, "%s", j->message.text);
  }
  for (int rank = 0; result != OK && rank < ranks; rank++) {
    if (rank < started) weft_comm_destroy(comms[rank]);
    comms[rank] = NULL;
  }
  free(all);
  return result;
}

static status create_local(int ranks, const weft_comm_options *given, weft_comm **comms) {
  weft_comm_options options;
  REQUIRE(comms);
  TRY(comm_read_options(given, ranks, &options));
  const weft_transport *network;
  TRY(transport_find(options.transport, &network));
  if (network) return create_apart(ranks, &options, comms);
  team *t = calloc(1, sizeof *t + (size_t)ranks * sizeof(teammate));
  if (!t) return FAIL(ERROR_MEMORY, "out of memory for %d communicators", ranks);
  t->users = t->ranks = (uint32_t)ranks;
  pthread_mutex_init(&t->lock, NULL);
  pthread_cond_init(&t->changed, NULL);
  status result = set_up(t, &options);
  for (int rank = 0; rank < ranks; rank++) comms[rank] = result == OK ? &t->mates[rank].comm : NULL;
  bool is_divided = t->is_divided;
  if (result != OK) free_team(t);
  return is_divided ? create_apart(ranks, &options, comms) : result;
}

weft_status weft_comm_create_local(int ranks, const weft_comm_options *options, weft_comm **comms) {
  return to_public(create_local(ranks, options, comms));
}
