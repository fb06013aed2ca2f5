#include "runtime/transport/verbs_rank.h"

#include <string.h>
#include <unistd.h>

#include "runtime/transport/transports.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/settings.h"

enum { EVENT_CHECK_INTERVAL_NS = 10000000 };

static const char *device_name(const verbs_rank *rank) { return rank->port.context->device->name; }

/* Opening and closing. */

static status read_settings(verbs_rank *rank) {
  uint64_t credit_class = rank->port.traffic_class;
  uint64_t queue_pairs, splits_writes, relaxes_ordering;
  if (*setting_value(SETTING_IB_CREDIT_CLASS))
    TRY(setting_number(SETTING_IB_CREDIT_CLASS, 0, UINT8_MAX, &credit_class));
  TRY(setting_number(SETTING_IB_QUEUE_PAIRS, 1, MAX_DATA_QUEUE_PAIRS, &queue_pairs));
  TRY(setting_number(SETTING_IB_SPLIT, 0, 1, &splits_writes));
  TRY(setting_number(SETTING_IB_RELAXED_ORDERING, 0, 1, &relaxes_ordering));

  rank->credit_class = (uint8_t)credit_class;
  rank->data_queue_pairs = (uint32_t)queue_pairs;
  rank->splits_writes = splits_writes;
  rank->relaxes_ordering = relaxes_ordering;
  return OK;
}

static status open_device(verbs_rank *rank, const char *gpu) {
  TRY(verbs_port_open(gpu, &rank->port));
  TRY(read_settings(rank));

  rank->domain = verbs.ibv_alloc_pd(rank->port.context);
  return rank->domain ? OK : FAIL(ERROR_MEMORY, "%s cannot make a protection domain", device_name(rank));
}

/* `*way` gets words for the log that say how the memory was registered. */
static status register_memory(const verbs_rank *rank, const weft_transport_source *memory, int access,
                              struct ibv_mr **region, const char **way) {
  const uint64_t address = (uintptr_t)memory->address;

  if (memory->dmabuf >= 0) {
    const uint64_t offset = address % (uint64_t)sysconf(_SC_PAGESIZE);
    *way = "GPU memory by dmabuf";
    *region = verbs.ibv_reg_dmabuf_mr(rank->domain, offset, memory->bytes, address, memory->dmabuf, access);
    if (*region) return OK;
  }

  /* GPU memory that cannot be registered as a dmabuf may still be registered by its address, with nvidia_peermem. */
  *way = rank->memory.on_gpu ? "GPU memory by peermem" : "host memory";
  *region = verbs.ibv_reg_mr_iova2(rank->domain, memory->address, memory->bytes, address, access);
  if (*region) return OK;
  return FAIL(ERROR_SYSTEM, "cannot register %zu bytes: %s%s", memory->bytes, strerror(errno),
              errno == ENOMEM ? "; raise ulimit -l" : "");
}

static status register_arena(const verbs_rank *rank, int further_access, struct ibv_mr **region, const char **way) {
  const weft_transport_source whole = {
      .address = rank->memory.arena, .bytes = rank->memory.arena_size, .dmabuf = rank->memory.dmabuf};
  return register_memory(rank, &whole, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | further_access, region, way);
}

/* Every region may be read locally, so a source asks for no access. */
status verbs_rank_register(const verbs_rank *rank, const weft_transport_source *memory, verbs_source *source) {
  if (memory->may_be_replaced)
    return FAIL(ERROR_UNAVAILABLE, "a NIC would keep their pages if they were freed; use weft_mem_alloc");

  const char *way;
  source->address = (uintptr_t)memory->address;
  return register_memory(rank, memory, rank->relaxes_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0, &source->region, &way);
}

static status open_loopback(verbs_rank *rank) {
  const char *way;
  TRY(register_arena(rank, IBV_ACCESS_REMOTE_READ, &rank->strict_region, &way));

  int error = loopback_open(&rank->loopback, &rank->port, rank->domain, rank->strict_region->rkey);
  return error ? FAIL(ERROR_SYSTEM, "%s cannot connect to itself: %s", device_name(rank), strerror(error)) : OK;
}

status verbs_rank_open(verbs_rank *rank, const weft_transport_memory *memory) {
  rank->memory = *memory;
  TRY(open_device(rank, memory->gpu));
  if (memory->on_gpu) TRY(verbs_port_check_gpu_direct(&rank->port));

  /* A device that cannot relax its ordering ignores the request. */
  const char *way;
  TRY(register_arena(rank, rank->relaxes_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0, &rank->arena_region, &way));
  if (memory->on_gpu) TRY(open_loopback(rank));

  log_line(LOG_TRANSPORT, "%s:%d, GID %d, uses %s", device_name(rank), rank->port.number, rank->port.gid_index, way);
  return OK;
}

void verbs_rank_close(verbs_rank *rank) {
  loopback_close(&rank->loopback);
  if (rank->strict_region) verbs.ibv_dereg_mr(rank->strict_region);
  if (rank->arena_region) verbs.ibv_dereg_mr(rank->arena_region);
  if (rank->domain) verbs.ibv_dealloc_pd(rank->domain);
  if (rank->port.context) verbs.ibv_close_device(rank->port.context);
}

/* Some NICs, such as EFA, have active ports but no reliable queue pairs. */
static status try_queue_pair(verbs_rank *rank) {
  struct ibv_qp *pair = NULL;
  struct ibv_cq *completions = verbs.ibv_create_cq(rank->port.context, SEND_DEPTH, &rank->is_broken, NULL, 0);
  int error = completions ? queue_pair_create(&rank->port, rank->domain, completions, &pair) : verbs_errno();

  queue_pair_destroy(pair);
  if (completions) verbs.ibv_destroy_cq(completions);
  if (!error) return OK;
  return FAIL(ERROR_SYSTEM, "%s cannot make a reliable queue pair: %s", device_name(rank), strerror(error));
}

status verbs_probe(void) {
  verbs_rank rank = {0};
  status result = open_device(&rank, "");
  if (result == OK) result = try_queue_pair(&rank);

  verbs_rank_close(&rank);
  return result;
}

/* Stores, and the device's events. */

int verbs_rank_store(verbs_rank *rank, uint64_t offset, uint64_t value, bool follows_data) {
  if (!operation_fits(rank->memory.arena_size, offset, 0)) return EFAULT;

  uint64_t *word = (uint64_t *)((char *)rank->memory.arena + offset);
  if (rank->memory.on_gpu)
    return loopback_store(&rank->loopback, (uintptr_t)word, value, follows_data && rank->memory.needs_flush);

  /* The release pairs with the interpreter's acquire of this word, and publishes the data that the NIC has placed. */
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
  return 0;
}

/* A port that goes down may come back within the retries, so only errors of the device and its queues break links. */
static void handle_async_event(verbs_rank *rank, const struct ibv_async_event *event) {
  enum ibv_event_type type = event->event_type;
  log_line(LOG_TRANSPORT, "%s reports: %s", device_name(rank), verbs.ibv_event_type_str(type));

  bool *is_broken = NULL;
  if (type == IBV_EVENT_DEVICE_FATAL) is_broken = &rank->is_broken;
  if (type == IBV_EVENT_CQ_ERR) is_broken = event->element.cq->cq_context;
  if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR)
    is_broken = event->element.qp->qp_context;
  if (is_broken) *is_broken = true;
}

/* Asking for events takes a system call, so it is done only now and then. */
static void poll_async_events(verbs_rank *rank) {
  uint64_t now_ns = clock_ns();
  if (now_ns - rank->events_checked_ns < EVENT_CHECK_INTERVAL_NS) return;
  rank->events_checked_ns = now_ns;

  struct ibv_async_event event;
  while (verbs.ibv_get_async_event(rank->port.context, &event) == 0) {
    handle_async_event(rank, &event);
    verbs.ibv_ack_async_event(&event);
  }
}

int verbs_rank_check(verbs_rank *rank) {
  poll_async_events(rank);
  return rank->is_broken ? EIO : loopback_progress(&rank->loopback);
}
