/* A wait is needless if nearby waits imply it, or, as far as a budget allows trying, if the plan has no race without
 * it. Those found can all go together. */
#include "compiler-tools/advise/advise.h"

/* The budget of all trials together, in steps and operands verified. */
enum { MAX_STEPS_TRIED = 1 << 19 };

/* Whether a user could remove an edge by itself. That of a message, a barrier, or a shared or preloaded counter cannot
 * be. */
static bool is_removable(const plan *p, uint32_t index) {
  const edge *e = &p->edges.at[index];
  if (index < p->first_counter_edge) return index < p->stated_edges;
  const counter *c = &p->counters.at[p->steps.at[e->to].counter];
  return !c->initial && !c->parties && !(e->weakness & WEAK_SHARED);
}

/* Whether another edge into the waiting step, or its lane's order, already brings it after the awaited one. */
static bool is_implied(const graph *g, const edge *e) {
  const step_nodes *waiter = &g->steps[e->to];
  uint32_t awaited = g->steps[e->from].done;
  uint32_t opening = waiter->per_cell ? waiter->access - 1 : waiter->access; /* the node that has the step's edges */
  bool in_one_lane = g->plan->steps.at[e->from].lane == g->plan->steps.at[e->to].lane;

  for (uint32_t i = g->nodes.at[opening].first_edge; i < g->nodes.at[opening + 1].first_edge; i++) {
    const graph_edge *in = &g->edges.at[i];
    bool is_other_way = in->from > awaited || (in->from == awaited && in_one_lane);
    conflict wanted = {.earlier = awaited, .later = in->from, .needs_fence = true};
    if (is_other_way && !in->weakness && reach_nearby(g, &wanted, WEAK_ANY)) return true;
  }
  return false;
}

static status find_implied(const plan *p, const uint32_t *order, bool *dropped) {
  arena work = {0};
  graph g;
  status result = p->stated_edges ? graph_build(&work, p, order, plan_tightest_placement(p), 1, &g) : OK;
  for (uint32_t i = 0; result == OK && i < p->stated_edges; i++) {
    const edge *e = &p->edges.at[i];
    bool joins_whole_steps = p->steps.at[e->to].agent == BY_LANE && p->steps.at[e->from].agent == BY_LANE;
    dropped[i] = joins_whole_steps && is_implied(&g, e);
  }
  arena_free(&work);
  return result;
}

/* Verifies the plan without the dropped edges. `room` must have space for all its edges. */
static status races_without(const plan *p, const uint32_t *order, const bool *dropped, verify_options options,
                            edge *room, bool *races) {
  plan lighter = *p;
  lighter.edges.at = room;
  lighter.edges.count = 0;
  for (uint32_t i = 0; i < p->edges.count; i++)
    if (!dropped[i]) room[lighter.edges.count++] = p->edges.at[i];

  diagnostics faults = {.only_counts = true};
  outcome unused;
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
  /* A list of moves has no waits of its own. Cells are those of one size of call, and at another a wait may be needed.
   */
  if (p->dialect->is_sequential || p->chunk_cells > 1) return OK;

  bool *dropped;
  edge *room;
  TRY(ARENA_NEW(work, dropped, p->edges.count));
  TRY(ARENA_NEW(work, room, p->edges.count));
  TRY(find_implied(p, order, dropped));

  verify_options options = {.where = plan_tightest_placement(p),
                            .calls = p->calls == CALLS_IN_TURN ? p->scratch_copies + 1 : 1,
                            .strict = true,
                            .races_only = true};
  uint64_t trial_cost = ((uint64_t)p->steps.count + p->operands.count) * options.calls + 1;
  uint64_t trials_left = MAX_STEPS_TRIED / trial_cost;
  for (uint32_t i = 0; i < p->edges.count; i++) {
    if (!dropped[i] && trials_left && is_removable(p, i)) {
      bool races;
      trials_left--;
      dropped[i] = true;
      TRY(races_without(p, order, dropped, options, room, &races));
      dropped[i] = !races;
    }
    if (dropped[i]) report_needless(p, i, out);
  }
  return OK;
}
