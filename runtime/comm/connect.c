/* Connects ranks that have joined by a unique id. Each makes its arena and maps those of its host. Then it starts a
 * proxy if there are other hosts, and a mapper for the registered buffers of its host's other processes.
 *
 * Ranks of a host map each other's arenas, so all must keep them in one kind of memory. They try GPU memory first, and
 * if any rank fails with it, all start over in pinned host memory. Each rank decides for itself whether its transport
 * reaches into the GPU's memory, so the two ends of a link may differ in that. */
#include <sched.h>

#include "runtime/comm/bootstrap_rank.h"
#include "runtime/device/cpu/backend.h"
#include "runtime/topology/path.h"
#include "support/log.h"
#include "support/settings.h"

static void drop_mapper(weft_comm *comm) {
  mapper_destroy(comm->registry.mapper);
  comm->registry.mapper = NULL;
}

static void drop_proxy(weft_comm *comm) {
  proxy_destroy(comm->proxy);
  comm->proxy = NULL;
}

static void start_over(weft_comm *comm) {
  drop_proxy(comm);
  drop_mapper(comm);
  arena_map_clear(&comm->arenas);
}

/* The caller closes its `dmabuf`. */
static weft_transport_memory describe_arena(const weft_comm *comm) {
  const arena_map *arenas = &comm->arenas;
  weft_transport_memory memory = {.size = sizeof memory,
                                  .arena = arenas->network,
                                  .arena_size = arenas->layout.total_bytes,
                                  .gpu = comm->device->pci_address,
                                  .dmabuf = -1};
  if (!arena_map_uses_gpu_direct(arenas)) return memory;

  memory.on_gpu = true;
  memory.needs_flush = comm->device->needs_flush;
  memory.dmabuf = comm->device->backend->export_dmabuf(comm->device, memory.arena, memory.arena_size);
  return memory;
}

/* One core is for the thread that makes the calls, and one for the proxy. */
enum { AMPLE_CORES = 2 };

/* The ranks of one GPU are taken to share their cores. It is 0 on the CPU, where the calls need them. */
static uint32_t cores_per_gpu_rank(const weft_comm *comm) {
  cpu_set_t cores;
  if (!comm->device->backend->is_asynchronous || sched_getaffinity(0, sizeof cores, &cores) != 0) return 0;
  return (uint32_t)CPU_COUNT(&cores) / comm->peers->peers[comm->info.rank].gpu_ranks;
}

static status open_proxy(bootstrap_rank *self, endpoint *address) {
  weft_comm *comm = &self->comm;
  proxy_options options = {.transport = self->network,
                           .memory = describe_arena(comm),
                           .fifo = comm->fifo,
                           .min_pause_ns = comm->device->min_sleep_ns,
                           .uses_sockets = comm->peers->uses_sockets,
                           .has_own_core = cores_per_gpu_rank(comm) >= AMPLE_CORES,
                           .has_twin = arena_map_network_shift(&comm->arenas) != 0,
                           .report = comm->health.report,
                           .rank = comm->info.rank,
                           .ranks = comm->info.ranks,
                           .secret = self->tree.secret,
                           .heartbeat = &self->heartbeat,
                           .trace = tracer_ring(comm->observer.tracer, TRACK_PROXY),
                           .watcher = profiler_send_watcher(comm->observer.profiler),
                           .timeout_ns = comm->info.timeout_ns};
  status result = proxy_create(&options, &comm->proxy, address);
  socket_close(&options.memory.dmabuf);
  return result;
}

static status check_gpu_direct(const weft_comm *comm, path_kind level) {
  if (level < PATH_PIX) return FAIL(ERROR_UNAVAILABLE, "%s turns it off", setting_name(SETTING_GPU_DIRECT));
  if (comm->arenas.is_virtual) return FAIL(ERROR_UNAVAILABLE, "it is suspendable, and a NIC would keep its memory");
  return OK;
}

/* Leaves the rank without a proxy unless it has got one that sends from GPU memory. */
static status try_gpu_direct(bootstrap_rank *self, endpoint *address) {
  path_kind level;
  TRY(path_gpu_direct_level(&level));

  weft_comm *comm = &self->comm;
  status result = check_gpu_direct(comm, level);
  if (result == OK) result = open_proxy(self, address);
  if (result == OK) return OK;

  log_line(LOG_TRANSPORT, "rank %u cannot use GPUDirect: %s", comm->info.rank, error_message());
  drop_proxy(comm);
  return OK;
}

static status open_for_network(bootstrap_rank *self, endpoint *address) {
  weft_comm *comm = &self->comm;
  if (*comm->device->pci_address)
    log_line(LOG_TRANSPORT, "rank %u is on GPU %s", comm->info.rank, comm->device->pci_address);

  comm->arenas.may_be_pinned = self->network != &tcp_transport;
  if (arena_map_is_on_gpu(&comm->arenas)) {
    if (transport_takes_gpu_memory(self->network)) TRY(try_gpu_direct(self, address));
    if (!comm->proxy) TRY(arena_map_stage_network(&comm->arenas));
  }
  if (!comm->proxy) TRY(open_proxy(self, address));

  log_line(LOG_TRANSPORT, "rank %u reaches other hosts by %s, from %s memory", comm->info.rank, self->network->name,
           arena_map_uses_gpu_direct(&comm->arenas) ? "GPU" : "host");
  return OK;
}

/* Ranks of this process see its buffers without mapping them. */
static bool needs_mapper_for(const bootstrap_rank *self, uint32_t rank) {
  const uint32_t own = self->comm.info.rank;
  return !peer_table_needs_proxy(self->comm.peers, own, rank) &&
         self->profiles[rank].process != self->profiles[own].process;
}

static status open_mapper_if_needed(bootstrap_rank *self, endpoint *address) {
  weft_comm *comm = &self->comm;
  comm->registry.report = comm->health.report;

  /* GPUs that cannot reach each other's arenas cannot reach registered buffers either. */
  comm->registry.peers_can_reach_memory = peer_table_maps_buffers(comm->peers) && !arena_map_is_staged(&comm->arenas);
  for (uint32_t rank = 0; rank < comm->info.ranks; rank++)
    if (needs_mapper_for(self, rank))
      return mapper_create(comm->device, bootstrap_rank_hello(self), self->heartbeat.failure_event,
                           &comm->registry.mapper, address);
  return OK;
}

static status start_proxy(bootstrap_rank *self, const rank_address *all) {
  endpoint listeners[MAX_RANKS];
  for (uint32_t rank = 0; rank < self->comm.info.ranks; rank++) listeners[rank] = all[rank].proxy;
  return proxy_start(self->comm.proxy, listeners);
}

static status start_mapper(bootstrap_rank *self, const rank_address *all) {
  endpoint listeners[MAX_RANKS] = {0};
  for (uint32_t rank = 0; rank < self->comm.info.ranks; rank++)
    if (needs_mapper_for(self, rank)) listeners[rank] = all[rank].mapper;
  return mapper_start(self->comm.registry.mapper, listeners);
}

/* An arena on a GPU that cannot be mapped is no error. It clears `reached`, and all ranks start over in host memory. */
static status map_arena(bootstrap_rank *self, uint32_t rank, const shared_memory *description, bool *reached) {
  weft_comm *comm = &self->comm;
  status result = arena_map_attach(&comm->arenas, rank, description);
  if (result == OK) return OK;

  phrase reason = phrase_of("cannot map the memory of rank %u: %s", rank, error_message());
  if (arena_map_is_on_gpu(&comm->arenas)) {
    log_line(LOG_TRANSPORT, "rank %u %s; all data will go through host memory", comm->info.rank, reason.text);
    *reached = false;
    return OK;
  }

  /* The memory may have gone with a rank that has died, which is the better message. */
  if (bootstrap_rank_await_failure(self)) return health_check(&comm->health);
  return FAIL(result, "%s", reason.text);
}

static status map_arenas(bootstrap_rank *self, const rank_address *all, bool *reached) {
  weft_comm *comm = &self->comm;
  *reached = true;
  for (uint32_t rank = 0; *reached && rank < comm->info.ranks; rank++) {
    if (peer_table_needs_proxy(comm->peers, comm->info.rank, rank))
      arena_map_set(&comm->arenas, rank, comm->arenas.own);
    else if (rank != comm->info.rank && !bootstrap_rank_needs_mailbox_for(self, rank))
      TRY(map_arena(self, rank, &all[rank].arena, reached));
  }
  return arena_map_publish(&comm->arenas);
}

static status open_mailbox_if_needed(const bootstrap_rank *self, int *mailbox, mailbox_address *address) {
  for (uint32_t rank = 0; rank < self->comm.info.ranks; rank++)
    if (bootstrap_rank_needs_mailbox_for(self, rank)) return mailbox_open(mailbox, address);
  return OK;
}

/* The caller closes the mailbox. */
static status exchange_addresses(bootstrap_rank *self, rank_address *own, rank_address *all, int *mailbox) {
  own->arena = self->comm.arenas.description;
  TRY(open_mailbox_if_needed(self, mailbox, &own->mailbox));
  TRY(comm_allgather(&self->comm, own, all, sizeof *own));
  return bootstrap_rank_map_other_containers(self, *mailbox, all);
}

/* `reached` says whether all ranks have mapped all arenas of their hosts. */
static status try_to_connect(bootstrap_rank *self, bool in_host_memory, bool *reached) {
  weft_comm *comm = &self->comm;
  rank_address own = {0}, *all;
  TRY(ARENA_NEW(&self->memory, all, comm->info.ranks));
  TRY(arena_map_allocate_shared(&comm->arenas, in_host_memory ? &cpu_backend : comm->device->backend));
  if (self->network) TRY(open_for_network(self, &own.proxy));
  TRY(open_mapper_if_needed(self, &own.mapper));

  int mailbox = -1;
  status exchanged = exchange_addresses(self, &own, all, &mailbox);
  socket_close(&mailbox);
  TRY(exchanged);

  if (comm->proxy) TRY(start_proxy(self, all));
  if (comm->registry.mapper) TRY(start_mapper(self, all));
  TRY(map_arenas(self, all, reached));
  return comm_agree(comm, reached);
}

status bootstrap_rank_connect(bootstrap_rank *self) {
  bool is_cpu = !self->comm.device->backend->is_asynchronous;
  bool reached;
  TRY(try_to_connect(self, is_cpu || self->avoids_gpu_memory, &reached));
  if (!reached) {
    start_over(&self->comm);
    TRY(try_to_connect(self, true, &reached));
  }

  arena_map_stop_sharing(&self->comm.arenas);
  bootstrap_rank_warn_of_shared_memory(self);
  return OK;
}
