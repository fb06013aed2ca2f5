#include "compiler-tools/advise/advise.h"

static status advise_on_values(arena *work, checked_plan *c) {
  placement where = c->plan.serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE;
  history h;
  TRY(history_build(work, &c->plan, c->order, where, &h));
  uint32_t root = collectives[c->plan.collective].to_root ? c->outcomes[where].root : NONE;
  TRY(advise_on_unused_work(work, &h, root, &c->diagnostics));
  return advise_on_rounding(work, &h, &c->diagnostics);
}

status advise(checked_plan *c) {
  arena work = {0};
  if (!c->runnable || c->plan.fragment) return OK;
  status result = advise_on_values(&work, c);
  arena_free(&work);

  /* Which waits are needless cannot be told while the plan's order is in doubt. */
  if (result == OK && first_fault(&c->diagnostics, SEVERITY_WARNING) == FAULT_NONE)
    result = advise_on_waits(&work, &c->plan, c->order, &c->diagnostics);
  arena_free(&work);
  return result;
}
