#include "compiler-tools/lower/lower.h"
#include "compiler-tools/verify/dataflow.h"

/* The step that a rank's end waits at for the step `from`. It is the closing step of one of the rank's lanes. */
static uint32_t exit_step(const lowering *l, uint32_t rank, uint32_t from) {
  const plan *p = l->plan;
  return p->steps.count - p->lanes.count + partner_lane(l, &p->steps.at[from], rank);
}

/* Finds each lane's last move, so that an optimised plan signals a peer's exit only once. A plan that runs as written
 * gets NONE for every lane. */
static status find_last_moves(const lowering *l, arena *work, uint32_t **by_lane) {
  TRY(ARENA_INDICES(work, *by_lane, l->plan->lanes.count));
  if (l->target.protocol == PROTOCOL_AS_WRITTEN) return OK;
  for (uint32_t i = 0; i < l->plan->steps.count; i++)
    if (l->plan->steps.at[i].kind == STEP_MOVE) (*by_lane)[l->plan->steps.at[i].lane] = i;
  return OK;
}

static edge edge_for(const lowering *l, const graph_node *earlier, const graph_node *later,
                     const uint32_t *last_moves) {
  if (later->step != NONE) return (edge){.from = earlier->step, .to = later->step};

  /* The conflict is with a rank's end. A queued step is not in its lane's order, so no later move can stand for it. */
  edge to_exit = {.from = earlier->step, .to = exit_step(l, later->rank, earlier->step)};
  const step *from = &l->plan->steps.at[earlier->step];
  if (from->queue == NONE && last_moves[from->lane] != NONE) to_exit.from = last_moves[from->lane];
  return to_exit;
}

static status order_conflicts(lowering *l, arena *work, diagnostics *faults) {
  plan *p = l->plan;
  uint32_t *order, *last_moves;
  TRY(ARENA_NEW(work, order, p->steps.count));
  for (uint32_t i = 0; i < p->steps.count; i++) order[i] = i;
  TRY(find_last_moves(l, work, &last_moves));

  /* The verifier's own walk finds the conflicts that are not yet ordered. */
  graph g;
  dataflow flow;
  TRY(graph_build(work, p, order, l->target.where, 1, &g));
  TRY(dataflow_run(work, &g, &flow, faults));

  VECTOR_EACH (c, flow.conflicts) {
    const graph_node *earlier = &g.nodes.at[c->earlier], *later = &g.nodes.at[c->later];
    bool follows_start = earlier->step == NONE; /* add_entries orders those */
    if (!follows_start) TRY(VECTOR_PUSH(&p->memory, p->edges, edge_for(l, earlier, later, last_moves)));
  }
  return OK;
}

/* Any fault that this leaves is reported when the lowered plan is verified. */
status complete_order(lowering *l) {
  arena work = {0};
  diagnostics faults = {0};
  status result = order_conflicts(l, &work, &faults);
  diagnostics_free(&faults);
  arena_free(&work);
  return result;
}
