#include "compiler-tools/verify/reach.h"

#include <stdlib.h>
#include <string.h>

enum { NEARBY_NODES = 96, SWEEP_WORDS = 8, SWEEP_SOURCES = SWEEP_WORDS * 64 };

static uint8_t refused_for(const conflict *c, uint8_t refused) {
  return c->needs_fence ? refused : refused & (uint8_t)~WEAK_UNFENCED;
}

/* Whether `a` is `b`, or precedes it by the order of a lane or of a rank's start and end. */
static bool plainly_before(const graph *g, uint32_t a, uint32_t b) {
  const graph_node *x = &g->nodes.at[a], *y = &g->nodes.at[b];
  if (a == b) return true;
  if (x->rank != y->rank || x->call != y->call) return false;
  if (x->step == NONE) return a < b;
  if (y->step == NONE) return a < b && x->lane != NONE;
  return x->lane == y->lane && x->lane != NONE && x->phase < y->phase;
}

bool reach_nearby(const graph *g, const conflict *c, uint8_t refused) {
  if (plainly_before(g, c->earlier, c->later)) return true;
  refused = refused_for(c, refused);
  uint32_t found[NEARBY_NODES], count = 0, looked = 0;
  found[count++] = c->later;
  for (uint32_t i = 0; i < count; i++) {
    for (uint32_t e = g->nodes.at[found[i]].first_edge; e < g->nodes.at[found[i] + 1].first_edge; e++) {
      const graph_edge *in = &g->edges.at[e];
      if (++looked > 2 * NEARBY_NODES) return false;
      if (in->from < c->earlier || in->weakness & refused) continue;
      if (plainly_before(g, c->earlier, in->from)) return true;
      if (count < NEARBY_NODES) found[count++] = in->from;
    }
  }
  return false;
}

typedef struct {
  uint64_t words[SWEEP_WORDS];
} source_set;

typedef struct {
  const graph *graph;
  source_set *reached; /* by node; valid where `touched` is set */
  bool *touched;
  uint64_t swept; /* nodes and edges, in the last batch */
} sweeper;

/* Carries the sets forward through the nodes from `first` to `last`. */
static void sweep(const sweeper *w, uint32_t first, uint32_t last, uint8_t refused) {
  const graph *g = w->graph;
  for (uint32_t node = first; node <= last; node++) {
    for (uint32_t e = g->nodes.at[node].first_edge; e < g->nodes.at[node + 1].first_edge; e++) {
      const graph_edge *in = &g->edges.at[e];
      if (!w->touched[in->from] || in->weakness & refused) continue;
      source_set set = w->reached[in->from];
      if (w->touched[node])
        for (int k = 0; k < SWEEP_WORDS; k++) set.words[k] |= w->reached[node].words[k];
      w->reached[node] = set;
      w->touched[node] = true;
    }
  }
}

/* Decides as many conflicts from `begin` on as share one sweep. Moves those left unordered to `*kept`. */
static uint32_t decide_batch(sweeper *w, conflict_list *list, uint32_t begin, uint8_t refused, uint32_t *kept) {
  const conflict head = list->at[begin];
  uint32_t end = begin, sources = 0, last = 0;
  for (; end < list->count && list->at[end].needs_fence == head.needs_fence; end++) {
    const conflict *c = &list->at[end];
    last = max_u32(last, c->later);
    if (w->touched[c->earlier]) continue;
    if (sources == SWEEP_SOURCES) break;
    w->reached[c->earlier] = (source_set){0};
    w->reached[c->earlier].words[sources / 64] = UINT64_C(1) << sources % 64;
    w->touched[c->earlier] = true;
    sources++;
  }
  sweep(w, head.earlier, last, refused_for(&head, refused));
  w->swept =
      last + 1 - head.earlier + w->graph->nodes.at[last + 1].first_edge - w->graph->nodes.at[head.earlier].first_edge;
  for (uint32_t i = begin, source = 0, previous = head.earlier; i < end; i++) {
    const conflict c = list->at[i];
    source += c.earlier != previous;
    previous = c.earlier;
    if (!w->touched[c.later] || !(w->reached[c.later].words[source / 64] >> source % 64 & 1)) list->at[(*kept)++] = c;
  }
  memset(w->touched + head.earlier, 0, last + 1 - head.earlier);
  return end;
}

static int compare_conflicts(const void *left, const void *right) {
  const conflict *a = left, *b = right;
  if (a->needs_fence != b->needs_fence) return b->needs_fence - a->needs_fence;
  return compare_u64(pair_key(a->earlier, a->later), pair_key(b->earlier, b->later));
}

status reach_remove_ordered(const graph *g, conflict_list *conflicts, uint8_t refused) {
  if (!conflicts->count) return OK;
  VECTOR_SORT(*conflicts, compare_conflicts);
  arena work = {0};
  sweeper w = {.graph = g};
  status result = ARENA_NEW(&work, w.reached, g->nodes.count);
  if (result == OK) result = ARENA_NEW(&work, w.touched, g->nodes.count);
  uint32_t kept = 0;
  for (uint32_t at = 0; result == OK && at < conflicts->count; result = work_spend(w.swept))
    at = decide_batch(&w, conflicts, at, refused, &kept);
  if (result == OK) conflicts->count = kept;
  arena_free(&work);
  return result;
}
