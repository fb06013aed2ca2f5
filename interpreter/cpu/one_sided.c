/* Puts, signals and waits. See one_sided/layout.h. One thread does all, so it copies each put when it comes to it. */
#include "interpreter/cpu/machine.h"
#include "interpreter/one_sided/steps.h"

PROTOCOL void name_wait(spin_wait *wait, uint32_t step, uint32_t peer) {
  wait->self->step = step;
  wait->self->space->stripe.partner = peer;
}

static bool relay_put(const one_sided_launch *work, const one_sided_op *op, uint64_t *posted, spin_wait *wait) {
  uint64_t start = 0;
  do {
    const piece_header header = piece_at(work, op, start);
    if (!await_outbox_slot(work, *posted, wait)) return false;

    if (header.bytes) memcpy(outbox_slot(work->outbox, work->piece_bytes, *posted) + 1, op->from + start, header.bytes);
    post_piece(work, *posted, header);
    ++*posted;
    start += header.bytes;
  } while (start < op->count);
  return true;
}

static bool run_op(const one_sided_launch *work, const one_sided_op *op, uint64_t *posted, spin_wait *wait) {
  if (op->way == ONE_SIDED_RELAYED) return relay_put(work, op, posted, wait);
  if (op->way == ONE_SIDED_WAIT) return take_signals(work, op, wait);

  if (op->count) memcpy(shifted(NULL, op->to), op->from, op->count);
  return give_signal(work, op, *posted, wait);
}

void cpu_run_one_sided(const one_sided_launch *work, cpu_workspace *space) {
  /* Its waits are those of a send or receive. */
  const launch for_waits = {.arena = work->arena,
                            .arenas = work->arenas,
                            .report = work->report,
                            .timeout_ns = work->timeout_ns,
                            .rank = work->rank,
                            .ranks = work->ranks};
  space->stripe = (work_item){.program = NONE, .partner = NONE};
  machine self = {.work = &for_waits,
                  .control = control_of(work->arena),
                  .space = space,
                  .wait.self = &self,
                  .item = &space->stripe,
                  .step = STEP_AWAITS_DELIVERY};
  if (!check_failure(&self)) return;

  uint64_t posted = load_posted(work);
  for (uint32_t index = 0; index < work->op_count; index++)
    if (!run_op(work, &work->ops[index], &posted, &self.wait)) return;
  await_delivery(work, posted, &self.wait);
}
