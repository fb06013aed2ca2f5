#include "compiler-tools/compile.h"

#include "compiler-tools/encode.h"
#include "compiler-tools/lower/lower.h"

enum { CALLS_VERIFIED = 3 };

static status lowering_fault(const plan *p, const char *what) {
  return FAIL(ERROR_INTERNAL, "weft lowered plan \"%s\" wrongly, and will not run it: %s", p->name, what);
}

static status verify_and_encode(arena *work, const lowering *l, const outcome *wanted, diagnostics *faults,
                                program *result) {
  const uint32_t *order;
  proof found = {0};
  TRY(verify_order(l->plan, &order, faults));
  verify_options options = {.where = l->where, .calls = CALLS_VERIFIED, .strict = true};
  if (order) TRY(verify_data(work, work, l->plan, order, options, &found, faults));
  if (faults->out_of_memory) return FAIL(ERROR_MEMORY, "out of memory for diagnostics");
  if (has_errors(faults)) return lowering_fault(l->plan, faults->list.at[0].message);
  if (!same_outcome(wanted, &found.outcome)) return lowering_fault(l->plan, "its result has changed");
  return encode(l->plan, l->where, &found.flow, result);
}

status compile(const checked_plan *source, compile_target target, program *result) {
  plan lowered = {0};
  lowering l = {.source = &source->plan,
                .order = source->order,
                .where = target.where,
                .blocks = target.blocks,
                .private_buffers = target.private_buffers,
                .hosts = target.hosts,
                .plan = &lowered};
  arena work = {0};
  diagnostics faults = {0};
  *result = (program){0};
  status outcome = lower(&l);
  if (outcome == OK) outcome = verify_and_encode(&work, &l, &source->outcomes[target.where], &faults, result);

  diagnostics_free(&faults);
  arena_free(&work);
  plan_free(&lowered);
  return outcome;
}
