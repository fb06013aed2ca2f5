#include "compiler-tools/verify/races.h"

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

static phrase describe_access(const graph *g, uint32_t node, bool writes) {
  const graph_node *n = &g->nodes.at[node];
  if (n->step == NONE)
    return phrase_of("the %s of rank %u's call",
                     node == g->starts[(size_t)n->call * g->plan->ranks + n->rank] ? "start" : "end", n->rank);
  phrase name = place_name(g->plan->dialect, place_of(g, node));
  return phrase_of("the %s by %s%s", writes ? "write" : "read", name.text, n->call ? " in a later call" : "");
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

static void report_unordered(const graph *g, const conflict_list *list, diagnostics *out) {
  VECTOR_EACH (c, *list) {
    bool outside = g->nodes.at[c->earlier].step == NONE || g->nodes.at[c->later].step == NONE;
    add_help(out, report_conflict(g, c, SEVERITY_ERROR, "nothing orders", out),
             outside ? "touch a peer's input and output only between an entry handshake and an exit handshake"
                     : g->plan->dialect->race_help);
    if (out->reported[SEVERITY_ERROR][FAULT_RACE] > DIAGNOSTICS_KEPT) return;
  }
}

static status still_unordered(arena *work, const graph *g, const conflict_list *all, uint8_t refused,
                              conflict_list *rest) {
  rest->count = 0;
  VECTOR_EACH (c, *all) TRY(VECTOR_PUSH(work, *rest, *c));
  return reach_remove_ordered(g, rest, refused);
}

status report_races(arena *work, const graph *g, const conflict_list *unordered, bool strict, diagnostics *out) {
  conflict_list rest = {0};
  TRY(still_unordered(work, g, unordered, strict ? WEAK_ANY : 0, &rest));
  report_unordered(g, &rest, out);
  for (size_t i = 0; i < COUNT_OF(weaknesses) && unordered->count && !rest.count; i++) {
    TRY(still_unordered(work, g, unordered, weaknesses[i].weakness, &rest));
    if (rest.count)
      add_help(out, report_conflict(g, &rest.at[0], SEVERITY_WARNING, weaknesses[i].relation, out),
               "weft adds the missing order; other runtimes do not");
  }
  return OK;
}
