/* Most conflicts are ordered by a lane or by a few edges, which a short search backwards finds. The rest are decided in
 * batches: each earlier node of a batch gets a bit, and one sweep carries the bits forwards along the edges. */
#include "compiler-tools/verify/reach.h"

#include <stdlib.h>
#include <string.h>

enum { NEARBY_NODES = 96, NEARBY_EDGES = 2 * NEARBY_NODES };
enum { WORD_BITS = 64, SWEEP_WORDS = 8, SWEEP_SOURCES = SWEEP_WORDS * WORD_BITS };

bool plainly_before(const graph *graph, uint32_t earlier, uint32_t later) {
  const graph_node *first = &graph->nodes.at[earlier], *second = &graph->nodes.at[later];
  if (earlier == later) return true;
  if (first->rank != second->rank || first->call != second->call) return false;

  /* A start precedes all of its call. An end follows all of it but the queued requests, which have no lane. */
  if (first->step == NONE) return earlier < later;
  if (second->step == NONE) return earlier < later && first->lane != NONE;
  return first->lane == second->lane && first->lane != NONE && first->phase < second->phase;
}

bool reach_nearby(const graph *graph, const conflict *conflict, uint8_t refused) {
  if (plainly_before(graph, conflict->earlier, conflict->later)) return true;
  refused = refused_for(conflict, refused);

  /* The search goes breadth first. Edges lead to higher numbers, so no path passes through a node below `earlier`. */
  uint32_t found[NEARBY_NODES];
  uint32_t count = 0, edges_seen = 0;
  found[count++] = conflict->later;
  for (uint32_t i = 0; i < count; i++) {
    for (uint32_t k = graph->nodes.at[found[i]].first_edge; k < graph->nodes.at[found[i] + 1].first_edge; k++) {
      const graph_edge *in = &graph->edges.at[k];
      edges_seen++;
      if (edges_seen > NEARBY_EDGES) return false;
      if (in->from < conflict->earlier || in->weakness & refused) continue;
      if (plainly_before(graph, conflict->earlier, in->from)) return true;
      if (count < NEARBY_NODES) found[count++] = in->from;
    }
  }
  return false;
}

/* A bit for each earlier node of a batch. */
typedef struct {
  uint64_t words[SWEEP_WORDS];
} source_set;

typedef struct {
  const graph *graph;
  source_set *reached; /* by node, the sources that precede it; valid where `touched` is set */
  bool *touched;
  uint64_t swept; /* nodes and edges, in the last batch */
} sweeper;

/* Carries the sets forward through the nodes from `first` to `last`. */
static void sweep(const sweeper *sweeper, uint32_t first, uint32_t last, uint8_t refused) {
  const graph *graph = sweeper->graph;
  for (uint32_t node = first; node <= last; node++) {
    for (uint32_t i = graph->nodes.at[node].first_edge; i < graph->nodes.at[node + 1].first_edge; i++) {
      const graph_edge *in = &graph->edges.at[i];
      if (!sweeper->touched[in->from] || in->weakness & refused) continue;

      source_set set = sweeper->reached[in->from];
      if (sweeper->touched[node])
        for (int k = 0; k < SWEEP_WORDS; k++) set.words[k] |= sweeper->reached[node].words[k];
      sweeper->reached[node] = set;
      sweeper->touched[node] = true;
    }
  }
}

/* Gives a bit to each earlier node of the conflicts from `begin` on, while bits last and the conflicts agree on the
 * need for a fence. Returns where that batch ends. `last_node` becomes the highest node to sweep. */
static uint32_t seed_batch(sweeper *sweeper, const conflict_list *list, uint32_t begin, uint32_t *last_node) {
  uint32_t end = begin, sources = 0;
  *last_node = 0;
  for (; end < list->count && list->at[end].needs_fence == list->at[begin].needs_fence; end++) {
    const conflict *conflict = &list->at[end];
    *last_node = max_u32(*last_node, conflict->later);
    if (sweeper->touched[conflict->earlier]) continue;
    if (sources == SWEEP_SOURCES) break;

    sweeper->reached[conflict->earlier] = (source_set){0};
    sweeper->reached[conflict->earlier].words[sources / WORD_BITS] = UINT64_C(1) << sources % WORD_BITS;
    sweeper->touched[conflict->earlier] = true;
    sources++;
  }
  return end;
}

static bool was_reached(const sweeper *sweeper, uint32_t node, uint32_t source) {
  return sweeper->touched[node] && (sweeper->reached[node].words[source / WORD_BITS] >> source % WORD_BITS & 1);
}

/* Decides as many conflicts from `begin` on as share one sweep, and returns where they end. Those that stay unordered
 * are moved down to index `*kept`. */
static uint32_t decide_batch(sweeper *sweeper, conflict_list *list, uint32_t begin, uint8_t refused, uint32_t *kept) {
  const graph_node *nodes = sweeper->graph->nodes.at;
  uint32_t first_node = list->at[begin].earlier, last_node;
  uint32_t end = seed_batch(sweeper, list, begin, &last_node);

  sweep(sweeper, first_node, last_node, refused_for(&list->at[begin], refused));
  uint32_t node_count = last_node + 1 - first_node;
  sweeper->swept = node_count + nodes[last_node + 1].first_edge - nodes[first_node].first_edge;

  /* The list is sorted by the earlier node, so the next bit belongs to the next such node. */
  uint32_t source = 0, source_node = first_node;
  for (uint32_t i = begin; i < end; i++) {
    const conflict each = list->at[i];
    if (each.earlier != source_node) source++;
    source_node = each.earlier;
    if (!was_reached(sweeper, each.later, source)) list->at[(*kept)++] = each;
  }

  memset(sweeper->touched + first_node, 0, node_count);
  return end;
}

/* Those that need a fence come first, and then they go by their nodes. */
static int compare_conflicts(const void *left, const void *right) {
  const conflict *first = left, *second = right;
  if (first->needs_fence != second->needs_fence) return second->needs_fence - first->needs_fence;
  return compare_u64(pair_key(first->earlier, first->later), pair_key(second->earlier, second->later));
}

status reach_remove_ordered(const graph *graph, conflict_list *conflicts, uint8_t refused) {
  if (!conflicts->count) return OK;
  VECTOR_SORT(*conflicts, compare_conflicts);

  arena work = {0};
  sweeper sweeper = {.graph = graph};
  status result = ARENA_NEW(&work, sweeper.reached, graph->nodes.count);
  if (result == OK) result = ARENA_NEW(&work, sweeper.touched, graph->nodes.count);

  uint32_t decided = 0, kept = 0;
  while (result == OK && decided < conflicts->count) {
    decided = decide_batch(&sweeper, conflicts, decided, refused, &kept);
    result = work_spend(sweeper.swept);
  }
  if (result == OK) conflicts->count = kept;
  arena_free(&work);
  return result;
}
