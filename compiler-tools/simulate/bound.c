/* The data that must enter and leave each rank, and each host, over the wires that do so; and the longest way that any
 * must go. */
#include <math.h>

#include "compiler-tools/simulate/simulate.h"

typedef struct {
  double in, out;
} rates;

/* The bytes that must enter and leave a group with `own` of the ranks, over the size. */
static rates must_cross(collective c, double own, double ranks, bool has_root) {
  double share = own / ranks, rest = 1 - share;
  switch (c) {
  case COLLECTIVE_ALLREDUCE: return (rates){1, 1};
  case COLLECTIVE_ALLGATHER: return (rates){rest, share};
  case COLLECTIVE_REDUCESCATTER: return (rates){share, rest};
  case COLLECTIVE_ALLTOALL: return (rates){own * rest, own * rest};
  case COLLECTIVE_BROADCAST: return (rates){!has_root, has_root};
  case COLLECTIVE_REDUCE: return (rates){has_root, !has_root};
  case COLLECTIVE_GATHER: return (rates){has_root * rest, !has_root * share};
  case COLLECTIVE_SCATTER: return (rates){!has_root * share, has_root * rest};
  default: return (rates){0, 0};
  }
}

/* Groups are of so many consecutive ranks: 1, or a host's with its switches. In an allreduce, each element crosses
 * between g groups 2 (g - 1) times in all. */
static status bound_by_groups(arena *work, const topology *t, const plan *p, uint32_t root, uint32_t group_ranks,
                              double *us_per_byte) {
  uint32_t groups = (uint32_t)divide_up(p->ranks, group_ranks);
  rates *borders, all = {0};
  if (groups < 2) return OK;
  TRY(ARENA_NEW(work, borders, groups));
  VECTOR_EACH (w, t->wires) {
    uint32_t from = group_ranks > 1 ? node_host(t, w->from) : w->from,
             to = group_ranks > 1 ? node_host(t, w->to) : w->to;
    if (from != to && from < groups) borders[from].out += w->rate, all.out += w->rate;
    if (from != to && to < groups) borders[to].in += w->rate, all.in += w->rate;
  }
  for (uint32_t g = 0; g < groups; g++) {
    rates needed =
        must_cross(p->collective, min_u32(group_ranks, p->ranks - g * group_ranks), p->ranks, root / group_ranks == g);
    *us_per_byte = fmax(*us_per_byte, fmax(needed.in / borders[g].in, needed.out / borders[g].out));
  }
  if (p->collective == COLLECTIVE_ALLREDUCE)
    *us_per_byte = fmax(*us_per_byte, 2.0 * (groups - 1) / fmin(all.in, all.out));
  return OK;
}

/* The least latency of any way from or to one rank, for the rank for which that is greatest. */
static status farthest(arena *work, const topology *t, uint32_t ranks, uint32_t centre, bool inward, double *us) {
  double *least;
  TRY(ARENA_NEW(work, least, t->nodes));
  for (uint32_t n = 0; n < t->nodes; n++) least[n] = n == centre ? 0 : INFINITY;
  for (bool changes = true; changes;) {
    changes = false;
    VECTOR_EACH (w, t->wires) {
      double *far = &least[inward ? w->from : w->to], near = least[inward ? w->to : w->from];
      if (near + w->latency < *far) *far = near + w->latency, changes = true;
    }
  }
  for (uint32_t rank = 0; rank < ranks; rank++) *us = fmax(*us, least[rank]);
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
