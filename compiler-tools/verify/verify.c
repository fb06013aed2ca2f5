#include "compiler-tools/verify/verify.h"

#include "compiler-tools/verify/counters.h"
#include "compiler-tools/verify/match.h"
#include "compiler-tools/verify/races.h"
#include "compiler-tools/verify/schedule.h"

static bool has_fault_up_to(const diagnostics *out, fault_kind kind) {
  return first_fault(out, SEVERITY_ERROR) <= kind;
}

static status find_order(arena *work, plan *p, const uint32_t **result, diagnostics *out) {
  uint32_t *order;
  if (!has_fault_up_to(out, FAULT_UNMATCHED)) TRY(match(work, p, out));
  if (has_fault_up_to(out, FAULT_UNMATCHED)) return OK;
  TRY(ARENA_NEW(&p->memory, order, p->steps.count));
  TRY(schedule(p, order, out));
  if (has_fault_up_to(out, FAULT_DEADLOCK)) return OK;
  *result = order;
  return counters_to_edges(work, p, order);
}

status verify_order(plan *p, const uint32_t **order, diagnostics *out) {
  arena work = {0};
  *order = NULL;
  status result = find_order(&work, p, order, out);
  arena_free(&work);
  return result;
}

status verify_data(arena *work, arena *keep, const plan *p, const uint32_t *order, verify_options options,
                   proof *result, diagnostics *out) {
  TRY(graph_build(work, p, order, options.where, options.calls, &result->graph));
  TRY(dataflow_run(work, &result->graph, &result->flow, out));
  TRY(report_races(work, &result->graph, &result->flow.conflicts, options.strict, out));
  if (options.races_only || has_fault_up_to(out, FAULT_UNINITIALIZED)) return OK;
  return check_result(keep, &result->graph, &result->flow, options.where, &result->outcome, out);
}
