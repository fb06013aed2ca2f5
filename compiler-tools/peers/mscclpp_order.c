/* The races that MSCCL++ would run into: weft adds the order that a plan lacks, and MSCCL++ does not. */
#include <string.h>

#include "compiler-tools/formats/format.h"
#include "compiler-tools/peers/rules.h"

/* Whether a step is a flush op, as against the flush within a pwsf, which follows a signal of the same op. */
static bool is_flush_op(const step *steps, uint32_t index) {
  const step *each_step = &steps[index];
  if (each_step->kind != STEP_FLUSH) return false;
  if (index == 0) return true;
  const step *previous = &steps[index - 1];
  return previous->kind != STEP_SIGNAL || memcmp(&previous->place, &each_step->place, sizeof each_step->place) != 0;
}

/* Gives the plan a copy of its steps in which flush ops do nothing, and tells whether it had any. */
static status drop_flushes(arena *work, plan *plan, bool *had_any) {
  const step *steps = plan->steps.at;
  TRY(ARENA_NEW(work, plan->steps.at, plan->steps.count));
  *had_any = false;
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    plan->steps.at[i] = steps[i];
    if (!is_flush_op(steps, i)) continue;
    plan->steps.at[i].kind = STEP_EMPTY;
    plan->steps.at[i].queue = NONE;
    *had_any = true;
  }
  return OK;
}

static status check_flushes(peer_check *check) {
  plan unflushed = check->checked->plan;
  bool had_flushes;
  TRY(drop_flushes(&check->memory, &unflushed, &had_flushes));
  if (!had_flushes) return OK;

  /* A weak order is blamed on the missing flushes only if the plan had none with them. */
  bool had_weak_order = check->out->reported[SEVERITY_WARNING][FAULT_RACE] > 0;
  verify_options options = {
      .where = plan_tightest_placement(&unflushed), .calls = 1, .strict = !had_weak_order, .races_only = true};
  diagnostics faults = {0};
  outcome unused;
  status result = verify_once(&check->memory, &unflushed, check->checked->order, options, &unused, &faults);
  if (result == OK)
    diagnostics_adopt(check->out, SEVERITY_ERROR, ADVICE_TARGET, &faults,
                      "MSCCL++ does nothing for a flush op (pwsf works), and without it");
  diagnostics_free(&faults);
  return result;
}

/* A writer that laps the ring of scratch is certain to at large sizes, so that warning becomes an error. The other
 * warnings of races stay as they are, since such plans are in use. */
status check_mscclpp_order(peer_check *check) {
  for (uint32_t i = 0; i < check->out->list.count; i++)
    if (strncmp(check->out->list.at[i].message, MSCCLPP_WRAP_CONDITION, strlen(MSCCLPP_WRAP_CONDITION)) == 0)
      add_help(check->out,
               refuse(check, check->out->list.at[i].place, "laps the scratch ring of reuse_resources in large calls"),
               "lower max_message_size, or hold the writer back with a semaphore");
  return check->checked->runnable ? check_flushes(check) : OK;
}
