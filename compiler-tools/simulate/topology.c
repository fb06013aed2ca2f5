/* Reads and writes topology files. A file describes one host. */
#include "compiler-tools/simulate/topology.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/text.h"
#include "compiler-tools/ir/plan.h"
#include "compiler-tools/ir/render.h"

enum { MAX_FILE_BYTES = 1 << 24, MAX_SWITCHES = 1 << 12, MAX_WIRES = 1 << 22 };
static const double GB_PER_S = 1000;                    /* in bytes a microsecond */
static const double MIN_RATE = 1e-9, MAX_AMOUNT = 1e12; /* as a file gives them */

/* The first keys are those of the parameters before SCALE_LATENCY, in their order. */
static const char *const top_keys[] = {
    "start_us", "step_us", "fence_us", "lane_gb_per_s", "packet_lane_gb_per_s", "memory_gb_per_s", "weft_topology",
    "name",     "ranks",   "links",    "network",       "shared_memory",        "$schema"};

typedef struct {
  arena memory;
  topology *topology;
  index_vector from_nodes, to_nodes; /* of the link at hand */
  map named;                         /* by its two nodes, the entry that gave a wire */
} reader;

static double read_amount(const node *at, bool is_rate) {
  double amount = node_real(at, is_rate ? INFINITY : 0);
  if (at->value && !(amount >= (is_rate ? MIN_RATE : 0) && amount <= MAX_AMOUNT))
    node_error(at, FAULT_BOUNDS, "\"%s\" must be %s, and at most 1e12", at->key, is_rate ? "above 0" : "at least 0");
  return is_rate ? amount * GB_PER_S : amount;
}

/* Finds or adds a switch by its name. */
static status find_switch(topology *topology, const char *name, uint32_t *index) {
  for (*index = 0; *index < topology->switch_names.count; ++*index)
    if (strcmp(topology->switch_names.at[*index], name) == 0) return OK;
  if (*index == MAX_SWITCHES)
    return FAIL(ERROR_LIMIT, "the topology passes the limit of %d named switches", MAX_SWITCHES);
  return VECTOR_PUSH(&topology->memory, topology->switch_names, name);
}

/* Lists the nodes at one end of a link: ranks by number, "*" for all of a host's, and switches by name. */
static status read_end(reader *reader, const node *list, index_vector *ends) {
  topology *topology = reader->topology;
  ends->count = 0;
  for (size_t i = 0; i < node_item_count(list); i++) {
    node each = node_item(list, i);
    uint32_t first = 0, count = 1;
    if (!json_is_string(each.value)) {
      first = node_index(&each, topology->host_ranks, "ranks of a host");
      if (first == NONE) count = 0;
    } else if (strcmp(node_string(&each), "*") == 0) {
      count = topology->host_ranks;
    } else {
      TRY(find_switch(topology, node_string(&each), &first));
      first += topology->host_ranks;
    }

    if (ends->count > MAX_WIRES) return FAIL(ERROR_LIMIT, "the topology passes the limit of %d links", MAX_WIRES);
    for (uint32_t k = 0; k < count; k++) TRY(VECTOR_PUSH(&reader->memory, *ends, first + k));
  }
  return OK;
}

/* A pair that one entry names in both orders is one link. */
static status add_wire(reader *reader, const node *entry, wire added) {
  uint32_t *known;
  TRY(map_slot(&reader->memory, &reader->named, added.from, added.to, &known));
  if (added.from == added.to || *known == entry->index) return OK;
  if (*known != NONE)
    node_error(entry, FAULT_SYNTAX, "link %u already joins two of these; give one link with both their rates", *known);
  *known = (uint32_t)entry->index;
  return VECTOR_PUSH(&reader->topology->memory, reader->topology->host_wires, added);
}

static status read_link(reader *reader, node entry) {
  static const char *const keys[] = {"from", "to", "us", "gb_per_s", "one_way"};
  entry = node_object(entry);
  node_refuse_other_keys(&entry, keys, COUNT_OF(keys));
  node from = node_member(&entry, "from"), to = node_member(&entry, "to"), one_way = node_optional(&entry, "one_way");
  node us = node_member(&entry, "us"), gb_per_s = node_member(&entry, "gb_per_s");
  double latency = read_amount(&us, false);
  double rate = read_amount(&gb_per_s, true);

  TRY(read_end(reader, &from, &reader->from_nodes));
  TRY(read_end(reader, &to, &reader->to_nodes));
  if ((uint64_t)reader->from_nodes.count * reader->to_nodes.count + reader->topology->host_wires.count > MAX_WIRES)
    return FAIL(ERROR_LIMIT, "the topology passes the limit of %d links", MAX_WIRES);

  VECTOR_EACH (near, reader->from_nodes) {
    VECTOR_EACH (far, reader->to_nodes) {
      TRY(add_wire(reader, &entry, (wire){.from = *near, .to = *far, .latency = latency, .rate = rate}));
      if (!node_bool(&one_way))
        TRY(add_wire(reader, &entry, (wire){.from = *far, .to = *near, .latency = latency, .rate = rate}));
    }
  }
  return OK;
}

static status read_host(reader *reader, node root) {
  topology *topology = reader->topology;
  root = node_object(root);
  node version = node_member(&root, "weft_topology");
  if (node_integer(&version, 0) != TOPOLOGY_VERSION) {
    if (version.value)
      node_error(&version, FAULT_SYNTAX, "this release reads version %d of the topology format", TOPOLOGY_VERSION);
    return OK;
  }
  node_refuse_other_keys(&root, top_keys, COUNT_OF(top_keys));

  node name = node_optional(&root, "name"), ranks = node_member(&root, "ranks"),
       shares = node_optional(&root, "shared_memory");
  node network = node_optional(&root, "network"), links = node_member(&root, "links");
  if (name.value) topology->name = node_string(&name);
  topology->host_ranks = node_count(&ranks, 1, 1, limit_of(LIMIT_RANKS));
  topology->shares_memory = node_bool(&shares);

  for (parameter each = 0; each < SCALE_LATENCY; each++) {
    node at = node_optional(&root, top_keys[each]);
    topology->parameters[each] = read_amount(&at, each >= RATE_LANE);
  }
  topology->parameters[SCALE_LATENCY] = 1;
  topology->parameters[SCALE_RATE] = 1;

  /* The network's switches are named first, so that they get the lowest numbers. */
  for (size_t i = 0, count = node_length(&network); i < count; i++) {
    node each = node_element(&network, i);
    uint32_t index;
    TRY(find_switch(topology, node_string(&each), &index));
  }
  topology->network_switches = topology->switch_names.count;
  for (size_t i = 0, count = node_length(&links); i < count; i++) TRY(read_link(reader, node_element(&links, i)));
  return OK;
}

static uint32_t host_switches(const topology *topology) {
  return topology->switch_names.count - topology->network_switches;
}

/* The number, in the whole machine, of a node of the file on one host. All hosts share the network's switches. */
static uint32_t node_on_host(const topology *topology, uint32_t local, uint32_t host) {
  if (local < topology->host_ranks) return host * topology->host_ranks + local;
  uint32_t switch_index = local - topology->host_ranks;
  if (switch_index < topology->network_switches) return topology->ranks + switch_index;
  return topology->ranks + switch_index + host * host_switches(topology);
}

uint32_t node_host(const topology *topology, uint32_t node_index) {
  if (node_index < topology->ranks) return node_index / topology->host_ranks;
  uint32_t switch_index = node_index - topology->ranks;
  if (switch_index < topology->network_switches) return NONE;
  return (switch_index - topology->network_switches) / max_u32(host_switches(topology), 1);
}

phrase node_name(const topology *topology, uint32_t node_index) {
  if (node_index < topology->ranks) return phrase_of("rank %u", node_index);
  uint32_t host = node_host(topology, node_index);
  const char *name =
      topology->switch_names.at[node_index - topology->ranks - (host == NONE ? 0 : host * host_switches(topology))];
  return host == NONE || topology->ranks == topology->host_ranks ? phrase_of("%.100s", name)
                                                                 : phrase_of("%.100s of host %u", name, host);
}

static int compare_wires(const void *left, const void *right) {
  const wire *first = left, *second = right;
  return compare_u64(pair_key(first->from, first->to), pair_key(second->from, second->to));
}

status topology_build(topology *topology, uint32_t ranks) {
  uint32_t hosts = (uint32_t)divide_up(ranks, topology->host_ranks);
  if (hosts > 1 && !topology->network_switches)
    return FAIL(ERROR_ARGUMENT, "topology %s has %u ranks and no \"network\", and the plan has %u", topology->name,
                topology->host_ranks, ranks);
  if ((uint64_t)hosts * max_u32(topology->host_wires.count, host_switches(topology)) > MAX_WIRES)
    return FAIL(ERROR_LIMIT, "the topology passes the limit of %d links", MAX_WIRES);

  topology->ranks = hosts * topology->host_ranks;
  topology->nodes = topology->ranks + topology->network_switches + hosts * host_switches(topology);
  for (uint32_t host = 0; host < hosts; host++) {
    VECTOR_EACH (each_wire, topology->host_wires) {
      wire added = *each_wire;
      added.from = node_on_host(topology, each_wire->from, host);
      added.to = node_on_host(topology, each_wire->to, host);
      bool is_within_network = node_host(topology, added.from) == NONE && node_host(topology, added.to) == NONE;
      if (host == 0 || !is_within_network) TRY(VECTOR_PUSH(&topology->memory, topology->wires, added));
    }
  }

  VECTOR_SORT(topology->wires, compare_wires);
  TRY(ARENA_NEW(&topology->memory, topology->first_wires, (size_t)topology->nodes + 1));
  VECTOR_EACH (each_wire, topology->wires) topology->first_wires[each_wire->from + 1]++;
  for (uint32_t i = 0; i < topology->nodes; i++) topology->first_wires[i + 1] += topology->first_wires[i];
  return ARENA_NEW(&topology->memory, topology->routes, topology->ranks);
}

static status parse(reader *reader, bytes text, diagnostics *faults) {
  const char *file = reader->topology->name; /* until the text gives it another */
  text_form saved;
  node root = {0};
  TRY(text_decode(&reader->memory, &text, &saved, faults));
  if (!has_errors(faults)) TRY(node_parse(text, faults, &reader->topology->source, &root));
  if (root.value) TRY(read_host(reader, root));
  return has_errors(faults) ? fail_with_diagnostics(faults, NULL, file, text) : OK;
}

status topology_parse(const char *name, bytes text, topology *parsed) {
  *parsed = (topology){.name = name};
  reader reader = {.topology = parsed};
  diagnostics faults = {0};
  status result = parse(&reader, text, &faults);
  diagnostics_free(&faults);
  arena_free(&reader.memory);
  return result;
}

status topology_load(const char *name, topology *loaded) {
  arena memory = {0};
  *loaded = (topology){.name = name ? name : "h100"};
  const char *preset = topology_preset(loaded->name);
  bytes text = {preset, preset ? strlen(preset) : 0};

  status result = preset ? OK : file_read(&memory, name, MAX_FILE_BYTES, &text);
  if (result == ERROR_FILE) result = FAIL(result, "%s; nor is it a preset: h100, a100 or h100-2nic", error_message());
  if (result == OK) result = topology_parse(loaded->name, text, loaded);
  arena_free(&memory);
  return result;
}

void topology_free(topology *topology) {
  document_free(&topology->source);
  arena_free(&topology->memory);
}

static bool scale(json_t *link, const char *key, double factor) {
  return json_object_set_new(link, key, json_real(json_number_value(json_object_get(link, key)) * factor)) == 0;
}

/* The reader has made every number a real one. This gives a new reference to a value in which the whole ones are
 * integers again. */
static json_t *with_whole_numbers(json_t *value) {
  double number = json_real_value(value);
  if (json_is_real(value) && number == floor(number)) return json_integer((json_int_t)number);
  for (size_t i = 0; i < json_array_size(value); i++)
    json_array_set_new(value, i, with_whole_numbers(json_array_get(value, i)));
  for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
    json_object_iter_set_new(value, member, with_whole_numbers(json_object_iter_value(member)));
  return json_incref(value);
}

/* Writes the present parameters into a copy of the file, and gives whether memory sufficed. */
static bool store_parameters(const topology *topology, json_t *root) {
  for (parameter each = 0; each < SCALE_LATENCY; each++) {
    if (!isfinite(topology->parameters[each])) continue;
    double stated = topology->parameters[each] / (each >= RATE_LANE ? GB_PER_S : 1);
    if (json_object_set_new(root, top_keys[each], json_real(stated)) != 0) return false;
  }

  json_t *links = json_object_get(root, "links");
  for (size_t i = 0; i < json_array_size(links); i++) {
    json_t *link = json_array_get(links, i);
    if (!scale(link, "us", topology->parameters[SCALE_LATENCY]) ||
        !scale(link, "gb_per_s", topology->parameters[SCALE_RATE]))
      return false;
  }
  return true;
}

status topology_text(const topology *topology, char **text) {
  json_t *root = json_deep_copy(topology->source.value);
  *text = NULL;
  if (root && store_parameters(topology, root)) {
    json_decref(with_whole_numbers(root));
    *text = json_dumps(root, JSON_INDENT(1) | JSON_REAL_PRECISION(6));
  }
  json_decref(root);
  return *text ? OK : FAIL(ERROR_MEMORY, "out of memory for a topology's text");
}
