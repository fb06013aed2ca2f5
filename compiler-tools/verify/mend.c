#include "compiler-tools/verify/mend.h"

#include "compiler-tools/verify/result.h"
#include "compiler-tools/verify/schedule.h"

enum { STEPS_TRIED = 1 << 20 };

/* Counts the bad reads and wrong chunks in an order that keeps the added edges. */
static status run_trial(arena *work, const mender *m, diagnostics *faults, uint64_t *spoilt) {
  plan p = *m->plan;
  uint32_t *order, runnable;
  graph g;
  dataflow flow;
  outcome unused;
  p.memory = (arena){0};
  p.edges.at = NULL, p.edges.count = p.edges.capacity = 0;
  for (uint32_t i = 0; i < p.first_counter_edge; i++) TRY(VECTOR_PUSH(work, p.edges, m->plan->edges.at[i]));
  VECTOR_EACH (e, m->added) TRY(VECTOR_PUSH(work, p.edges, *e));
  TRY(ARENA_NEW(work, order, p.steps.count));
  TRY(schedule(&p, NULL, order, &runnable, faults));
  *spoilt = UINT64_MAX;
  if (runnable < p.steps.count) return OK;
  TRY(graph_build(work, &p, order, m->where, 1, &g));
  TRY(dataflow_run(work, &g, &flow, faults));
  *spoilt = flow.unwritten_reads << 24;
  if (!flow.unwritten_reads) TRY(check_result(work, &g, &flow, m->where, NULL, &unused, faults));
  *spoilt += faults->reported[SEVERITY_ERROR][FAULT_POSTCONDITION];
  return OK;
}

static status count_spoilt(mender *m, uint64_t *spoilt) {
  arena work = {0};
  diagnostics faults = {.only_counts = true};
  m->spent += m->plan->steps.count;
  status result = run_trial(&work, m, &faults, spoilt);
  diagnostics_free(&faults);
  arena_free(&work);
  return result;
}

static status is_better_reversed(arena *work, mender *m, uint32_t earlier, uint32_t later, bool *reversed) {
  uint64_t spoilt;
  if (!m->spent) TRY(count_spoilt(m, &m->spoilt));
  if (!m->spoilt || m->spent > STEPS_TRIED) return OK;
  TRY(VECTOR_PUSH(work, m->added, (edge){.from = later, .to = earlier}));
  TRY(count_spoilt(m, &spoilt));
  *reversed = spoilt < m->spoilt;
  m->spoilt = min_u64(m->spoilt, spoilt);
  m->added.count -= !*reversed;
  return OK;
}

status mend_race(arena *work, mender *m, uint32_t earlier, uint32_t later, phrase *help) {
  const plan *p = m->plan;
  bool reversed = false, waits = false;
  *help = (phrase){""};
  if (!p->dialect->mend_race) return OK;
  if (m->tries && p->steps.at[earlier].lane != p->steps.at[later].lane)
    TRY(is_better_reversed(work, m, earlier, later, &reversed));
  uint32_t first = reversed ? later : earlier, second = reversed ? earlier : later;
  for (uint32_t i = 0; i < p->stated_edges; i++) waits |= p->edges.at[i].to == second;
  *help = p->dialect->mend_race(p->steps.at[first].place, p->steps.at[second].place, waits);
  if (p->dialect->cell_race_help && (p->steps.at[first].agent == BY_CELL || p->steps.at[second].agent == BY_CELL))
    *help = phrase_of("%s", p->dialect->cell_race_help);
  return OK;
}
