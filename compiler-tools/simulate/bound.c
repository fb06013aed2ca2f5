/* Bounds a collective's time from below in two ways: by the data that must enter and leave each rank and each host over
 * the wires that they have, and by the latency of the longest way that any data must go. */
#include <math.h>

#include "compiler-tools/simulate/simulate.h"

typedef struct {
  double in, out;
} in_and_out;

/* The data that must enter and leave a group with `own` of the ranks, as a share of the call's size. */
static in_and_out must_cross(collective kind, double own, double ranks, bool holds_root) {
  double share = own / ranks, rest = 1 - share;
  switch (kind) {
  case COLLECTIVE_ALLREDUCE: return (in_and_out){.in = 1, .out = 1};
  case COLLECTIVE_ALLGATHER: return (in_and_out){.in = rest, .out = share};
  case COLLECTIVE_REDUCESCATTER: return (in_and_out){.in = share, .out = rest};
  case COLLECTIVE_ALLTOALL: return (in_and_out){.in = own * rest, .out = own * rest};
  case COLLECTIVE_BROADCAST: return holds_root ? (in_and_out){.out = 1} : (in_and_out){.in = 1};
  case COLLECTIVE_REDUCE: return holds_root ? (in_and_out){.in = 1} : (in_and_out){.out = 1};
  case COLLECTIVE_GATHER: return holds_root ? (in_and_out){.in = rest} : (in_and_out){.out = share};
  case COLLECTIVE_SCATTER: return holds_root ? (in_and_out){.out = rest} : (in_and_out){.in = share};
  default: return (in_and_out){0};
  }
}

/* Raises `us_per_byte` to what the borders of groups of consecutive ranks allow. A group is one rank, or a host with
 * its switches. */
static status bound_by_groups(arena *work, const topology *topology, const plan *plan, uint32_t root,
                              uint32_t group_ranks, double *us_per_byte) {
  uint32_t groups = (uint32_t)divide_up(plan->ranks, group_ranks);
  if (groups < 2) return OK;

  in_and_out *rates, total = {0};
  TRY(ARENA_NEW(work, rates, groups));
  VECTOR_EACH (wire, topology->wires) {
    uint32_t from = group_ranks > 1 ? node_host(topology, wire->from) : wire->from;
    uint32_t to = group_ranks > 1 ? node_host(topology, wire->to) : wire->to;
    if (from == to) continue;
    if (from < groups) {
      rates[from].out += wire->rate;
      total.out += wire->rate;
    }
    if (to < groups) {
      rates[to].in += wire->rate;
      total.in += wire->rate;
    }
  }

  for (uint32_t group = 0; group < groups; group++) {
    uint32_t own = min_u32(group_ranks, plan->ranks - group * group_ranks);
    in_and_out needed = must_cross(plan->collective, own, plan->ranks, root / group_ranks == group);
    *us_per_byte = fmax(*us_per_byte, fmax(needed.in / rates[group].in, needed.out / rates[group].out));
  }

  /* In an allreduce, each element crosses between g groups 2 (g - 1) times in all. */
  if (plan->collective == COLLECTIVE_ALLREDUCE)
    *us_per_byte = fmax(*us_per_byte, 2.0 * (groups - 1) / fmin(total.in, total.out));
  return OK;
}

/* Raises `us` to the latency between the rank `centre` and the rank that is farthest from it, by Bellman and Ford's
 * method. The way leads to the centre if `inward`, and else from it. */
static status farthest(arena *work, const topology *topology, uint32_t ranks, uint32_t centre, bool inward,
                       double *us) {
  double *latencies;
  TRY(ARENA_NEW(work, latencies, topology->nodes));
  for (uint32_t i = 0; i < topology->nodes; i++) latencies[i] = i == centre ? 0 : INFINITY;

  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    VECTOR_EACH (wire, topology->wires) {
      uint32_t near = inward ? wire->to : wire->from, far = inward ? wire->from : wire->to;
      if (latencies[near] + wire->latency >= latencies[far]) continue;
      latencies[far] = latencies[near] + wire->latency;
      has_changed = true;
    }
  }

  for (uint32_t rank = 0; rank < ranks; rank++) *us = fmax(*us, latencies[rank]);
  return OK;
}

status lower_bound(topology *topology, const plan *plan, uint32_t root, double size, double *us) {
  arena work = {0};
  double us_per_byte = 0, latency = 0;
  *us = 0;
  if (plan->collective == COLLECTIVE_CUSTOM || plan->collective == COLLECTIVE_SENDRECV) return OK;

  status result = bound_by_groups(&work, topology, plan, root, 1, &us_per_byte);
  if (result == OK) result = bound_by_groups(&work, topology, plan, root, topology->host_ranks, &us_per_byte);
  if (result == OK)
    result = farthest(&work, topology, plan->ranks, root == NONE ? 0 : root, collectives[plan->collective].to_root,
                      &latency);
  arena_free(&work);

  *us = topology->parameters[COST_START] +
        fmax(latency * topology->parameters[SCALE_LATENCY], size * us_per_byte / topology->parameters[SCALE_RATE]);
  return result;
}
