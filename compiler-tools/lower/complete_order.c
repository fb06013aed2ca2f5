#include "compiler-tools/lower/lower.h"
#include "compiler-tools/verify/dataflow.h"

/* To precede a rank's end is to precede the last step of one of its lanes. */
static uint32_t exit_step(const lowering *l, uint32_t rank, uint32_t from) {
  const plan *p = l->plan;
  return p->steps.count - p->lanes.count + partner_lane(l, &p->steps.at[from], rank);
}

static status order_conflicts(lowering *l, arena *work, diagnostics *faults) {
  plan *p = l->plan;
  uint32_t *order;
  graph g;
  dataflow flow;
  TRY(ARENA_NEW(work, order, p->steps.count));
  for (uint32_t i = 0; i < p->steps.count; i++) order[i] = i;
  TRY(graph_build(work, p, order, l->where, 1, &g));
  TRY(dataflow_run(work, &g, &flow, faults));
  VECTOR_EACH (c, flow.conflicts) {
    const graph_node *earlier = &g.nodes.at[c->earlier], *later = &g.nodes.at[c->later];
    if (earlier->step == NONE) continue;
    edge added = {.from = earlier->step,
                  .to = later->step == NONE ? exit_step(l, later->rank, earlier->step) : later->step};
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
