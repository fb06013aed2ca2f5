/* Suspending, resuming and the figures of a communicator's memory. */
#include "runtime/base/api.h"
#include "runtime/nccl/layer.h"

static status suspend(handle *nccl_comm, void *unused) {
  (void)unused;
  return (status)weft_comm_suspend(nccl_comm->comm);
}

static status resume(handle *nccl_comm, void *unused) {
  (void)unused;
  return (status)weft_comm_resume(nccl_comm->comm);
}

/* As in NCCL, there is nothing but memory to suspend. */
static status submit_suspension(handle *nccl_comm, int flags) {
  if (flags & SUSPENDS_MEMORY) return setup_submit_change(nccl_comm, suspend, NULL);

  TRY(handle_enter(nccl_comm));
  handle_leave(nccl_comm);
  return OK;
}

nccl_result ncclCommSuspend(handle *nccl_comm, int flags) {
  return REPORT_RESULT(group_record_result(submit_suspension(nccl_comm, flags)));
}

nccl_result ncclCommResume(handle *nccl_comm) {
  return REPORT_RESULT(group_record_result(setup_submit_change(nccl_comm, resume, NULL)));
}

static status describe_memory(handle *nccl_comm, weft_memory_info *info) {
  TRY(handle_enter_even_if_revoked(nccl_comm));
  pthread_mutex_lock(&nccl_comm->launch_lock);
  status result = (status)weft_comm_describe_memory(nccl_comm->comm, info);
  pthread_mutex_unlock(&nccl_comm->launch_lock);
  handle_leave(nccl_comm);
  return result;
}

static status read_statistic(handle *nccl_comm, int statistic, uint64_t *value) {
  REQUIRE(value);
  weft_memory_info info = {.size = sizeof info};
  TRY(describe_memory(nccl_comm, &info));

  switch (statistic) {
  case STATISTIC_SUSPENDABLE: *value = info.suspendable_bytes; break;
  case STATISTIC_IS_SUSPENDED: *value = info.is_suspended; break;
  case STATISTIC_KEPT: *value = info.kept_bytes; break;
  case STATISTIC_TOTAL: *value = info.suspendable_bytes + info.kept_bytes; break;
  default: return FAIL(ERROR_ARGUMENT, "%d is no statistic", statistic);
  }
  return OK;
}

nccl_result ncclCommMemStats(handle *nccl_comm, int statistic, uint64_t *value) {
  return REPORT_RESULT(read_statistic(nccl_comm, statistic, value));
}
