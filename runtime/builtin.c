#include "runtime/builtin.h"

enum { LANE_BYTES = 32 << 10, MOST_MESSAGES = 1 << 14, MOST_DIRECT_RANKS = 32 };

/* A rank that talks to all others needs a link to each, and a step with as many operands. */
bool builtin_is_candidate(const ensemble *e, collective c, algorithm a) {
  bool has_others = algorithm_applies(c, ALGORITHM_RING), direct = a == ALGORITHM_ONE_SHOT || a == ALGORITHM_TWO_SHOT;
  if (a == ALGORITHM_TWO_LEVEL && !e->host_ranks) return false;
  return algorithm_applies(c, a) && !(direct && has_others && e->ranks > MOST_DIRECT_RANKS);
}

static double time_of(const ensemble *e, const recipe *r, protocol how, uint64_t size) {
  const collective_shape *shape = &collectives[r->collective];
  bool is_whole = !shape->from_root && !shape->to_root && (shape->wide_input || shape->wide_output);
  uint64_t segment_bytes = is_whole ? size / e->ranks : size;
  plan_load load;
  load_of_recipe(r, how, &load);
  double ns = estimate_call(&e->model, &load, how, segment_bytes, e->blocks).ns;
  if (how != PROTOCOL_BULK || e->networked || e->protocol == PROTOCOL_AS_WRITTEN || !direct_load_of_recipe(r, &load))
    return ns;
  double direct_ns = estimate_call(&e->model, &load, how, segment_bytes, e->blocks).ns;
  /* Between processes, buffers may be registered or not. */
  return e->shares_buffers ? direct_ns : 0.9 * ns + 0.1 * direct_ns;
}

static recipe fastest(const ensemble *e, recipe r, uint64_t size) {
  recipe best = r;
  double least = 0;
  for (algorithm a = 0; a < ALGORITHM_COUNT; a++) {
    if (r.algorithm == ALGORITHM_COUNT ? !builtin_is_candidate(e, r.collective, a) : a != r.algorithm) continue;
    for (protocol how = PROTOCOL_PACKETS; how < PROTOCOLS; how++) {
      if (!ensemble_allows(e, how) && (e->protocol != PROTOCOL_AS_WRITTEN || (e->networked && how == PROTOCOL_PACKETS)))
        continue;
      recipe tried = {r.collective, a, r.ranks, r.root, 1, r.host_ranks, how == PROTOCOL_PACKETS};
      double ns = time_of(e, &tried, how, size);
      if (least == 0 || ns < WORTHWHILE * least) best = tried, least = ns;
    }
  }
  return best;
}

/* The optimiser chooses lanes and protocol by itself. Without it, lanes come in powers of two, so that few sizes need a
 * plan of their own. */
recipe builtin_recipe(const ensemble *e, collective c, algorithm a, uint32_t root, uint64_t size) {
  if (a == ALGORITHM_COUNT && c == COLLECTIVE_ALLREDUCE && e->host_ranks) a = ALGORITHM_TWO_LEVEL;
  recipe r = fastest(e, (recipe){c, a, e->ranks, root, 1, e->host_ranks, false}, size);
  if (e->protocol != PROTOCOL_AS_WRITTEN) return r.packets = false, r;
  uint64_t most_lanes = min_u64(min_u64(e->blocks, size / LANE_BYTES), MOST_MESSAGES / ((uint64_t)e->ranks * e->ranks));
  while (r.lanes * UINT64_C(2) <= most_lanes) r.lanes *= 2;
  return r;
}

recipe builtin_example(uint32_t ranks, collective c, uint32_t root) {
  algorithm a = algorithm_applies(c, ALGORITHM_TREE)   ? ALGORITHM_TREE
                : algorithm_applies(c, ALGORITHM_RING) ? ALGORITHM_RING
                                                       : 0;
  while (!algorithm_applies(c, a)) a++;
  return (recipe){c, a, ranks, root, 1, 0, false};
}
