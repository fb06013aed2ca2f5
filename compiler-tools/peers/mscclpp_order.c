/* The races that MSCCL++ would run into: weft adds the order that a plan lacks, and MSCCL++ does not. */
#include <string.h>

#include "compiler-tools/formats/format.h"
#include "compiler-tools/peers/rules.h"

/* Whether a step is a flush op, as against the flush within a pwsf, which follows a signal of the same op. */
static bool is_flush_op(const step *steps, uint32_t index) {
  const step *s = &steps[index];
  if (s->kind != STEP_FLUSH) return false;
  if (index == 0) return true;
  const step *previous = &steps[index - 1];
  return previous->kind != STEP_SIGNAL || memcmp(&previous->place, &s->place, sizeof s->place) != 0;
}

/* Gives the plan a copy of its steps in which flush ops do nothing, and tells whether it had any. */
static status drop_flushes(arena *work, plan *p, bool *had_any) {
  const step *steps = p->steps.at;
  TRY(ARENA_NEW(work, p->steps.at, p->steps.count));
  *had_any = false;
  for (uint32_t i = 0; i < p->steps.count; i++) {
    p->steps.at[i] = steps[i];
    if (!is_flush_op(steps, i)) continue;
    p->steps.at[i].kind = STEP_EMPTY;
    p->steps.at[i].queue = NONE;
    *had_any = true;
  }
  return OK;
}

static status check_flushes(peer_check *c) {
  plan unflushed = c->checked->plan;
  bool had_flushes;
  TRY(drop_flushes(&c->memory, &unflushed, &had_flushes));
  if (!had_flushes) return OK;

  /* A weak order is blamed on the missing flushes only if the plan had none with them. */
  bool had_weak_order = c->out->reported[SEVERITY_WARNING][FAULT_RACE] > 0;
  verify_options options = {
      .where = plan_tightest_placement(&unflushed), .calls = 1, .strict = !had_weak_order, .races_only = true};
  diagnostics faults = {0};
  outcome unused;
  status result = verify_once(&c->memory, &unflushed, c->checked->order, options, &unused, &faults);
  if (result == OK)
    diagnostics_adopt(c->out, SEVERITY_ERROR, ADVICE_TARGET, &faults,
                      "MSCCL++ does nothing for a flush op (pwsf works), and without it");
  diagnostics_free(&faults);
  return result;
}

/* A writer that laps the ring of scratch is certain to at large sizes, so that warning becomes an error. The other
 * warnings of races stay as they are, since such plans are in use. */
status check_mscclpp_order(peer_check *c) {
  for (uint32_t i = 0; i < c->out->list.count; i++)
    if (strncmp(c->out->list.at[i].message, MSCCLPP_WRAP_CONDITION, strlen(MSCCLPP_WRAP_CONDITION)) == 0)
      add_help(c->out, refuse(c, c->out->list.at[i].place, "laps the scratch ring of reuse_resources in large calls"),
               "lower max_message_size, or hold the writer back with a semaphore");
  return c->checked->runnable ? check_flushes(c) : OK;
}
