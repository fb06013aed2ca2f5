/* How members meet, and what they agree on. */
#include "runtime/comm/bootstrap_rank.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/topology/host.h"
#include "support/clock.h"
#include "support/parse.h"
#include "support/settings.h"

/* What each rank tells all others first. */
typedef struct {
  uint64_t plans, backend, scratch_bytes, slice_bytes, blocks, overlap, strict, transport, protocol, tuning;
  uint64_t host, process;
  uint64_t has_rdma;
  uint64_t identity; /* rank 0's stands for the communicator */
  endpoint reunion;
  device_capacity capacity;
  uint32_t status; /* of its own preparations */
  char message[252];
} profile;

bool member_await_news(const member *m) {
  enum { NEWS_DELAY_NS = 500000000 };
  return poll_until(&(struct pollfd){m->heartbeat.raised, POLLIN, 0}, 1, clock_ns() + NEWS_DELAY_NS) == OK;
}

static status member_allgather(weft_comm *comm, const void *own, void *all, size_t size) {
  member *m = (member *)comm;
  uint32_t neighbour = NONE;
  wait_limit limit = {clock_ns() + comm_timeout_ns(comm), m->heartbeat.raised};
  status result = tree_allgather(&m->tree, own, all, size, limit, &neighbour);
  if (result == OK || result == ERROR_SYSTEM) return result;
  if (result == ERROR_PEER) member_await_news(m);
  uint32_t silent = heartbeat_silent_rank(&m->heartbeat);
  uint64_t alarm = __atomic_load_n(m->heartbeat.alarm, __ATOMIC_RELAXED);
  if (silent != NONE && alarm >> 32 != FAILURE_DIED)
    return FAIL(ERROR_TIMEOUT, "timed out: rank %u has stopped responding", silent);
  if (alarm) return explain_alarm(alarm, "");
  return FAIL(result,
              result == ERROR_PEER ? "rank %u has left" : "timed out waiting for rank %u, or for a rank behind it",
              neighbour);
}

static void member_raise(weft_comm *comm, failure_kind kind, uint32_t rank) {
  heartbeat_raise(&((member *)comm)->heartbeat, kind, rank);
}

static uint32_t member_silent_rank(const weft_comm *comm) {
  return heartbeat_silent_rank(&((const member *)comm)->heartbeat);
}

static void member_ask_for_dumps(weft_comm *comm) { heartbeat_ask_for_dumps(&((member *)comm)->heartbeat); }

static void member_destroy(weft_comm *comm) {
  member *m = (member *)comm;
  observer_stop(comm);
  proxy_destroy(comm->proxy);
  comm->proxy = NULL;
  heartbeat_stop(&m->heartbeat);
  if (m->reunion.where.port) listener_close(&m->reunion);
  tree_close(&m->tree);
  member_disconnect(m);
  comm_release(comm);
  selector_close(&m->selector);
  arena_free(&m->memory);
  free(m);
}

static const membership by_id = {member_allgather,     member_raise,   member_silent_rank,
                                 member_ask_for_dumps, member_pass_id, member_destroy};

static status prepare(member *m, const weft_comm_options *options, const weft_comm *parent, profile *own) {
  const backend *b;
  TRY(selector_open(&m->selector, options, parent ? parent->selector : NULL));
  TRY(transport_find(options->transport, &m->network));
  TRY(backend_choose(options->backend, &b));
  int index = parent ? parent->device->index : b->current_device();
  TRY(comm_start(&m->comm, options, m->tree.rank, m->tree.ranks, index < 0 ? m->tree.rank : (uint32_t)index));
  TRY(listener_open(&m->reunion, m->secret));
  const char *transport = m->network ? m->network->name : options->transport;
  bool may_leave_host = !same_name(setting_value(SETTING_INTERFACE), "lo");
  *own = (profile){plan_list_fingerprint(&m->selector.user),
                   b->id,
                   options->scratch_bytes,
                   options->slice_bytes,
                   (uint64_t)options->blocks,
                   m->comm.overlap,
                   m->selector.strict,
                   hash_bytes(transport, strlen(transport)),
                   m->selector.selection_context.protocol,
                   selector_tuning_fingerprint(&m->selector, m->comm.device),
                   host_identity(),
                   (uint64_t)getpid(),
                   same_name(transport, "auto") && may_leave_host && verbs_is_usable(),
                   observer_new_identity(),
                   m->reunion.where,
                   m->comm.device->capacity,
                   OK,
                   ""};
  return OK;
}

static const char *difference(const profile *a, const profile *b) {
  if (a->plans != b->plans) return "plans";
  if (a->backend != b->backend) return settings[SETTING_BACKEND].name;
  if (a->scratch_bytes != b->scratch_bytes) return settings[SETTING_SCRATCH_BYTES].name;
  if (a->slice_bytes != b->slice_bytes) return settings[SETTING_SLICE_BYTES].name;
  if (a->blocks != b->blocks) return settings[SETTING_BLOCKS].name;
  if (a->overlap != b->overlap) return settings[SETTING_OVERLAP].name;
  if (a->transport != b->transport) return settings[SETTING_TRANSPORT].name;
  if (a->protocol != b->protocol) return settings[SETTING_PROTOCOL].name;
  if (a->tuning != b->tuning) return "WEFT_TUNING, or the kind of device that it is read for";
  return a->strict != b->strict ? settings[SETTING_STRICT].name : NULL;
}

/* The odd one out is found by a majority vote, so that it can be rank 0. */
static status check_agreement(const profile *all, uint32_t ranks) {
  uint32_t usual = 0, lead = 0;
  for (uint32_t rank = 0; rank < ranks; rank++) {
    if (all[rank].status != OK)
      return FAIL((status)min_u32(all[rank].status, ERROR_PEER), "rank %u: %.*s", rank, (int)sizeof all->message - 1,
                  all[rank].message);
    if (!lead) usual = rank;
    lead = difference(&all[rank], &all[usual]) ? lead - 1 : lead + 1;
  }
  for (uint32_t rank = 0; rank < ranks; rank++) {
    const char *what = difference(&all[rank], &all[usual]);
    if (what) return FAIL(ERROR_MISMATCH, "rank %u differs from rank %u in its %s", rank, usual, what);
  }
  return OK;
}

static status count_rank(member *m, map *counts, uint64_t device_identity, uint64_t process, uint32_t *count) {
  uint32_t *slot;
  TRY(map_slot(&m->memory, counts, device_identity, process, &slot));
  *count = *slot = *slot == NONE ? 1 : *slot + 1;
  return OK;
}

static void share_cores(const member *m, const profile *all) {
  const profile *own = &all[m->tree.rank];
  uint32_t neighbours = 0;
  for (const profile *p = all; p < all + m->tree.ranks; p++) {
    cpu_set_t common;
    CPU_AND(&common, &own->capacity.cores, &p->capacity.cores);
    neighbours += p->host == own->host && CPU_COUNT(&common);
  }
  if (m->comm.device->backend->share_cores) m->comm.device->backend->share_cores(m->comm.device, neighbours);
}

static status share_devices(member *m, const profile *all, uint32_t *blocks, uint32_t *sharers) {
  map counts = {0};
  uint32_t ranks = m->tree.ranks, count;
  for (const profile *p = all; p < all + ranks; p++) {
    TRY(count_rank(m, &counts, p->capacity.identity, 0, &count));
    TRY(count_rank(m, &counts, p->capacity.identity, p->process, &count));
  }
  for (const profile *p = all; p < all + ranks; p++) {
    count = p->capacity.identity ? map_get(&counts, p->capacity.identity, 0) : 1;
    *sharers = max_u32(*sharers, count);
    TRY(comm_fit_blocks(&m->comm, &p->capacity, count, blocks));
  }
  const profile *own = &all[m->tree.rank];
  m->comm.device_ranks = own->capacity.identity ? map_get(&counts, own->capacity.identity, own->process) : 1;
  if (m->comm.device_ranks <= m->comm.device->concurrent_ranks) return OK;
  return FAIL(
      ERROR_LIMIT,
      "%u ranks of one process cannot run side by side on a GPU; raise CUDA_DEVICE_MAX_CONNECTIONS to twice that, "
      "or use weft_comm_create_local with the memory transport",
      m->comm.device_ranks);
}

/* A named network transport serves every pair of ranks. Otherwise hosts are numbered by their first rank, and are
 * joined by verbs if all have it. */
static status choose_routes(member *m, const profile *all, compile_target *target) {
  uint32_t *hosts, *first, stranger = 0;
  map seen = {0};
  bool all_have_rdma = true;
  TRY(ARENA_NEW(&m->memory, hosts, m->tree.ranks));
  for (uint32_t rank = 0; rank < m->tree.ranks; rank++) {
    TRY(map_slot(&m->memory, &seen, all[rank].host, m->network ? rank : 0, &first));
    hosts[rank] = *first = min_u32(*first, rank);
    stranger = stranger ? stranger : hosts[rank];
    all_have_rdma &= all[rank].has_rdma != 0;
    target->topology = hash_next(target->topology, hosts[rank]);
  }
  if (stranger && same_name(m->comm.options.transport, "memory"))
    return FAIL(ERROR_UNAVAILABLE, "the memory transport cannot reach rank %u, which is on another host than rank 0",
                stranger);
  if (stranger && !m->network) m->network = all_have_rdma ? &verbs_transport : &tcp_transport;
  target->hosts = m->network ? hosts : NULL;
  target->topology = m->network ? target->topology | 1 : 0;
  return OK;
}

/* A rank joins before it prepares, which can be slow, so that its death is noticed from as early as can be. One whose
 * preparations fail still takes part, so that the others hear why at once. */
static status set_up(member *m, const meeting_point *where, const weft_comm_options *options, const weft_comm *parent) {
  profile own = {0}, *all;
  char failure[ERROR_MESSAGE_BYTES];
  uint64_t timeout_ns = (uint64_t)(options->timeout_seconds * 1e9);
  TRY(ARENA_NEW(&m->memory, all, m->tree.ranks));
  TRY(tree_join(where, m->tree.rank, m->tree.ranks, timeout_ns, &m->tree));
  own.status = prepare(m, options, parent, &own);
  snprintf(failure, sizeof failure, "%s", own.status == OK ? "" : error_message());
  memcpy(own.message, failure, strnlen(failure, sizeof own.message - 1));
  m->comm.options.timeout_seconds = options->timeout_seconds;
  status result =
      heartbeat_start(&m->heartbeat, &m->tree, own.status == OK ? &m->comm.launch.report->abort : &m->early_alarm,
                      &m->comm.observer.dumps_wanted, timeout_ns);
  if (result == OK) result = member_allgather(&m->comm, &own, all, sizeof own);
  if (own.status != OK) return FAIL((status)own.status, "%s", failure);
  TRY(result);
  TRY(check_agreement(all, m->tree.ranks));
  TRY(ARENA_NEW(&m->memory, m->reunions, m->tree.ranks));
  for (uint32_t rank = 0; rank < m->tree.ranks; rank++) m->reunions[rank] = all[rank].reunion;
  m->comm.observer.identity = all->identity;
  compile_target target = {.blocks = MAX_BLOCKS, .private_buffers = true};
  uint32_t sharers = 1;
  share_cores(m, all);
  result = share_devices(m, all, &target.blocks, &sharers);
  if (result == OK) result = choose_routes(m, all, &target);
  if (result == OK) result = comm_fit(&m->comm, target, sharers);
  if (result == OK) result = member_connect(m);
  if (result != OK) weft_comm_abort(&m->comm);
  return result;
}

status member_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *given,
                     const weft_comm *parent, weft_comm **result) {
  weft_comm_options options;
  meeting_point where;
  REQUIRE(result);
  *result = NULL;
  REQUIRE(id);
  TRY(comm_read_options(given, ranks, &options));
  if (parent && !(given && given->backend)) options.backend = parent->options.backend;
  if (rank < 0 || rank >= ranks) return FAIL(ERROR_ARGUMENT, "rank %d is not among %d ranks", rank, ranks);
  memcpy(&where, id, sizeof where);
  if (memcmp(where.magic, MEETING_MAGIC, sizeof where.magic) != 0)
    return FAIL(ERROR_ARGUMENT, "the unique id was not made by weft_get_unique_id");
  member *m = calloc(1, sizeof *m);
  if (!m) return FAIL(ERROR_MEMORY, "out of memory for a communicator");
  m->comm = (weft_comm){.membership = &by_id, .selector = &m->selector};
  m->secret = where.secret;
  m->tree = (tree){.rank = (uint32_t)rank, .ranks = (uint32_t)ranks};
  status ready = set_up(m, &where, &options, parent);
  if (ready == OK)
    *result = &m->comm;
  else
    member_destroy(&m->comm);
  return ready;
}
