#include "compiler-tools/verify/races.h"

#include "compiler-tools/verify/mend.h"
#include "compiler-tools/verify/offset_reach.h"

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

static place place_of(const graph *graph, uint32_t node) {
  uint32_t index = graph->nodes.at[node].step;
  return index == NONE ? NOWHERE : graph->plan->steps.at[index].place;
}

static phrase describe_access(const graph *graph, uint32_t index, bool writes) {
  const graph_node *node = &graph->nodes.at[index];
  if (node->step == NONE) {
    bool is_start = index == graph->starts[(size_t)node->call * written_ranks(graph->plan) + node->rank];
    return phrase_of("the %s of rank %u's call", is_start ? "start" : "end", node->rank);
  }
  phrase name = place_name(graph->plan->dialect, place_of(graph, index));
  return phrase_of("the %s by %s%s", writes ? "write" : "read", name.text, node->call ? " in a later call" : "");
}

static diagnostic *report_conflict(const graph *graph, const conflict *conflict, severity level, const char *relation,
                                   diagnostics *out) {
  phrase first = describe_access(graph, conflict->earlier, conflict->earlier_writes),
         second = describe_access(graph, conflict->later, conflict->later_writes);
  place earlier = place_of(graph, conflict->earlier), later = place_of(graph, conflict->later);
  diagnostic *entry =
      report(out, level, FAULT_RACE, earlier.rank == NONE ? later : earlier, "on %s of rank %u, %s %s and %s",
             chunk_name(graph->plan, conflict->cell.buffer, conflict->cell.cell).text, conflict->cell.rank, relation,
             first.text, second.text);
  if (earlier.rank != NONE) add_remark(out, entry, earlier, first.text);
  if (later.rank != NONE) add_remark(out, entry, later, second.text);
  return entry;
}

static uint32_t step_of(const graph *graph, uint32_t node) { return graph->nodes.at[node].step; }

/* Whether a conflict may only follow from another fault. While some steps cannot run, nothing is known of a rank's
 * end. */
static bool is_excused(const graph *graph, const conflict *conflict, const bool *suspect, bool some_are_stuck) {
  uint32_t earlier = step_of(graph, conflict->earlier), later = step_of(graph, conflict->later);
  return (earlier != NONE && suspect[earlier]) || (later == NONE ? some_are_stuck : suspect[later]);
}

/* Reports each pair of steps once, however many cells they race on. */
static status report_unordered(arena *work, const graph *graph, const conflict_list *list, verify_options options,
                               diagnostics *out) {
  map pairs = {0};
  mender mender = {
      .plan = graph->plan, .where = options.where, .tries_both_orders = options.explains && !options.stuck};
  VECTOR_EACH (conflict, *list) {
    uint32_t earlier = step_of(graph, conflict->earlier), later = step_of(graph, conflict->later), *known;
    if (has_heard_enough(out, SEVERITY_ERROR, FAULT_RACE)) break;
    TRY(map_slot(work, &pairs, earlier, later, &known));
    if (*known != NONE) continue;
    *known = 0;

    diagnostic *entry = report_conflict(graph, conflict, SEVERITY_ERROR, "nothing orders", out);
    phrase help = {"touch a peer's input and output only between an entry handshake and an exit handshake"};
    if (entry && earlier != NONE && later != NONE) TRY(mend_race(work, &mender, earlier, later, &help));
    add_help(out, entry, *help.text ? help.text : NULL);
  }
  return OK;
}

/* Copies to `rest` the conflicts that no path orders without an edge of a `refused` weakness. */
static status still_unordered(arena *work, const graph *graph, const conflict_list *all, uint8_t refused,
                              conflict_list *rest) {
  rest->count = 0;
  VECTOR_EACH (conflict, *all) TRY(VECTOR_PUSH(work, *rest, *conflict));
  if (is_in_offsets(graph->plan)) return offset_reach_remove_ordered(graph, rest, refused);
  return reach_remove_ordered(graph, rest, refused);
}

/* Warns of one conflict that only weak edges order, and names the weakness on which it depends. */
static status warn_of_weak_order(arena *work, const graph *graph, const conflict_list *unordered, diagnostics *out) {
  conflict_list rest = {0};
  for (size_t i = 0; i < COUNT_OF(weaknesses); i++) {
    TRY(still_unordered(work, graph, unordered, weaknesses[i].weakness, &rest));
    if (!rest.count) continue;
    diagnostic *entry = report_conflict(graph, &rest.at[0], SEVERITY_WARNING, weaknesses[i].relation, out);
    add_help(out, entry, "weft adds the missing order; other runtimes do not");
    break;
  }
  return OK;
}

status report_races(arena *work, const graph *graph, const conflict_list *unordered, verify_options options,
                    bool *suspect, diagnostics *out) {
  conflict_list races = {0};
  TRY(still_unordered(work, graph, unordered, options.strict ? WEAK_ANY : 0, &races));
  uint32_t kept = 0;
  VECTOR_EACH (conflict, races)
    if (!is_excused(graph, conflict, suspect, options.stuck)) races.at[kept++] = *conflict;
  races.count = kept;

  TRY(report_unordered(work, graph, &races, options, out));
  VECTOR_EACH (conflict, races) {
    if (step_of(graph, conflict->earlier) != NONE) suspect[step_of(graph, conflict->earlier)] = true;
    if (step_of(graph, conflict->later) != NONE) suspect[step_of(graph, conflict->later)] = true;
  }

  bool is_only_weak = unordered->count && !races.count && !options.stuck;
  return is_only_weak ? warn_of_weak_order(work, graph, unordered, out) : OK;
}
