#include "runtime/comm/local_clique.h"

#include <string.h>
#include <unistd.h>

#include "runtime/bootstrap/setup_wait.h"
#include "runtime/comm/private.h"
#include "runtime/topology/this_machine.h"
#include "support/clock.h"

typedef struct {
  weft_comm comm; /* first, so that a pointer to it also points to this */
  struct local_clique *clique;
  atomic_bool has_left; /* the store in clique_destroy pairs with the load in clique_departure_of */

  /* While the rank waits in an all-gather, these are its part and the place for the result. */
  const void *contribution;
  void *gathered;

  /* While it leads a shrink, these are the id that it hands out, and who has yet to take it. */
  weft_unique_id id;
  uint32_t key, followers_left;
} clique_rank;

/* Each rank writes into the arenas of the others, so all are freed together, when the last has been destroyed. */
typedef struct local_clique {
  atomic_uint live_ranks; /* the decrements pair with each other, so the last sees what all the others have done */
  uint32_t size;
  selector selector;
  peer_table peers;

  pthread_mutex_t lock; /* guards all-gathers and ids */
  pthread_cond_t changed;
  uint64_t changes; /* counts its broadcasts */
  uint32_t gathering_ranks;
  clique_rank ranks[];
} local_clique;

static local_clique *clique_of(const weft_comm *comm) { return ((const clique_rank *)comm)->clique; }

static void free_clique(local_clique *clique) {
  for (uint32_t rank = 0; rank < clique->size; rank++) comm_stop(&clique->ranks[rank].comm);

  for (uint32_t rank = 0; rank < clique->size; rank++) {
    weft_comm *comm = &clique->ranks[rank].comm;
    if (comm->slot == 0) shared_launch_destroy(comm->shared_launch);
    comm_close(comm);
  }
  peer_table_close(&clique->peers);
  selector_close(&clique->selector);
  free(clique);
}

static void clique_destroy(weft_comm *comm) {
  local_clique *clique = clique_of(comm);
  comm_stop(comm);
  ((clique_rank *)comm)->has_left = true;

  unsigned live_before = atomic_fetch_sub(&clique->live_ranks, 1);
  if (live_before == 1) free_clique(clique);
}

/* The caller holds the lock. */
static void announce_change(local_clique *clique) {
  clique->changes++;
  pthread_cond_broadcast(&clique->changed);
}

/* The last rank to arrive does the copying for all. The caller holds the lock. */
static void complete_allgather(local_clique *clique, char *all, size_t size) {
  for (uint32_t rank = 0; rank < clique->size; rank++)
    memmove(all + rank * size, clique->ranks[rank].contribution, size);

  for (uint32_t rank = 0; rank < clique->size; rank++) {
    memmove(clique->ranks[rank].gathered, all, clique->size * size);
    clique->ranks[rank].gathered = NULL;
  }
  clique->gathering_ranks = 0;
  announce_change(clique);
}

/* Waits for a change, or for a moment. The caller holds the lock, which a cancellation may not be asked under. */
static status await_change(local_clique *clique, setup_wait *wait) {
  if (clock_ns() >= wait->deadline_ns) return FAIL(ERROR_TIMEOUT, "timed out waiting for %s", wait->awaited);

  uint64_t changes_seen = clique->changes;
  pthread_mutex_unlock(&clique->lock);
  status checked = setup_wait_check(wait);
  pthread_mutex_lock(&clique->lock);

  if (checked == OK && clique->changes == changes_seen)
    wait_until(&clique->changed, &clique->lock, min_u64(wait->deadline_ns, clock_ns() + CANCELLATION_INTERVAL_NS));
  return checked;
}

/* The caller holds the lock. */
static status await_allgather(local_clique *clique, clique_rank *self, setup_wait *wait) {
  const health *own_health = &self->comm.health;
  status result = OK;
  while (self->gathered && result == OK) {
    result = health_has_failed(own_health) ? ERROR_ABORTED : health_check_present(own_health, NULL);
    if (result == OK) result = await_change(clique, wait);
  }
  if (!self->gathered) return OK;

  uint32_t absent = 0;
  while (clique->ranks[absent].gathered) absent++;
  self->gathered = NULL;
  clique->gathering_ranks--;
  return result == ERROR_TIMEOUT ? FAIL(result, "timed out: rank %u has not made the call", absent) : result;
}

static status clique_allgather(weft_comm *comm, const void *own, void *all, size_t size, cancellation cancel) {
  local_clique *clique = clique_of(comm);
  clique_rank *self = (clique_rank *)comm;
  setup_wait wait = setup_wait_begin(&comm->info, cancel, "the other ranks to make the same split or exchange");

  pthread_mutex_lock(&clique->lock);
  self->contribution = own;
  self->gathered = all;
  clique->gathering_ranks++;
  if (clique->gathering_ranks == clique->size) complete_allgather(clique, all, size);
  status result = await_allgather(clique, self, &wait);
  pthread_mutex_unlock(&clique->lock);

  /* The other ranks would wait for a rank whose split has been cancelled. */
  if (result == ERROR_ABORTED && !health_has_failed(&comm->health)) weft_comm_abort(comm);
  return result != OK && health_has_failed(&comm->health) ? health_check(&comm->health) : result;
}

/* The caller holds the lock. */
static status hand_out_id(local_clique *clique, clique_rank *leader, setup_wait *wait) {
  announce_change(clique);
  status result = OK;
  while (leader->followers_left && result == OK) result = await_change(clique, wait);

  bool all_have_come = leader->followers_left == 0;
  leader->followers_left = 0;
  return all_have_come ? OK : result;
}

static bool offers_id(const clique_rank *leader, uint32_t key) { return leader->followers_left && leader->key == key; }

/* The caller holds the lock. */
static status take_id(local_clique *clique, clique_rank *leader, uint32_t key, setup_wait *wait, weft_unique_id *id) {
  while (!offers_id(leader, key)) TRY(await_change(clique, wait));

  *id = leader->id;
  leader->followers_left--;
  announce_change(clique);
  return OK;
}

static status clique_pass_id(weft_comm *comm, uint32_t leader_rank, const rank_set *followers, uint32_t key,
                             weft_unique_id *id, cancellation cancel) {
  local_clique *clique = clique_of(comm);
  clique_rank *leader = &clique->ranks[leader_rank];
  setup_wait wait = setup_wait_begin(&comm->info, cancel, "the other ranks that stay to shrink");
  status result;

  pthread_mutex_lock(&clique->lock);
  if (leader_rank == comm->info.rank) {
    leader->id = *id;
    leader->key = key;
    leader->followers_left = rank_set_count(followers);
    result = hand_out_id(clique, leader, &wait);
  } else {
    result = take_id(clique, leader, key, &wait, id);
  }
  pthread_mutex_unlock(&clique->lock);

  if (result != ERROR_TIMEOUT) return result;
  return FAIL(result, "timed out: not all ranks that stay have come with the same list");
}

static void clique_raise(void *comm, failure_kind kind, uint32_t origin) {
  /* Any other failure comes from an interpreter, which has written it into every arena itself. */
  if (kind != FAILURE_ABORTED && kind != FAILURE_DIED) return;

  local_clique *clique = clique_of(comm);
  for (uint32_t rank = 0; rank < clique->size; rank++)
    report_set_abort_word(clique->ranks[rank].comm.health.report, failure_word_of(kind, origin));
}

static departure clique_departure_of(void *comm, uint32_t rank) {
  return clique_of(comm)->ranks[rank].has_left ? DEPARTURE_ORDERLY : DEPARTURE_NONE;
}

/* Threads of one process stop and die together. */
static uint32_t clique_silent_rank(void *comm) {
  (void)comm;
  return NONE;
}

/* Their all-gathers end for all at once. */
static bool clique_has_given_up(void *comm, uint32_t rank) {
  (void)comm;
  (void)rank;
  return false;
}

/* They have no links. */
static phrase clique_describe_link(void *comm, uint32_t rank) {
  (void)comm;
  (void)rank;
  return (phrase){""};
}

static bool clique_hears_progress_of(void *comm, uint32_t rank) {
  (void)comm;
  (void)rank;
  return true;
}

static void clique_ask_for_dumps(void *comm) {
  local_clique *clique = clique_of(comm);
  for (uint32_t rank = 0; rank < clique->size; rank++) {
    weft_comm *other = &clique->ranks[rank].comm;
    if (other != comm) atomic_fetch_add(&other->health.dumps_wanted, 1); /* pairs with its stall monitor's load */
  }
}

static const comm_ops clique_ops = {.allgather = clique_allgather,
                                    .pass_id = clique_pass_id,
                                    .destroy = clique_destroy,
                                    .health = {.raise = clique_raise,
                                               .silent_rank = clique_silent_rank,
                                               .departure_of = clique_departure_of,
                                               .has_given_up = clique_has_given_up,
                                               .describe_link = clique_describe_link,
                                               .hears_progress_of = clique_hears_progress_of,
                                               .ask_for_dumps = clique_ask_for_dumps}};

static status open_devices(local_clique *clique, const weft_comm_options *options) {
  uint64_t identity = comm_new_identity();
  peer_location locations[MAX_RANKS];
  for (uint32_t rank = 0; rank < clique->size; rank++) {
    weft_comm *comm = &clique->ranks[rank].comm;
    clique->ranks[rank].clique = clique;
    comm_init(comm, &clique_ops, &clique->selector, options, rank, clique->size);
    comm->info.identity = identity;
    TRY(comm_open_device(comm, options, rank));
    locations[rank] = (peer_location){.process = (uint64_t)getpid(), .gpu = comm->device->capacity.identity};
  }
  return peer_table_open(&clique->peers, locations, clique->size, PEERS_IN_ONE_CLIQUE);
}

/* Says whether every device may and can reach the memory of every other. */
static status connect_devices(const local_clique *clique, bool *are_connected) {
  path_kind level;
  TRY(path_p2p_level(&level));

  *are_connected = true;
  for (uint32_t rank = 0; *are_connected && rank < clique->size; rank++) {
    device *own = clique->ranks[rank].comm.device;
    for (uint32_t peer = 0; *are_connected && peer < clique->size; peer++) {
      device *other = clique->ranks[peer].comm.device;
      TRY(this_machine_is_within(own->pci_address, other->pci_address, level, are_connected));
      if (*are_connected) *are_connected = own->backend->enable_peer_access(own, other) == OK;
    }
  }
  return OK;
}

static status share_devices(const local_clique *clique, uint32_t *blocks) {
  *blocks = MAX_BLOCKS;
  for (uint32_t rank = 0; rank < clique->size; rank++) {
    const weft_comm *comm = &clique->ranks[rank].comm;
    if (comm->device->backend->share_cores) comm->device->backend->share_cores(comm->device, clique->size);
    device_capacity capacity = options_capacity(&comm->options, comm->device);
    TRY(fit_blocks(comm->block_limits, &capacity, clique->peers.peers[rank].gpu_ranks, blocks));
  }
  return OK;
}

/* Where a GPU has more ranks than launches can run side by side, they all share one, which the first of them makes. */
static status join_shared_launch(const local_clique *clique, weft_comm *comm) {
  uint32_t gpu_ranks = clique->peers.peers[comm->info.rank].gpu_ranks;
  if (gpu_ranks <= comm->device->concurrent_ranks) return OK;

  const clique_rank *first = clique->ranks;
  while (first->comm.device != comm->device) first++;
  comm->shared_launch = first->comm.shared_launch;
  if (!comm->shared_launch) TRY(shared_launch_create(comm->device, gpu_ranks, &comm->shared_launch));
  comm->slot = shared_launch_add_rank(comm->shared_launch, comm->info.rank);
  return OK;
}

static void start_synthesis(local_clique *clique) {
  pci_address gpus[MAX_RANKS];
  for (uint32_t rank = 0; rank < clique->size; rank++)
    gpus[rank] = pci_address_parse(clique->ranks[rank].comm.device->pci_address);
  comm_start_synthesis(&clique->ranks[0].comm, gpus);
}

static status open_rank(local_clique *clique, weft_comm *comm, uint32_t blocks) {
  /* Across GPUs, the registry asks of each buffer whether it is of a kind that the peers can reach. */
  comm->registry.checks_each_buffer = !peer_table_all_can(&clique->peers, PAIR_MAPS_ANY_BUFFER);
  TRY(comm_open_parts(comm, &clique->peers, blocks));
  TRY(arena_map_allocate(&comm->arenas));
  return join_shared_launch(clique, comm);
}

static status connect_rank(const local_clique *clique, weft_comm *comm) {
  for (uint32_t peer = 0; peer < clique->size; peer++)
    arena_map_set(&comm->arenas, peer, clique->ranks[peer].comm.arenas.own);
  TRY(arena_map_publish(&comm->arenas));
  return comm_open_enqueuer(comm);
}

static status open_multicast(local_clique *clique) {
  weft_comm *comms[MAX_RANKS];
  for (uint32_t rank = 0; rank < clique->size; rank++) comms[rank] = &clique->ranks[rank].comm;
  return comm_open_multicast(comms, clique->size);
}

static status set_up(local_clique *clique, const weft_comm_options *options, bool *lacks_peer_access) {
  TRY(selector_open(&clique->selector, options, NULL));
  TRY(open_devices(clique, options));

  bool are_connected;
  TRY(connect_devices(clique, &are_connected));
  *lacks_peer_access = !are_connected;
  if (*lacks_peer_access) return ERROR_UNAVAILABLE;

  uint32_t blocks;
  const device *last = clique->ranks[clique->size - 1].comm.device;
  TRY(share_devices(clique, &blocks));
  TRY(selector_fit(&clique->selector, &clique->peers, blocks, last->backend->is_asynchronous, last->kind));
  TRY(selector_start_tuner(&clique->selector, clique->ranks[0].comm.info.identity));

  for (uint32_t rank = 0; rank < clique->size; rank++) TRY(open_rank(clique, &clique->ranks[rank].comm, blocks));
  TRY(open_multicast(clique));
  start_synthesis(clique);
  for (uint32_t rank = 0; rank < clique->size; rank++) TRY(connect_rank(clique, &clique->ranks[rank].comm));
  return OK;
}

status local_clique_create(uint32_t ranks, const weft_comm_options *options, weft_comm **comms,
                           bool *lacks_peer_access) {
  *lacks_peer_access = false;
  local_clique *clique = calloc(1, sizeof *clique + ranks * sizeof(clique_rank));
  if (!clique) return FAIL(ERROR_MEMORY, "out of memory for %u communicators", ranks);
  atomic_init(&clique->live_ranks, ranks);
  clique->size = ranks;
  pthread_mutex_init(&clique->lock, NULL);
  pthread_cond_init(&clique->changed, NULL);

  status result = set_up(clique, options, lacks_peer_access);
  for (uint32_t rank = 0; rank < ranks; rank++) comms[rank] = result == OK ? &clique->ranks[rank].comm : NULL;
  if (result != OK) free_clique(clique);
  return result;
}
