#include "compiler-tools/synthesise/hops.h"

/* Routes are kept from their ends backwards. */
static uint32_t wire_into(const topology *topology, uint32_t from, uint32_t node) {
  return topology->routes[from][node];
}

static bool passes_only_switches(const topology *topology, uint32_t from, uint32_t to) {
  for (uint32_t node = topology->wires.at[wire_into(topology, from, to)].from; node != from;
       node = topology->wires.at[wire_into(topology, from, node)].from)
    if (node < topology->ranks) return false;
  return true;
}

/* Notes the copy of each wire on the route between two ranks. Returns false if the route between the ranks that lie
 * `period` further on is no copy of it. */
static bool match_route(const topology *topology, uint32_t period, uint32_t from, uint32_t to, uint32_t *copies) {
  const uint32_t other_from = (from + period) % topology->ranks;
  uint32_t node = to, other_node = (to + period) % topology->ranks;

  while (node != from && other_node != other_from) {
    uint32_t wire = wire_into(topology, from, node), other = wire_into(topology, other_from, other_node);
    if (copies[wire] == NONE) copies[wire] = other;
    if (copies[wire] != other || topology->wires.at[wire].rate != topology->wires.at[other].rate) return false;
    node = topology->wires.at[wire].from;
    other_node = topology->wires.at[other].from;
  }
  return node == from && other_node == other_from;
}

static bool match_hosts(const topology *topology, uint32_t period, uint32_t *copies) {
  for (uint32_t from = 0; from < topology->ranks; from++)
    for (uint32_t to = 0; to < topology->ranks; to++)
      if (!match_route(topology, period, from, to, copies)) return false;
  return true;
}

/* Sets the table's period, and gives each wire its class. */
static status find_classes(arena *memory, const topology *topology, bool uses_symmetry, hop_table *table,
                           uint32_t *class_of) {
  uint32_t *copies;
  TRY(ARENA_INDICES(memory, copies, topology->wires.count));
  const uint32_t host_ranks = topology->host_ranks;
  const bool is_symmetric =
      uses_symmetry && table->ranks % host_ranks == 0 && match_hosts(topology, host_ranks, copies);
  table->period = is_symmetric ? host_ranks : table->ranks;

  TRY(ARENA_NEW(memory, table->us_per_byte, topology->wires.count));
  for (uint32_t first = 0; first < topology->wires.count; first++) {
    if (class_of[first] != NONE) continue;

    uint32_t members = 0;
    for (uint32_t wire = first; wire != NONE && class_of[wire] == NONE; wire = is_symmetric ? copies[wire] : NONE) {
      class_of[wire] = table->class_count;
      members++;
    }
    const double copies_on_each = (double)table->ranks / table->period / members;
    const double rate = topology->wires.at[first].rate * topology->parameters[SCALE_RATE];
    table->us_per_byte[table->class_count++] = copies_on_each / rate;
  }
  return OK;
}

static status add_route(arena *memory, const topology *topology, const uint32_t *class_of, uint32_t from, uint32_t to,
                        hop_table *table, double *latency) {
  *latency += topology->parameters[COST_STEP] + topology->parameters[COST_FENCE];
  for (uint32_t node = to; node != from;) {
    const uint32_t index = wire_into(topology, from, node);
    TRY(VECTOR_PUSH(memory, table->classes, class_of[index]));
    *latency += topology->wires.at[index].latency * topology->parameters[SCALE_LATENCY];
    node = topology->wires.at[index].from;
  }
  return OK;
}

/* Where a link leads only one way, the sum of an allreduce comes back by whichever route the topology has. */
static status add_hop(arena *memory, const topology *topology, const uint32_t *class_of, flow_direction direction,
                      hop added, hop_table *table) {
  const bool can_go_down = direction != FLOW_UP && passes_only_switches(topology, added.parent, added.child);
  const bool can_go_up = direction != FLOW_DOWN && passes_only_switches(topology, added.child, added.parent);
  if (!can_go_down && !can_go_up) return OK;

  const uint32_t hosts = topology->hosts;
  const uint32_t hosts_ahead = (node_host(topology, added.child) + hosts - node_host(topology, added.parent)) % hosts;
  added.skipped_hosts = hosts_ahead ? hosts_ahead - 1 : 0;

  added.first_class = table->classes.count;
  if (direction != FLOW_UP) TRY(add_route(memory, topology, class_of, added.parent, added.child, table, &added.length));
  if (direction != FLOW_DOWN)
    TRY(add_route(memory, topology, class_of, added.child, added.parent, table, &added.length));
  added.end_class = table->classes.count;

  table->between[(size_t)added.child * table->ranks + added.parent] = table->hops.count;
  return VECTOR_PUSH(memory, table->hops, added);
}

/* Without any latency, all hops are equally long. */
static void scale_lengths(hop_table *table) {
  double total = 0;
  VECTOR_EACH (each, table->hops) total += each->length;

  table->least_length = 1;
  VECTOR_EACH (each, table->hops) {
    each->length = total > 0 ? each->length * table->hops.count / total : 1;
    if (each->length < table->least_length) table->least_length = each->length;
  }
}

status hop_table_build(arena *memory, topology *topology, flow_direction direction, bool uses_symmetry,
                       hop_table *table) {
  const uint32_t ranks = topology->ranks;
  *table = (hop_table){.ranks = ranks};
  for (uint32_t rank = 0; rank < ranks; rank++) TRY(topology_route(topology, rank));

  uint32_t *class_of;
  TRY(ARENA_INDICES(memory, class_of, topology->wires.count));
  TRY(find_classes(memory, topology, uses_symmetry, table, class_of));

  TRY(ARENA_NEW(memory, table->first_hops, (size_t)ranks + 1));
  TRY(ARENA_INDICES(memory, table->between, (size_t)ranks * ranks));
  for (uint32_t parent = 0; parent < ranks; parent++) {
    for (uint32_t child = 0; child < ranks; child++)
      if (child != parent)
        TRY(add_hop(memory, topology, class_of, direction, (hop){.parent = parent, .child = child}, table));
    table->first_hops[parent + 1] = table->hops.count;
  }
  scale_lengths(table);
  return OK;
}
