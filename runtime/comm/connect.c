/* A member's arena, and the ways by which others reach it and its buffers. */
#include <unistd.h>

#include "runtime/comm/bootstrap_rank.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/settings.h"

typedef struct {
  shared_memory arena;
  endpoint listener; /* of the proxy, or else of the mapper */
} contact;

static status gather(member *m, const void *own, void *all, size_t size) {
  return m->comm.membership->allgather(&m->comm, own, all, size);
}

static bool is_staged_on_host(const member *m) { return m->arena_kind != m->comm.device->backend; }

static status pin_arena(const member *m, char *memory) {
  device *d = m->comm.device;
  return is_staged_on_host(m) ? d->backend->pin(d, memory, comm_arena_bytes(&m->comm)) : OK;
}

static status make_arena(member *m, const backend *kind) {
  weft_comm *comm = &m->comm;
  m->arena_kind = kind;
  TRY(kind->allocate_shared(comm->device, comm_arena_bytes(comm), (void **)&comm->launch.arena, &m->own_arena));
  m->arenas[m->tree.rank] = comm->launch.arena;
  TRY(pin_arena(m, comm->launch.arena));
  return comm_prepare_arena(comm);
}

void member_disconnect(member *m) {
  weft_comm *comm = &m->comm;
  if (!comm->launch.arena) return;
  m->arena_kind->stop_sharing(&m->own_arena);
  for (uint32_t rank = 0; rank < comm->launch.ranks; rank++) {
    char *mapped = m->arenas[rank];
    m->arenas[rank] = NULL;
    if (!mapped || (rank != m->tree.rank && mapped == comm->launch.arena)) continue;
    if (is_staged_on_host(m)) comm->device->backend->unpin(comm->device, mapped);
    m->arena_kind->unmap_shared(comm->device, mapped, comm_arena_bytes(comm));
  }
  comm->launch.arena = NULL;
}

static status open_proxy(member *m, const backend *kind, endpoint *own) {
  weft_comm *comm = &m->comm;
  device *d = comm->device;
  TRY(make_arena(m, kind));
  bool on_gpu = kind->is_asynchronous;
  weft_transport_memory memory = {
      sizeof memory, comm->launch.arena, comm_arena_bytes(comm), d->pci_address, on_gpu, -1, on_gpu && d->needs_flush};
  if (on_gpu) memory.dmabuf = kind->export_dmabuf(d, memory.arena, memory.arena_size);
  proxy_options options = {m->network,
                           memory,
                           comm->launch.fifo,
                           comm->launch.report,
                           m->tree.rank,
                           m->tree.ranks,
                           m->secret,
                           &m->heartbeat,
                           tracer_ring(comm->observer.tracer, TRACK_PROXY),
                           comm->launch.timeout_ns};
  status result = proxy_create(&options, &comm->proxy, own);
  socket_close(&memory.dmabuf);
  return result;
}

static void start_over(member *m) {
  proxy_destroy(m->comm.proxy);
  mapper_destroy(m->comm.registry.mapper);
  m->comm.proxy = NULL;
  m->comm.registry.mapper = NULL;
  member_disconnect(m);
}

/* Leaves it true only if it is so on all ranks. */
static status agree(member *m, bool *holds) {
  bool all[MAX_RANKS];
  TRY(gather(m, holds, all, sizeof *holds));
  for (uint32_t rank = 0; rank < m->tree.ranks; rank++) *holds &= all[rank];
  return OK;
}

/* Ranks of a host map each other's arenas, so all keep them in one kind of memory. */
static status try_gpu_direct(member *m, endpoint *own) {
  static const char *const choices[] = {"0", "1", "auto"};
  uint32_t wanted;
  bool opened = false;
  TRY(parse_choice(settings[SETTING_GPU_DIRECT].name, setting_value(SETTING_GPU_DIRECT), choices, COUNT_OF(choices),
                   &wanted));
  if (wanted && !(opened = open_proxy(m, m->comm.device->backend, own) == OK))
    log_line(LOG_TRANSPORT, "rank %u cannot use GPUDirect: %s", m->tree.rank, error_message());
  TRY(agree(m, &opened));
  if (!opened) start_over(m);
  return OK;
}

static status open_network(member *m, bool on_host, endpoint *own) {
  if (!on_host && transport_takes_gpu_memory(m->network)) TRY(try_gpu_direct(m, own));
  if (!m->comm.proxy) TRY(open_proxy(m, &cpu_backend, own));
  log_line(LOG_TRANSPORT, "rank %u reaches other hosts by %s, from %s memory", m->tree.rank, m->network->name,
           m->arena_kind->is_asynchronous ? "GPU" : "host");
  return OK;
}

/* GPUs that cannot reach each other's arenas cannot reach registered buffers either. */
static status open_host(member *m, bool on_host, endpoint *own) {
  hello_message hello = {.secret = m->secret,
                         .timeout_ns = comm_timeout_ns(&m->comm),
                         .version = PROTOCOL_VERSION,
                         .rank = m->tree.rank,
                         .ranks = m->tree.ranks};
  TRY(make_arena(m, on_host ? &cpu_backend : m->comm.device->backend));
  m->comm.registry.has_use = !is_staged_on_host(m);
  return mapper_create(m->comm.device, hello, m->heartbeat.raised, &m->comm.registry.mapper, own);
}

static status start_threads(member *m, const contact *all) {
  endpoint *doors;
  bool has_strangers = false;
  TRY(ARENA_NEW(&m->memory, doors, m->tree.ranks));
  for (uint32_t rank = 0; rank < m->tree.ranks; rank++) {
    if (!m->network && all[rank].arena.process == getpid()) continue;
    doors[rank] = all[rank].listener;
    has_strangers = true;
  }
  if (m->network) return proxy_start(m->comm.proxy, doors);
  if (has_strangers) return mapper_start(m->comm.registry.mapper, doors);
  mapper_destroy(m->comm.registry.mapper);
  m->comm.registry.mapper = NULL;
  return OK;
}

/* An arena on a GPU that cannot be mapped is no error, since all can start over in host memory. */
static status map_arena(member *m, uint32_t rank, const shared_memory *description, bool *reached) {
  void *mapped;
  status result = m->arena_kind->map_shared(m->comm.device, description, comm_arena_bytes(&m->comm), &mapped);
  if (result == OK) return pin_arena(m, m->arenas[rank] = mapped);
  phrase reason = phrase_of("cannot map the memory of rank %u: %s", rank, error_message());
  if (!m->arena_kind->is_asynchronous)
    return member_await_news(m) ? comm_check(&m->comm) : FAIL(result, "%s", reason.text);
  log_line(LOG_TRANSPORT, "rank %u %s; all data will go through host memory", m->tree.rank, reason.text);
  *reached = false;
  return OK;
}

static status try_to_connect(member *m, bool on_host, bool *reached) {
  weft_comm *comm = &m->comm;
  const uint32_t *hosts = comm->target.hosts;
  contact own = {0}, *all;
  *reached = true;
  TRY(ARENA_NEW(&m->memory, all, m->tree.ranks));
  TRY(m->network ? open_network(m, on_host, &own.listener) : open_host(m, on_host, &own.listener));
  own.arena = m->own_arena;
  TRY(gather(m, &own, all, sizeof own));
  TRY(start_threads(m, all));
  for (uint32_t rank = 0; *reached && rank < m->tree.ranks; rank++) {
    if (hosts && hosts[rank] != hosts[m->tree.rank]) m->arenas[rank] = comm->launch.arena;
    if (!m->arenas[rank]) TRY(map_arena(m, rank, &all[rank].arena, reached));
  }
  TRY(comm_set_arenas(comm, m->arenas));
  return agree(m, reached);
}

status member_connect(member *m) {
  bool reached;
  TRY(ARENA_NEW(&m->memory, m->arenas, m->tree.ranks));
  TRY(try_to_connect(m, !m->comm.device->backend->is_asynchronous, &reached));
  if (!reached) {
    start_over(m);
    TRY(try_to_connect(m, true, &reached));
  }
  m->arena_kind->stop_sharing(&m->own_arena);
  return OK;
}
