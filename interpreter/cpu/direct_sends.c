/* A long send between processes that can copy into each other's memory takes one copy, and not two.
 *
 * The receiver posts its buffer to the sender. In each pass in which the sender finds it posted, that buffer takes the
 * place of the channel's scratch. Both ends run their usual code, and the receiver's move has nothing left to do. A
 * send does not depend on this, so it can still complete before its receive has been called. */
#include "interpreter/cpu/machine.h"
#include "support/clock.h"

enum {
  MIN_DIRECT_BYTES = 64 << 10, /* below which the system call costs more than the second copy */
  PATIENCE_BYTES_PER_NS = 8,   /* a sender waits for the buffer about as long as that copy would take */
};

static bool may_be_direct(const machine *self, const p2p_op *op) {
  return self->space->processes && op->bytes >= MIN_DIRECT_BYTES && op->list == NONE && op->peer != self->work->rank;
}

static channel_state *state_at_peer(const machine *self, const p2p_op *op, const p2p_queue *queue) {
  return channel_at(self->work->arenas[op->peer], queue);
}

/* Counted from 1, so that zeroed memory names none. */
static uint64_t first_pass_of(const machine *self, const p2p_queue *queue) {
  return queue->pass - passes_for_bytes(self->work, &p2p_ops_of(self->work)[queue->p2p_op], queue->start) + 1;
}

void post_receive_buffer(const machine *self, const p2p_queue *queue) {
  if (queue->p2p_op == NONE || queue->start > 0) return;
  const p2p_op *op = &p2p_ops_of(self->work)[queue->p2p_op];
  if (op->sends || !may_be_direct(self, op)) return;

  const work_item stripe = stripe_item(self->work, op, queue);
  posted_buffer *posted = &state_at_peer(self, op, queue)->posted;
  posted->address = stripe.own.output + FOREIGN_ADDRESS;
  posted->bytes = stripe.segment_bytes;

  /* The release pairs with the acquire in find_posted_buffer. The other fields then stay as they are until this rank
   * has received the stripe's last pass, before which the sender has read them. */
  ordered_store(&posted->first_pass, first_pass_of(self, queue), ORDER_RELEASE);
}

/* Returns the receiver's buffer for the queue's stripe, or NULL. One of another size is a mismatch, which the receiver
 * reports when the first flag comes. */
static char *find_posted_buffer(const machine *self, const work_item *stripe, const p2p_queue *queue) {
  const posted_buffer *posted = &channel_at(self->work->arena, queue)->posted;
  if (ordered_load(&posted->first_pass, ORDER_ACQUIRE) != first_pass_of(self, queue)) return NULL;
  return posted->bytes == stripe->segment_bytes ? posted->address : NULL;
}

bool waits_for_receive_buffer(machine *self, const p2p_op *op, const p2p_queue *queue) {
  if (!op->sends || queue->start > 0 || !may_be_direct(self, op)) return false;
  const work_item stripe = stripe_item(self->work, op, queue);
  if (find_posted_buffer(self, &stripe, queue)) return false;

  uint64_t now_ns = clock_ns();
  if (!self->space->patient_since) self->space->patient_since = now_ns;
  return now_ns - self->space->patient_since <
         min_u64(stripe.segment_bytes, stripe.slice_bytes) / PATIENCE_BYTES_PER_NS;
}

/* The sender's note is ordered by its flag, which follows the note and which the receiver has already acquired. */
char *direct_buffer_of_pass(const machine *self, const p2p_op *op, const p2p_queue *queue) {
  if (!may_be_direct(self, op)) return NULL;
  if (!op->sends) {
    uint64_t noted = channel_at(self->work->arena, queue)->direct_passes[queue->pass % LEASE_PIECES];
    return noted == queue->pass + 1 ? self->item->own.output : NULL;
  }

  char *buffer = find_posted_buffer(self, self->item, queue);
  if (buffer) state_at_peer(self, op, queue)->direct_passes[queue->pass % LEASE_PIECES] = queue->pass + 1;
  return buffer;
}
