#include "compiler-tools/lower/lower.h"
#include "compiler-tools/verify/dataflow.h"

/* To precede a rank's end is to precede the last step of one of its lanes. */
static uint32_t exit_step(const lowering *l, uint32_t rank, uint32_t from) {
  const plan *p = l->plan;
  return p->steps.count - p->lanes.count + partner_lane(l, &p->steps.at[from], rank);
}

/* In an optimised plan a lane signals its exit once, after its last move. */
static status find_last_moves(const lowering *l, arena *work, uint32_t **by_lane) {
  TRY(ARENA_INDICES(work, *by_lane, l->plan->lanes.count));
  for (uint32_t i = 0; l->target.protocol != PROTOCOL_AS_WRITTEN && i < l->plan->steps.count; i++)
    if (l->plan->steps.at[i].kind == STEP_MOVE) (*by_lane)[l->plan->steps.at[i].lane] = i;
  return OK;
}

static status order_conflicts(lowering *l, arena *work, diagnostics *faults) {
  plan *p = l->plan;
  uint32_t *order, *last_moves;
  graph g;
  dataflow flow;
  TRY(ARENA_NEW(work, order, p->steps.count));
  for (uint32_t i = 0; i < p->steps.count; i++) order[i] = i;
  TRY(find_last_moves(l, work, &last_moves));
  TRY(graph_build(work, p, order, l->target.where, 1, &g));
  TRY(dataflow_run(work, &g, &flow, faults));
  VECTOR_EACH (c, flow.conflicts) {
    const graph_node *earlier = &g.nodes.at[c->earlier], *later = &g.nodes.at[c->later];
    if (earlier->step == NONE) continue;
    edge added = {.from = earlier->step,
                  .to = later->step == NONE ? exit_step(l, later->rank, earlier->step) : later->step};
    const step *from = &p->steps.at[added.from];
    if (later->step == NONE && from->queue == NONE && last_moves[from->lane] != NONE)
      added.from = last_moves[from->lane];
    TRY(VECTOR_PUSH(&p->memory, p->edges, added));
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
