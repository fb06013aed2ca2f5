#include "runtime/select/builtin.h"

enum { LANE_BYTES = 32 << 10, MAX_MESSAGES = 1 << 14, MAX_DIRECT_RANKS = 32 };

/* A rank that talks to all others needs a link to each, and a step with as many operands. */
bool builtin_is_candidate(const selection_context *e, collective c, algorithm a) {
  bool has_others = algorithm_applies(c, ALGORITHM_RING), direct = a == ALGORITHM_ONE_SHOT || a == ALGORITHM_TWO_SHOT;
  if (a == ALGORITHM_TWO_LEVEL && !e->host_ranks) return false;
  return algorithm_applies(c, a) && !(direct && has_others && e->ranks > MAX_DIRECT_RANKS);
}

static double time_of(const selection_context *e, const algorithm_spec *r, protocol how, uint64_t size) {
  const collective_shape *shape = &collectives[r->collective];
  bool is_whole = !shape->from_root && !shape->to_root && (shape->wide_input || shape->wide_output);
  uint64_t segment_bytes = is_whole ? size / e->ranks : size;
  plan_cost load;
  cost_of_algorithm(r, how, &load);
  double ns = estimate_call(&e->model, &load, how, segment_bytes, e->blocks).ns;
  if (how != PROTOCOL_BULK || e->networked || e->protocol == PROTOCOL_AS_WRITTEN || !direct_cost_of_algorithm(r, &load))
    return ns;
  double direct_ns = estimate_call(&e->model, &load, how, segment_bytes, e->blocks).ns;
  /* Between processes, buffers may be registered or not. */
  return e->shares_buffers ? direct_ns : 0.9 * ns + 0.1 * direct_ns;
}

static algorithm_spec fastest(const selection_context *e, algorithm_spec r, uint64_t size) {
  algorithm_spec best = r;
  double least = 0;
  for (algorithm a = 0; a < ALGORITHM_COUNT; a++) {
    if (r.algorithm == ALGORITHM_COUNT ? !builtin_is_candidate(e, r.collective, a) : a != r.algorithm) continue;
    for (protocol how = PROTOCOL_PACKETS; how < PROTOCOLS; how++) {
      if (!selection_allows(e, how) &&
          (e->protocol != PROTOCOL_AS_WRITTEN || (e->networked && how == PROTOCOL_PACKETS)))
        continue;
      algorithm_spec tried = {r.collective, a, r.ranks, r.root, 1, r.host_ranks, how == PROTOCOL_PACKETS};
      double ns = time_of(e, &tried, how, size);
      if (least == 0 || ns < WORTHWHILE * least) best = tried, least = ns;
    }
  }
  return best;
}

/* The optimiser chooses lanes and protocol by itself. Without it, lanes come in powers of two, so that few sizes need a
 * plan of their own. */
algorithm_spec builtin_spec(const selection_context *e, collective c, algorithm a, uint32_t root, uint64_t size) {
  if (a == ALGORITHM_COUNT && c == COLLECTIVE_ALLREDUCE && e->host_ranks) a = ALGORITHM_TWO_LEVEL;
  algorithm_spec r = fastest(e, (algorithm_spec){c, a, e->ranks, root, 1, e->host_ranks, false}, size);
  if (e->protocol != PROTOCOL_AS_WRITTEN) return r.packets = false, r;
  uint64_t max_lanes = min_u64(min_u64(e->blocks, size / LANE_BYTES), MAX_MESSAGES / ((uint64_t)e->ranks * e->ranks));
  while (r.lanes * UINT64_C(2) <= max_lanes) r.lanes *= 2;
  return r;
}

algorithm_spec builtin_example(uint32_t ranks, collective c, uint32_t root) {
  algorithm a = algorithm_applies(c, ALGORITHM_TREE)   ? ALGORITHM_TREE
                : algorithm_applies(c, ALGORITHM_RING) ? ALGORITHM_RING
                                                       : 0;
  while (!algorithm_applies(c, a)) a++;
  return (algorithm_spec){c, a, ranks, root, 1, 0, false};
}
