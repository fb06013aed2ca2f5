#include "compiler-tools/compile.h"

#include "compiler-tools/encode.h"
#include "compiler-tools/ir/listing.h"
#include "compiler-tools/lower/lower.h"
#include "compiler-tools/optimise/optimise.h"

enum { CALLS_VERIFIED = 3 };

static status lowering_fault(const plan *p, const char *what) {
  return FAIL(ERROR_INTERNAL, "weft lowered plan \"%s\" wrongly, and will not run it: %s", p->name, what);
}

static status verify_and_encode(arena *work, const lowering *l, const outcome *wanted, diagnostics *faults,
                                program *result) {
  const uint32_t *order;
  proof found = {0};
  verify_options options = {.where = l->target.where, .calls = CALLS_VERIFIED, .strict = true};
  TRY(verify_order(l->plan, &order, &options.stuck, faults));
  if (!has_errors(faults)) TRY(verify_data(work, work, l->plan, order, options, &found, faults));
  if (faults->out_of_memory) return FAIL(ERROR_MEMORY, "out of memory for diagnostics");
  if (has_errors(faults)) return lowering_fault(l->plan, faults->list.at[0].message);
  if (!same_outcome(wanted, &found.outcome)) return lowering_fault(l->plan, "its result has changed");
  return encode(l->plan, l->target.where, &found.flow, result);
}

/* An optimised plan's steps stand in their order. */
static status start_from_optimised(arena *work, const optimised_plan *o, lowering *l) {
  uint32_t *order;
  TRY(ARENA_NEW(work, order, o->plan.steps.count));
  for (uint32_t i = 0; i < o->plan.steps.count; i++) order[i] = i;
  l->source = &o->plan;
  l->order = order;
  return OK;
}

status compile(const checked_plan *source, compile_target target, program *result) {
  plan lowered = {0};
  optimised_plan optimised = {.merged_chunks = 1};
  lowering l = {.source = &source->plan, .order = source->order, .target = target, .plan = &lowered};
  arena work = {0};
  diagnostics faults = {0};
  bool optimises = target.protocol != PROTOCOL_AS_WRITTEN;
  plan_list_after("reading", &source->plan, target.listing);
  status outcome = optimises ? optimise(source, &target, &optimised) : OK;
  if (outcome == OK && optimises) outcome = start_from_optimised(&work, &optimised, &l);
  *result = (program){.merged_chunks = optimised.merged_chunks};
  if (outcome == OK) outcome = lower(&l);
  if (outcome == OK) outcome = verify_and_encode(&work, &l, &source->outcomes[target.where], &faults, result);
  diagnostics_free(&faults);
  arena_free(&work);
  plan_free(&lowered);
  plan_free(&optimised.plan);
  return outcome;
}
