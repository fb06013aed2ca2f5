/* Builds the hosts that some ranks need, in five steps: it lays out the nodes, joins them, applies the overrides,
 * merges parallel switches, and leaves out the ranks that the last host has to spare. A link that names a host which is
 * not needed is left out with it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/ir/limits.h"
#include "compiler-tools/simulate/topology_blueprint.h"

typedef struct {
  const host_kind *kind;
  uint32_t first_rank, first_switch;
} built_host;

/* How a node takes part in a group of parallel switches. These are as in a named_switch, but count nodes. */
typedef struct {
  uint32_t leader, ways;
} parallel_role;

typedef struct {
  arena memory;
  topology *topology;
  const blueprint *stated;
  VECTOR(built_host) hosts;
  uint32_t racks;
  parallel_role *roles; /* by node */
  map wire_index;       /* by its two nodes */
} builder;

uint32_t blueprint_kind_of_host(const blueprint *stated, uint32_t host) {
  for (uint32_t kind = 0; kind < stated->kinds.count; kind++) {
    if (host < stated->kinds.at[kind].count) return kind;
    host -= stated->kinds.at[kind].count;
  }
  return NONE;
}

uint64_t blueprint_ranks(const blueprint *stated, uint32_t hosts) {
  uint64_t ranks = 0;
  VECTOR_EACH (kind, stated->kinds) {
    uint32_t taken = min_u32(hosts, kind->count);
    ranks += (uint64_t)taken * kind->ranks;
    hosts -= taken;
  }
  return ranks;
}

static uint64_t ranks_to_reach(const blueprint *stated, link_end end) {
  if (end.is_rank) return end.index + 1;
  if (end.copy == NONE) return 0;
  uint64_t host = (uint64_t)end.copy * (stated->switches.at[end.index].scope == IN_RACK ? stated->rack_hosts : 1);
  return blueprint_ranks(stated, (uint32_t)min_u64(host + 1, NONE));
}

static uint64_t ranks_to_reach_all(const blueprint *stated, const stated_wires *wires) {
  uint64_t ranks = 0;
  VECTOR_EACH (each, *wires)
    ranks = max_u64(ranks, max_u64(ranks_to_reach(stated, each->from), ranks_to_reach(stated, each->to)));
  return ranks;
}

uint32_t topology_stated_ranks(const topology *topology) {
  const blueprint *stated = topology->blueprint;
  uint64_t hosts = 0;
  VECTOR_EACH (kind, stated->kinds) hosts += kind->count == NONE ? 1 : kind->count;
  hosts = max_u64(hosts, 2 * (uint64_t)stated->rack_hosts);

  uint64_t named = max_u64(ranks_to_reach_all(stated, &stated->wires), ranks_to_reach_all(stated, &stated->overrides));
  uint64_t ranks = max_u64(named, blueprint_ranks(stated, (uint32_t)min_u64(hosts, NONE)));
  return (uint32_t)min_u64(ranks, limit_of(LIMIT_RANKS));
}

uint32_t node_host(const topology *topology, uint32_t node_index) { return topology->labels[node_index].host; }

uint32_t wire_back(const topology *topology, const wire *out) {
  for (uint32_t i = topology->first_wires[out->to]; i < topology->first_wires[out->to + 1]; i++)
    if (topology->wires.at[i].to == out->from) return i;
  return NONE;
}

phrase node_name(const topology *topology, uint32_t node_index) {
  const node_label *label = &topology->labels[node_index];
  if (!label->name) return phrase_of("rank %u", node_index);
  if (label->rack != NONE) return phrase_of("%.100s of rack %u", label->name, label->rack);
  if (label->host == NONE || topology->hosts == 1) return phrase_of("%.100s", label->name);
  return phrase_of("%.100s of host %u", label->name, label->host);
}

/* Nodes. */

static status count_nodes(builder *self, uint32_t ranks) {
  topology *topology = self->topology;
  const blueprint *stated = self->stated;
  uint64_t most = blueprint_ranks(stated, NONE), switches = 0;
  if (ranks > most)
    return FAIL(ERROR_ARGUMENT, "topology %s has %u ranks%s, and the plan has %u", topology->name, (uint32_t)most,
                stated->network_switches || stated->rack_switches || stated->wires.count ? "" : " and no \"network\"",
                ranks);

  while (topology->ranks < ranks) {
    const host_kind *kind = &stated->kinds.at[blueprint_kind_of_host(stated, self->hosts.count)];
    TRY(VECTOR_PUSH(&self->memory, self->hosts, (built_host){.kind = kind, .first_rank = topology->ranks}));
    topology->ranks += kind->ranks;
    switches += kind->switches;
  }
  topology->hosts = self->hosts.count;
  self->racks = stated->rack_hosts ? (uint32_t)divide_up(topology->hosts, stated->rack_hosts) : 0;

  switches += stated->network_switches + (uint64_t)self->racks * stated->rack_switches;
  if (switches > MAX_TOPOLOGY_WIRES) return refuse_wire_count();
  TRY(ARENA_NEW(&self->memory, self->roles, topology->ranks + switches));
  return ARENA_NEW(&topology->memory, topology->labels, topology->ranks + switches);
}

static void add_node(builder *self, node_label label, parallel_role role) {
  self->topology->labels[self->topology->nodes] = label;
  self->roles[self->topology->nodes] = role;
  self->topology->nodes++;
}

/* Adds a copy of some named switches. `owner` says whose they are. */
static void add_switches(builder *self, uint32_t first, uint32_t count, node_label owner) {
  uint32_t first_node = self->topology->nodes;
  for (uint32_t i = first; i < first + count; i++) {
    const named_switch *each = &self->stated->switches.at[i];
    owner.name = each->name;
    add_node(self, owner, (parallel_role){.leader = first_node + each->leader - first, .ways = each->ways});
  }
}

static void lay_out_nodes(builder *self) {
  const blueprint *stated = self->stated;
  for (uint32_t host = 0; host < self->hosts.count; host++)
    for (uint32_t i = 0; i < self->hosts.at[host].kind->ranks; i++)
      add_node(self, (node_label){.host = host, .rack = NONE},
               (parallel_role){.leader = self->topology->nodes, .ways = 1});

  add_switches(self, 0, stated->network_switches, (node_label){.host = NONE, .rack = NONE});
  for (uint32_t rack = 0; rack < self->racks; rack++)
    add_switches(self, stated->network_switches, stated->rack_switches, (node_label){.host = NONE, .rack = rack});
  for (uint32_t host = 0; host < self->hosts.count; host++) {
    built_host *built = &self->hosts.at[host];
    built->first_switch = self->topology->nodes;
    add_switches(self, built->kind->first_switch, built->kind->switches, (node_label){.host = host, .rack = NONE});
  }
}

/* Wires. */

/* The host and the rack that a link is being built for. A link outside all hosts has no host. */
typedef struct {
  uint32_t host, rack;
} site;

/* Gives NONE for an end that has not been built. */
static uint32_t node_at(const builder *self, link_end end, site at) {
  const blueprint *stated = self->stated;
  uint32_t ranks = self->topology->ranks;
  if (end.is_rank && at.host != NONE) return self->hosts.at[at.host].first_rank + end.index;
  if (end.is_rank) return end.index < ranks ? end.index : NONE;

  switch_scope scope = stated->switches.at[end.index].scope;
  if (scope == IN_NETWORK) return ranks + end.index;
  if (scope == IN_RACK) {
    uint32_t rack = end.copy == NONE ? at.rack : end.copy;
    return rack < self->racks ? ranks + rack * stated->rack_switches + end.index : NONE;
  }

  uint32_t host = end.copy == NONE ? at.host : end.copy;
  if (host >= self->hosts.count) return NONE;
  return self->hosts.at[host].first_switch + end.index - self->hosts.at[host].kind->first_switch;
}

static wire wire_at(const builder *self, const stated_wire *stated, site at) {
  return (wire){.from = node_at(self, stated->from, at),
                .to = node_at(self, stated->to, at),
                .latency = stated->latency,
                .rate = stated->rate};
}

static phrase ends_text(const topology *topology, wire between) {
  return phrase_of("%s to %s", node_name(topology, between.from).text, node_name(topology, between.to).text);
}

/* Several hosts may state the same link between switches that they share. */
static status join(builder *self, wire added, uint32_t entry) {
  topology *topology = self->topology;
  uint32_t *index;
  TRY(map_slot(&self->memory, &self->wire_index, added.from, added.to, &index));
  if (*index != NONE) {
    const wire *earlier = &topology->wires.at[*index];
    if (earlier->rate == added.rate && earlier->latency == added.latency) return OK;
    return FAIL(ERROR_PLAN, "topology %s: link %u joins %s, as another does; change a link in \"overrides\"",
                topology->name, entry, ends_text(topology, added).text);
  }

  if (topology->wires.count == MAX_TOPOLOGY_WIRES) return refuse_wire_count();
  *index = topology->wires.count;
  return VECTOR_PUSH(&topology->memory, topology->wires, added);
}

static status override(builder *self, wire changed, uint32_t entry) {
  uint32_t index = map_get(&self->wire_index, changed.from, changed.to);
  if (index == NONE)
    return FAIL(ERROR_PLAN, "topology %s: override %u changes nothing, since no link joins %s", self->topology->name,
                entry, ends_text(self->topology, changed).text);

  wire *known = &self->topology->wires.at[index];
  if (!isnan(changed.latency)) known->latency = changed.latency;
  if (!isnan(changed.rate)) known->rate = changed.rate;
  return OK;
}

static status join_hosts(builder *self) {
  uint64_t count = 0;
  VECTOR_EACH (host, self->hosts) count += host->kind->wires.count;
  if (count > MAX_TOPOLOGY_WIRES) return refuse_wire_count();

  VECTOR_EACH (host, self->hosts) {
    uint32_t number = (uint32_t)(host - self->hosts.at);
    site at = {.host = number, .rack = number / max_u32(self->stated->rack_hosts, 1)};
    VECTOR_EACH (each, host->kind->wires) TRY(join(self, wire_at(self, each, at), each->entry));
  }
  return OK;
}

static bool is_in_every_rack(const blueprint *stated, link_end end) {
  return !end.is_rank && end.copy == NONE && stated->switches.at[end.index].scope == IN_RACK;
}

/* Applies each of the wires that stand outside all hosts. */
static status apply_all(builder *self, const stated_wires *wires, status (*apply)(builder *, wire, uint32_t entry)) {
  VECTOR_EACH (each, *wires) {
    bool repeats = is_in_every_rack(self->stated, each->from) || is_in_every_rack(self->stated, each->to);
    for (uint32_t rack = 0; rack < (repeats ? self->racks : 1); rack++) {
      wire built = wire_at(self, each, (site){.host = NONE, .rack = rack});
      if (built.from != NONE && built.to != NONE && built.from != built.to) TRY(apply(self, built, each->entry));
    }
  }
  return OK;
}

/* Parallel switches. */

/* The wire with its ends changed round, if `is_inward`. */
static wire seen_from(wire each, bool is_inward) { return is_inward ? (wire){.from = each.to, .to = each.from} : each; }

/* Switches can act as one only if each of them leads wherever the others do, and is reached from there. */
static status check_parallel(builder *self, bool is_inward) {
  map reached = {0}; /* by a switch and a leader, 1 if a wire joins them */
  map ways = {0};    /* by two leaders, the switches of the first that lead to the second, less one */
  VECTOR_EACH (each, self->topology->wires) {
    wire way = seen_from(*each, is_inward);
    if (self->roles[way.from].ways == 1) continue;

    uint32_t *slot;
    TRY(map_slot(&self->memory, &reached, way.from, self->roles[way.to].leader, &slot));
    if (*slot != NONE) continue;
    *slot = 1;
    TRY(map_slot(&self->memory, &ways, self->roles[way.from].leader, self->roles[way.to].leader, &slot));
    *slot = *slot == NONE ? 0 : *slot + 1;
  }

  VECTOR_EACH (each, self->topology->wires) {
    wire way = seen_from(*each, is_inward);
    uint32_t near = self->roles[way.from].leader, far = self->roles[way.to].leader;
    if (self->roles[near].ways == 1 || near == far || map_get(&ways, near, far) + 1 == self->roles[near].ways) continue;
    return FAIL(ERROR_PLAN, "topology %s: %s is joined to %s, but a switch that is said to be parallel to it is not",
                self->topology->name, node_name(self->topology, way.from).text, node_name(self->topology, way.to).text);
  }
  return OK;
}

/* Leaves one node for each group, named such as "spine0+spine1". `merged` gives each former node's number. */
static status merge_nodes(builder *self, uint32_t *merged) {
  topology *topology = self->topology;
  for (uint32_t i = 0; i < topology->nodes; i++) {
    if (self->roles[i].leader == i) continue;
    node_label *leader = &topology->labels[self->roles[i].leader];
    leader->name = arena_print(&topology->memory, "%.100s+%.100s", leader->name, topology->labels[i].name);
    if (!leader->name) return ERROR_MEMORY;
  }

  uint32_t kept = 0;
  for (uint32_t i = 0; i < topology->nodes; i++) {
    if (self->roles[i].leader != i) continue;
    topology->labels[kept] = topology->labels[i];
    merged[i] = kept;
    kept++;
  }
  for (uint32_t i = 0; i < topology->nodes; i++) merged[i] = merged[self->roles[i].leader];
  topology->nodes = kept;
  return OK;
}

static int compare_wires(const void *left, const void *right) {
  const wire *first = left, *second = right;
  return compare_u64(pair_key(first->from, first->to), pair_key(second->from, second->to));
}

/* Sorts the wires, drops those that are down, and makes one of all that join the same two nodes. */
static void merge_wires(topology *topology, const uint32_t *merged) {
  VECTOR_EACH (each, topology->wires) {
    each->from = merged[each->from];
    each->to = merged[each->to];
  }
  VECTOR_SORT(topology->wires, compare_wires);

  uint32_t kept = 0;
  VECTOR_EACH (each, topology->wires) {
    if (each->rate == 0 || each->from == each->to) continue;
    wire *last = kept ? &topology->wires.at[kept - 1] : NULL;
    if (last && compare_wires(last, each) == 0) {
      last->rate += each->rate;
      last->latency = fmax(last->latency, each->latency);
    } else {
      topology->wires.at[kept] = *each;
      kept++;
    }
  }
  topology->wires.count = kept;
}

/* Spare ranks. They are the nodes from the topology's `ranks` up to `end`. */

static bool is_spare(const topology *topology, uint32_t end, uint32_t node) {
  return node >= topology->ranks && node < end;
}

/* Whether rank 0 has a way to every rank, or from it, that passes no spare one. */
static status joins_all_ranks(builder *self, uint32_t end, bool is_inward, bool *result) {
  const topology *topology = self->topology;
  bool *is_reached;
  TRY(ARENA_NEW(&self->memory, is_reached, topology->nodes));
  is_reached[0] = true;

  uint32_t reached_ranks = 1;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    VECTOR_EACH (each, topology->wires) {
      const wire way = seen_from(*each, is_inward);
      if (!is_reached[way.from] || is_reached[way.to] || is_spare(topology, end, way.to)) continue;
      is_reached[way.to] = true;
      reached_ranks += way.to < topology->ranks;
      has_changed = true;
    }
  }
  *result = reached_ranks == topology->ranks;
  return OK;
}

static void remove_spare_ranks(topology *topology, uint32_t end) {
  const uint32_t spare = end - topology->ranks;
  memmove(&topology->labels[topology->ranks], &topology->labels[end], (topology->nodes - end) * sizeof(node_label));
  topology->nodes -= spare;

  uint32_t kept = 0;
  VECTOR_EACH (each, topology->wires) {
    if (is_spare(topology, end, each->from) || is_spare(topology, end, each->to)) continue;
    if (each->from >= end) each->from -= spare;
    if (each->to >= end) each->to -= spare;
    topology->wires.at[kept] = *each;
    kept++;
  }
  topology->wires.count = kept;
}

/* A spare rank runs nothing, so it relays nothing. Only where the others would then be parted do the spare ones stay,
 * as switches. */
static status keep_first_ranks(builder *self, uint32_t ranks) {
  topology *topology = self->topology;
  const uint32_t end = topology->ranks;
  topology->ranks = ranks;
  if (ranks == end) return OK;

  bool joins_outward, joins_inward;
  TRY(joins_all_ranks(self, end, false, &joins_outward));
  TRY(joins_all_ranks(self, end, true, &joins_inward));
  if (joins_outward && joins_inward) {
    remove_spare_ranks(topology, end);
    return OK;
  }

  for (uint32_t node = ranks; node < end; node++) {
    topology->labels[node].name = arena_print(&topology->memory, "spare rank %u", node);
    if (!topology->labels[node].name) return ERROR_MEMORY;
  }
  return OK;
}

static status build(builder *self, uint32_t ranks) {
  topology *topology = self->topology;
  TRY(count_nodes(self, ranks));
  lay_out_nodes(self);

  TRY(join_hosts(self));
  TRY(apply_all(self, &self->stated->wires, join));
  TRY(apply_all(self, &self->stated->overrides, override));

  uint32_t *merged;
  TRY(check_parallel(self, false));
  TRY(check_parallel(self, true));
  TRY(ARENA_NEW(&self->memory, merged, topology->nodes));
  TRY(merge_nodes(self, merged));
  merge_wires(topology, merged);
  TRY(keep_first_ranks(self, ranks));

  TRY(ARENA_NEW(&topology->memory, topology->first_wires, (size_t)topology->nodes + 1));
  VECTOR_EACH (each, topology->wires) topology->first_wires[each->from + 1]++;
  for (uint32_t i = 0; i < topology->nodes; i++) topology->first_wires[i + 1] += topology->first_wires[i];
  return ARENA_NEW(&topology->memory, topology->routes, topology->ranks);
}

status topology_build(topology *topology, uint32_t ranks) {
  builder self = {.topology = topology, .stated = topology->blueprint};
  status result = build(&self, ranks);
  arena_free(&self.memory);
  return result;
}
