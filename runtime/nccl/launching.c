/* From the calls of a group to one launch for each communicator. */
#include "runtime/memory/unmapper.h"
#include "runtime/nccl/layer.h"

typedef struct {
  handle *handle;
  VECTOR(weft_call) calls;
  VECTOR(void *) streams;
  bool has_thread;
  pthread_t thread;
  status result;
  char *message;
} share;

static status check_own_transfers(const share *s) {
  int unpaired = 0;
  VECTOR_EACH (call, s->calls)
    if (is_p2p(call) && (uint32_t)call->peer == comm_rank(s->handle->comm))
      unpaired += call->collective == WEFT_SEND ? 1 : -1;
  return unpaired ? FAIL(ERROR_UNAVAILABLE, "a send from a rank to itself and its receive must be in one group") : OK;
}

static status launch_in_order(const share *s) {
  handle *h = s->handle;
  TRY(check_own_transfers(s));
  TRY(order_before(&h->order, comm_device(h->comm), s->streams.at, s->streams.count));
  TRY((status)weft_run_group(h->comm, s->calls.at, s->calls.count, s->streams.at[0]));
  return order_after(&h->order, comm_device(h->comm), s->streams.at, s->streams.count);
}

static status launch_share(const share *s) {
  TRY(handle_enter(s->handle, false));
  pthread_mutex_lock(&s->handle->launching);
  status result = launch_in_order(s);
  pthread_mutex_unlock(&s->handle->launching);
  handle_leave(s->handle);
  return result;
}

static void *launch_aside(void *argument) {
  share *s = argument;
  if ((s->result = launch_share(s)) != OK) snprintf(s->message, ERROR_MESSAGE_BYTES, "%s", error_message());
  return NULL;
}

/* On the CPU, and among ranks that share a launch, a call returns only when other ranks have come. */
static bool may_wait(handle *h) {
  if (handle_enter(h, false) != OK) return false;
  bool waits = !comm_device(h->comm)->backend->is_asynchronous || comm_shares_launch(h->comm);
  handle_leave(h);
  return waits;
}

static weft_call bound(const queued_call *queued) {
  weft_call call = queued->call;
  if (!call.scalar_is_on_device) call.scalar = &queued->scalar;
  return call;
}

static status add_to_share(arena *memory, share *s, const queued_call *queued) {
  bool known = false;
  VECTOR_EACH (stream, s->streams) known |= *stream == queued->stream;
  if (!known) TRY(VECTOR_PUSH(memory, s->streams, queued->stream));
  return VECTOR_PUSH(memory, s->calls, bound(queued));
}

static status launch_all(arena *memory, const queued_call *calls, size_t count) {
  VECTOR(share) shares = {0};
  for (const queued_call *queued = calls; queued < calls + count; queued++) {
    uint32_t index = 0;
    while (index < shares.count && shares.at[index].handle != queued->handle) index++;
    if (index == shares.count) {
      TRY(VECTOR_PUSH(memory, shares, (share){.handle = queued->handle}));
      TRY(ARENA_NEW(memory, shares.at[index].message, ERROR_MESSAGE_BYTES));
    }
    TRY(add_to_share(memory, &shares.at[index], queued));
  }
  VECTOR_EACH (s, shares) {
    s->has_thread = s + 1 < shares.at + shares.count && may_wait(s->handle) &&
                    pthread_create(&s->thread, NULL, launch_aside, s) == 0;
    if (!s->has_thread) launch_aside(s);
  }
  status result = OK;
  VECTOR_EACH (s, shares) {
    if (s->has_thread) pthread_join(s->thread, NULL);
    if (s->result != OK && result == OK) result = FAIL(s->result, "%s", s->message);
  }
  return result;
}

status launch_calls(queued_call *calls, size_t count) {
  if (count == 1) {
    weft_call call = bound(calls);
    return launch_share(&(share){calls->handle, {&call, 1, 1}, .streams = {&calls->stream, 1, 1}});
  }
  arena memory = {0};
  unmappers_pause();
  status result = launch_all(&memory, calls, count);
  unmappers_resume();
  arena_free(&memory);
  return result;
}
