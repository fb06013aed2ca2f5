/* The verbs transport, for InfiniBand and RoCE. A link is one reliable queue pair, and each operation is an RDMA write.
 *
 * A rank registers its arena and nothing else for remote access, so the remote key confines a peer to the arena. It
 * does so without relaxed ordering, so a flag lands after the data that was written before it. Some GPUs do not keep
 * that order for a running kernel. For those, the sender flushes the data with an RDMA read before it sends the flag.
 */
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

enum {
  QUEUE_DEPTH = 256,           /* The size of a link's send queue, and of its completion queue. */
  MAX_REQUEST_BYTES = 1 << 30, /* A longer write is split, as is one that exceeds the port's own limit. */
  MAX_REQUESTS_PER_STORE = 2,  /* The flush and the store itself. */
  MAX_COMPLETIONS_PER_POLL = 32,
  MAX_CONNECT_TRIES = 3,
  RNR_TIMER_640_MICROSECONDS = 12, /* In InfiniBand's encoding. */
  EVENT_CHECK_INTERVAL_NS = 10000000,
};

enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

/* The `wr_id` of a work request. An operation may take several requests, and is complete when its last one is. */
enum { WITHIN_OPERATION, ENDS_OPERATION };

typedef struct {
  verbs_port port;
  struct ibv_pd *domain;
  uint64_t arena; /* The arena's address. */
  struct ibv_mr *arena_region;
  uint64_t flush_sink; /* The byte that a flush reads lands here, and is never looked at. */
  struct ibv_mr *flush_sink_region;
  uint64_t events_checked_ns;
  bool needs_flush; /* Peers must flush their writes to this rank. */
  bool is_broken;   /* The device has reported a fatal error. */
} verbs_rank;

/* What the two ends of a link tell each other. */
typedef struct {
  port_address port;
  uint64_t arena;
  uint32_t remote_key, queue_pair_number;
  bool needs_flush;
} verbs_address;

_Static_assert(sizeof(verbs_address) <= WEFT_TRANSPORT_ADDRESS_BYTES, "the address fits");

typedef struct {
  verbs_rank *rank;
  struct ibv_cq *completion_queue;
  struct ibv_qp *queue_pair;
  verbs_address peer;
  uint32_t requests_in_flight; /* Every request is signalled, and counts here until its completion has been polled. */
  uint64_t completed;          /* The operations that are complete. */
  uint64_t unflushed_end;      /* The offset at which the last write ended, or 0 if no flush is due. */
  bool is_broken;              /* One of its two queues has reported a fatal error. */
} verbs_link;

static const char *device_name(const verbs_rank *rank) { return rank->port.context->device->name; }

/* Opening and closing a rank. */

static void verbs_close(void *handle) {
  verbs_rank *rank = handle;
  if (rank->arena_region) verbs.ibv_dereg_mr(rank->arena_region);
  if (rank->flush_sink_region) verbs.ibv_dereg_mr(rank->flush_sink_region);
  if (rank->domain) verbs.ibv_dealloc_pd(rank->domain);
  if (rank->port.context) verbs.ibv_close_device(rank->port.context);
  free(rank);
}

/* GPUDirect through the CPU's root complex is often slow, so a distant NIC is used only if the user asks for it. */
static status check_gpu_is_near(const verbs_rank *rank) {
  bool is_left_to_weft = same_name(setting_value(SETTING_GPU_DIRECT), "auto");
  if (is_left_to_weft && rank->port.closeness < PCI_SAME_SWITCH)
    return FAIL(ERROR_UNAVAILABLE, "%s and the GPU are not behind one PCIe switch", device_name(rank));
  return OK;
}

/* Returns words for the log that say how the arena was registered, or NULL with errno set. */
static const char *register_memory(verbs_rank *rank, const weft_transport_memory *memory) {
  rank->domain = verbs.ibv_alloc_pd(rank->port.context);
  if (!rank->domain) return NULL;

  rank->flush_sink_region =
      (verbs.ibv_reg_mr)(rank->domain, &rank->flush_sink, sizeof rank->flush_sink, IBV_ACCESS_LOCAL_WRITE);
  if (!rank->flush_sink_region) return NULL;

  const int access = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS;
  if (memory->dmabuf >= 0) {
    rank->arena_region =
        verbs.ibv_reg_dmabuf_mr(rank->domain, 0, memory->arena_size, rank->arena, memory->dmabuf, access);
    if (rank->arena_region) return "GPU memory by dmabuf";
  }

  /* GPU memory that cannot be registered as a dmabuf may still be registered by its address, with nvidia_peermem. */
  rank->arena_region = (verbs.ibv_reg_mr)(rank->domain, memory->arena, memory->arena_size, access);
  if (!rank->arena_region) return NULL;
  return memory->on_gpu ? "GPU memory by peermem" : "host memory";
}

static status open_rank(verbs_rank *rank, const weft_transport_memory *memory) {
  rank->arena = (uintptr_t)memory->arena;
  rank->needs_flush = memory->needs_flush;

  TRY(verbs_port_open(memory->gpu, &rank->port));
  if (memory->on_gpu) TRY(check_gpu_is_near(rank));

  const char *registered = register_memory(rank, memory);
  if (!registered)
    return FAIL(ERROR_SYSTEM, "cannot register %zu bytes: %s%s", memory->arena_size, strerror(errno),
                errno == ENOMEM ? "; raise ulimit -l" : "");

  log_line(LOG_TRANSPORT, "%s:%d, GID %d, uses %s", device_name(rank), rank->port.number, rank->port.gid_index,
           registered);
  return OK;
}

static int verbs_open_near(const weft_transport_memory *memory, void **result, char *reason) {
  verbs_rank *rank = calloc(1, sizeof *rank);
  if (!rank) return ENOMEM;

  if (open_rank(rank, memory) != OK) {
    snprintf(reason, WEFT_TRANSPORT_REASON_BYTES, "%s", error_message());
    verbs_close(rank);
    return ENODEV;
  }

  *result = rank;
  return 0;
}

/* Making and ending a link. Its queue pair goes from INIT, in offer, to RTR and RTS, in accept. */

static void verbs_disconnect(void *handle) {
  verbs_link *link = handle;
  if (link->queue_pair) {
    /* The error state stops the requests that are still in flight. */
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    verbs.ibv_modify_qp(link->queue_pair, &attributes, IBV_QP_STATE);
    verbs.ibv_destroy_qp(link->queue_pair);
  }

  if (link->completion_queue) verbs.ibv_destroy_cq(link->completion_queue);
  free(link);
}

/* Both queues have the link as their context, by which handle_async_event finds it. */
static int create_queues(verbs_link *link) {
  link->completion_queue = verbs.ibv_create_cq(link->rank->port.context, QUEUE_DEPTH, link, NULL, 0);
  if (!link->completion_queue) return ENOMEM;

  struct ibv_qp_init_attr attributes = {
      .qp_context = link,
      .send_cq = link->completion_queue,
      .recv_cq = link->completion_queue,
      .cap = {.max_send_wr = QUEUE_DEPTH,
              .max_recv_wr = 1,
              .max_send_sge = 1,
              .max_recv_sge = 1,
              .max_inline_data = sizeof(uint64_t)},
      .qp_type = IBV_QPT_RC,
      .sq_sig_all = 1,
  };
  link->queue_pair = verbs.ibv_create_qp(link->rank->domain, &attributes);
  if (!link->queue_pair) return errno ? errno : ENOMEM;

  /* The driver has written back what it grants. A store needs to send its word inline. */
  return attributes.cap.max_inline_data < sizeof(uint64_t) ? EOPNOTSUPP : 0;
}

static int move_to_init(verbs_link *link) {
  const verbs_port *port = &link->rank->port;
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                   .port_num = port->number,
                                   .pkey_index = port->partition,
                                   .qp_access_flags = REMOTE_ACCESS};
  const int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  return verbs.ibv_modify_qp(link->queue_pair, &attributes, mask);
}

static int move_to_ready_to_receive(verbs_link *link) {
  const verbs_port *port = &link->rank->port;
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR,
                                   .path_mtu = min_u32(port->address.mtu, link->peer.port.mtu),
                                   .dest_qp_num = link->peer.queue_pair_number,
                                   .max_dest_rd_atomic = 1,
                                   .min_rnr_timer = RNR_TIMER_640_MICROSECONDS};
  const int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  if (!verbs_route(port, &link->peer.port, &attributes.ah_attr)) return ENETUNREACH;

  /* On RoCE this step resolves the peer's Ethernet address, which can time out on a busy network. */
  int error = ETIMEDOUT;
  for (int tries = 0; tries < MAX_CONNECT_TRIES && error == ETIMEDOUT; tries++)
    error = verbs.ibv_modify_qp(link->queue_pair, &attributes, mask);
  return error;
}

static int move_to_ready_to_send(verbs_link *link) {
  const verbs_port *port = &link->rank->port;
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS,
                                   .timeout = port->timeout,
                                   .retry_cnt = port->retries,
                                   .rnr_retry = port->retries,
                                   .max_rd_atomic = 1};
  const int mask =
      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
  return verbs.ibv_modify_qp(link->queue_pair, &attributes, mask);
}

static int verbs_offer(void *rank_handle, int socket, void **result, void *address) {
  (void)socket;
  verbs_rank *rank = rank_handle;
  verbs_link *link = calloc(1, sizeof *link);
  if (!link) return ENOMEM;
  link->rank = rank;

  int error = create_queues(link);
  if (!error) error = move_to_init(link);
  if (error) {
    verbs_disconnect(link);
    return error;
  }

  verbs_address own = {.port = rank->port.address,
                       .arena = rank->arena,
                       .remote_key = rank->arena_region->rkey,
                       .queue_pair_number = link->queue_pair->qp_num,
                       .needs_flush = rank->needs_flush};
  memcpy(address, &own, sizeof own);
  *result = link;
  return 0;
}

static int verbs_accept(void *handle, const void *address) {
  verbs_link *link = handle;
  memcpy(&link->peer, address, sizeof link->peer);

  int error = move_to_ready_to_receive(link);
  if (error) return error;
  return move_to_ready_to_send(link);
}

/* Some NICs, such as EFA, have active ports but no reliable queue pairs. */
static status try_queue_pair(verbs_rank *rank) {
  rank->domain = verbs.ibv_alloc_pd(rank->port.context);
  verbs_link *link = rank->domain ? calloc(1, sizeof *link) : NULL;
  if (!link) return FAIL(ERROR_MEMORY, "%s cannot make a protection domain", device_name(rank));

  link->rank = rank;
  int error = create_queues(link);
  if (!error) error = move_to_init(link);
  verbs_disconnect(link);
  return error ? FAIL(ERROR_SYSTEM, "%s cannot make a reliable queue pair: %s", device_name(rank), strerror(error))
               : OK;
}

status verbs_probe(void) {
  verbs_rank *rank = calloc(1, sizeof *rank);
  if (!rank) return FAIL(ERROR_MEMORY, "out of memory for a transport");

  status result = verbs_port_open("", &rank->port);
  if (result == OK) result = try_queue_pair(rank);
  verbs_close(rank);
  return result;
}

/* Posting operations. */

static bool has_room_for(const verbs_link *link, uint64_t requests) {
  return link->requests_in_flight + requests <= QUEUE_DEPTH;
}

/* Completes a request with its local buffer and its offset into the peer's arena, and posts it. */
static int post_request(verbs_link *link, struct ibv_send_wr request, struct ibv_sge local, uint64_t remote_offset) {
  request.sg_list = &local;
  request.num_sge = 1;
  request.wr.rdma.remote_addr = link->peer.arena + remote_offset;
  request.wr.rdma.rkey = link->peer.remote_key;

  struct ibv_send_wr *refused;
  link->requests_in_flight++;
  return ibv_post_send(link->queue_pair, &request, &refused);
}

static int verbs_write(void *handle, uint64_t from, uint64_t to, uint64_t size) {
  verbs_link *link = handle;
  const verbs_rank *rank = link->rank;
  uint64_t request_bytes = min_u64(rank->port.max_message_bytes, MAX_REQUEST_BYTES);
  uint64_t requests = divide_up(size, request_bytes);
  if (requests > QUEUE_DEPTH) return EMSGSIZE;
  if (!has_room_for(link, requests)) return EAGAIN;

  for (uint64_t done = 0; done < size; done += request_bytes) {
    uint32_t length = (uint32_t)min_u64(request_bytes, size - done);
    struct ibv_sge source = {.addr = rank->arena + from + done, .length = length, .lkey = rank->arena_region->lkey};
    struct ibv_send_wr request = {.wr_id = done + length == size ? ENDS_OPERATION : WITHIN_OPERATION,
                                  .opcode = IBV_WR_RDMA_WRITE};
    int error = post_request(link, request, source, to + done);
    if (error) return error;
  }

  if (link->peer.needs_flush) link->unflushed_end = to + size;
  return 0;
}

/* Reads back the last byte that was written. On the peer's PCIe a read cannot pass earlier writes, so when it returns,
 * all of them have reached the GPU's memory. */
static int post_flush(verbs_link *link) {
  verbs_rank *rank = link->rank;
  uint64_t last_byte = link->unflushed_end - 1;
  link->unflushed_end = 0;

  struct ibv_sge sink = {.addr = (uintptr_t)&rank->flush_sink, .length = 1, .lkey = rank->flush_sink_region->lkey};
  struct ibv_send_wr request = {.wr_id = WITHIN_OPERATION, .opcode = IBV_WR_RDMA_READ};
  return post_request(link, request, sink, last_byte);
}

static int verbs_store(void *handle, uint64_t to, uint64_t value) {
  verbs_link *link = handle;
  if (!has_room_for(link, MAX_REQUESTS_PER_STORE)) return EAGAIN;

  /* Inline data is copied when it is posted, so the word may lie on the stack and needs no key. */
  struct ibv_sge word = {.addr = (uintptr_t)&value, .length = sizeof value};
  struct ibv_send_wr request = {.wr_id = ENDS_OPERATION, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_INLINE};

  if (link->unflushed_end) {
    int error = post_flush(link);
    if (error) return error;

    /* The fence pairs with the flush: it holds the store back until that read has returned. */
    request.send_flags |= IBV_SEND_FENCE;
  }
  return post_request(link, request, word, to);
}

/* Completions and errors. */

/* A port that goes down may come back within the retries, so only errors of the device and its queues break links. */
static void handle_async_event(verbs_rank *rank, const struct ibv_async_event *event) {
  enum ibv_event_type type = event->event_type;
  log_line(LOG_TRANSPORT, "%s reports: %s", device_name(rank), verbs.ibv_event_type_str(type));

  if (type == IBV_EVENT_DEVICE_FATAL) {
    rank->is_broken = true;
  } else if (type == IBV_EVENT_CQ_ERR) {
    verbs_link *link = event->element.cq->cq_context;
    link->is_broken = true;
  } else if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR) {
    verbs_link *link = event->element.qp->qp_context;
    link->is_broken = true;
  }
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

/* It stops at the first failure, which is the cause. The requests after it fail only because the queue is drained. */
static int poll_completions(verbs_link *link) {
  if (link->requests_in_flight == 0) return 0;

  struct ibv_wc completions[MAX_COMPLETIONS_PER_POLL];
  int count = ibv_poll_cq(link->completion_queue, MAX_COMPLETIONS_PER_POLL, completions);
  if (count < 0) return EIO;

  for (int i = 0; i < count; i++) {
    link->requests_in_flight--;
    if (completions[i].status == IBV_WC_RETRY_EXC_ERR) return ETIMEDOUT;
    if (completions[i].status != IBV_WC_SUCCESS) return EIO;
    if (completions[i].wr_id == ENDS_OPERATION) link->completed++;
  }
  return 0;
}

static int verbs_progress(void *handle, uint64_t *completed) {
  verbs_link *link = handle;
  int error = poll_completions(link);
  *completed = link->completed;

  poll_async_events(link->rank);
  if (error) return error;
  return link->is_broken || link->rank->is_broken ? EIO : 0;
}

const weft_transport verbs_transport = {
    .size = sizeof(weft_transport),
    .name = "verbs",
    .open_near = verbs_open_near,
    .close = verbs_close,
    .offer = verbs_offer,
    .accept = verbs_accept,
    .disconnect = verbs_disconnect,
    .write = verbs_write,
    .store = verbs_store,
    .progress = verbs_progress,
};
