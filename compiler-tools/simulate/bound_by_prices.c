/* Any prices on the wires prove a bound: the cheapest way to do the job at those prices, over the price of all that the
 * wires can carry in a microsecond. For an alltoall the cheapest way is a shortest path for each pair of ranks. For an
 * allreduce it is twice a minimum spanning tree of the ranks, since each element must cross between any g groups of
 * ranks 2 (g - 1) times.
 *
 * Good prices are found by multiplicative weights: each round does the job in the cheapest way, and makes each wire
 * dearer by its load. Only additions, multiplications and divisions are used, so every machine finds the same bound. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/simulate/bound.h"
#include "support/heap.h"

/* The search takes as many rounds as this many visits of a wire allow, in each of its stages. */
enum { STAGES = 6, WIRE_VISITS_PER_STAGE = 1 << 20, MAX_ROUNDS_PER_STAGE = 600 };

/* The most by which a round raises a price in the first stage. Each further stage has this share of the one before. */
static const double FIRST_STEP = 1, STEP_DECAY = 0.5;
/* The search ends once the rounds' ways, taken together, are within this factor of the bound. */
static const double CLOSE_ENOUGH = 1.005;
/* No wire's price falls below this share of the sum, so that it can rise again. */
static const double LEAST_WEIGHT = 1e-12;

typedef struct {
  double price;
  uint32_t wire;
} crossing;

typedef struct {
  arena *work;
  const topology *topology;
  uint32_t *opposites;       /* by wire, the one that leads back, or NONE */
  double *prices;            /* by wire, for a byte; all wires together earn 1 in a microsecond */
  double *loads, *all_loads; /* by wire, in bytes for each byte of the call: of this round, and of all in the stage */

  /* Of the latest search for shortest ways, by node. */
  double *distances;
  uint32_t *arrivals, *origins; /* the last wire of the way, and the rank at which it starts */
  index_vector reached;         /* the nodes, nearest first */
  heap open;

  double *shares;             /* by node, of the data that passes it */
  uint32_t *groups;           /* by rank, a rank that the spanning tree has joined it to, or itself */
  VECTOR(crossing) crossings; /* the wires between nodes of different origins */
} market;

/* Dijkstra's method, from all ranks from `first` up to `end` at once. */
static status find_shortest_ways(market *self, uint32_t first, uint32_t end) {
  const topology *topology = self->topology;
  self->reached.count = 0;
  for (uint32_t node = 0; node < topology->nodes; node++) {
    bool is_origin = node >= first && node < end;
    self->distances[node] = is_origin ? 0 : INFINITY;
    self->arrivals[node] = NONE;
    self->origins[node] = is_origin ? node : NONE;
    if (is_origin) TRY(heap_push(self->work, &self->open, 0, node));
  }

  while (self->open.count) {
    heap_entry at = heap_pop(&self->open);
    if (at.key != self->distances[at.index]) continue;
    TRY(VECTOR_PUSH(self->work, self->reached, at.index));

    for (uint32_t i = topology->first_wires[at.index]; i < topology->first_wires[at.index + 1]; i++) {
      uint32_t next = topology->wires.at[i].to;
      if (at.key + self->prices[i] >= self->distances[next]) continue;
      self->distances[next] = at.key + self->prices[i];
      self->arrivals[next] = i;
      self->origins[next] = self->origins[at.index];
      TRY(heap_push(self->work, &self->open, self->distances[next], next));
    }
  }
  return OK;
}

static status load_alltoall(market *self) {
  for (uint32_t rank = 0; rank < self->topology->ranks; rank++) {
    TRY(find_shortest_ways(self, rank, rank + 1));
    VECTOR_EACH (node, self->reached)
      self->shares[*node] = *node < self->topology->ranks ? 1.0 / self->topology->ranks : 0;

    for (uint32_t i = self->reached.count - 1; i > 0; i--) {
      uint32_t node = self->reached.at[i], wire = self->arrivals[node];
      self->loads[wire] += self->shares[node];
      self->shares[self->topology->wires.at[wire].from] += self->shares[node];
    }
  }
  return OK;
}

static void load_both_ways(market *self, uint32_t wire) {
  self->loads[wire]++;
  self->loads[self->opposites[wire]]++;
}

static void load_way_to(market *self, uint32_t node) {
  for (; self->arrivals[node] != NONE; node = self->topology->wires.at[self->arrivals[node]].from)
    load_both_ways(self, self->arrivals[node]);
}

static uint32_t group_of(uint32_t *groups, uint32_t rank) {
  while (groups[rank] != rank) rank = groups[rank] = groups[groups[rank]];
  return rank;
}

static int compare_crossings(const void *left, const void *right) {
  const crossing *first = left, *second = right;
  if (first->price == second->price) return compare_u64(first->wire, second->wire);
  return first->price < second->price ? -1 : 1;
}

/* Mehlhorn's method: a minimum spanning tree of the ranks needs only ways that cross once from the nodes nearest to one
 * rank to those nearest to another. Of these, Kruskal's method takes the cheapest. */
static status load_allreduce(market *self) {
  const topology *topology = self->topology;
  TRY(find_shortest_ways(self, 0, self->topology->ranks));

  self->crossings.count = 0;
  for (uint32_t i = 0; i < topology->wires.count; i++) {
    const wire *each = &topology->wires.at[i];
    if (self->origins[each->from] >= self->origins[each->to]) continue;
    double price = self->distances[each->from] + self->prices[i] + self->distances[each->to];
    TRY(VECTOR_PUSH(self->work, self->crossings, (crossing){.price = price, .wire = i}));
  }
  VECTOR_SORT(self->crossings, compare_crossings);

  for (uint32_t rank = 0; rank < self->topology->ranks; rank++) self->groups[rank] = rank;
  VECTOR_EACH (cheapest, self->crossings) {
    const wire *each = &topology->wires.at[cheapest->wire];
    uint32_t one = group_of(self->groups, self->origins[each->from]);
    uint32_t other = group_of(self->groups, self->origins[each->to]);
    if (one == other) continue;

    self->groups[one] = other;
    load_both_ways(self, cheapest->wire);
    load_way_to(self, each->from);
    load_way_to(self, each->to);
  }
  return OK;
}

static double busiest_us(const topology *topology, const double *loads) {
  double us = 0;
  for (uint32_t i = 0; i < topology->wires.count; i++) us = fmax(us, loads[i] / topology->wires.at[i].rate);
  return us;
}

static void raise_prices(market *self, double step) {
  const topology *topology = self->topology;
  const double busiest = busiest_us(topology, self->loads);

  double earnings = 0;
  for (uint32_t i = 0; i < topology->wires.count; i++) {
    double rate = topology->wires.at[i].rate;
    double raised = busiest > 0 ? self->prices[i] * (1 + step * self->loads[i] / rate / busiest) : 1 / rate;
    self->prices[i] = fmax(raised, LEAST_WEIGHT / rate);
    earnings += self->prices[i] * rate;
  }
  for (uint32_t i = 0; i < topology->wires.count; i++) self->prices[i] /= earnings;
}

/* Sets `is_done` if the bound can hardly be raised any more. */
static status run_stage(market *self, collective kind, uint32_t rounds, double step, double *us_per_byte,
                        bool *is_done) {
  const uint32_t wires = self->topology->wires.count;
  memset(self->all_loads, 0, wires * sizeof *self->all_loads);

  for (uint32_t round = 1; round <= rounds && !*is_done; round++) {
    raise_prices(self, step);
    memset(self->loads, 0, wires * sizeof *self->loads);
    TRY(kind == COLLECTIVE_ALLTOALL ? load_alltoall(self) : load_allreduce(self));

    double cost = 0;
    for (uint32_t i = 0; i < wires; i++) {
      cost += self->loads[i] * self->prices[i];
      self->all_loads[i] += self->loads[i];
    }
    *us_per_byte = fmax(*us_per_byte, cost);
    *is_done = busiest_us(self->topology, self->all_loads) / round <= *us_per_byte * CLOSE_ENOUGH;
  }
  return OK;
}

/* Returns whether every wire has one of the same rate that leads back, without which a spanning tree proves nothing. */
static bool find_opposites(market *self) {
  const topology *topology = self->topology;
  for (uint32_t i = 0; i < topology->wires.count; i++) {
    const wire *out = &topology->wires.at[i];
    const uint32_t back = wire_back(topology, out);
    if (back == NONE || topology->wires.at[back].rate != out->rate) return false;
    self->opposites[i] = back;
  }
  return true;
}

static status open_market(market *self) {
  const uint32_t wires = self->topology->wires.count, nodes = self->topology->nodes;
  TRY(ARENA_INDICES(self->work, self->opposites, wires));
  TRY(ARENA_NEW(self->work, self->prices, wires));
  TRY(ARENA_NEW(self->work, self->loads, wires));
  TRY(ARENA_NEW(self->work, self->all_loads, wires));
  TRY(ARENA_NEW(self->work, self->distances, nodes));
  TRY(ARENA_NEW(self->work, self->arrivals, nodes));
  TRY(ARENA_NEW(self->work, self->origins, nodes));
  TRY(ARENA_NEW(self->work, self->shares, nodes));
  return ARENA_NEW(self->work, self->groups, self->topology->ranks);
}

status bound_by_prices(arena *work, const topology *topology, collective kind, double *us_per_byte) {
  const uint64_t visits_per_round =
      (uint64_t)topology->wires.count * (kind == COLLECTIVE_ALLTOALL ? topology->ranks : 2);
  const uint32_t rounds = (uint32_t)min_u64(WIRE_VISITS_PER_STAGE / visits_per_round, MAX_ROUNDS_PER_STAGE);
  if (!rounds) return OK;

  market self = {.work = work, .topology = topology};
  TRY(open_market(&self));
  bool is_done = kind == COLLECTIVE_ALLREDUCE && !find_opposites(&self);

  double step = FIRST_STEP;
  for (uint32_t stage = 0; stage < STAGES && !is_done; stage++) {
    TRY(run_stage(&self, kind, rounds, step, us_per_byte, &is_done));
    step *= STEP_DECAY;
  }
  return OK;
}
