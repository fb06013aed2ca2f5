/* NCCL's functions that make communicators. All but ncclCommInitAll check their arguments and describe a set-up, which
 * setup.c carries out. */
#include <string.h>

#include "runtime/base/api.h"
#include "runtime/comm/comm.h"
#include "runtime/device/backends/choose.h"
#include "runtime/nccl/layer.h"
#include "runtime/plugins/env.h"

nccl_result ncclGetUniqueId(nccl_id *id) {
  environment_adopt();
  const char *address = env_variable("NCCL_COMM_ID");
  weft_unique_id *made = (weft_unique_id *)id;
  return REPORT_RESULT(address ? comm_fixed_id("NCCL_COMM_ID", address, made) : (status)weft_get_unique_id(made));
}

/* Reports a failure, with which an open group fails too. */
static nccl_result reject(const char *function, status failure) {
  return report_result(function, group_record_result(failure));
}

static nccl_result submit(const char *function, const setup *request, const nccl_config *config) {
  bool in_progress = false;
  status result = setup_submit(request, config, &in_progress);
  if (result != OK) return reject(function, result);
  return in_progress ? RESULT_IN_PROGRESS : RESULT_SUCCESS;
}

static status describe_init(setup *request, int ranks, const nccl_id *id, int rank) {
  if (!id) return FAIL(ERROR_ARGUMENT, "there is no unique id");
  if (ranks < 1 || rank < 0 || rank >= ranks) return FAIL(ERROR_ARGUMENT, "rank %d is not among %d ranks", rank, ranks);
  if (ranks > MAX_RANKS) return FAIL(ERROR_LIMIT, "%d ranks pass the limit of %d", ranks, MAX_RANKS);

  memcpy(&request->init.id, id, sizeof *id);
  request->init.rank = rank;
  request->init.ranks = ranks;

  /* The device is that of the user's thread, so it is read before any other thread takes over. */
  const backend *chosen;
  TRY(backend_choose(WEFT_BACKEND_AUTO, &chosen));
  request->init.devices[rank] = calling_thread_device(chosen);
  return OK;
}

static nccl_result init_rank(const char *function, handle **made, int ranks, const nccl_id *id, int rank,
                             const nccl_config *config) {
  setup request = {.kind = SETUP_INIT, .destination = made};
  status result = describe_init(&request, ranks, id, rank);
  if (result != OK) return reject(function, result);

  return submit(function, &request, config);
}

nccl_result ncclCommInitRank(handle **made, int ranks, nccl_id id, int rank) {
  return init_rank(__func__, made, ranks, &id, rank, NULL);
}

nccl_result ncclCommInitRankConfig(handle **made, int ranks, nccl_id id, int rank, const nccl_config *config) {
  return init_rank(__func__, made, ranks, &id, rank, config);
}

/* One rendezvous serves any number of ranks, so only the first id is used. The ranks share out the others. */
static void release_further_ids(const nccl_id *ids, size_t count, size_t rank, size_t ranks) {
  for (size_t i = rank; i < count; i += ranks)
    if (memcmp(&ids[i], &ids[0], sizeof *ids) != 0) comm_release_id((const weft_unique_id *)&ids[i]);
}

nccl_result ncclCommInitRankScalable(handle **made, int ranks, int rank, int id_count, const nccl_id *ids,
                                     const nccl_config *config) {
  setup request = {.kind = SETUP_INIT, .destination = made};
  status result = describe_init(&request, ranks, id_count > 0 ? ids : NULL, rank);
  if (result != OK) return reject(__func__, result);

  release_further_ids(ids, (size_t)id_count, (size_t)rank, (size_t)ranks);
  return submit(__func__, &request, config);
}

nccl_result ncclCommSplit(handle *parent, int color, int key, handle **made, const nccl_config *config) {
  setup request = {.kind = SETUP_SPLIT, .destination = made, .parent = parent, .split = {.color = color, .key = key}};
  return submit(__func__, &request, config);
}

nccl_result ncclCommShrink(handle *parent, const int *excluded, int count, handle **made, const nccl_config *config,
                           int flags) {
  if (count < 0 || count > MAX_RANKS || (count && !excluded))
    return reject(__func__, FAIL(ERROR_ARGUMENT, "the list of %d excluded ranks cannot be", count));

  setup request = {.kind = SETUP_SHRINK,
                   .destination = made,
                   .parent = parent,
                   .shrink = {.aborts_parent = flags & SHRINK_ABORTS, .excluded_count = count}};
  if (count) memcpy(request.shrink.excluded, excluded, (size_t)count * sizeof *excluded);
  return submit(__func__, &request, config);
}

/* The caller is a user of the handle. */
static status make_growth_id(handle *parent, nccl_id *id) {
  weft_unique_id made;
  TRY(comm_make_id(parent->comm, &made));

  pthread_mutex_lock(&parent->lock);
  bool has_unused_id = parent->growth_id.bytes[0] != 0;
  if (!has_unused_id) parent->growth_id = made;
  pthread_mutex_unlock(&parent->lock);

  if (has_unused_id) {
    comm_release_id(&made);
    return FAIL(ERROR_UNAVAILABLE, "the communicator's last unique id has not been used by ncclCommGrow");
  }
  memcpy(id, &made, sizeof *id);
  return OK;
}

static status get_growth_id(handle *parent, nccl_id *id) {
  REQUIRE(id);
  TRY(handle_enter_even_if_revoked(parent));
  status result = make_growth_id(parent, id);
  handle_leave(parent);
  return result;
}

nccl_result ncclCommGetUniqueId(handle *parent, nccl_id *id) { return REPORT_RESULT(get_growth_id(parent, id)); }

nccl_result ncclCommGrow(handle *parent, int ranks, const nccl_id *id, int rank, handle **made,
                         const nccl_config *config) {
  if (!parent) return init_rank(__func__, made, ranks, id, rank, config);
  if (rank != RANK_IS_KEPT)
    return reject(__func__, FAIL(ERROR_ARGUMENT, "a member keeps its rank, and passes -1, not %d", rank));

  setup request = {.kind = SETUP_GROW, .destination = made, .parent = parent, .grow = {.ranks = ranks}};
  if (id) memcpy(&request.grow.id, id, sizeof *id);
  return submit(__func__, &request, config);
}

/* Gives each communicator a handle. If that fails for any, all are destroyed, and `made` is all NULL. */
static status wrap_in_handles(weft_comm *const *comms, int ranks, handle_config config, handle **made) {
  status result = OK;
  for (int rank = 0; rank < ranks; rank++) {
    made[rank] = NULL;
    if (result == OK) result = handle_create(config, &made[rank]);

    if (result == OK)
      handle_finish_setup(made[rank], comms[rank], OK);
    else
      weft_comm_destroy(comms[rank]);
  }
  if (result == OK) return OK;

  for (int rank = 0; rank < ranks; rank++) {
    ncclCommDestroy(made[rank]);
    made[rank] = NULL;
  }
  return result;
}

/* All ranks are in this process, so one call makes them all, and it always blocks. */
static status init_all(handle **made, int ranks, const int *devices) {
  REQUIRE(made);

  handle_config config = {0};
  TRY(config_read(NULL, &config));
  config.blocking = true;

  weft_comm *comms[MAX_RANKS];
  weft_comm_options options = {
      .size = sizeof options, .devices = devices, .suspendable = environment_wants_virtual_memory()};
  TRY((status)weft_comm_create_local(ranks, &options, comms));
  return wrap_in_handles(comms, ranks, config, made);
}

nccl_result ncclCommInitAll(handle **made, int ranks, const int *devices) {
  return REPORT_RESULT(init_all(made, ranks, devices));
}
