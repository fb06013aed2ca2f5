/* The life of a handle, from any thread: asking after it, and the ways to end it. */
#include <string.h>

#include "runtime/nccl/layer.h"
#include "support/clock.h"

static const uint64_t MAGIC = 0x77656674636f6d6dU;
enum { ABORT_WAIT_NS = 500000000 };

static handle *_Atomic newest;

status start_detached(void *(*run)(void *), void *argument) {
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run, argument);
  return error ? FAIL(ERROR_SYSTEM, "cannot start a thread: %s", strerror(error)) : (pthread_detach(thread), OK);
}

status handle_create(handle_config config, handle **made) {
  handle *h = *made = malloc(sizeof *h);
  if (!h) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  *h = (handle){MAGIC, .config = config, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER,
                .launching = PTHREAD_MUTEX_INITIALIZER};
  h->older = atomic_exchange(&newest, h);
  return OK;
}

static void keep_failure(handle *h, status failure) {
  if (failure == OK || h->failure != OK || h->state >= DESTROYED) return;
  h->failure = failure;
  h->message = arena_print(&h->memory, "%s", error_message());
}

static status kept_failure(const handle *h) {
  return h->failure == OK ? OK : FAIL(h->failure, "%s", h->message ? h->message : "out of memory");
}

void handle_start(handle *h, weft_comm *comm, status result) {
  pthread_mutex_lock(&h->lock);
  bool wanted = h->state == STARTING;
  keep_failure(h, result);
  if (wanted) h->comm = comm, h->state = comm ? READY : FAILED;
  pthread_mutex_unlock(&h->lock);
  if (wanted) return;
  weft_comm_abort(comm);
  weft_comm_destroy(comm);
}

void handle_end_turn(handle *h, status result) {
  pthread_mutex_lock(&h->lock);
  keep_failure(h, result);
  h->turn++;
  pthread_mutex_unlock(&h->lock);
  handle_leave(h);
}

status handle_lock(handle *h) {
  if (!h || h->magic != MAGIC)
    return FAIL(ERROR_ARGUMENT, "the communicator is %s", h ? "not one of this library" : "NULL");
  pthread_mutex_lock(&h->lock);
  return OK;
}

static status check_state(const handle *h, bool may_be_revoked) {
  switch (h->state) {
  case STARTING: return FAIL(ERROR_UNAVAILABLE, "the communicator is still being set up; poll ncclCommGetAsyncError");
  case FAILED: return h->failure != OK ? kept_failure(h) : FAIL(ERROR_ARGUMENT, "the communicator was never set up");
  case REVOKED: return may_be_revoked ? OK : FAIL(ERROR_UNAVAILABLE, "the communicator has been revoked");
  case DESTROYED: return FAIL(ERROR_ARGUMENT, "the communicator has been destroyed");
  case ABORTED: return FAIL(ERROR_UNAVAILABLE, "the communicator has been aborted");
  default: return OK;
  }
}

status handle_enter(handle *h, bool may_be_revoked) {
  TRY(handle_lock(h));
  status result = check_state(h, may_be_revoked);
  h->users += result == OK;
  pthread_mutex_unlock(&h->lock);
  return result;
}

void handle_leave(handle *h) {
  pthread_mutex_lock(&h->lock);
  h->users--;
  pthread_cond_broadcast(&h->changed);
  pthread_mutex_unlock(&h->lock);
}

static status describe(handle *h, size_t field, int *value) {
  weft_comm_info info = {.size = sizeof info};
  REQUIRE(value);
  TRY(handle_enter(h, true));
  weft_comm_describe(h->comm, &info);
  handle_leave(h);
  if (info.device < 0) info.device = 0;
  memcpy(value, (char *)&info + field, sizeof *value);
  return OK;
}

nccl_result ncclCommCount(handle *h, int *ranks) { return ANSWER(describe(h, offsetof(weft_comm_info, ranks), ranks)); }
nccl_result ncclCommUserRank(handle *h, int *rank) { return ANSWER(describe(h, offsetof(weft_comm_info, rank), rank)); }
nccl_result ncclCommCuDevice(handle *h, int *index) {
  return ANSWER(describe(h, offsetof(weft_comm_info, device), index));
}

nccl_result ncclCommGetAsyncError(handle *h, nccl_result *state) {
  status asked = state ? handle_lock(h) : FAIL(ERROR_ARGUMENT, "the argument `state` is NULL");
  if (asked != OK) return ANSWER(asked);
  bool pending = h->state == STARTING || (h->turn != h->turns_given && h->state < DESTROYED),
       gone = h->state == DESTROYED;
  status found = pending ? OK : check_state(h, true);
  if (!pending && h->state == READY) found = h->failure != OK ? kept_failure(h) : comm_check(h->comm);
  pthread_mutex_unlock(&h->lock);
  *state = pending ? RESULT_IN_PROGRESS : ANSWER(found);
  return gone ? *state : RESULT_SUCCESS;
}

static status await_launches(handle *h) {
  pthread_mutex_lock(&h->launching);
  status result = order_wait(&h->order, comm_device(h->comm));
  pthread_mutex_unlock(&h->launching);
  return result;
}

status handle_interrupt(handle *h) {
  weft_comm_abort(h->comm);
  return await_launches(h);
}

static status finalize(handle *h) {
  TRY(handle_enter(h, false));
  status result = await_launches(h);
  handle_leave(h);
  return result;
}

nccl_result ncclCommFinalize(handle *h) { return ANSWER(h ? finalize(h) : OK); }

static status revoke_calls(handle *h, int flags) {
  if (flags) return FAIL(ERROR_ARGUMENT, "the flags are %d, and not 0", flags);
  TRY(handle_enter(h, true));
  pthread_mutex_lock(&h->lock);
  if (h->state == READY) h->state = REVOKED;
  pthread_mutex_unlock(&h->lock);
  status result = handle_interrupt(h);
  handle_leave(h);
  return result;
}

nccl_result ncclCommRevoke(handle *h, int flags) { return ANSWER(h ? revoke_calls(h, flags) : OK); }

/* `comm` stays in the handle while this waits, so that an abort can still end the wait. */
static void *tear_down(void *argument) {
  handle *h = argument;
  pthread_mutex_lock(&h->lock);
  while (h->users) pthread_cond_wait(&h->changed, &h->lock);
  weft_comm *comm = h->comm;
  pthread_mutex_unlock(&h->lock);
  if (comm) await_launches(h), order_close(&h->order, comm_device(comm));
  pthread_mutex_lock(&h->lock);
  h->comm = NULL;
  registrations_free(h);
  arena_free(&h->memory);
  h->sums.count = 0;
  pthread_mutex_unlock(&h->lock);
  weft_comm_destroy(comm);
  weft_comm_destroy(h->successor);
  pthread_mutex_lock(&h->lock);
  h->is_torn_down = true;
  pthread_cond_broadcast(&h->changed);
  pthread_mutex_unlock(&h->lock);
  return NULL;
}

/* A launch, or the freeing of memory, may be held up by another communicator that the caller has yet to abort. So an
 * abort waits only briefly for the tear-down. */
static status end(handle *h, handle_state how) {
  TRY(handle_lock(h));
  bool is_first = h->state < DESTROYED;
  if (is_first) h->state = how;
  if (how == ABORTED) weft_comm_abort(h->comm);
  pthread_mutex_unlock(&h->lock);
  if (is_first && (how == DESTROYED || start_detached(tear_down, h) != OK)) tear_down(h);
  pthread_mutex_lock(&h->lock);
  for (uint64_t deadline = clock_ns() + ABORT_WAIT_NS; !h->is_torn_down && clock_ns() < deadline;)
    wait_until(&h->changed, &h->lock, deadline);
  pthread_mutex_unlock(&h->lock);
  return OK;
}

nccl_result ncclCommDestroy(handle *h) { return ANSWER(h ? end(h, DESTROYED) : OK); }
nccl_result ncclCommAbort(handle *h) { return ANSWER(h ? end(h, ABORTED) : OK); }
