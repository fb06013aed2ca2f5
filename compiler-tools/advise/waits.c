/* A wait is needless if nearby waits imply it, or, as far as a budget allows trying, if the plan has no race without
 * it. Those found can all go together. */
#include "compiler-tools/advise/advise.h"

/* The budget of all trials together, in steps and operands verified. */
enum { MAX_STEPS_TRIED = 1 << 19 };

/* Whether the file says so. That a tb follows its rank's <copy> elements, which are no steps there, goes unsaid. */
static bool is_spelt_out(const plan *plan, const edge *edge) { return plan->steps.at[edge->from].place.step != NONE; }

/* Whether a user could remove an edge by itself. That of a message, a barrier, or a shared or preloaded counter cannot
 * be. */
static bool is_removable(const plan *plan, uint32_t index) {
  const edge *edge = &plan->edges.at[index];
  if (index < plan->first_counter_edge) return index < plan->stated_edges && is_spelt_out(plan, edge);
  const counter *counter = &plan->counters.at[plan->steps.at[edge->to].counter];
  return !counter->initial && !counter->parties && !(edge->weakness & WEAK_SHARED);
}

/* Whether another edge into the waiting step, or its lane's order, already brings it after the awaited one. */
static bool is_implied(const graph *graph, const edge *edge) {
  const step_nodes *waiter = &graph->steps[edge->to];
  uint32_t awaited = graph->steps[edge->from].done;
  uint32_t opening = waiter->per_cell ? waiter->access - 1 : waiter->access; /* the node that has the step's edges */
  bool in_one_lane = graph->plan->steps.at[edge->from].lane == graph->plan->steps.at[edge->to].lane;

  for (uint32_t i = graph->nodes.at[opening].first_edge; i < graph->nodes.at[opening + 1].first_edge; i++) {
    const graph_edge *in = &graph->edges.at[i];
    bool is_other_way = in->from > awaited || (in->from == awaited && in_one_lane);
    conflict wanted = {.earlier = awaited, .later = in->from, .needs_fence = true};
    if (is_other_way && !in->weakness && reach_nearby(graph, &wanted, WEAK_ANY)) return true;
  }
  return false;
}

static status find_implied(const plan *plan, const uint32_t *order, bool *dropped) {
  arena work = {0};
  graph graph;
  status result = plan->stated_edges ? graph_build(&work, plan, order, plan_tightest_placement(plan), 1, &graph) : OK;
  for (uint32_t i = 0; result == OK && i < plan->stated_edges; i++) {
    const edge *edge = &plan->edges.at[i];
    bool joins_whole_steps = plan->steps.at[edge->to].agent == BY_LANE && plan->steps.at[edge->from].agent == BY_LANE;
    dropped[i] = joins_whole_steps && is_spelt_out(plan, edge) && is_implied(&graph, edge);
  }
  arena_free(&work);
  return result;
}

/* Verifies the plan without the dropped edges. `room` must have space for all its edges. */
static status races_without(const plan *the_plan, const uint32_t *order, const bool *dropped, verify_options options,
                            edge *room, bool *races) {
  plan lighter = *the_plan;
  lighter.edges.at = room;
  lighter.edges.count = 0;
  for (uint32_t i = 0; i < the_plan->edges.count; i++)
    if (!dropped[i]) room[lighter.edges.count++] = the_plan->edges.at[i];

  diagnostics faults = {.only_counts = true};
  outcome unused;
  status result = verify_once(&faults.memory, &lighter, order, options, &unused, &faults);
  *races = has_errors(&faults);
  diagnostics_free(&faults);
  return result;
}

static void report_needless(const plan *plan, uint32_t index, diagnostics *out) {
  place waiter = plan->steps.at[plan->edges.at[index].to].place,
        awaited = plan->steps.at[plan->edges.at[index].from].place;
  add_help(out,
           report_warning(out, ADVICE_WAIT, waiter, "%s need not wait for %s", place_name(plan->dialect, waiter).text,
                          place_name(plan->dialect, awaited).text),
           index < plan->stated_edges ? "the plan is as right without this dependency"
                                      : "the plan is as right without this wait and its signal");
}

status advise_on_waits(arena *work, const plan *plan, const uint32_t *order, diagnostics *out) {
  /* A list of moves has no waits of its own. Cells are those of one size of call, and at another a wait may be
   * needed. */
  if (plan->dialect->is_sequential || plan->chunk_cells > 1) return OK;

  bool *dropped;
  edge *room;
  TRY(ARENA_NEW(work, dropped, plan->edges.count));
  TRY(ARENA_NEW(work, room, plan->edges.count));
  TRY(find_implied(plan, order, dropped));

  verify_options options = {.where = plan_tightest_placement(plan),
                            .calls = plan->calls == CALLS_IN_TURN ? plan->scratch_copies + 1 : 1,
                            .strict = true,
                            .races_only = true};
  uint64_t trial_cost = ((uint64_t)plan->steps.count + plan->operands.count) * options.calls + 1;
  uint64_t trials_left = MAX_STEPS_TRIED / trial_cost;
  for (uint32_t i = 0; i < plan->edges.count; i++) {
    if (!dropped[i] && trials_left && is_removable(plan, i)) {
      bool races;
      trials_left--;
      dropped[i] = true;
      TRY(races_without(plan, order, dropped, options, room, &races));
      dropped[i] = !races;
    }
    if (dropped[i]) report_needless(plan, i, out);
  }
  return OK;
}
