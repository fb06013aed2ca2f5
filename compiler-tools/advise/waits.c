/* A wait is needless if nearby waits imply it, or, as far as a budget allows trying, if the plan has no race without
 * it. Those found can all go together. */
#include "compiler-tools/advise/advise.h"

enum { STEPS_TRIED = 1 << 19 };

/* A wait on a shared or preloaded counter, or at a barrier, cannot be removed by itself. */
static bool is_removable(const plan *p, uint32_t index) {
  const edge *e = &p->edges.at[index];
  if (index < p->first_counter_edge) return index < p->stated_edges;
  const counter *c = &p->counters.at[p->steps.at[e->to].counter];
  return !c->initial && !c->parties && !(e->weakness & WEAK_SHARED);
}

static bool is_implied(const graph *g, const edge *e) {
  const step_nodes *to = &g->steps[e->to];
  uint32_t from = g->steps[e->from].done, node = to->access - to->per_cell;
  for (uint32_t i = g->nodes.at[node].first_edge; i < g->nodes.at[node + 1].first_edge; i++) {
    const graph_edge *in = &g->edges.at[i];
    bool is_lane_order = in->from == from && g->plan->steps.at[e->from].lane == g->plan->steps.at[e->to].lane;
    if ((in->from > from || is_lane_order) && !in->weakness &&
        reach_nearby(g, &(conflict){from, in->from, .needs_fence = true}, WEAK_ANY))
      return true;
  }
  return false;
}

static status find_implied(const plan *p, const uint32_t *order, bool *dropped) {
  arena work = {0};
  graph g;
  status result = p->stated_edges ? graph_build(&work, p, order, plan_tightest_placement(p), 1, &g) : OK;
  for (uint32_t i = 0; result == OK && i < p->stated_edges; i++)
    dropped[i] = p->steps.at[p->edges.at[i].to].agent == BY_LANE && p->steps.at[p->edges.at[i].from].agent == BY_LANE &&
                 is_implied(&g, &p->edges.at[i]);
  arena_free(&work);
  return result;
}

static status races_without(const plan *p, const uint32_t *order, const bool *dropped, verify_options options,
                            edge *room, bool *races) {
  plan lighter = *p;
  diagnostics faults = {.only_counts = true};
  outcome unused;
  lighter.edges.at = room;
  lighter.edges.count = 0;
  for (uint32_t i = 0; i < p->edges.count; i++)
    if (!dropped[i]) room[lighter.edges.count++] = p->edges.at[i];
  status result = verify_once(&faults.memory, &lighter, order, options, &unused, &faults);
  *races = has_errors(&faults);
  diagnostics_free(&faults);
  return result;
}

static void report_needless(const plan *p, uint32_t index, diagnostics *out) {
  place waiter = p->steps.at[p->edges.at[index].to].place, awaited = p->steps.at[p->edges.at[index].from].place;
  add_help(out,
           report_warning(out, ADVICE_WAIT, waiter, "%s need not wait for %s", place_name(p->dialect, waiter).text,
                          place_name(p->dialect, awaited).text),
           index < p->stated_edges ? "the plan is as right without this dependency"
                                   : "the plan is as right without this wait and its signal");
}

status advise_on_waits(arena *work, const plan *p, const uint32_t *order, diagnostics *out) {
  verify_options options = {plan_tightest_placement(p), p->calls == CALLS_IN_TURN ? p->scratch_copies + 1 : 1,
                            .strict = true, .races_only = true};
  bool *dropped, races;
  edge *room;
  /* Cells are those of one size of call, and at another the wait may be needed. */
  if (p->dialect->is_sequential || p->chunk_cells > 1) return OK;
  TRY(ARENA_NEW(work, dropped, p->edges.count));
  TRY(ARENA_NEW(work, room, p->edges.count));
  TRY(find_implied(p, order, dropped));
  uint64_t trials = STEPS_TRIED / (((uint64_t)p->steps.count + p->operands.count) * options.calls + 1);
  for (uint32_t i = 0; i < p->edges.count; i++) {
    if (!dropped[i] && trials && is_removable(p, i)) {
      trials--;
      dropped[i] = true;
      TRY(races_without(p, order, dropped, options, room, &races));
      dropped[i] = !races;
    }
    if (dropped[i]) report_needless(p, i, out);
  }
  return OK;
}
