/* Puts, signals and waits. Each is checked, and then queued in the thread's group. */
#include "kernels/types.h"
#include "runtime/base/names.h"
#include "runtime/nccl/layer.h"

static status check_zeros(int index, int context, unsigned flags) {
  if (!index && !context && !flags) return OK;
  return FAIL(ERROR_ARGUMENT, "the signal's index is %d, its context %d and its flags %u, but all must be 0", index,
              context, flags);
}

/* `token` is that of a put's window. */
static status queue_call(weft_one_sided_call call, const void *token, handle *nccl_comm, void *stream) {
  TRY(handle_enter(nccl_comm));
  status result = call.kind == WEFT_PUT ? registrations_find_window(nccl_comm, token, &call.window) : OK;
  handle_leave(nccl_comm);
  TRY(result);

  call.size = sizeof call;
  queued_call queued = {.nccl_comm = nccl_comm, .stream = stream, .is_one_sided = true, .one_sided = call};
  return group_add_call(&queued);
}

static status count_bytes(size_t count, int type, size_t *bytes) {
  if ((unsigned)type >= ELEMENT_TYPES) return FAIL(ERROR_ARGUMENT, "%d is no type", type);
  if (__builtin_mul_overflow(count, type_bytes(type), bytes))
    return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", count);
  return OK;
}

nccl_result ncclPutSignal(const void *input, size_t count, int type, int peer, void *window, size_t offset, int index,
                          int context, unsigned flags, handle *nccl_comm, void *stream) {
  weft_one_sided_call put = {.kind = WEFT_PUT, .peer = peer, .input = input, .offset = offset};
  status result = check_zeros(index, context, flags);
  if (result == OK) result = count_bytes(count, type, &put.bytes);
  if (result == OK) result = queue_call(put, window, nccl_comm, stream);
  return REPORT_RESULT(group_record_result(result));
}

nccl_result ncclSignal(int peer, int index, int context, unsigned flags, handle *nccl_comm, void *stream) {
  status result = check_zeros(index, context, flags);
  if (result == OK)
    result = queue_call((weft_one_sided_call){.kind = WEFT_SIGNAL, .peer = peer}, NULL, nccl_comm, stream);
  return REPORT_RESULT(group_record_result(result));
}

static status queue_waits(int count, const nccl_wait *waits, handle *nccl_comm, void *stream) {
  if (count < 1 || !waits) return FAIL(ERROR_ARGUMENT, "there is nothing to wait for");

  for (const nccl_wait *wait = waits; wait < waits + count; wait++) {
    if (wait->signals < 1) return FAIL(ERROR_ARGUMENT, "a wait cannot be for %d signals", wait->signals);
    TRY(check_zeros(wait->index, wait->context, 0));

    weft_one_sided_call call = {.kind = WEFT_WAIT, .peer = wait->peer, .signals = (size_t)wait->signals};
    TRY(queue_call(call, NULL, nccl_comm, stream));
  }
  return OK;
}

/* The waits are a group of their own, so that they share a launch, and so that none runs if one is refused. */
nccl_result ncclWaitSignal(int count, const nccl_wait *waits, handle *nccl_comm, void *stream) {
  group_begin();
  return REPORT_RESULT(group_finish(queue_waits(count, waits, nccl_comm, stream)));
}
