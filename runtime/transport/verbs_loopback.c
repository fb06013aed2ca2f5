#include "runtime/transport/verbs_loopback.h"

#include "support/clock.h"

enum { MAX_REQUESTS_PER_STORE = 2 /* The flush and the store itself. */ };

/* A NIC that takes this long to reach itself is broken. */
static const uint64_t MAX_WAIT_NS = 10000000000;

int loopback_open(verbs_loopback *loopback, const verbs_port *port, struct ibv_pd *domain, uint32_t arena_key) {
  loopback->port = port;
  loopback->arena_key = arena_key;

  loopback->flush_sink_region =
      (verbs.ibv_reg_mr)(domain, &loopback->flush_sink, sizeof loopback->flush_sink, IBV_ACCESS_LOCAL_WRITE);
  if (!loopback->flush_sink_region) return verbs_errno();
  loopback->completions = verbs.ibv_create_cq(port->context, SEND_DEPTH, &loopback->is_broken, NULL, 0);
  if (!loopback->completions) return verbs_errno();

  int error = queue_pair_create(port, domain, loopback->completions, &loopback->queue_pair);
  if (error) return error;
  return queue_pair_connect(loopback->queue_pair, port, &port->address, loopback->queue_pair->qp_num,
                            port->traffic_class);
}

void loopback_close(verbs_loopback *loopback) {
  queue_pair_destroy(loopback->queue_pair);
  if (loopback->completions) verbs.ibv_destroy_cq(loopback->completions);
  if (loopback->flush_sink_region) verbs.ibv_dereg_mr(loopback->flush_sink_region);
}

int loopback_progress(verbs_loopback *loopback) {
  if (loopback->is_broken) return EIO;
  if (loopback->completed == loopback->posted) return 0;

  struct ibv_wc completions[MAX_COMPLETIONS_PER_POLL];
  int count = ibv_poll_cq(loopback->completions, MAX_COMPLETIONS_PER_POLL, completions);
  int error = count < 0 ? EIO : 0;
  for (int i = 0; i < count && !error; i++) {
    error = completion_error(loopback->port, &completions[i]);
    loopback->completed++;
  }

  if (error) loopback->is_broken = true;
  return error;
}

/* Two writes that are in flight together may land in either order, so an old credit could replace a newer one. */
static bool can_post(const verbs_loopback *loopback, uint64_t address) {
  if (loopback->posted - loopback->completed + MAX_REQUESTS_PER_STORE > SEND_DEPTH) return false;

  for (uint64_t i = loopback->completed; i < loopback->posted; i++)
    if (loopback->addresses[i % SEND_DEPTH] == address) return false;
  return true;
}

static int wait_to_post(verbs_loopback *loopback, uint64_t address) {
  uint64_t deadline_ns = clock_ns() + MAX_WAIT_NS;
  while (!can_post(loopback, address)) {
    int error = loopback_progress(loopback);
    if (error) return error;
    if (clock_ns() > deadline_ns) return ETIMEDOUT;
  }
  return 0;
}

static int post_request(verbs_loopback *loopback, struct ibv_send_wr request, struct ibv_sge local, uint64_t address) {
  request.wr.rdma.remote_addr = address;
  request.wr.rdma.rkey = loopback->arena_key;

  loopback->addresses[loopback->posted % SEND_DEPTH] = address;
  loopback->posted++;
  return queue_pair_post(loopback->queue_pair, request, local);
}

/* On PCIe a read cannot pass earlier writes, so when it returns, all of them have reached the GPU's memory. */
static int post_flush(verbs_loopback *loopback, uint64_t address) {
  struct ibv_sge sink = {.addr = (uintptr_t)&loopback->flush_sink,
                         .length = sizeof loopback->flush_sink,
                         .lkey = loopback->flush_sink_region->lkey};
  return post_request(loopback, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}, sink, address);
}

int loopback_store(verbs_loopback *loopback, uint64_t address, uint64_t value, bool flushes) {
  int error = wait_to_post(loopback, address);
  if (!error && flushes) error = post_flush(loopback, address);
  if (error) return error;

  /* Inline data is copied when it is posted, so the word may lie on the stack and needs no key. The fence pairs with
   * the flush: it holds this store and all later ones back until that read has returned. */
  struct ibv_sge word = {.addr = (uintptr_t)&value, .length = sizeof value};
  struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_INLINE | (flushes ? IBV_SEND_FENCE : 0)};
  return post_request(loopback, request, word, address);
}
