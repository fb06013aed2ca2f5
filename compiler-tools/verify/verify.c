#include "compiler-tools/verify/verify.h"

#include "compiler-tools/ir/switch_steps.h"
#include "compiler-tools/verify/counters.h"
#include "compiler-tools/verify/match.h"
#include "compiler-tools/verify/offset_form.h"
#include "compiler-tools/verify/offset_result.h"
#include "compiler-tools/verify/races.h"
#include "compiler-tools/verify/schedule.h"
#include "compiler-tools/verify/taint.h"

static status find_order(arena *work, plan *plan, const uint32_t **result, uint32_t *stuck, diagnostics *out) {
  uint32_t *order, runnable;
  bool *halted;
  if (is_in_offsets(plan)) TRY(check_offset_form(plan));
  TRY(ARENA_NEW(work, halted, plan->lanes.count));
  TRY(match(work, plan, halted, out));

  TRY(ARENA_NEW(&plan->memory, order, plan->steps.count));
  TRY(schedule(plan, halted, order, &runnable, out));
  *result = order;
  *stuck = plan->steps.count - runnable;

  return counters_to_edges(work, plan, order, runnable);
}

status verify_order(plan *plan, const uint32_t **order, uint32_t *stuck, diagnostics *out) {
  arena work = {0};
  status result = find_order(&work, plan, order, stuck, out);
  arena_free(&work);
  return result;
}

/* Only generators write plans in offsets, so no effort goes into telling faults from their consequences. */
static status verify_in_offsets(arena *work, const graph *graph, verify_options options, bool *suspect, proof *result,
                                diagnostics *out) {
  result->outcome = (outcome){.root = NONE, .reduces = collectives[graph->plan->collective].reduces};
  if (options.stuck) return OK;

  offset_values values;
  TRY(offset_flow_run(work, graph, &result->flow, &values, out));
  TRY(report_races(work, graph, &result->flow.conflicts, options, suspect, out));
  if (options.races_only) return OK;

  TRY(check_offset_result(work, graph, &values, options.where, out));
  if (has_errors(out) || !result->flow.borrows_short_chunks) return OK;
  return FAIL(ERROR_LIMIT, "in a plan in offsets, no share may pass through the user's buffer in the place of another");
}

/* The walk below follows a switch step's operands like any others. That proves something of a multicast access only if
 * it touches just those. */
static void check_multicast(const plan *lowered, diagnostics *out) {
  VECTOR_EACH (step, lowered->steps) {
    if (!step->in_switch) continue;
    if (!is_one_access(lowered, step, SWITCH_LOAD) || !is_one_access(lowered, step, SWITCH_STORE))
      report_error(out, FAULT_BOUNDS, step->place, "%s is in the switch, but its operands have no multicast address",
                   place_name(lowered->dialect, step->place).text);
  }
}

status verify_data(arena *work, arena *keep, const plan *plan, const uint32_t *order, verify_options options,
                   proof *result, diagnostics *out) {
  /* A step is suspect if it cannot run or is in a race. What only follows from that is not reported as a further
   * fault. */
  bool *suspect;
  TRY(ARENA_NEW(work, suspect, plan->steps.count));
  for (uint32_t i = plan->steps.count - options.stuck; i < plan->steps.count; i++) suspect[order[i]] = true;

  if (plan->calls == CALLS_BY_CREDITS) check_multicast(plan, out);
  TRY(graph_build(work, plan, order, options.where, options.calls, &result->graph));
  if (is_in_offsets(plan)) return verify_in_offsets(work, &result->graph, options, suspect, result, out);

  TRY(dataflow_run(work, &result->graph, &result->flow, out));
  TRY(report_races(work, &result->graph, &result->flow.conflicts, options, suspect, out));
  if (options.races_only) return OK;

  bool *excused = NULL;
  if (result->flow.unwritten_reads || first_fault(out, SEVERITY_ERROR) < FAULT_POSTCONDITION) {
    for (uint32_t i = 0; i < plan->steps.count; i++)
      if (overlaps_itself(&result->graph, &plan->steps.at[i])) suspect[i] = true;
    TRY(spread_taint(work, plan, order, options.stuck, options.where, suspect, &excused, out));
  }
  return check_result(keep, &result->graph, &result->flow, options.where, excused, &result->outcome, out);
}

status verify_once(arena *keep, const plan *plan, const uint32_t *order, verify_options options, outcome *result,
                   diagnostics *out) {
  arena work = {0};
  proof found = {0};
  status verified = verify_data(&work, keep, plan, order, options, &found, out);
  *result = found.outcome;
  arena_free(&work);
  return verified;
}
