/* The state of a handle: how it begins, who is using it, and what the user can ask about it. */
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/base/api.h"
#include "runtime/comm/comm.h"
#include "runtime/nccl/layer.h"
#include "support/thread.h"

/* "weftcomm" in ASCII. It tells a handle from a communicator of the real NCCL. */
static const uint64_t HANDLE_MAGIC = 0x77656674636f6d6dU;

/* The list of all handles only keeps them reachable, so that a leak checker does not report them. */
static handle *_Atomic newest_handle;

status start_detached(void *(*run)(void *), void *argument) {
  pthread_t thread;
  bool is_running;
  TRY(thread_start(&thread, &is_running, run, argument));
  pthread_detach(thread);
  return OK;
}

status handle_create(handle_config config, handle **made) {
  handle *nccl_comm = malloc(sizeof *nccl_comm);
  *made = nccl_comm;
  if (!nccl_comm) return FAIL(ERROR_MEMORY, "out of memory for a communicator");

  *nccl_comm = (handle){.magic = HANDLE_MAGIC,
                        .config = config,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER,
                        .state = HANDLE_STARTING,
                        .launch_lock = PTHREAD_MUTEX_INITIALIZER};
  /* Relaxed is enough, since no thread follows the list. */
  nccl_comm->older = atomic_exchange_explicit(&newest_handle, nccl_comm, memory_order_relaxed);
  return OK;
}

/* Keeps the handle's first failure, with the thread's message. The caller holds the lock. */
static void keep_failure(handle *nccl_comm, status result) {
  if (result == OK || nccl_comm->failure != OK || handle_has_ended(nccl_comm)) return;
  nccl_comm->failure = result;
  nccl_comm->failure_message = arena_print(&nccl_comm->memory, "%s", error_message());
}

/* Returns the failure that keep_failure has kept, and makes its message the thread's. */
static status repeat_failure(const handle *nccl_comm) {
  return FAIL(nccl_comm->failure, "%s", nccl_comm->failure_message ? nccl_comm->failure_message : "out of memory");
}

void handle_finish_setup(handle *nccl_comm, weft_comm *comm, status result) {
  pthread_mutex_lock(&nccl_comm->lock);
  keep_failure(nccl_comm, result);
  bool is_still_wanted = nccl_comm->state == HANDLE_STARTING;
  if (is_still_wanted) {
    nccl_comm->comm = comm;
    nccl_comm->state = comm ? HANDLE_READY : HANDLE_FAILED;
  }
  pthread_mutex_unlock(&nccl_comm->lock);
  if (is_still_wanted) return;

  /* The user ended the handle during its set-up. The abort tells the other ranks not to wait for this one. */
  weft_comm_abort(comm);
  weft_comm_destroy(comm);
}

void handle_finish_split(handle *parent, status result) {
  pthread_mutex_lock(&parent->lock);
  keep_failure(parent, result);
  parent->serving_ticket++;
  pthread_mutex_unlock(&parent->lock);

  /* This also wakes the holder of the next ticket. */
  handle_leave(parent);
}

status handle_lock(handle *nccl_comm) {
  if (!nccl_comm || nccl_comm->magic != HANDLE_MAGIC)
    return FAIL(ERROR_ARGUMENT, "the communicator is %s", nccl_comm ? "not one of this library" : "NULL");
  pthread_mutex_lock(&nccl_comm->lock);
  return OK;
}

/* Says why the handle cannot be used, if it cannot. The caller holds the lock. */
static status check_state(const handle *nccl_comm, bool may_be_revoked) {
  switch (nccl_comm->state) {
  case HANDLE_STARTING:
    return FAIL(ERROR_UNAVAILABLE, "the communicator is still being set up; poll ncclCommGetAsyncError");
  case HANDLE_FAILED:
    if (nccl_comm->failure != OK) return repeat_failure(nccl_comm);
    return FAIL(ERROR_ARGUMENT, "the communicator was never set up");
  case HANDLE_REVOKED: return may_be_revoked ? OK : FAIL(ERROR_UNAVAILABLE, "the communicator has been revoked");
  case HANDLE_DESTROYED: return FAIL(ERROR_ARGUMENT, "the communicator has been destroyed");
  case HANDLE_ABORTED: return FAIL(ERROR_UNAVAILABLE, "the communicator has been aborted");
  case HANDLE_READY: break;
  }
  return OK;
}

static status add_user(handle *nccl_comm, bool may_be_revoked) {
  TRY(handle_lock(nccl_comm));
  status result = check_state(nccl_comm, may_be_revoked);
  if (result == OK) nccl_comm->users++;
  pthread_mutex_unlock(&nccl_comm->lock);
  return result;
}

status handle_enter(handle *nccl_comm) { return add_user(nccl_comm, false); }

status handle_enter_even_if_revoked(handle *nccl_comm) { return add_user(nccl_comm, true); }

void handle_leave(handle *nccl_comm) {
  pthread_mutex_lock(&nccl_comm->lock);
  nccl_comm->users--;
  pthread_cond_broadcast(&nccl_comm->changed);
  pthread_mutex_unlock(&nccl_comm->lock);
}

typedef enum { QUERY_RANKS, QUERY_RANK, QUERY_DEVICE } handle_query;

static status answer_query(handle *nccl_comm, handle_query query, int *value) {
  REQUIRE(value);

  weft_comm_info info = {.size = sizeof info};
  TRY(handle_enter_even_if_revoked(nccl_comm));
  weft_comm_describe(nccl_comm->comm, &info);
  handle_leave(nccl_comm);

  switch (query) {
  case QUERY_RANKS: *value = info.ranks; break;
  case QUERY_RANK: *value = info.rank; break;
  case QUERY_DEVICE: *value = info.device < 0 ? 0 : info.device; break; /* a rank on the CPU reports the first GPU */
  }
  return OK;
}

nccl_result ncclCommCount(handle *nccl_comm, int *ranks) {
  return REPORT_RESULT(answer_query(nccl_comm, QUERY_RANKS, ranks));
}

nccl_result ncclCommUserRank(handle *nccl_comm, int *rank) {
  return REPORT_RESULT(answer_query(nccl_comm, QUERY_RANK, rank));
}

nccl_result ncclCommCuDevice(handle *nccl_comm, int *index) {
  return REPORT_RESULT(answer_query(nccl_comm, QUERY_DEVICE, index));
}

/* Whether its own set-up, or a split or shrink of it, is under way. The caller holds the lock. */
static bool is_in_progress(const handle *nccl_comm) {
  if (nccl_comm->state == HANDLE_STARTING) return true;
  return nccl_comm->serving_ticket != nccl_comm->next_ticket && !handle_has_ended(nccl_comm);
}

/* A revoked handle has no error, although its communicator has been aborted. The caller holds the lock. */
static status find_async_error(const handle *nccl_comm) {
  if (nccl_comm->state != HANDLE_READY) return check_state(nccl_comm, true);
  if (nccl_comm->failure != OK) return repeat_failure(nccl_comm);
  return comm_check(nccl_comm->comm);
}

nccl_result ncclCommGetAsyncError(handle *nccl_comm, nccl_result *state) {
  if (!state) return REPORT_RESULT(FAIL(ERROR_ARGUMENT, "the argument `state` is NULL"));
  status locked = handle_lock(nccl_comm);
  if (locked != OK) return REPORT_RESULT(locked);

  bool in_progress = is_in_progress(nccl_comm);
  bool is_destroyed = nccl_comm->state == HANDLE_DESTROYED;
  status error = in_progress ? OK : find_async_error(nccl_comm);
  pthread_mutex_unlock(&nccl_comm->lock);

  /* The query itself succeeds whatever it finds, unless the handle has been destroyed. */
  *state = in_progress ? RESULT_IN_PROGRESS : REPORT_RESULT(error);
  return is_destroyed ? *state : RESULT_SUCCESS;
}
