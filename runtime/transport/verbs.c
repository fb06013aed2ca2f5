/* The verbs transport: RDMA writes on one reliable queue pair a link. The arena is registered without relaxed ordering,
 * so a flag lands after the data before it, and the key confines a peer to the arena. Where a GPU does not keep that
 * order, an RDMA read of the data stands between the two. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/topology/pci.h"
#include "runtime/transport/transports.h"
#include "runtime/transport/verbs_port.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/settings.h"

enum { QUEUE_DEPTH = 256, LARGEST_PIECE = 1 << 30, CONNECT_TRIES = 3, EVENT_CHECK_NS = 10000000 };
enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

typedef struct {
  verbs_port port;
  struct ibv_pd *domain;
  struct ibv_mr *region, *sink_region;
  uint64_t arena;
  uint64_t sink; /* where reads land */
  uint64_t events_checked_ns;
  bool needs_flush, broken;
} verbs_rank;

typedef struct {
  port_address port;
  uint64_t arena;
  uint32_t key, queue_pair;
  bool needs_flush;
} verbs_address;

_Static_assert(sizeof(verbs_address) <= WEFT_TRANSPORT_ADDRESS_BYTES, "the address fits");

/* Every request is signalled, and holds its slot of the send queue until its completion has been polled. */
typedef struct {
  verbs_rank *rank;
  struct ibv_cq *completions;
  struct ibv_qp *queue_pair;
  verbs_address peer;
  uint32_t slots_used;
  uint64_t completed;
  uint64_t unflushed_end; /* of the last write, or 0 */
  bool broken;
} verbs_link;

bool verbs_is_usable(void) {
  verbs_port port;
  if (verbs_port_open("", &port) != OK) return false;
  verbs.ibv_close_device(port.context);
  return true;
}

static void verbs_close(void *rank) {
  verbs_rank *r = rank;
  if (r->region) verbs.ibv_dereg_mr(r->region);
  if (r->sink_region) verbs.ibv_dereg_mr(r->sink_region);
  if (r->domain) verbs.ibv_dealloc_pd(r->domain);
  if (r->port.context) verbs.ibv_close_device(r->port.context);
  free(r);
}

static status check_distance(const verbs_rank *r, const weft_transport_memory *m) {
  bool near =
      !m->on_gpu || r->port.closeness >= PCI_SAME_SWITCH || !same_name(setting_value(SETTING_GPU_DIRECT), "auto");
  return near ? OK
              : FAIL(ERROR_UNAVAILABLE, "%s and the GPU are not behind one PCIe switch", r->port.context->device->name);
}

/* GPU memory that dmabuf refuses may still be registered by its address, through nvidia_peermem. */
static status register_arena(verbs_rank *r, const weft_transport_memory *m) {
  const int access = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS;
  TRY(verbs_port_open(m->gpu, &r->port));
  TRY(check_distance(r, m));
  r->arena = (uintptr_t)m->arena;
  r->needs_flush = m->needs_flush;
  if ((r->domain = verbs.ibv_alloc_pd(r->port.context)))
    r->sink_region = (verbs.ibv_reg_mr)(r->domain, &r->sink, sizeof r->sink, IBV_ACCESS_LOCAL_WRITE);
  if (r->sink_region && m->dmabuf >= 0)
    r->region = verbs.ibv_reg_dmabuf_mr(r->domain, 0, m->arena_size, r->arena, m->dmabuf, access);
  const char *way = r->region ? "GPU memory by dmabuf" : m->on_gpu ? "GPU memory by peermem" : "host memory";
  if (r->sink_region && !r->region) r->region = (verbs.ibv_reg_mr)(r->domain, m->arena, m->arena_size, access);
  if (!r->region)
    return FAIL(ERROR_SYSTEM, "cannot register %zu bytes: %s%s", m->arena_size, strerror(errno),
                errno == ENOMEM ? "; raise ulimit -l" : "");
  log_line(LOG_TRANSPORT, "%s:%d, GID %d, uses %s", r->port.context->device->name, r->port.number, r->port.gid_index,
           way);
  return OK;
}

static int verbs_open_near(const weft_transport_memory *memory, void **rank, char *reason) {
  verbs_rank *r = *rank = calloc(1, sizeof *r);
  if (!r) return ENOMEM;
  if (register_arena(r, memory) == OK) return 0;
  snprintf(reason, WEFT_TRANSPORT_REASON_BYTES, "%s", error_message());
  verbs_close(r);
  return ENODEV;
}

static void verbs_disconnect(void *link) {
  verbs_link *l = link;
  if (l->queue_pair) {
    verbs.ibv_modify_qp(l->queue_pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    verbs.ibv_destroy_qp(l->queue_pair);
  }
  if (l->completions) verbs.ibv_destroy_cq(l->completions);
  free(l);
}

static int create_queue_pair(verbs_link *l) {
  if (!(l->completions = verbs.ibv_create_cq(l->rank->port.context, QUEUE_DEPTH, l, NULL, 0))) return ENOMEM;
  struct ibv_qp_init_attr wanted = {.qp_context = l,
                                    .send_cq = l->completions,
                                    .recv_cq = l->completions,
                                    .cap = {.max_send_wr = QUEUE_DEPTH,
                                            .max_recv_wr = 1,
                                            .max_send_sge = 1,
                                            .max_recv_sge = 1,
                                            .max_inline_data = sizeof(uint64_t)},
                                    .qp_type = IBV_QPT_RC,
                                    .sq_sig_all = 1};
  if (!(l->queue_pair = verbs.ibv_create_qp(l->rank->domain, &wanted))) return ENOMEM;
  if (wanted.cap.max_inline_data < sizeof(uint64_t)) return EOPNOTSUPP;
  struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                .port_num = l->rank->port.number,
                                .pkey_index = l->rank->port.partition,
                                .qp_access_flags = REMOTE_ACCESS};
  return verbs.ibv_modify_qp(l->queue_pair, &initial,
                             IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static int verbs_offer(void *rank, int socket, void **link, void *address) {
  (void)socket;
  verbs_link *l = calloc(1, sizeof *l);
  if (!l) return ENOMEM;
  l->rank = rank;
  int error = create_queue_pair(l);
  if (error) return verbs_disconnect(l), error;
  verbs_address own = {l->rank->port.address, l->rank->arena, l->rank->region->rkey, l->queue_pair->qp_num,
                       l->rank->needs_flush};
  memcpy(address, &own, sizeof own);
  *link = l;
  return 0;
}

static int verbs_accept(void *link, const void *address) {
  verbs_link *l = link;
  memcpy(&l->peer, address, sizeof l->peer);
  struct ibv_qp_attr state = {.qp_state = IBV_QPS_RTR,
                              .path_mtu = min_u32(l->rank->port.address.mtu, l->peer.port.mtu),
                              .dest_qp_num = l->peer.queue_pair,
                              .max_dest_rd_atomic = 1,
                              .min_rnr_timer = 12};
  if (!verbs_route(&l->rank->port, &l->peer.port, &state.ah_attr)) return ENETUNREACH;
  int error = ETIMEDOUT;
  for (int tries = 0; error == ETIMEDOUT && tries < CONNECT_TRIES; tries++)
    error = verbs.ibv_modify_qp(l->queue_pair, &state,
                                IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (error) return error;
  state = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS,
                               .timeout = l->rank->port.timeout,
                               .retry_cnt = l->rank->port.retries,
                               .rnr_retry = l->rank->port.retries,
                               .max_rd_atomic = 1};
  return verbs.ibv_modify_qp(l->queue_pair, &state,
                             IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                 IBV_QP_MAX_QP_RD_ATOMIC);
}

/* A request's id says whether it ends an operation. */
static int post(verbs_link *l, enum ibv_wr_opcode operation, struct ibv_sge source, uint64_t to, unsigned flags,
                bool last) {
  struct ibv_send_wr request = {.wr_id = last,
                                .sg_list = &source,
                                .num_sge = 1,
                                .opcode = operation,
                                .send_flags = flags,
                                .wr.rdma = {l->peer.arena + to, l->peer.key}},
                     *refused;
  l->slots_used++;
  return ibv_post_send(l->queue_pair, &request, &refused);
}

static int verbs_write(void *link, uint64_t from, uint64_t to, uint64_t size) {
  verbs_link *l = link;
  uint64_t piece = min_u64(l->rank->port.largest_message, LARGEST_PIECE), pieces = divide_up(size, piece);
  if (pieces > QUEUE_DEPTH) return EMSGSIZE;
  if (l->slots_used + pieces > QUEUE_DEPTH) return EAGAIN;
  int error = 0;
  for (uint64_t done = 0; done < size && !error; done += piece) {
    struct ibv_sge source = {l->rank->arena + from + done, (uint32_t)min_u64(piece, size - done),
                             l->rank->region->lkey};
    error = post(l, IBV_WR_RDMA_WRITE, source, to + done, 0, done + piece >= size);
  }
  if (l->peer.needs_flush) l->unflushed_end = to + size;
  return error;
}

/* A read cannot pass earlier writes on the peer's PCIe, and the fence holds the store until the read is back. */
static int verbs_store(void *link, uint64_t to, uint64_t value) {
  verbs_link *l = link;
  uint64_t flushed = l->unflushed_end;
  if (l->slots_used + 2 > QUEUE_DEPTH) return EAGAIN;
  l->unflushed_end = 0;
  struct ibv_sge sink = {(uintptr_t)&l->rank->sink, 1, l->rank->sink_region->lkey},
                 word = {(uintptr_t)&value, sizeof value, 0};
  int error = flushed ? post(l, IBV_WR_RDMA_READ, sink, flushed - 1, 0, false) : 0;
  return error ? error : post(l, IBV_WR_RDMA_WRITE, word, to, IBV_SEND_INLINE | (flushed ? IBV_SEND_FENCE : 0), true);
}

/* A port that goes down may come back within the retries, so only errors of the device and its queues break links. */
static void take_events(verbs_rank *r) {
  if (clock_ns() - r->events_checked_ns < EVENT_CHECK_NS) return;
  r->events_checked_ns = clock_ns();
  for (struct ibv_async_event event; verbs.ibv_get_async_event(r->port.context, &event) == 0;
       verbs.ibv_ack_async_event(&event)) {
    enum ibv_event_type type = event.event_type;
    log_line(LOG_TRANSPORT, "%s reports: %s", r->port.context->device->name, verbs.ibv_event_type_str(type));
    r->broken |= type == IBV_EVENT_DEVICE_FATAL;
    if (type == IBV_EVENT_CQ_ERR) ((verbs_link *)event.element.cq->cq_context)->broken = true;
    if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR)
      ((verbs_link *)event.element.qp->qp_context)->broken = true;
  }
}

/* The first failure is the cause; those after it are only flushes. */
static int verbs_progress(void *link, uint64_t *completed) {
  verbs_link *l = link;
  struct ibv_wc done[32];
  int count = l->slots_used ? ibv_poll_cq(l->completions, COUNT_OF(done), done) : 0, error = count < 0 ? EIO : 0;
  for (int i = 0; i < count && !error; i++) {
    if (done[i].status != IBV_WC_SUCCESS) error = done[i].status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : EIO;
    l->completed += error ? 0 : done[i].wr_id;
    l->slots_used--;
  }
  *completed = l->completed;
  take_events(l->rank);
  return !error && (l->broken || l->rank->broken) ? EIO : error;
}

const weft_transport verbs_transport = {
    sizeof verbs_transport, "verbs",     NULL,        verbs_close,    verbs_offer,    verbs_accept,
    verbs_disconnect,       verbs_write, verbs_store, verbs_progress, verbs_open_near};
