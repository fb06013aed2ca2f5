/* Finds out whether CPU ranks in different processes can copy from and to each other's plain buffers. Linux allows that
 * only to a process that may trace the other, which a container or Yama can forbid. So every rank tries every other. */
#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#include "runtime/comm/bootstrap_rank.h"
#include "support/log.h"
#include "support/process.h"
#include "support/settings.h"

/* Its layout is part of the wire format. */
typedef struct {
  uint64_t token; /* random, since in another namespace the process's number may be that of a stranger */
  void *token_address;
} probe;

static bool can_read(const bootstrap_rank *self, uint32_t rank, const probe *offered) {
  const pid_t process = process_id_of(self->profiles[rank].process);
  uint64_t token = 0;
  struct iovec here = {.iov_base = &token, .iov_len = sizeof token};
  struct iovec there = {.iov_base = offered->token_address, .iov_len = sizeof token};
  bool has_read = process_vm_readv(process, &here, 1, &there, 1, 0) == sizeof token;
  if (has_read && token == offered->token) return true;

  log_line(LOG_TRANSPORT, "rank %u cannot read the memory of rank %u: %s; plain buffers will be staged",
           self->comm.info.rank, rank, has_read ? "another process has its number" : strerror(errno));
  return false;
}

static status start_copying(bootstrap_rank *self) {
  weft_comm *comm = &self->comm;
  pid_t *processes;
  TRY(ARENA_NEW(&self->memory, processes, comm->info.ranks));
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++)
    processes[rank] = process_id_of(self->profiles[rank].process);

  TRY(comm->device->backend->attach_processes(comm->device, processes));
  TRY(registry_offer_all_memory(&comm->registry, comm->info.rank));
  peer_table_grant(&self->peers, PAIR_COPIES_ANY_BUFFER);
  return OK;
}

status bootstrap_rank_try_cross_memory(bootstrap_rank *self) {
  weft_comm *comm = &self->comm;
  if (!comm->device->backend->attach_processes || peer_table_uses_network(&self->peers)) return OK;

  uint64_t is_allowed;
  TRY(setting_number(SETTING_CROSS_MEMORY, 0, 1, &is_allowed));

  probe own = {.token = comm_new_identity(), .token_address = &own.token}, *all;
  TRY(ARENA_NEW(&self->memory, all, comm->info.ranks));
  TRY(comm_allgather(comm, &own, all, sizeof own));

  /* Agreeing also keeps each token in place until all ranks have read it. */
  bool works = is_allowed;
  for (uint32_t rank = 0; works && rank < comm->info.ranks; rank++) works = can_read(self, rank, &all[rank]);
  TRY(comm_agree(comm, &works));
  return works ? start_copying(self) : OK;
}
