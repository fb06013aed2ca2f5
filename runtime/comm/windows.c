/* The functions of weft.h for windows and one-sided calls. Ranks make a window together, and a step that fails on one
 * is undone on all. */
#include "runtime/comm/private.h"
#include "support/log.h"

static status meet(weft_comm *comm, status own_result) { return comm_meet(comm, "make a window", own_result); }

/* Loading may wait for running kernels, so it begins only when all ranks have made their earlier calls. */
static status load_kernel(weft_comm *comm) {
  const backend *kind = comm->device->backend;
  return kind->prepare_one_sided ? kind->prepare_one_sided(comm->device) : OK;
}

static status learn_sizes(weft_comm *comm, weft_window *window) {
  uint64_t own = window->size, all[MAX_RANKS];
  TRY(comm_allgather(comm, &own, all, sizeof own));
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) window->parts[rank].size = all[rank];
  return OK;
}

static bool shares_host_with(const weft_comm *comm, uint32_t rank) {
  return !peer_table_needs_proxy(comm->peers, comm->info.rank, rank);
}

/* Only the ranks of its host can reach a part, so each rank tells the others a row of so many addresses. */
static size_t row_length(const weft_comm *comm) { return comm->peers->host_sizes.most_ranks; }

/* `addresses` are those of the rank's own part, and `all` has room for every rank's row. */
static status learn_addresses(weft_comm *comm, weft_window *window, const uint64_t *addresses, uint64_t *all,
                              bool *needs_relay) {
  uint64_t own_row[MAX_RANKS] = {0};
  uint32_t host_ranks = 0, own_position = 0;
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) {
    if (rank == comm->info.rank) own_position = host_ranks;
    if (shares_host_with(comm, rank)) own_row[host_ranks++] = addresses[rank];
  }
  TRY(comm_allgather(comm, own_row, all, row_length(comm) * sizeof *own_row));

  *needs_relay = peer_table_uses_network(comm->peers);
  for (uint32_t owner = 0; owner < comm->info.ranks; owner++) {
    if (!shares_host_with(comm, owner)) continue;

    const uint64_t *row = &all[owner * row_length(comm)];
    window->parts[owner].address = row[own_position];
    for (uint32_t position = 0; position < host_ranks; position++)
      *needs_relay |= window->parts[owner].size && !row[position];
  }
  return OK;
}

static status connect_relay(weft_comm *comm, relay **made) {
  const relay_network network = comm->ops->relay_network(comm);
  endpoint own = {0}, all[MAX_RANKS];
  TRY(meet(comm, window_set_create_relay(&comm->windows, network, made, &own)));
  TRY(comm_allgather(comm, &own, all, sizeof own));
  TRY(meet(comm, relay_start(*made, all)));

  log_line(LOG_TRANSPORT, "rank %u relays puts into windows that it cannot map, by %s", comm->info.rank,
           network.transport->name);
  return OK;
}

static status ensure_relay(weft_comm *comm) {
  if (comm->windows.relay || !comm->ops->relay_network) return OK;

  relay *made = NULL;
  status result = connect_relay(comm, &made);
  if (result == OK)
    comm->windows.relay = made;
  else
    relay_destroy(made);
  return result;
}

static status prepare_window(arena *work, weft_comm *comm, void *memory, size_t size, weft_window **window,
                             uint64_t *addresses, uint64_t **all) {
  TRY(ARENA_NEW(work, *all, comm->info.ranks * row_length(comm)));
  TRY(load_kernel(comm));
  return window_set_add(&comm->windows, memory, size, window, addresses);
}

/* Leaves the window for the caller to remove after a failure. */
static status make_window(arena *work, weft_comm *comm, void *memory, size_t size, weft_window **window) {
  TRY(comm_check(comm));
  TRY(meet(comm, OK));

  uint64_t addresses[MAX_RANKS], *all = NULL;
  const status prepared = prepare_window(work, comm, memory, size, window, addresses, &all);
  const status met = meet(comm, prepared);
  TRY(prepared == OK ? met : prepared);

  bool needs_relay;
  TRY(learn_sizes(comm, *window));
  TRY(learn_addresses(comm, *window, addresses, all, &needs_relay));
  return needs_relay ? ensure_relay(comm) : OK;
}

static status create_window(weft_comm *comm, void *memory, size_t size, weft_window **window) {
  REQUIRE(window);
  *window = NULL;
  REQUIRE(comm);

  arena work = {0};
  weft_window *made = NULL;
  status result = make_window(&work, comm, memory, size, &made);
  arena_free(&work);
  if (result != OK) {
    weft_window_destroy(made);
    return result;
  }

  comm->windows.made++;
  *window = made;
  return OK;
}

weft_status weft_window_create(weft_comm *comm, void *memory, size_t size, weft_window **window) {
  return to_public(create_window(comm, memory, size, window));
}

bool comm_has_made_window(const weft_comm *comm) { return comm->windows.made > 0; }

void comm_retire_window(weft_window *window) { window_set_remove(window); }

void weft_window_destroy(weft_window *window) {
  if (!window) return;
  registry *registered = window->set->context.registry;
  window_set_remove(window);
  registry_sweep(registered);
}

static status run_one_sided(weft_comm *comm, const weft_one_sided_call *calls, size_t count, void *stream) {
  REQUIRE(comm);
  TRY(comm_check(comm));
  TRY(comm_check_stream(comm, stream));
  if (!count) return OK;

  REQUIRE(calls);
  if (comm->shared_launch)
    return FAIL(ERROR_UNAVAILABLE, "ranks that share a launch cannot make one-sided calls; raise "
                                   "CUDA_DEVICE_MAX_CONNECTIONS to twice the ranks of a GPU");
  return window_set_run(&comm->windows, calls, count, stream);
}

weft_status weft_run_one_sided(weft_comm *comm, const weft_one_sided_call *calls, size_t count, void *stream) {
  return to_public(run_one_sided(comm, calls, count, stream));
}
