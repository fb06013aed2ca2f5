/* The data that must enter and leave each rank and each host gives a first bound at little cost, and on a regular
 * cluster the optimum. Cuts or prices then raise it where something else binds. */
#include "compiler-tools/simulate/bound.h"

#include <math.h>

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

/* A rank, or a host with its switches. */
typedef struct {
  in_and_out rates;
  uint32_t ranks;
} node_group;

static uint32_t group_of(const topology *topology, uint32_t node, bool by_host) {
  return by_host ? node_host(topology, node) : node;
}

/* Raises `us_per_byte` to what the borders of all ranks, or of all hosts, allow. */
static status bound_by_groups(arena *work, const topology *topology, collective kind, uint32_t root, bool by_host,
                              double *us_per_byte) {
  const uint32_t count = group_of(topology, topology->ranks - 1, by_host) + 1;
  if (count < 2) return OK;

  node_group *groups;
  in_and_out total = {0};
  TRY(ARENA_NEW(work, groups, count));
  for (uint32_t rank = 0; rank < topology->ranks; rank++) groups[group_of(topology, rank, by_host)].ranks++;
  VECTOR_EACH (wire, topology->wires) {
    uint32_t from = group_of(topology, wire->from, by_host), to = group_of(topology, wire->to, by_host);
    if (from != to && from < count) groups[from].rates.out += wire->rate;
    if (from != to && to < count) groups[to].rates.in += wire->rate;
  }

  for (uint32_t i = 0; i < count; i++) {
    const in_and_out rates = groups[i].rates;
    bool holds_root = root != NONE && group_of(topology, root, by_host) == i;
    in_and_out needed = must_cross(kind, groups[i].ranks, topology->ranks, holds_root);
    *us_per_byte = fmax(*us_per_byte, fmax(needed.in / rates.in, needed.out / rates.out));
    total.in += rates.in;
    total.out += rates.out;
  }

  /* In an allreduce, each element crosses between g groups 2 (g - 1) times in all. */
  if (kind == COLLECTIVE_ALLREDUCE) *us_per_byte = fmax(*us_per_byte, 2.0 * (count - 1) / fmin(total.in, total.out));
  return OK;
}

/* Raises `us` to the latency between the rank `centre` and the rank that is farthest from it, by Bellman and Ford's
 * method. The way leads to the centre if `inward`, and else from it. */
static status farthest(arena *work, const topology *topology, uint32_t centre, bool inward, double *us) {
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

  for (uint32_t rank = 0; rank < topology->ranks; rank++) *us = fmax(*us, latencies[rank]);
  return OK;
}

static status bound_by_wires(arena *work, const topology *topology, collective kind, uint32_t root,
                             double *us_per_byte) {
  TRY(bound_by_groups(work, topology, kind, root, false, us_per_byte));
  TRY(bound_by_groups(work, topology, kind, root, true, us_per_byte));
  if (*us_per_byte == 0 || isinf(*us_per_byte)) return OK;

  /* The allreduce's own bound needs links that lead both ways. Any allreduce is also a broadcast. */
  if (kind == COLLECTIVE_ALLREDUCE) TRY(bound_by_cuts(work, topology, COLLECTIVE_BROADCAST, 0, us_per_byte));
  if (kind == COLLECTIVE_ALLREDUCE || kind == COLLECTIVE_ALLTOALL)
    return bound_by_prices(work, topology, kind, us_per_byte);
  return bound_by_cuts(work, topology, kind, root == NONE ? 0 : root, us_per_byte);
}

status bound_find(const topology *topology, collective kind, uint32_t root, bound *result) {
  *result = (bound){0};
  if (kind == COLLECTIVE_CUSTOM || kind == COLLECTIVE_SENDRECV) return OK;

  arena work = {0};
  double us_per_byte = 0, latency = 0;
  status found = bound_by_wires(&work, topology, kind, root, &us_per_byte);
  if (found == OK) found = farthest(&work, topology, root == NONE ? 0 : root, collectives[kind].to_root, &latency);
  arena_free(&work);

  result->latency_us = topology->parameters[COST_START] + latency * topology->parameters[SCALE_LATENCY];
  result->us_per_byte = us_per_byte / topology->parameters[SCALE_RATE];
  return found;
}

/* In a given time a wire carries only a whole number of chunks, as if it were so much slower. */
static status bound_in_chunks(arena *work, topology rounded, collective kind, uint32_t root, double chunk_rate,
                              double *us_per_byte) {
  const wire *wires = rounded.wires.at;
  TRY(ARENA_NEW(work, rounded.wires.at, rounded.wires.count));
  for (uint32_t i = 0; i < rounded.wires.count; i++) {
    rounded.wires.at[i] = wires[i];
    rounded.wires.at[i].rate = floor(wires[i].rate * rounded.parameters[SCALE_RATE] / chunk_rate) * chunk_rate;
  }

  TRY(bound_by_groups(work, &rounded, kind, root, false, us_per_byte));
  return bound_by_groups(work, &rounded, kind, root, true, us_per_byte);
}

status bound_allows_chunks(const topology *machine, collective kind, uint32_t root, double chunk_share,
                           double us_per_byte, bool *result) {
  static const double ROUNDING_ERROR = 1e-9;
  arena work = {0};
  double least = 0;
  status found = bound_in_chunks(&work, *machine, kind, root, chunk_share / us_per_byte, &least);
  arena_free(&work);
  *result = least <= us_per_byte * (1 + ROUNDING_ERROR);
  return found;
}
