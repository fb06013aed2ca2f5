/* Sorts the calls of a group by communicator, and makes one launch for each. */
#include <math.h>
#include <stdio.h>

#include "runtime/base/api.h"
#include "runtime/comm/comm.h"
#include "runtime/memory/unmapper.h"
#include "runtime/nccl/layer.h"
#include "support/thread.h"

/* The part of a group that belongs to one communicator. */
typedef struct {
  handle *nccl_comm;
  VECTOR(weft_call) calls;
  VECTOR(weft_one_sided_call) one_sided;
  VECTOR(void *) streams; /* each stream once, in the order in which the calls name them */
  void *launch_event;
  bool has_thread;
  pthread_t thread;
  status result;
  char *message; /* of a failure; it has room for ERROR_MESSAGE_BYTES */
} comm_launch;

typedef VECTOR(comm_launch) comm_launches;

/* A send from a rank to itself would wait for a receive that is queued behind it. */
static status check_sends_to_self(const comm_launch *part) {
  uint32_t own_rank = comm_rank(part->nccl_comm->comm);
  uint32_t sends = 0, receives = 0;
  VECTOR_EACH (call, part->calls) {
    if (!is_p2p(call) || (uint32_t)call->peer != own_rank) continue;
    if (call->collective == WEFT_SEND)
      sends++;
    else
      receives++;
  }

  if (sends == receives) return OK;
  return FAIL(ERROR_UNAVAILABLE, "a send from a rank to itself and its receive must be in one group");
}

/* As in NCCL, the first one-sided call of a communicator without a window is one that all ranks must make. The window
 * ends with the communicator. */
static status ensure_window(const comm_launch *part) {
  weft_comm *comm = part->nccl_comm->comm;
  if (!part->one_sided.count || comm_has_made_window(comm)) return OK;

  device *gpu = comm_device(comm);
  if (gpu->backend->is_capturing(gpu, part->streams.at[0]))
    return FAIL(ERROR_UNAVAILABLE, "a signal can be captured only once the communicator has had a window or a signal");
  weft_window *empty;
  return (status)weft_window_create(comm, NULL, 0, &empty);
}

/* A peer may need a put before it makes a call of the group, or make one before it gives a signal. So the one-sided
 * calls up to the first wait come before the others, and the rest after them. */
static status run_calls(const comm_launch *part) {
  weft_comm *comm = part->nccl_comm->comm;
  void *stream = part->streams.at[0];
  const weft_one_sided_call *one_sided = part->one_sided.at;
  const size_t count = part->one_sided.count;
  if (!count) return (status)weft_run_group(comm, part->calls.at, part->calls.count, stream);
  if (!part->calls.count) return (status)weft_run_one_sided(comm, one_sided, count, stream);

  size_t early = 0;
  while (early < count && one_sided[early].kind != WEFT_WAIT) early++;
  TRY((status)weft_run_one_sided(comm, one_sided, early, stream));
  TRY((status)weft_run_group(comm, part->calls.at, part->calls.count, stream));
  return (status)weft_run_one_sided(comm, one_sided + early, count - early, stream);
}

/* The caller holds the handle's `launch_lock`. */
static status launch_in_order(const comm_launch *part) {
  handle *nccl_comm = part->nccl_comm;
  device *gpu = comm_device(nccl_comm->comm);
  TRY(check_sends_to_self(part));
  TRY(ensure_window(part));

  TRY(order_before(&nccl_comm->order, gpu, part->streams.at, part->streams.count));

  /* The event is to say that the kernel has begun. Like NCCL before CUDA 12.3, weft records it just ahead of that. */
  if (part->launch_event && gpu->backend->is_asynchronous)
    TRY(gpu->backend->event_record(gpu, part->launch_event, part->streams.at[0]));
  TRY(run_calls(part));
  return order_after(&nccl_comm->order, gpu, part->streams.at, part->streams.count);
}

static status launch_part(const comm_launch *part) {
  handle *nccl_comm = part->nccl_comm;

  TRY(handle_enter(nccl_comm));
  pthread_mutex_lock(&nccl_comm->launch_lock);
  status result = launch_in_order(part);
  pthread_mutex_unlock(&nccl_comm->launch_lock);
  handle_leave(nccl_comm);
  return result;
}

/* The message belongs to the thread that failed, so it is copied for the thread that ends the group. */
static void *launch_and_keep_result(void *argument) {
  comm_launch *part = argument;
  part->result = launch_part(part);
  if (part->result != OK) snprintf(part->message, ERROR_MESSAGE_BYTES, "%s", error_message());
  return NULL;
}

/* On the CPU, and among ranks that share a launch, a call returns only when other ranks have made theirs. So does one
 * that has to make a window. */
static bool launch_may_block(const comm_launch *part) {
  handle *nccl_comm = part->nccl_comm;
  if (handle_enter(nccl_comm) != OK) return false;
  bool may_block = !comm_device(nccl_comm->comm)->backend->is_asynchronous || comm_shares_launch(nccl_comm->comm);
  if (part->one_sided.count && !comm_has_made_window(nccl_comm->comm)) may_block = true;
  handle_leave(nccl_comm);
  return may_block;
}

/* The call as weft_run_group takes it. It may point into `queued`, which must not move until the launch is made. */
static weft_call final_call(const queued_call *queued) {
  weft_call call = queued->call;
  if (!call.scalar_is_on_device) call.scalar = &queued->host_scalar;
  return call;
}

static status find_or_add_part(arena *memory, comm_launches *parts, handle *nccl_comm, comm_launch **found) {
  uint32_t index = 0;
  while (index < parts->count && parts->at[index].nccl_comm != nccl_comm) index++;

  if (index == parts->count) {
    TRY(VECTOR_PUSH(memory, *parts, (comm_launch){.nccl_comm = nccl_comm}));
    TRY(ARENA_NEW(memory, parts->at[index].message, ERROR_MESSAGE_BYTES));
  }
  *found = &parts->at[index];
  return OK;
}

static bool has_stream(const comm_launch *part, const void *wanted) {
  VECTOR_EACH (stream, part->streams)
    if (*stream == wanted) return true;
  return false;
}

static status sort_by_communicator(arena *memory, const queued_call *calls, size_t count, comm_launches *parts) {
  for (size_t i = 0; i < count; i++) {
    comm_launch *part;
    TRY(find_or_add_part(memory, parts, calls[i].nccl_comm, &part));
    if (!has_stream(part, calls[i].stream)) TRY(VECTOR_PUSH(memory, part->streams, calls[i].stream));
    if (calls[i].is_one_sided)
      TRY(VECTOR_PUSH(memory, part->one_sided, calls[i].one_sided));
    else
      TRY(VECTOR_PUSH(memory, part->calls, final_call(&calls[i])));

    if (!calls[i].launch_event) continue;
    if (part->launch_event) return FAIL(ERROR_UNAVAILABLE, "a group can have one launch event for each communicator");
    part->launch_event = calls[i].launch_event;
  }
  return OK;
}

/* Makes all launches, even if one fails, and returns the first failure. */
static status launch_parts(const comm_launches *parts) {
  /* A launch that blocks may be waiting for a rank whose launch is later in this group, so it gets a thread. */
  for (uint32_t i = 0; i < parts->count; i++) {
    comm_launch *part = &parts->at[i];
    bool is_last = i + 1 == parts->count;
    if (!is_last && launch_may_block(part))
      thread_start(&part->thread, &part->has_thread, launch_and_keep_result, part);
    if (!part->has_thread) launch_and_keep_result(part);
  }

  status result = OK;
  VECTOR_EACH (part, *parts) {
    if (part->has_thread) pthread_join(part->thread, NULL);
    if (part->result != OK && result == OK) result = FAIL(part->result, "%s", part->message);
  }
  return result;
}

/* The usual case, which allocates nothing. */
static status launch_single_call(queued_call *queued) {
  weft_call call = final_call(queued);
  comm_launch part = {.nccl_comm = queued->nccl_comm,
                      .launch_event = queued->launch_event,
                      .calls = {.at = &call, .count = 1, .capacity = 1},
                      .streams = {.at = &queued->stream, .count = 1, .capacity = 1}};
  return launch_part(&part);
}

static status launch_single_one_sided(queued_call *queued) {
  comm_launch part = {.nccl_comm = queued->nccl_comm,
                      .one_sided = {.at = &queued->one_sided, .count = 1, .capacity = 1},
                      .streams = {.at = &queued->stream, .count = 1, .capacity = 1}};
  return launch_part(&part);
}

status launch_calls(queued_call *calls, size_t count) {
  if (count == 1) return calls->is_one_sided ? launch_single_one_sided(calls) : launch_single_call(calls);

  /* An unmapping would wait for the first launch and hold up the later ones, which the first may need. */
  unmappers_pause();
  arena memory = {0};
  comm_launches parts = {0};
  status result = sort_by_communicator(&memory, calls, count, &parts);
  if (result == OK) result = launch_parts(&parts);
  unmappers_resume();

  arena_free(&memory);
  return result;
}

static status estimate_part(const comm_launch *part, double *microseconds) {
  handle *nccl_comm = part->nccl_comm;

  TRY(handle_enter(nccl_comm));
  pthread_mutex_lock(&nccl_comm->launch_lock);
  status result = (status)weft_estimate(nccl_comm->comm, part->calls.at, part->calls.count, microseconds);
  pthread_mutex_unlock(&nccl_comm->launch_lock);
  handle_leave(nccl_comm);
  return result;
}

status estimate_calls(const queued_call *calls, size_t count, double *microseconds) {
  arena memory = {0};
  comm_launches parts = {0};
  status result = sort_by_communicator(&memory, calls, count, &parts);

  *microseconds = 0;
  for (uint32_t i = 0; result == OK && i < parts.count; i++) {
    double own = 0;
    result = estimate_part(&parts.at[i], &own);
    *microseconds = fmax(*microseconds, own);
  }
  arena_free(&memory);
  return result;
}
