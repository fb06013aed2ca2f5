/* The functions of weft.h and comm.h on a communicator as a whole. Each passes the work on to one of its parts. */
#include <string.h>

#include "runtime/comm/private.h"
#include "runtime/health/dump.h"

static status no_comm(void) { return FAIL(ERROR_ARGUMENT, "the argument `comm` is NULL"); }

void weft_comm_destroy(weft_comm *comm) {
  if (comm) comm->ops->destroy(comm);
}

void weft_comm_abort(weft_comm *comm) {
  if (!comm) return;

  comm->ops->health.raise(comm, FAILURE_ABORTED, comm->info.rank);
  proxy_await_giving_up(comm->registry.proxy);
}

weft_status weft_comm_describe(const weft_comm *comm, weft_comm_info *info) {
  if (!comm) return to_public(no_comm());
  weft_comm_info facts = {.rank = (int)comm->info.rank,
                          .ranks = (int)comm->info.ranks,
                          .backend = comm->device->backend->id,
                          .device = comm->device->index,
                          .blocks = (int)comm->blocks,
                          .device_name = comm->device->name,
                          .identity = comm->info.identity,
                          .hosts = comm->selector->context.model.hosts.count};
  return to_public(struct_write("weft_comm_info", info, &facts, sizeof facts));
}

weft_status weft_comm_check(weft_comm *comm) { return to_public(comm ? comm_check(comm) : no_comm()); }

weft_status weft_comm_dump(weft_comm *comm, const char *folder) {
  return to_public(comm ? dump_on_request(&comm->health, folder) : no_comm());
}

weft_status weft_comm_set_hooks(weft_comm *comm, const weft_hooks *callbacks) {
  return to_public(comm ? observer_set_hooks(&comm->observer, callbacks) : no_comm());
}

uint32_t comm_rank(const weft_comm *comm) { return comm->info.rank; }
uint32_t comm_ranks(const weft_comm *comm) { return comm->info.ranks; }
device *comm_device(const weft_comm *comm) { return comm->device; }
const peer_table *comm_peers(const weft_comm *comm) { return comm->peers; }
registry *comm_registry(weft_comm *comm) { return &comm->registry; }
selector *comm_selector(const weft_comm *comm) { return comm->selector; }
bool comm_shares_launch(const weft_comm *comm) { return comm->shared_launch != NULL; }

status comm_allgather(weft_comm *comm, const void *own, void *all, size_t size) {
  return comm->ops->allgather(comm, own, all, size, comm->cancel_setup);
}

/* A caller that learns of an error may free its buffers. */
status comm_check(weft_comm *comm) {
  status result = health_check(&comm->health);
  if (result != OK) proxy_await_giving_up(comm->registry.proxy);
  return result;
}

status comm_break(weft_comm *comm, status failure) { return health_fail(&comm->health, failure); }
status comm_flush_trace(weft_comm *comm) { return tracer_flush(comm->observer.tracer); }

status comm_agree(weft_comm *comm, bool *holds) {
  bool all[MAX_RANKS];
  TRY(comm_allgather(comm, holds, all, sizeof *holds));
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) *holds &= all[rank];
  return OK;
}

status comm_meet(weft_comm *comm, const char *deed, status own_result) {
  const saved_error cause = error_save();
  struct {
    uint32_t deed, result;
  } own = {.deed = (uint32_t)hash_bytes(deed, strlen(deed)), .result = own_result}, all[MAX_RANKS];
  TRY(comm_allgather(comm, &own, all, sizeof own));
  if (own_result != OK) return FAIL(own_result, "%s", cause.text);

  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) {
    if (all[rank].deed != own.deed) return FAIL(ERROR_MISMATCH, "rank %u is not about to %s", rank, deed);
    if (all[rank].result != OK)
      return FAIL((status)min_u32(all[rank].result, ERROR_PEER), "rank %u could not %s", rank, deed);
  }
  return OK;
}

status comm_compare_fingerprints(weft_comm *comm, uint64_t own, differing_rank *found) {
  uint64_t all[MAX_RANKS];
  TRY(comm_allgather(comm, &own, all, sizeof own));

  *found = (differing_rank){.rank = NONE};
  for (uint32_t rank = 0; rank < comm->info.ranks && found->rank == NONE; rank++)
    if (all[rank] != own) *found = (differing_rank){.rank = rank, .fingerprint = all[rank]};
  return OK;
}
