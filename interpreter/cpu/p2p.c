/* A block's sends and receives. See protocol/p2p.h. */
#include "interpreter/cpu/machine.h"
#include "interpreter/protocol/channels.h"
#include "interpreter/protocol/flags.h"

/* The plan of a send is one move and perhaps one flag. So where the op is one short pass through mapped memory, its
 * code is not interpreted, as it is not by the GPU's channel kernel. */
static bool is_short_copy(const machine *self, const p2p_op *op) {
  return is_short_op(self->work, op) && !op->proxied && op->list == NONE && !self->work->trace;
}

/* The flag releases the data, and pairs with the acquire in poll_receiver. */
static bool run_short_copy(machine *self, const p2p_op *op, const p2p_queue *queue) {
  char *ring = receiving_ring(self->work, op, queue);
  char *after_header = ring + slot_start(self->work, queue->pass) + PACKET_BYTES;
  const uint32_t flag = pass_flag(0, queue->pass);

  if (op->as_packets) {
    const uint64_t packed_bytes = max_u64(round_up(op->bytes, VECTOR_BYTES), VECTOR_BYTES);
    const wait_callback for_packets = {.keep_waiting = back_off, .context = self};
    if (!op->sends) return cpu_unpack(op->buffer, op->bytes, after_header, packed_bytes, flag, op->peer, &for_packets);
    cpu_pack(after_header, packed_bytes, op->buffer, op->bytes, flag);
    return true;
  }

  char *scratch = ring + channel_scratch_start(self->work, op, queue);
  memcpy(op->sends ? scratch : op->buffer, op->sends ? op->buffer : scratch, op->bytes);
  if (op->sends) post_flag(after_header, flag, ORDER_RELEASE);
  return true;
}

static bool run_code(machine *self, const p2p_op *op, const p2p_queue *queue) {
  self->space->stripe = stripe_item(self->work, op, queue);
  self->pass = (pass_position){.number = queue->pass, .start = queue->start};
  self->direct_buffer = direct_buffer_of_pass(self, op, queue);
  view_channel(self->work, op, queue, self->block, self->space->peers);
  return run_lane(self, 0);
}

/* Runs one pass of a queue that is ready. */
static bool run_queue_pass(machine *self, const p2p_op *op, p2p_queue *queue) {
  const launch *work = self->work;
  const bool is_short = is_short_copy(self, op);
  self->p2p_op = op;
  if (!check_failure(self)) return false;

  find_lease(work, op, queue, self->block, &self->space->used_leases);
  if (op->sends && !post_header(work, op, queue, &self->space->requests, &self->wait)) return false;
  if (!(is_short ? run_short_copy(self, op, queue) : run_code(self, op, queue))) return false;

  if (must_clear_channel(op, queue)) clear_channel(work, work->arena, queue);
  if (!op->sends && !grant_pass(work, op, queue, &self->space->requests, &self->wait)) return false;

  if (is_short) {
    queue->pass++;
    seek_p2p_op(p2p_ops_of(work), queue, op->next);
  } else {
    advance_queue(p2p_ops_of(work), self->item, queue);
    give_back_lease_if_done(work, op, queue, &self->space->used_leases);
  }
  channel_at(work->arena, queue)->passes[part_of(op)] = queue->pass;

  post_receive_buffer(self, queue);
  self->space->patient_since = 0;
  return true;
}

/* A sender reads its receiver's count only once what it knows of it is used up. Each read takes the cache line from the
 * receiver's core, and holds up the next grant. */
static queue_readiness poll_sparingly(const launch *work, const p2p_op *op, const p2p_queue *queue) {
  if (!op->sends) return poll_receiver(work, work->arena, op, queue);

  uint64_t *granted = &channel_at(work->arena, queue)->known_granted;
  if (!may_send(work, op, queue, *granted)) *granted = load_granted(work->arena, queue);
  return may_send(work, op, queue, *granted) ? QUEUE_READY : QUEUE_WAITS;
}

static bool must_wait_for_room(machine *self, const p2p_op *op, const p2p_queue *queue) {
  return lacks_lease(self->work, op, queue, self->space->used_leases) || waits_for_receive_buffer(self, op, queue);
}

typedef enum { ROUND_GAVE_UP, ROUND_ALL_EMPTY, ROUND_ALL_WAIT, ROUND_PROGRESSED } round_result;

/* Polls each queue once, and runs a pass of those that are ready. If all wait, it leaves the first one's peer in the
 * machine's item, for a report to name. */
static round_result serve_queues(machine *self, uint32_t count) {
  round_result result = ROUND_ALL_EMPTY;
  for (p2p_queue *queue = self->space->queues; queue < self->space->queues + count; queue++) {
    if (queue->p2p_op == NONE) continue;
    const p2p_op *op = &p2p_ops_of(self->work)[queue->p2p_op];
    queue_readiness readiness = poll_sparingly(self->work, op, queue);
    if (readiness == QUEUE_READY && must_wait_for_room(self, op, queue)) readiness = QUEUE_WAITS;
    if (readiness == QUEUE_WAITS && result != ROUND_ALL_EMPTY) continue;

    self->space->stripe.partner = op->peer;
    if (readiness == QUEUE_DISAGREES) {
      give_up(self, FAILURE_MISMATCH, op->peer);
      return ROUND_GAVE_UP;
    }
    if (readiness == QUEUE_READY && !run_queue_pass(self, op, queue)) return ROUND_GAVE_UP;
    result = readiness == QUEUE_READY ? ROUND_PROGRESSED : ROUND_ALL_WAIT;
  }
  return result;
}

bool run_p2p_ops(machine *self) {
  const launch *work = self->work;
  uint32_t count = 0;
  for (uint32_t number = self->block; number < work->p2p_lists * work->stripes; number += self->blocks)
    self->space->queues[count++] = open_queue(work, p2p_ops_of(work), number);
  for (uint32_t i = 0; i < count; i++) post_receive_buffer(self, &self->space->queues[i]);
  self->space->used_leases = 0;
  self->space->stripe.program = NONE;
  self->item = &self->space->stripe;

  uint64_t polls = 0;
  for (;;) {
    round_result result = serve_queues(self, count);
    if (result == ROUND_GAVE_UP) return false;
    if (result == ROUND_ALL_EMPTY) return true;

    if (result == ROUND_PROGRESSED) {
      polls = 0;
    } else {
      if (!back_off(self, self->item->partner, polls)) return false;
      polls++;
    }
  }
}
