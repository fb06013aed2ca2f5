#include "compiler-tools/verify/offset_reach.h"

/* The edges that all searches for one list may look at. A lowered plan that is right needs no search. */
enum { MAX_SEARCHED_EDGES = 1 << 21 };

/* ---- Conflicts that one edge orders. */

/* Numbers the sequences, within which a lower node happens before a higher one. Each lane in each call is a sequence,
 * and a node that has no lane is one by itself. */
static uint32_t sequence_of(const graph *graph, uint32_t index) {
  const graph_node *node = &graph->nodes.at[index];
  if (node->lane == NONE) return index;
  return graph->nodes.count + node->call * graph->plan->lanes.count + node->lane;
}

static status note_wait(wait_log *log, uint32_t waiting_sequence, const graph_edge *in) {
  uint32_t *latest;
  TRY(map_slot(&log->memory, &log->latest, pair_key(sequence_of(log->graph, in->from), waiting_sequence), in->offset,
               &latest));
  if (*latest == NONE || *latest < in->from) *latest = in->from;
  return OK;
}

/* What a lane has waited for, the end of its call has waited for too. */
static status note_waits_of(wait_log *log, uint32_t index) {
  const graph *graph = log->graph;
  const graph_node *node = &graph->nodes.at[index];
  const uint32_t own_sequence = sequence_of(graph, index);
  if (is_queued_request(node)) return OK;

  for (uint32_t i = node->first_edge; i < node[1].first_edge; i++) {
    const graph_edge *in = &graph->edges.at[i];
    if (in->weakness || (!in->offset && sequence_of(graph, in->from) == own_sequence)) continue;
    TRY(note_wait(log, own_sequence, in));
    if (node->lane != NONE) TRY(note_wait(log, graph->ends[node->call], in));
  }
  return OK;
}

static bool has_waited(const wait_log *log, uint32_t waiting_sequence, const conflict *conflict) {
  const uint64_t sequences = pair_key(sequence_of(log->graph, conflict->earlier), waiting_sequence);
  const uint32_t latest = map_get(&log->latest, sequences, conflict->offset);
  return latest != NONE && latest >= conflict->earlier;
}

status wait_log_orders(wait_log *log, const conflict *conflict, bool *is_ordered) {
  const graph *graph = log->graph;
  for (; log->next_node <= conflict->later; log->next_node++) TRY(note_waits_of(log, log->next_node));

  /* A queued request follows the node that issues it, where its first edge starts. */
  const graph_node *node = &graph->nodes.at[conflict->later];
  const uint32_t later = is_queued_request(node) ? graph->edges.at[node->first_edge].from : conflict->later;

  *is_ordered = (!conflict->offset && plainly_before(graph, conflict->earlier, later)) ||
                has_waited(log, sequence_of(graph, later), conflict) ||
                has_waited(log, graph->starts[node->call], conflict);
  return OK;
}

/* ---- The search, which goes backwards from a conflict's later node. */

/* The copy of a node on the rank at an offset from that of the later node. */
typedef struct {
  uint32_t node, offset;
} node_copy;

typedef struct {
  arena memory;
  const graph *graph;
  map visits;      /* by node and offset, the latest search that has come there */
  uint32_t search; /* the number of the present one */
  VECTOR(node_copy) stack;
  uint32_t edges_seen;
} searcher;

static status visit(searcher *self, node_copy found) {
  uint32_t *last_search;
  TRY(map_slot(&self->memory, &self->visits, found.node, found.offset, &last_search));
  if (*last_search == self->search) return OK;
  *last_search = self->search;
  return VECTOR_PUSH(&self->memory, self->stack, found);
}

/* Edges lead to higher numbers, so no path passes through a node below `lowest`. */
static status visit_predecessors(searcher *self, node_copy at, uint32_t lowest, uint8_t refused) {
  const graph *graph = self->graph;
  for (uint32_t i = graph->nodes.at[at.node].first_edge; i < graph->nodes.at[at.node + 1].first_edge; i++) {
    const graph_edge *in = &graph->edges.at[i];
    self->edges_seen++;
    if (self->edges_seen > MAX_SEARCHED_EDGES)
      return FAIL(ERROR_LIMIT, "the search for races in offsets passes the limit of %d edges", MAX_SEARCHED_EDGES);
    if (in->from < lowest || in->weakness & refused) continue;
    TRY(visit(self, (node_copy){.node = in->from, .offset = grid_add(graph->plan->grid, at.offset, in->offset)}));
  }
  return OK;
}

static status find_path(searcher *self, const conflict *conflict, uint8_t refused, bool *is_found) {
  self->search++;
  self->stack.count = 0;
  TRY(visit(self, (node_copy){.node = conflict->later}));

  *is_found = false;
  while (self->stack.count && !*is_found) {
    self->stack.count--;
    const node_copy at = self->stack.at[self->stack.count];
    *is_found = at.node == conflict->earlier && at.offset == conflict->offset;
    if (!*is_found) TRY(visit_predecessors(self, at, conflict->earlier, refused_for(conflict, refused)));
  }
  return OK;
}

static status keep_unordered(searcher *self, conflict_list *conflicts, uint8_t refused) {
  uint32_t kept = 0;
  VECTOR_EACH (conflict, *conflicts) {
    bool is_ordered;
    TRY(find_path(self, conflict, refused, &is_ordered));
    if (!is_ordered) conflicts->at[kept++] = *conflict;
  }
  conflicts->count = kept;
  return OK;
}

status offset_reach_remove_ordered(const graph *graph, conflict_list *conflicts, uint8_t refused) {
  searcher self = {.graph = graph};
  status result = keep_unordered(&self, conflicts, refused);
  arena_free(&self.memory);
  return result;
}
