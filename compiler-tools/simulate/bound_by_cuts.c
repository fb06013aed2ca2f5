/* Some ranks are sources, each of an equal share of the data, and each sink must get all of it. Then no plan is faster
 * than the tightest cut: the shares that lie in a set of nodes without a sink, over the rate out of that set.
 *
 * For a guess of the time, each source may inject its share at the rate that the guess allows. If the maximum flow to a
 * sink falls short of all that, the nodes that it can still reach are a tighter cut, which gives the next guess. Sums
 * are the same problem with every wire reversed. */
#include <math.h>

#include "compiler-tools/simulate/bound.h"

/* On a machine with more wires times sinks than this, only the first sinks are tried. The result is still a bound. */
enum { MAX_WIRE_VISITS = 1 << 22 };

/* Flows that differ by a smaller share are equal. */
static const double TOLERANCE = 1e-9;

/* Arcs 2i and 2i + 1 are the two directions of one wire, or of the way from the common source to one of the sources. */
typedef struct {
  uint32_t to, next; /* the next arc from the same node, or NONE */
  double capacity, room;
} arc;

typedef struct {
  VECTOR(arc) arcs;
  uint32_t nodes, source; /* the common source is the last node */
  uint32_t wire_arcs;     /* those of the sources follow */
  uint32_t *first_arcs, *next_arcs, *levels, *queue;
  double least_room; /* an arc with less is full */
} flow_network;

static status add_arcs(arena *work, flow_network *net, uint32_t from, uint32_t to, double capacity) {
  TRY(VECTOR_PUSH(work, net->arcs, (arc){.to = to, .next = net->first_arcs[from], .capacity = capacity}));
  net->first_arcs[from] = net->arcs.count - 1;
  TRY(VECTOR_PUSH(work, net->arcs, (arc){.to = from, .next = net->first_arcs[to]}));
  net->first_arcs[to] = net->arcs.count - 1;
  return OK;
}

/* Gives each node its distance from the source over arcs with room, or NONE. */
static void find_levels(flow_network *net) {
  for (uint32_t node = 0; node < net->nodes; node++) {
    net->levels[node] = NONE;
    net->next_arcs[node] = net->first_arcs[node];
  }
  net->levels[net->source] = 0;
  net->queue[0] = net->source;

  for (uint32_t taken = 0, queued = 1; taken < queued; taken++) {
    uint32_t node = net->queue[taken];
    for (uint32_t i = net->first_arcs[node]; i != NONE; i = net->arcs.at[i].next) {
      const arc *out = &net->arcs.at[i];
      if (out->room < net->least_room || net->levels[out->to] != NONE) continue;
      net->levels[out->to] = net->levels[node] + 1;
      net->queue[queued++] = out->to;
    }
  }
}

/* Sends up to `offered` from a node to the sink along rising levels, as in Dinic's method. Returns what it has sent. */
static double push_flow(flow_network *net, uint32_t node, uint32_t sink, double offered) {
  if (node == sink) return offered;

  for (uint32_t *next = &net->next_arcs[node]; *next != NONE; *next = net->arcs.at[*next].next) {
    arc *out = &net->arcs.at[*next];
    if (out->room < net->least_room || net->levels[out->to] != net->levels[node] + 1) continue;

    double sent = push_flow(net, out->to, sink, fmin(offered, out->room));
    out->room -= sent;
    net->arcs.at[*next ^ 1].room += sent;
    if (sent > 0) return sent;
  }
  return 0;
}

/* Leaves a maximum flow, in which the nodes that have a level are on the source's side of a minimum cut. */
static void fill(flow_network *net, uint32_t sink, double source_rate) {
  for (uint32_t i = net->wire_arcs; i < net->arcs.count; i += 2) net->arcs.at[i].capacity = source_rate;
  VECTOR_EACH (each, net->arcs) each->room = each->capacity;
  net->least_room = source_rate * TOLERANCE;

  for (find_levels(net); net->levels[sink] != NONE; find_levels(net))
    while (push_flow(net, net->source, sink, INFINITY) > 0) continue;
}

/* The time that each share in the minimum cut's set takes to leave it, or 0 if the set holds none. */
static double us_per_share_of_cut(const flow_network *net) {
  double rate = 0, sources = 0;
  for (uint32_t i = 0; i < net->arcs.count; i += 2) {
    bool starts_inside = net->levels[net->arcs.at[i + 1].to] != NONE;
    bool ends_inside = net->levels[net->arcs.at[i].to] != NONE;
    if (i >= net->wire_arcs && ends_inside) sources++;
    if (i < net->wire_arcs && starts_inside && !ends_inside) rate += net->arcs.at[i].capacity;
  }
  return rate > 0 ? sources / rate : 0;
}

static void tighten(flow_network *net, uint32_t sink, double *us_per_share) {
  for (;;) {
    fill(net, sink, 1 / *us_per_share);
    double of_cut = us_per_share_of_cut(net);
    if (of_cut <= *us_per_share * (1 + TOLERANCE)) return;
    *us_per_share = of_cut;
  }
}

static status build_network(arena *work, const topology *topology, bool reversed, flow_network *net) {
  *net = (flow_network){.nodes = topology->nodes + 1, .source = topology->nodes};
  TRY(ARENA_INDICES(work, net->first_arcs, net->nodes));
  TRY(ARENA_NEW(work, net->next_arcs, net->nodes));
  TRY(ARENA_NEW(work, net->levels, net->nodes));
  TRY(ARENA_NEW(work, net->queue, net->nodes));

  VECTOR_EACH (wire, topology->wires)
    TRY(add_arcs(work, net, reversed ? wire->to : wire->from, reversed ? wire->from : wire->to, wire->rate));
  net->wire_arcs = net->arcs.count;
  return OK;
}

status bound_by_cuts(arena *work, const topology *topology, collective kind, uint32_t root, double *us_per_byte) {
  const collective_shape *shape = &collectives[kind];
  const bool has_shares = has_share_for_each_rank(kind);
  const bool root_is_only_sink = has_shares && has_root(kind);
  const uint32_t sources = has_shares ? topology->ranks : 1;

  flow_network net;
  TRY(build_network(work, topology, shape->reduces || kind == COLLECTIVE_SCATTER, &net));
  for (uint32_t source = 0; source < sources; source++)
    TRY(add_arcs(work, &net, net.source, has_shares ? source : root, 0));

  double us_per_share = *us_per_byte * sources;
  const uint32_t sinks = root_is_only_sink ? 1 : min_u32(topology->ranks, MAX_WIRE_VISITS / net.arcs.count);
  for (uint32_t sink = 0; sink < sinks; sink++) tighten(&net, root_is_only_sink ? root : sink, &us_per_share);

  *us_per_byte = us_per_share / sources;
  return OK;
}
