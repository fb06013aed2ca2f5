/* The races that MSCCL++ would run into: weft adds the order that a plan lacks, and MSCCL++ does not. */
#include <string.h>

#include "compiler-tools/formats/format.h"
#include "compiler-tools/peers/rules.h"

/* The flush within a pwsf follows a signal of the same op. */
static status drop_flushes(arena *work, plan *p, place *first) {
  const step *steps = p->steps.at;
  TRY(ARENA_NEW(work, p->steps.at, p->steps.count));
  for (uint32_t i = 0; i < p->steps.count; i++) {
    step *s = &p->steps.at[i];
    *s = steps[i];
    if (s->kind != STEP_FLUSH ||
        (i && s[-1].kind == STEP_SIGNAL && memcmp(&s[-1].place, &s->place, sizeof s->place) == 0))
      continue;
    if (first->rank == NONE) *first = s->place;
    s->kind = STEP_EMPTY;
    s->queue = NONE;
  }
  return OK;
}

static status check_flushes(peer_check *c) {
  plan p = c->checked->plan;
  diagnostics faults = {0};
  place first = NOWHERE;
  outcome unused;
  TRY(drop_flushes(&c->memory, &p, &first));
  if (first.rank == NONE) return OK;
  verify_options options = {plan_tightest_placement(&p), 1, .strict = !c->out->reported[SEVERITY_WARNING][FAULT_RACE],
                            .races_only = true};
  status result = verify_once(&c->memory, &p, c->checked->order, options, &unused, &faults);
  if (result == OK)
    diagnostics_adopt(c->out, SEVERITY_ERROR, ADVICE_TARGET, &faults,
                      "MSCCL++ does nothing for a flush op (pwsf works), and without it");
  diagnostics_free(&faults);
  return result;
}

/* A lapped ring is certain at large sizes. The other doubts stay warnings, since such plans are in use. */
status check_mscclpp_order(peer_check *c) {
  for (uint32_t i = 0; i < c->out->list.count; i++)
    if (strncmp(c->out->list.at[i].message, MSCCLPP_WRAP_CONDITION, strlen(MSCCLPP_WRAP_CONDITION)) == 0)
      add_help(c->out, refuse(c, c->out->list.at[i].place, "laps the scratch ring of reuse_resources in large calls"),
               "lower max_message_size, or hold the writer back with a semaphore");
  return c->checked->runnable ? check_flushes(c) : OK;
}
