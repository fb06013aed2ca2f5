#include <string.h>

#include "compiler-tools/lower/lower.h"
#include "compiler-tools/verify/offset_flow.h"

/* The step that a rank's end waits at for the step `from`. It is the closing step of one of the rank's lanes. */
static uint32_t exit_step(const lowering *lowering, uint32_t rank, uint32_t from) {
  const plan *plan = lowering->plan;
  return plan->steps.count - plan->lanes.count + partner_lane(lowering, &plan->steps.at[from], rank);
}

/* Finds each lane's last move that is not its proxy's, so that an optimised plan signals a peer's exit only once. A
 * plan that runs as written gets NONE for every lane. */
static status find_last_moves(const lowering *lowering, arena *work, uint32_t **by_lane) {
  TRY(ARENA_INDICES(work, *by_lane, lowering->plan->lanes.count));
  if (lowering->target.protocol == PROTOCOL_AS_WRITTEN) return OK;
  for (uint32_t i = 0; i < lowering->plan->steps.count; i++) {
    const step *each = &lowering->plan->steps.at[i];
    if (each->kind == STEP_MOVE && each->queue == NONE) (*by_lane)[each->lane] = i;
  }
  return OK;
}

static edge edge_for(const lowering *lowering, const graph_node *earlier, const graph_node *later,
                     const uint32_t *last_moves) {
  if (later->step != NONE) return (edge){.from = earlier->step, .to = later->step};

  /* The conflict is with a rank's end. A queued step is not in its lane's order, so no later move can stand for it. */
  edge to_exit = {.from = earlier->step, .to = exit_step(lowering, later->rank, earlier->step)};
  const step *from = &lowering->plan->steps.at[earlier->step];
  if (from->queue == NONE && last_moves[from->lane] != NONE) to_exit.from = last_moves[from->lane];
  return to_exit;
}

/* Gives a view of the plan with the edges that its order may rest on. Where hosts may differ, a way through another
 * host may not be there, so only the edges within each count. */
static status view_reliable_edges(const lowering *lowering, arena *work, plan *view) {
  *view = *lowering->plan;
  if (!lowering->target.hosts_may_differ) return OK;

  memset(&view->edges, 0, sizeof view->edges);
  VECTOR_EACH (order, lowering->plan->edges)
    if (!edge_needs_proxy(view, &lowering->target, order)) TRY(VECTOR_PUSH(work, view->edges, *order));
  return OK;
}

static status order_conflicts(lowering *lowering, arena *work, diagnostics *faults) {
  plan view, *plan = lowering->plan;
  uint32_t *order, *last_moves;
  TRY(ARENA_NEW(work, order, plan->steps.count));
  for (uint32_t i = 0; i < plan->steps.count; i++) order[i] = i;
  TRY(find_last_moves(lowering, work, &last_moves));

  /* The verifier's own walk finds the conflicts that are not yet ordered. */
  graph graph;
  dataflow flow;
  offset_values unused;
  TRY(view_reliable_edges(lowering, work, &view));
  TRY(graph_build(work, &view, order, lowering->target.where, 1, &graph));
  TRY(is_in_offsets(plan) ? offset_flow_run(work, &graph, &flow, &unused, faults)
                          : dataflow_run(work, &graph, &flow, faults));

  VECTOR_EACH (conflict, flow.conflicts) {
    const graph_node *earlier = &graph.nodes.at[conflict->earlier], *later = &graph.nodes.at[conflict->later];
    bool follows_start = earlier->step == NONE; /* add_entries orders those */
    if (follows_start) continue;

    edge added = edge_for(lowering, earlier, later, last_moves);
    added.offset = conflict->offset;

    /* Hosts meet only in an inbox, whose edge the view lacks. */
    if (lowering->target.hosts_may_differ && edge_needs_proxy(plan, &lowering->target, &added)) continue;
    TRY(VECTOR_PUSH(&plan->memory, plan->edges, added));
  }
  return OK;
}

/* Any fault that this leaves is reported when the lowered plan is verified. */
status complete_order(lowering *lowering) {
  arena work = {0};
  diagnostics faults = {0};
  status result = order_conflicts(lowering, &work, &faults);
  diagnostics_free(&faults);
  arena_free(&work);
  return result;
}
