#include "compiler-tools/verify/mend.h"

#include "compiler-tools/verify/result.h"
#include "compiler-tools/verify/schedule.h"

/* The budget of all trials together, in steps. */
enum { MAX_STEPS_TRIED = 1 << 20 };
/* A read of unwritten data counts for more than any number of wrong chunks. */
enum { UNWRITTEN_READ_DAMAGE = 1 << 24 };

/* Runs the plan in an order that keeps the proposed edges, and measures the damage: its bad reads and wrong chunks. If
 * the edges cause a deadlock, the damage is UINT64_MAX. */
static status run_trial(arena *work, const mender *mender, diagnostics *faults, uint64_t *damage) {
  /* The trial shares all of the plan but its edges. The scheduler needs none of those that counters gave. */
  plan trial = *mender->plan;
  trial.memory = (arena){0};
  trial.edges.at = NULL;
  trial.edges.count = trial.edges.capacity = 0;
  for (uint32_t i = 0; i < trial.first_counter_edge; i++)
    TRY(VECTOR_PUSH(work, trial.edges, mender->plan->edges.at[i]));
  VECTOR_EACH (edge, mender->added) TRY(VECTOR_PUSH(work, trial.edges, *edge));

  uint32_t *order, runnable;
  TRY(ARENA_NEW(work, order, trial.steps.count));
  TRY(schedule(&trial, NULL, order, &runnable, faults));
  *damage = UINT64_MAX;
  if (runnable < trial.steps.count) return OK;

  graph graph;
  dataflow flow;
  outcome unused;
  TRY(graph_build(work, &trial, order, mender->where, 1, &graph));
  TRY(dataflow_run(work, &graph, &flow, faults));
  if (!flow.unwritten_reads) TRY(check_result(work, &graph, &flow, mender->where, NULL, &unused, faults));
  *damage = flow.unwritten_reads * UNWRITTEN_READ_DAMAGE + faults->reported[SEVERITY_ERROR][FAULT_POSTCONDITION];
  return OK;
}

static status measure_damage(mender *mender, uint64_t *damage) {
  arena work = {0};
  diagnostics faults = {.only_counts = true};
  mender->spent += mender->plan->steps.count;
  status result = run_trial(&work, mender, &faults, damage);
  diagnostics_free(&faults);
  arena_free(&work);
  return result;
}

/* The schedule ran `earlier` first by chance. This tries the other order, and keeps it if that does less damage. */
static status is_better_reversed(arena *work, mender *mender, uint32_t earlier, uint32_t later, bool *reversed) {
  bool is_first_trial = mender->spent == 0;
  if (is_first_trial) TRY(measure_damage(mender, &mender->damage));
  if (!mender->damage || mender->spent > MAX_STEPS_TRIED) return OK;

  uint64_t damage;
  TRY(VECTOR_PUSH(work, mender->added, (edge){.from = later, .to = earlier}));
  TRY(measure_damage(mender, &damage));
  *reversed = damage < mender->damage;
  if (*reversed)
    mender->damage = damage;
  else
    mender->added.count--;
  return OK;
}

static bool has_stated_wait(const plan *plan, uint32_t index) {
  for (uint32_t i = 0; i < plan->stated_edges; i++)
    if (plan->edges.at[i].to == index) return true;
  return false;
}

status mend_race(arena *work, mender *mender, uint32_t earlier, uint32_t later, phrase *help) {
  const plan *plan = mender->plan;
  *help = (phrase){""};
  if (!plan->dialect->mend_race) return OK;

  bool reversed = false;
  if (mender->tries_both_orders && plan->steps.at[earlier].lane != plan->steps.at[later].lane)
    TRY(is_better_reversed(work, mender, earlier, later, &reversed));
  uint32_t waiter = reversed ? earlier : later;
  const step *first = &plan->steps.at[reversed ? later : earlier];
  const step *second = &plan->steps.at[waiter];

  if (plan->dialect->cell_race_help && (first->agent == BY_CELL || second->agent == BY_CELL))
    *help = phrase_of("%s", plan->dialect->cell_race_help);
  else
    *help = plan->dialect->mend_race(first->place, second->place, has_stated_wait(plan, waiter));
  return OK;
}
