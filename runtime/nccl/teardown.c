/* The ways to end a communicator: finalize, revoke, destroy and abort. Each accepts NULL, as in NCCL. */
#include "runtime/comm/comm.h"
#include "runtime/nccl/layer.h"
#include "support/clock.h"

/* An abort waits this long for the teardown, and then leaves it to go on in the background. */
enum { TEARDOWN_WAIT_NS = 500000000 };

static status await_launches(handle *nccl_comm) {
  pthread_mutex_lock(&nccl_comm->launch_lock);
  status result = order_wait(&nccl_comm->order, comm_device(nccl_comm->comm));
  pthread_mutex_unlock(&nccl_comm->launch_lock);
  return result;
}

status handle_interrupt(handle *nccl_comm) {
  weft_comm_abort(nccl_comm->comm);
  return await_launches(nccl_comm);
}

static status finalize(handle *nccl_comm) {
  if (!nccl_comm) return OK;

  TRY(handle_enter(nccl_comm));
  status result = await_launches(nccl_comm);
  handle_leave(nccl_comm);
  return result;
}

nccl_result ncclCommFinalize(handle *nccl_comm) { return REPORT_RESULT(finalize(nccl_comm)); }

static status revoke_handle(handle *nccl_comm, int flags) {
  if (!nccl_comm) return OK;
  if (flags) return FAIL(ERROR_ARGUMENT, "the flags are %d, and not 0", flags);
  TRY(handle_enter_even_if_revoked(nccl_comm));

  /* Another thread may have ended it since it was entered. */
  pthread_mutex_lock(&nccl_comm->lock);
  if (nccl_comm->state == HANDLE_READY) nccl_comm->state = HANDLE_REVOKED;
  pthread_mutex_unlock(&nccl_comm->lock);

  status result = handle_interrupt(nccl_comm);
  handle_leave(nccl_comm);
  return result;
}

nccl_result ncclCommRevoke(handle *nccl_comm, int flags) { return REPORT_RESULT(revoke_handle(nccl_comm, flags)); }

/* Waits until no thread and no launch uses the communicator, and returns it, or NULL if there is none. It stays in the
 * handle meanwhile, so that an abort can still end these waits. */
static weft_comm *await_idle_comm(handle *nccl_comm) {
  pthread_mutex_lock(&nccl_comm->lock);
  while (nccl_comm->users) pthread_cond_wait(&nccl_comm->changed, &nccl_comm->lock);
  weft_comm *comm = nccl_comm->comm;
  pthread_mutex_unlock(&nccl_comm->lock);

  if (comm) await_launches(nccl_comm);
  return comm;
}

/* Frees all that a handle owns. It runs once, after the handle has ended, so no new user can enter. */
static void *tear_down(void *argument) {
  handle *nccl_comm = argument;

  weft_comm *comm = await_idle_comm(nccl_comm);
  if (comm) order_close(&nccl_comm->order, comm_device(comm));

  pthread_mutex_lock(&nccl_comm->lock);
  nccl_comm->comm = NULL;
  registrations_free(nccl_comm);
  arena_free(&nccl_comm->memory);
  nccl_comm->operators.count = 0;
  pthread_mutex_unlock(&nccl_comm->lock);

  comm_release_id(&nccl_comm->growth_id);
  weft_comm_destroy(comm);
  weft_comm_destroy(nccl_comm->successor);

  pthread_mutex_lock(&nccl_comm->lock);
  nccl_comm->is_torn_down = true;
  pthread_cond_broadcast(&nccl_comm->changed);
  pthread_mutex_unlock(&nccl_comm->lock);
  return NULL;
}

static void await_teardown_briefly(handle *nccl_comm) {
  pthread_mutex_lock(&nccl_comm->lock);
  uint64_t deadline = clock_ns() + TEARDOWN_WAIT_NS;
  while (!nccl_comm->is_torn_down && clock_ns() < deadline) wait_until(&nccl_comm->changed, &nccl_comm->lock, deadline);
  pthread_mutex_unlock(&nccl_comm->lock);
}

/* `final_state` is HANDLE_DESTROYED or HANDLE_ABORTED. Only the first call starts the teardown, but a later abort still
 * ends the waits of a destroy that is under way. */
static status end_handle(handle *nccl_comm, handle_state final_state) {
  if (!nccl_comm) return OK;
  bool aborts = final_state == HANDLE_ABORTED;

  TRY(handle_lock(nccl_comm));
  bool is_first = !handle_has_ended(nccl_comm);
  if (is_first) nccl_comm->state = final_state;
  if (aborts) {
    nccl_comm->was_aborted = true;
    weft_comm_abort(nccl_comm->comm);
  }
  pthread_mutex_unlock(&nccl_comm->lock);

  /* A launch, or the freeing of memory, may be held up by another communicator that the caller has yet to abort. So an
   * abort tears down in a thread of its own, if it can get one. */
  if (is_first) {
    bool is_in_background = aborts && start_detached(tear_down, nccl_comm) == OK;
    if (!is_in_background) tear_down(nccl_comm);
  }

  await_teardown_briefly(nccl_comm);
  return OK;
}

nccl_result ncclCommDestroy(handle *nccl_comm) { return REPORT_RESULT(end_handle(nccl_comm, HANDLE_DESTROYED)); }

nccl_result ncclCommAbort(handle *nccl_comm) { return REPORT_RESULT(end_handle(nccl_comm, HANDLE_ABORTED)); }
