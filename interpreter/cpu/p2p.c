/* A block's sends and receives. See transfers.h. */
#include <string.h>

#include "interpreter/cpu/machine.h"

/* The release pairs with the sender's acquire of its readiness word. */
static bool grant(machine *m, const p2p_op *t, const p2p_queue *q) {
  if (must_clear_on_opening(q->pass + 1))
    memset(half_of(m->item, channel_halves(m->launch->arena, q), q->pass), 0, m->item->packet_bytes);
  if (t->proxied) return enqueue(m, grant_request(t, q));
  store_release(&channel_at(m->launch->arenas[t->peer], q)->granted, q->pass + 1);
  return true;
}

static bool run_pass(machine *m, const p2p_op *all, p2p_queue *q) {
  const p2p_op *t = &all[q->p2p_op];
  m->p2p_op = t;
  m->pass = (pass_position){q->pass, q->start, 0};
  view_channel(m->launch, t, q, m->space->peers);
  if (!check_failure(m) || !run_lane(m, 0) || !(t->sends || grant(m, t, q))) return false;
  advance_queue(m->launch, all, m->item, q);
  return true;
}

bool run_p2p_ops(machine *m, const p2p_op *all) {
  const launch *l = m->launch;
  p2p_queue *queues = m->space->queues, *end = queues;
  for (uint32_t number = m->block; number < l->p2p_lists * l->stripes; number += m->blocks)
    *end++ = open_queue(l, all, number);
  work_item *item = &m->space->stripe;
  m->item = item;
  for (uint64_t polls = 0;;) {
    bool open = false, ran = false;
    for (p2p_queue *q = queues; q < end; q++) {
      if (q->p2p_op == NONE) continue;
      const p2p_op *t = &all[q->p2p_op];
      queue_readiness state = judge_queue(t, q, load_acquire(readiness_word(l, t, q)));
      if (state != QUEUE_WAITS || !open) *item = stripe_item(l, t, q->stripe);
      if (state == QUEUE_DISAGREES) return give_up(m, FAILURE_MISMATCH, t->peer);
      if (state == QUEUE_READY && !run_pass(m, all, q)) return false;
      open = true;
      ran |= state == QUEUE_READY;
    }
    if (!open) return true;
    if (ran) polls = 0;
    if (!ran && !keep_waiting(m, item->partner, polls++)) return false;
  }
}
