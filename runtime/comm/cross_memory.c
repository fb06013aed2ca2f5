/* Finds out whether CPU ranks in different processes can copy from and to each other's plain buffers, and whether that
 * pays. Linux allows it only to a process that may trace the other, which a container or Yama can forbid. So every rank
 * tries every other. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "runtime/comm/bootstrap_rank.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/process.h"
#include "support/settings.h"

enum { FORBIDDEN, WANTED, IF_FASTER, CHOICES };
static const char *const choice_names[CHOICES] = {[FORBIDDEN] = "0", [WANTED] = "1", [IF_FASTER] = "auto"};

/* Its layout is part of the wire format. */
typedef struct {
  uint64_t token; /* random, since in another namespace the process's number may be that of a stranger */
  void *token_address;
  uint64_t choice;
} probe;

static bool read_from(const bootstrap_rank *self, uint32_t rank, void *to, void *from, size_t bytes) {
  struct iovec here = {.iov_base = to, .iov_len = bytes};
  struct iovec there = {.iov_base = from, .iov_len = bytes};
  return process_vm_readv(process_id_of(self->profiles[rank].process), &here, 1, &there, 1, 0) == (ssize_t)bytes;
}

static bool can_read(const bootstrap_rank *self, uint32_t rank, const probe *offered) {
  uint64_t token = 0;
  bool has_read = read_from(self, rank, &token, offered->token_address, sizeof token);
  if (has_read && token == offered->token) return true;

  log_line(LOG_TRANSPORT, "rank %u cannot read the memory of rank %u: %s; plain buffers will be staged",
           self->comm.info.rank, rank, has_read ? "another process has its number" : strerror(errno));
  return false;
}

/* ---- Timing. One copy by the kernel can take longer than two through an arena, since it first pins every page. That
 * depends on the processor and on the size of the host's pages, so each rank passes a sample to the next in both ways.
 */

enum {
  SAMPLE_BYTES = 256 << 10,
  HUGE_PAGE_BYTES = 2 << 20, /* the samples lie in one, if the host gives such pages unasked */
  ROUNDS = 3,                /* of which the first also maps the pages */
};

typedef struct {
  uint64_t staged_ns, direct_ns;
} copy_times;

static char *scratch_of(const weft_comm *comm, uint32_t rank) {
  return halves_of(comm->arenas.all[rank]) + comm->arenas.layout.packet_bytes;
}

static uint64_t time_copy(char *to, const char *from) {
  const uint64_t start = clock_ns();
  memcpy(to, from, SAMPLE_BYTES);
  return clock_ns() - start;
}

/* The input has just been written, as a call's has. Each all-gather orders the copies before it with those after it. */
static status time_round(bootstrap_rank *self, char *input, char *output, copy_times *least) {
  weft_comm *comm = &self->comm;
  const uint32_t rank = comm->info.rank, ranks = comm->info.ranks, previous = (rank + ranks - 1) % ranks;
  memset(input, 1, SAMPLE_BYTES);
  const uint64_t send_ns = time_copy(scratch_of(comm, (rank + 1) % ranks), input);

  char *inputs[MAX_RANKS];
  TRY(comm_allgather(comm, (const void *)&input, (void *)inputs, sizeof input));
  least->staged_ns = min_u64(least->staged_ns, send_ns + time_copy(output, scratch_of(comm, rank)));

  const uint64_t start = clock_ns();
  bool has_read = read_from(self, previous, output, inputs[previous], SAMPLE_BYTES);
  if (has_read) least->direct_ns = min_u64(least->direct_ns, clock_ns() - start);
  return comm_agree(comm, &has_read);
}

/* `is_faster` is alike on all ranks. */
static status compare_with_staging(bootstrap_rank *self, bool *is_faster) {
  weft_comm *comm = &self->comm;
  char *samples = aligned_alloc(HUGE_PAGE_BYTES, HUGE_PAGE_BYTES);
  if (!samples) return FAIL(ERROR_MEMORY, "out of memory for a communicator");

  copy_times least = {.staged_ns = UINT64_MAX, .direct_ns = UINT64_MAX};
  status result = OK;
  for (int round = 0; round < ROUNDS && result == OK; round++)
    result = time_round(self, samples, samples + SAMPLE_BYTES, &least);
  free(samples);
  TRY(result);

  *is_faster = least.direct_ns < least.staged_ns;
  if (!*is_faster)
    log_line(LOG_TRANSPORT,
             "rank %u gets %d bytes in %" PRIu64 " ns through its arena, and in %" PRIu64
             " ns from another process; plain buffers will be staged",
             comm->info.rank, SAMPLE_BYTES, least.staged_ns, least.direct_ns);
  return comm_agree(comm, is_faster);
}

/* An arena that has no room for the sample stages slowly in any case. */
static bool needs_timing(const weft_comm *comm, const probe *all) {
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++)
    if (all[rank].choice == WANTED) return false;
  return comm->info.ranks > 1 && arena_scratch_room(&comm->arenas.layout) >= SAMPLE_BYTES;
}

/* ---- Deciding. */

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

  uint32_t choice;
  TRY(parse_choice(setting_name(SETTING_CROSS_MEMORY), setting_value(SETTING_CROSS_MEMORY), choice_names, CHOICES,
                   &choice));

  probe own = {.token = comm_new_identity(), .token_address = &own.token, .choice = choice}, *all;
  TRY(ARENA_NEW(&self->memory, all, comm->info.ranks));
  TRY(comm_allgather(comm, &own, all, sizeof own));

  /* Agreeing also keeps each token in place until all ranks have read it. */
  bool works = choice != FORBIDDEN;
  for (uint32_t rank = 0; works && rank < comm->info.ranks; rank++) works = can_read(self, rank, &all[rank]);
  TRY(comm_agree(comm, &works));
  if (works && needs_timing(comm, all)) TRY(compare_with_staging(self, &works));
  return works ? start_copying(self) : OK;
}
