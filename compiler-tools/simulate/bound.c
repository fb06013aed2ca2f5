/* Bounds a collective's time from below in two ways: by the data that must enter and leave each rank and each host over
 * the wires that they have, and by the latency of the longest way that any data must go. */
#include <math.h>

#include "compiler-tools/simulate/simulate.h"

typedef struct {
  double in, out;
} in_and_out;

/* The data that must enter and leave a group with `own` of the ranks, as a share of the call's size. */
static in_and_out must_cross(collective kind, double own, double ranks, bool has_root) {
  double share = own / ranks, rest = 1 - share;
  switch (kind) {
  case COLLECTIVE_ALLREDUCE: return (in_and_out){.in = 1, .out = 1};
  case COLLECTIVE_ALLGATHER: return (in_and_out){.in = rest, .out = share};
  case COLLECTIVE_REDUCESCATTER: return (in_and_out){.in = share, .out = rest};
  case COLLECTIVE_ALLTOALL: return (in_and_out){.in = own * rest, .out = own * rest};
  case COLLECTIVE_BROADCAST: return has_root ? (in_and_out){.out = 1} : (in_and_out){.in = 1};
  case COLLECTIVE_REDUCE: return has_root ? (in_and_out){.in = 1} : (in_and_out){.out = 1};
  case COLLECTIVE_GATHER: return has_root ? (in_and_out){.in = rest} : (in_and_out){.out = share};
  case COLLECTIVE_SCATTER: return has_root ? (in_and_out){.out = rest} : (in_and_out){.in = share};
  default: return (in_and_out){0};
  }
}

/* Raises `us_per_byte` to what the borders of groups of consecutive ranks allow. A group is one rank, or a host with
 * its switches. */
static status bound_by_groups(arena *work, const topology *t, const plan *p, uint32_t root, uint32_t group_ranks,
                              double *us_per_byte) {
  uint32_t groups = (uint32_t)divide_up(p->ranks, group_ranks);
  if (groups < 2) return OK;

  in_and_out *rates, total = {0};
  TRY(ARENA_NEW(work, rates, groups));
  VECTOR_EACH (w, t->wires) {
    uint32_t from = group_ranks > 1 ? node_host(t, w->from) : w->from;
    uint32_t to = group_ranks > 1 ? node_host(t, w->to) : w->to;
    if (from == to) continue;
    if (from < groups) {
      rates[from].out += w->rate;
      total.out += w->rate;
    }
    if (to < groups) {
      rates[to].in += w->rate;
      total.in += w->rate;
    }
  }

  for (uint32_t group = 0; group < groups; group++) {
    uint32_t own = min_u32(group_ranks, p->ranks - group * group_ranks);
    in_and_out needed = must_cross(p->collective, own, p->ranks, root / group_ranks == group);
    *us_per_byte = fmax(*us_per_byte, fmax(needed.in / rates[group].in, needed.out / rates[group].out));
  }

  /* In an allreduce, each element crosses between g groups 2 (g - 1) times in all. */
  if (p->collective == COLLECTIVE_ALLREDUCE)
    *us_per_byte = fmax(*us_per_byte, 2.0 * (groups - 1) / fmin(total.in, total.out));
  return OK;
}

/* Raises `us` to the latency between the rank `centre` and the rank that is farthest from it, by Bellman and Ford's
 * method. The way leads to the centre if `inward`, and else from it. */
static status farthest(arena *work, const topology *t, uint32_t ranks, uint32_t centre, bool inward, double *us) {
  double *latencies;
  TRY(ARENA_NEW(work, latencies, t->nodes));
  for (uint32_t i = 0; i < t->nodes; i++) latencies[i] = i == centre ? 0 : INFINITY;

  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    VECTOR_EACH (w, t->wires) {
      uint32_t near = inward ? w->to : w->from, far = inward ? w->from : w->to;
      if (latencies[near] + w->latency >= latencies[far]) continue;
      latencies[far] = latencies[near] + w->latency;
      has_changed = true;
    }
  }

  for (uint32_t rank = 0; rank < ranks; rank++) *us = fmax(*us, latencies[rank]);
  return OK;
}

status lower_bound(topology *t, const plan *p, uint32_t root, double size, double *us) {
  arena work = {0};
  double us_per_byte = 0, latency = 0;
  *us = 0;
  if (p->collective == COLLECTIVE_CUSTOM || p->collective == COLLECTIVE_SENDRECV) return OK;

  status result = bound_by_groups(&work, t, p, root, 1, &us_per_byte);
  if (result == OK) result = bound_by_groups(&work, t, p, root, t->host_ranks, &us_per_byte);
  if (result == OK)
    result = farthest(&work, t, p->ranks, root == NONE ? 0 : root, collectives[p->collective].to_root, &latency);
  arena_free(&work);

  *us = t->parameters[COST_START] +
        fmax(latency * t->parameters[SCALE_LATENCY], size * us_per_byte / t->parameters[SCALE_RATE]);
  return result;
}
