/* Suspending and resuming, and the figures of a rank's memory. The ranks go through the steps of arena_map.h together,
 * and a step that fails on one is undone on all. */
#include "runtime/comm/private.h"
#include "support/log.h"

static status await_own_calls(weft_comm *comm) {
  const backend *kind = comm->device->backend;
  if (kind->await_launches) TRY(kind->await_launches(comm->device));
  return comm_check(comm);
}

/* A rank waits for its device only when all have made their calls, since threads on one GPU wait for each other's. */
static status await_all_calls(weft_comm *comm) {
  TRY(comm_meet(comm, "suspend", OK));
  return comm_meet(comm, "suspend", await_own_calls(comm));
}

static void warn_if_nothing_is_freed(const weft_comm *comm) {
  if (comm->info.rank != 0 || comm->options.suspendable || comm->arenas.is_virtual ||
      !comm->device->backend->is_asynchronous)
    return;
  log_line(LOG_ERRORS,
           "suspending frees no GPU memory, since the communicator was not made suspendable, by that option "
           "or by NCCL_CUMEM_ENABLE=1");
}

static status suspend(weft_comm *comm) {
  REQUIRE(comm);
  TRY(comm_check(comm));
  if (comm->is_suspended) return FAIL(ERROR_UNAVAILABLE, "the communicator is suspended already");
  TRY(await_all_calls(comm));

  status saved = comm_meet(comm, "suspend", arena_map_save(&comm->arenas));
  if (saved != OK) {
    arena_map_forget_saved(&comm->arenas);
    return saved;
  }

  /* An arena is free only once all peers have let go of it. */
  arena_map_empty(&comm->arenas);
  comm->is_suspended = true;
  warn_if_nothing_is_freed(comm);
  return comm_meet(comm, "suspend", OK);
}

weft_status weft_comm_suspend(weft_comm *comm) { return to_public(suspend(comm)); }

static status refill(weft_comm *comm) {
  TRY(comm_meet(comm, "resume", arena_map_refill_own(&comm->arenas)));
  return comm_meet(comm, "resume", arena_map_refill_peers(&comm->arenas));
}

/* A meeting that has broken off may leave a rank of this process still at work on its arena, which must then stay. */
static status undo_refill(weft_comm *comm, status failure) {
  const saved_error cause = error_save();
  if (comm_meet(comm, "resume", OK) == OK) {
    arena_map_empty(&comm->arenas);
    comm_meet(comm, "resume", OK);
  }
  return FAIL(failure, "%s", cause.text);
}

static status resume(weft_comm *comm) {
  REQUIRE(comm);
  TRY(comm_check(comm));
  if (!comm->is_suspended) return FAIL(ERROR_UNAVAILABLE, "the communicator is not suspended");
  TRY(comm_meet(comm, "resume", OK));

  status refilled = refill(comm);
  if (refilled != OK) return undo_refill(comm, refilled);

  arena_map_forget_saved(&comm->arenas);
  comm->is_suspended = false;
  return OK;
}

weft_status weft_comm_resume(weft_comm *comm) { return to_public(resume(comm)); }

static status describe_memory(weft_comm *comm, weft_memory_info *info) {
  REQUIRE(comm);
  const size_t suspendable = arena_map_suspendable_bytes(&comm->arenas);
  const size_t total = arena_map_device_bytes(&comm->arenas) + device_heap_bytes(&comm->programs.heap) +
                       registry_table_bytes(&comm->registry);

  weft_memory_info facts = {
      .suspendable_bytes = suspendable, .kept_bytes = total - suspendable, .is_suspended = comm->is_suspended};
  return struct_write("weft_memory_info", info, &facts, sizeof facts);
}

weft_status weft_comm_describe_memory(weft_comm *comm, weft_memory_info *info) {
  return to_public(describe_memory(comm, info));
}
