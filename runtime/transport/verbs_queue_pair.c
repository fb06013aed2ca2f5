#include "runtime/transport/verbs_queue_pair.h"

#include "support/log.h"

enum {
  MAX_CONNECT_TRIES = 3,
  RNR_TIMER_640_MICROSECONDS = 12, /* In InfiniBand's encoding, */
  RNR_RETRY_FOR_EVER = 7,          /* like this one. */
};

static int move_to_init(struct ibv_qp *pair, const verbs_port *port) {
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                   .port_num = port->number,
                                   .pkey_index = port->partition,
                                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ};
  const int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  return verbs.ibv_modify_qp(pair, &attributes, mask);
}

int queue_pair_create(const verbs_port *port, struct ibv_pd *domain, struct ibv_cq *completions, struct ibv_qp **pair) {
  struct ibv_qp_init_attr attributes = {
      .qp_context = completions->cq_context,
      .send_cq = completions,
      .recv_cq = completions,
      .cap = {.max_send_wr = SEND_DEPTH,
              .max_recv_wr = RECEIVE_DEPTH,
              .max_send_sge = 1,
              .max_recv_sge = 1,
              .max_inline_data = MAX_INLINE_BYTES},
      .qp_type = IBV_QPT_RC,
      .sq_sig_all = 1,
  };
  *pair = verbs.ibv_create_qp(domain, &attributes);
  if (!*pair) return verbs_errno();

  /* The driver has written back what it grants. */
  if (attributes.cap.max_inline_data < MAX_INLINE_BYTES) return EOPNOTSUPP;
  return move_to_init(*pair, port);
}

static int move_to_ready_to_receive(struct ibv_qp *pair, const verbs_port *port, const port_address *peer,
                                    uint32_t peer_number, uint8_t traffic_class) {
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR,
                                   .path_mtu = min_u32(port->address.mtu, peer->mtu),
                                   .dest_qp_num = peer_number,
                                   .max_dest_rd_atomic = 1,
                                   .min_rnr_timer = RNR_TIMER_640_MICROSECONDS};
  const int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  if (!verbs_route(port, peer, &attributes.ah_attr)) {
    log_line(LOG_ERRORS, "%s cannot reach a peer, since one of their ports is InfiniBand and the other Ethernet",
             port->context->device->name);
    return ENETUNREACH;
  }
  attributes.ah_attr.grh.traffic_class = traffic_class;

  /* On RoCE this step resolves the peer's Ethernet address, which can time out on a busy network. */
  int error = ETIMEDOUT;
  for (int tries = 0; tries < MAX_CONNECT_TRIES && error == ETIMEDOUT; tries++)
    error = verbs.ibv_modify_qp(pair, &attributes, mask);
  return error;
}

static int move_to_ready_to_send(struct ibv_qp *pair, const verbs_port *port) {
  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS,
                                   .timeout = port->timeout,
                                   .retry_cnt = port->retries,
                                   .rnr_retry = RNR_RETRY_FOR_EVER,
                                   .max_rd_atomic = 1};
  const int mask =
      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
  return verbs.ibv_modify_qp(pair, &attributes, mask);
}

int queue_pair_connect(struct ibv_qp *pair, const verbs_port *port, const port_address *peer, uint32_t peer_number,
                       uint8_t traffic_class) {
  int error = move_to_ready_to_receive(pair, port, peer, peer_number, traffic_class);
  if (error) return error;
  return move_to_ready_to_send(pair, port);
}

void queue_pair_destroy(struct ibv_qp *pair) {
  if (!pair) return;

  struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
  verbs.ibv_modify_qp(pair, &attributes, IBV_QP_STATE);
  verbs.ibv_destroy_qp(pair);
}

int queue_pair_post(struct ibv_qp *pair, struct ibv_send_wr request, struct ibv_sge buffer) {
  struct ibv_send_wr *refused;
  request.sg_list = &buffer;
  request.num_sge = 1;
  return ibv_post_send(pair, &request, &refused);
}

int completion_error(const verbs_port *port, const struct ibv_wc *completion) {
  if (completion->status == IBV_WC_SUCCESS) return 0;

  log_line(LOG_TRANSPORT, "a request on %s:%d has failed: %s (vendor error 0x%x)", port->context->device->name,
           port->number, verbs.ibv_wc_status_str(completion->status), completion->vendor_err);
  if (completion->status == IBV_WC_RETRY_EXC_ERR) return ETIMEDOUT;
  return completion->status == IBV_WC_REM_ACCESS_ERR ? EFAULT : EIO;
}
