#include "compiler-tools/verify/races.h"

#include "compiler-tools/verify/mend.h"

/* How to say that only edges with some weakness order two accesses. The first row that explains a conflict is used. */
static const struct {
  uint8_t weakness;
  const char *relation;
} weaknesses[] = {
    {WEAK_UNFENCED, "only a relaxed signal or a packet, which publishes no writes, orders"},
    {WEAK_UNDRAINED, "only a queue that is never flushed orders"},
    {WEAK_LOCKSTEP, "only threads that keep in step would order"},
    {WEAK_SHARED, "only some schedules of a shared counter or queue order"},
    {WEAK_ANY, "only guarantees that hardware does not give order"},
};

static place place_of(const graph *g, uint32_t node) {
  uint32_t index = g->nodes.at[node].step;
  return index == NONE ? NOWHERE : g->plan->steps.at[index].place;
}

static phrase describe_access(const graph *g, uint32_t index, bool writes) {
  const graph_node *node = &g->nodes.at[index];
  if (node->step == NONE) {
    bool is_start = index == g->starts[(size_t)node->call * g->plan->ranks + node->rank];
    return phrase_of("the %s of rank %u's call", is_start ? "start" : "end", node->rank);
  }
  phrase name = place_name(g->plan->dialect, place_of(g, index));
  return phrase_of("the %s by %s%s", writes ? "write" : "read", name.text, node->call ? " in a later call" : "");
}

static diagnostic *report_conflict(const graph *g, const conflict *c, severity level, const char *relation,
                                   diagnostics *out) {
  phrase first = describe_access(g, c->earlier, c->earlier_writes),
         second = describe_access(g, c->later, c->later_writes);
  place earlier = place_of(g, c->earlier), later = place_of(g, c->later);
  diagnostic *entry =
      report(out, level, FAULT_RACE, earlier.rank == NONE ? later : earlier, "on %s of rank %u, %s %s and %s",
             chunk_name(g->plan, c->cell.buffer, c->cell.cell).text, c->cell.rank, relation, first.text, second.text);
  if (earlier.rank != NONE) add_remark(out, entry, earlier, first.text);
  if (later.rank != NONE) add_remark(out, entry, later, second.text);
  return entry;
}

static uint32_t step_of(const graph *g, uint32_t node) { return g->nodes.at[node].step; }

/* Whether a conflict may only follow from another fault. While some steps cannot run, nothing is known of a rank's end.
 */
static bool is_excused(const graph *g, const conflict *c, const bool *suspect, bool some_are_stuck) {
  uint32_t earlier = step_of(g, c->earlier), later = step_of(g, c->later);
  return (earlier != NONE && suspect[earlier]) || (later == NONE ? some_are_stuck : suspect[later]);
}

/* Reports each pair of steps once, however many cells they race on. */
static status report_unordered(arena *work, const graph *g, const conflict_list *list, verify_options options,
                               diagnostics *out) {
  map pairs = {0};
  mender m = {.plan = g->plan, .where = options.where, .tries_both_orders = options.explains && !options.stuck};
  VECTOR_EACH (c, *list) {
    uint32_t earlier = step_of(g, c->earlier), later = step_of(g, c->later), *known;
    if (has_heard_enough(out, SEVERITY_ERROR, FAULT_RACE)) break;
    TRY(map_slot(work, &pairs, earlier, later, &known));
    if (*known != NONE) continue;
    *known = 0;

    diagnostic *entry = report_conflict(g, c, SEVERITY_ERROR, "nothing orders", out);
    phrase help = {"touch a peer's input and output only between an entry handshake and an exit handshake"};
    if (entry && earlier != NONE && later != NONE) TRY(mend_race(work, &m, earlier, later, &help));
    add_help(out, entry, *help.text ? help.text : NULL);
  }
  return OK;
}

/* Copies to `rest` the conflicts that no path orders without an edge of a `refused` weakness. */
static status still_unordered(arena *work, const graph *g, const conflict_list *all, uint8_t refused,
                              conflict_list *rest) {
  rest->count = 0;
  VECTOR_EACH (c, *all) TRY(VECTOR_PUSH(work, *rest, *c));
  return reach_remove_ordered(g, rest, refused);
}

/* Warns of one conflict that only weak edges order, and names the weakness on which it depends. */
static status warn_of_weak_order(arena *work, const graph *g, const conflict_list *unordered, diagnostics *out) {
  conflict_list rest = {0};
  for (size_t i = 0; i < COUNT_OF(weaknesses); i++) {
    TRY(still_unordered(work, g, unordered, weaknesses[i].weakness, &rest));
    if (!rest.count) continue;
    diagnostic *entry = report_conflict(g, &rest.at[0], SEVERITY_WARNING, weaknesses[i].relation, out);
    add_help(out, entry, "weft adds the missing order; other runtimes do not");
    break;
  }
  return OK;
}

status report_races(arena *work, const graph *g, const conflict_list *unordered, verify_options options, bool *suspect,
                    diagnostics *out) {
  conflict_list races = {0};
  TRY(still_unordered(work, g, unordered, options.strict ? WEAK_ANY : 0, &races));
  uint32_t kept = 0;
  VECTOR_EACH (c, races)
    if (!is_excused(g, c, suspect, options.stuck)) races.at[kept++] = *c;
  races.count = kept;

  TRY(report_unordered(work, g, &races, options, out));
  VECTOR_EACH (c, races) {
    if (step_of(g, c->earlier) != NONE) suspect[step_of(g, c->earlier)] = true;
    if (step_of(g, c->later) != NONE) suspect[step_of(g, c->later)] = true;
  }

  bool is_only_weak = unordered->count && !races.count && !options.stuck;
  return is_only_weak ? warn_of_weak_order(work, g, unordered, out) : OK;
}
