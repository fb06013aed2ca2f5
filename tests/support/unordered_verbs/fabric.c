/* Carries out the requests of all queue pairs, as late and in as bad an order as nic.h allows. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "support/clock.h"
#include "tests/support/unordered_verbs/nic.h"

enum {
  MAX_DELAY_NS = 200000,
  ONE_DELAYED_IN = 3,
  GIVE_UP_NS = 100000000, /* A request to a queue pair that does not answer fails after this time. */
  THREAD_PAUSE_NS = 100000,
  SMALLEST_PART_BYTES = 64,
};

static nic_queue_pair *busy_pairs;

static uint64_t random_number(void) {
  static uint64_t draws;
  return scramble(++draws);
}

static uint64_t random_delay(void) { return random_number() % ONE_DELAYED_IN ? 0 : random_number() % MAX_DELAY_NS; }

/* Returns NULL unless the key is of the queue pair's domain, and allows that access to all those bytes. */
static char *reach(const nic_queue_pair *pair, uint32_t key, uint64_t address, uint64_t size, unsigned access) {
  const nic_region *region = nic_regions[key % NIC_MAX_OBJECTS];
  if (!region || region->base.lkey != key || region->base.pd != pair->base.pd || (access & ~region->access))
    return NULL;

  uint64_t offset = address - (uintptr_t)region->base.addr;
  if (offset > region->base.length || size > region->base.length - offset) return NULL;
  return (char *)region->base.addr + offset;
}

static void add_completion(struct ibv_cq *to, struct ibv_wc completion, bool is_solicited) {
  nic_completion_queue *queue = (nic_completion_queue *)to;
  if (queue->added - queue->polled == (uint64_t)to->cqe) abort();
  queue->entries[queue->added++ % (uint64_t)to->cqe] = completion;

  if (!queue->is_armed || (queue->only_if_solicited && !is_solicited)) return;
  queue->is_armed = false;
  eventfd_write(to->channel->fd, 1);
}

/* Landing. Each of the three kinds sets `is_done` if it gets that far. */

/* Lands a part of a write as PCIe does, which tears no aligned word. Returns where the part starts. */
static uint32_t land_whole_words(char *target, const char *source, uint32_t start, uint32_t end) {
  start -= start % sizeof(uint64_t);
  for (uint32_t at = end; at > start; at -= sizeof(uint64_t)) {
    uint64_t word;
    memcpy(&word, source + at - sizeof word, sizeof word);
    __atomic_store_n((uint64_t *)(target + at) - 1, word, __ATOMIC_RELEASE);
  }
  return start;
}

static enum ibv_wc_status land_write(const nic_queue_pair *peer, nic_send *send, const char *source) {
  char *target = reach(peer, send->request.wr.rdma.rkey, send->request.wr.rdma.remote_addr, send->buffer.length,
                       IBV_ACCESS_REMOTE_WRITE);
  if (!target) return IBV_WC_REM_ACCESS_ERR;

  if (send->buffer.length == sizeof(uint64_t) && (uintptr_t)target % sizeof(uint64_t) == 0) {
    /* A word lands at once. The release pairs with the acquire of whoever polls it. */
    uint64_t word;
    memcpy(&word, source, sizeof word);
    __atomic_store_n((uint64_t *)target, word, __ATOMIC_RELEASE);
    send->is_done = true;
    return IBV_WC_SUCCESS;
  }

  bool is_cut = send->bytes_left > SMALLEST_PART_BYTES && random_number() % 2;
  uint32_t start = is_cut ? (uint32_t)(random_number() % send->bytes_left) : 0;
  if (getenv("WEFT_TEST_WHOLE_WORDS") && ((uintptr_t)target | send->bytes_left) % sizeof(uint64_t) == 0)
    start = land_whole_words(target, source, start, send->bytes_left);
  else
    memcpy(target + start, source + start, send->bytes_left - start);
  send->bytes_left = start;
  send->is_done = start == 0;
  return IBV_WC_SUCCESS;
}

static enum ibv_wc_status land_read(const nic_queue_pair *peer, nic_send *send, char *sink) {
  const char *source = reach(peer, send->request.wr.rdma.rkey, send->request.wr.rdma.remote_addr, send->buffer.length,
                             IBV_ACCESS_REMOTE_READ);
  if (!source) return IBV_WC_REM_ACCESS_ERR;

  memcpy(sink, source, send->buffer.length);
  send->is_done = true;
  return IBV_WC_SUCCESS;
}

static enum ibv_wc_status land_message(nic_queue_pair *peer, nic_send *send, const char *source) {
  if (peer->receives_used == peer->receives_posted) return IBV_WC_SUCCESS;

  const nic_receive *receive = &peer->receives[peer->receives_used++ % NIC_MAX_DEPTH];
  char *target = reach(peer, receive->buffer.lkey, receive->buffer.addr, send->buffer.length, IBV_ACCESS_LOCAL_WRITE);
  if (!target || send->buffer.length > receive->buffer.length) return IBV_WC_REM_INV_REQ_ERR;

  memcpy(target, source, send->buffer.length);
  struct ibv_wc completion = {.wr_id = receive->id,
                              .opcode = IBV_WC_RECV,
                              .byte_len = send->buffer.length,
                              .imm_data = send->request.imm_data,
                              .qp_num = peer->base.qp_num,
                              .wc_flags = IBV_WC_WITH_IMM};
  add_completion(peer->base.recv_cq, completion, send->request.send_flags & IBV_SEND_SOLICITED);
  send->is_done = true;
  return IBV_WC_SUCCESS;
}

static bool answers(const nic_queue_pair *peer, const nic_queue_pair *pair) {
  return peer && peer->peer_number == pair->base.qp_num &&
         (peer->base.state == IBV_QPS_RTR || peer->base.state == IBV_QPS_RTS);
}

static enum ibv_wc_status land(nic_queue_pair *pair, nic_send *send, uint64_t now_ns) {
  nic_queue_pair *peer = nic_queue_pairs[pair->peer_number % NIC_MAX_OBJECTS];
  enum ibv_wc_status if_unanswered = now_ns > send->posted_ns + GIVE_UP_NS ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS;
  if (pair->wire < 0 && !answers(peer, pair)) return if_unanswered;

  bool is_read = send->request.opcode == IBV_WR_RDMA_READ;
  char *local = send->inline_data;
  if (!(send->request.send_flags & IBV_SEND_INLINE))
    local =
        reach(pair, send->buffer.lkey, send->buffer.addr, send->buffer.length, is_read ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (!local) return IBV_WC_LOC_PROT_ERR;

  if (pair->wire >= 0) return wire_send(pair, send, local) ? IBV_WC_SUCCESS : if_unanswered;
  if (is_read) return land_read(peer, send, local);
  if (send->request.opcode == IBV_WR_RDMA_WRITE) return land_write(peer, send, local);
  return land_message(peer, send, local);
}

/* The sender has had its acknowledgement, so nobody could be told of a request that is refused. */
bool fabric_land_whole(nic_queue_pair *target, nic_send *send, const char *source) {
  if (send->request.opcode == IBV_WR_SEND_WITH_IMM) {
    if (land_message(target, send, source) != IBV_WC_SUCCESS) abort();
    return send->is_done;
  }

  while (!send->is_done)
    if (send->request.opcode != IBV_WR_RDMA_WRITE || land_write(target, send, source) != IBV_WC_SUCCESS) abort();
  return true;
}

/* The order of a queue pair's requests. */

static void complete_send(nic_queue_pair *pair, const nic_send *send, enum ibv_wc_status status) {
  struct ibv_wc completion = {.wr_id = send->request.wr_id, .status = status, .qp_num = pair->base.qp_num};
  add_completion(pair->base.send_cq, completion, status != IBV_WC_SUCCESS);
  pair->sends_completed++;
}

static void advance_pair(nic_queue_pair *pair, uint64_t now_ns) {
  bool is_read_pending = false;

  for (uint64_t i = pair->sends_completed; i < pair->sends_posted && pair->base.state == IBV_QPS_RTS; i++) {
    nic_send *send = &pair->sends[i % NIC_MAX_DEPTH];
    if (is_read_pending && (send->request.send_flags & IBV_SEND_FENCE)) return;

    bool is_oldest = i == pair->sends_completed;
    bool may_land =
        !send->is_done && now_ns >= send->due_ns && (is_oldest || send->request.opcode == IBV_WR_RDMA_WRITE);
    enum ibv_wc_status status = IBV_WC_SUCCESS;
    if (may_land) {
      status = land(pair, send, now_ns);
      send->due_ns = now_ns + random_delay();
    }

    if (status != IBV_WC_SUCCESS) pair->base.state = IBV_QPS_ERR;
    if (status != IBV_WC_SUCCESS || (is_oldest && send->is_done)) complete_send(pair, send, status);
    if (!send->is_done && send->request.opcode == IBV_WR_RDMA_READ) is_read_pending = true;
  }
}

static bool is_busy(const nic_queue_pair *pair) {
  return pair->base.state == IBV_QPS_RTS && pair->sends_completed < pair->sends_posted;
}

static void advance_all(void) {
  wires_land();

  uint64_t now_ns = clock_ns();
  nic_queue_pair **place = &busy_pairs;
  while (*place) {
    advance_pair(*place, now_ns);
    if (is_busy(*place))
      place = &(*place)->next_busy;
    else
      *place = (*place)->next_busy;
  }
}

void fabric_forget(nic_queue_pair *pair) {
  nic_queue_pair **place = &busy_pairs;
  while (*place && *place != pair) place = &(*place)->next_busy;
  if (*place) *place = pair->next_busy;
}

/* The context's functions. Each request has one buffer, and is posted alone. */

static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;

void fabric_wake(void) { pthread_cond_signal(&has_work); }

static int check_send(const nic_queue_pair *pair, const struct ibv_send_wr *request) {
  uint32_t most_bytes = request->send_flags & IBV_SEND_INLINE ? pair->limits.max_inline_data : NIC_MAX_MESSAGE_BYTES;
  bool is_known = request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_READ ||
                  request->opcode == IBV_WR_SEND_WITH_IMM;
  if (!is_known || request->next || request->num_sge != 1 || request->sg_list->length > most_bytes) return EINVAL;
  if (pair->base.state != IBV_QPS_RTS) return EINVAL;
  return pair->sends_posted - pair->sends_polled < pair->limits.max_send_wr ? 0 : ENOMEM;
}

static void add_send(nic_queue_pair *pair, const struct ibv_send_wr *request) {
  if (!is_busy(pair)) {
    pair->next_busy = busy_pairs;
    busy_pairs = pair;
    pthread_cond_signal(&has_work);
  }

  nic_send *send = &pair->sends[pair->sends_posted++ % NIC_MAX_DEPTH];
  uint32_t size = request->sg_list->length;
  *send = (nic_send){.request = *request, .buffer = *request->sg_list, .bytes_left = size, .posted_ns = clock_ns()};
  send->due_ns = send->posted_ns + random_delay();

  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (request->send_flags & IBV_SEND_INLINE) memcpy(send->inline_data, (const void *)send->buffer.addr, size);
  if (request->opcode == IBV_WR_RDMA_WRITE) pair->bytes_written += size;
  if (request->opcode == IBV_WR_RDMA_READ) pair->reads++;
  if (request->opcode == IBV_WR_SEND_WITH_IMM) pair->messages++;
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
  pthread_mutex_lock(&nic_lock);
  int error = check_send((nic_queue_pair *)pair, request);
  if (error)
    *refused = request;
  else
    add_send((nic_queue_pair *)pair, request);
  pthread_mutex_unlock(&nic_lock);
  return error;
}

static int post_receive(struct ibv_qp *receiver, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
  nic_queue_pair *pair = (nic_queue_pair *)receiver;
  pthread_mutex_lock(&nic_lock);

  bool has_room = pair->receives_posted - pair->receives_used < pair->limits.max_recv_wr;
  bool is_taken = has_room && receiver->state != IBV_QPS_RESET && !request->next && request->num_sge == 1;
  if (is_taken)
    pair->receives[pair->receives_posted++ % NIC_MAX_DEPTH] = (nic_receive){request->wr_id, *request->sg_list};
  else
    *refused = request;

  pthread_mutex_unlock(&nic_lock);
  return is_taken ? 0 : EINVAL;
}

static int poll_queue(struct ibv_cq *polled, int most, struct ibv_wc *completions) {
  nic_completion_queue *queue = (nic_completion_queue *)polled;
  pthread_mutex_lock(&nic_lock);
  advance_all();

  int count = 0;
  for (; count < most && queue->polled < queue->added; count++) {
    completions[count] = queue->entries[queue->polled++ % (uint64_t)polled->cqe];
    if (completions[count].opcode != IBV_WC_RECV)
      nic_queue_pairs[completions[count].qp_num % NIC_MAX_OBJECTS]->sends_polled++;
  }

  pthread_mutex_unlock(&nic_lock);
  return count;
}

static int arm_queue(struct ibv_cq *armed, int only_if_solicited) {
  nic_completion_queue *queue = (nic_completion_queue *)armed;
  pthread_mutex_lock(&nic_lock);
  queue->is_armed = true;
  queue->only_if_solicited = only_if_solicited;
  pthread_mutex_unlock(&nic_lock);
  return 0;
}

/* The thread. */

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER; /* It is held while the thread starts or ends. */
static pthread_t thread;
static uint32_t open_contexts;

static void *run_fabric(void *unused) {
  pthread_mutex_lock(&nic_lock);
  while (open_contexts > 0) {
    if (!busy_pairs && !wires_wait()) pthread_cond_wait(&has_work, &nic_lock);

    pthread_mutex_unlock(&nic_lock);
    sleep_ns(THREAD_PAUSE_NS);
    pthread_mutex_lock(&nic_lock);
    advance_all();
  }
  wires_end();
  pthread_mutex_unlock(&nic_lock);
  return unused;
}

static uint32_t count_contexts(int change) {
  pthread_mutex_lock(&nic_lock);
  open_contexts += (uint32_t)change;
  uint32_t count = open_contexts;
  pthread_cond_signal(&has_work);
  pthread_mutex_unlock(&nic_lock);
  return count;
}

void fabric_open(struct ibv_context *context) {
  context->ops = (struct ibv_context_ops){
      .poll_cq = poll_queue, .req_notify_cq = arm_queue, .post_send = post_send, .post_recv = post_receive};

  pthread_mutex_lock(&open_lock);
  if (count_contexts(1) == 1 && pthread_create(&thread, NULL, run_fabric, NULL) != 0) abort();
  pthread_mutex_unlock(&open_lock);
}

void fabric_close(void) {
  pthread_mutex_lock(&open_lock);
  if (count_contexts(-1) == 0) pthread_join(thread, NULL);
  pthread_mutex_unlock(&open_lock);
}
