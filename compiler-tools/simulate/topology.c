/* Reads topology files. Version 1 describes one host, and version 2 several kinds of host and what lies between them.
 */
#include "compiler-tools/simulate/topology.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/formats/text.h"
#include "compiler-tools/ir/plan.h"
#include "compiler-tools/ir/render.h"
#include "compiler-tools/simulate/topology_blueprint.h"

enum { MAX_FILE_BYTES = 1 << 24, MAX_SWITCHES = 1 << 12, BYTES_IN_MB = 1000000 };
static const double MIN_RATE = 1e-9, MAX_AMOUNT = 1e12; /* as a file gives them */

#define COMMON_KEYS PARAMETER_KEYS, "weft_topology", "name", "links", "network", "shared_memory", "$schema"

typedef enum { HOST_LINKS, MACHINE_LINKS, OVERRIDES } list_kind;
typedef VECTOR(link_end) end_vector;

typedef struct {
  arena memory;
  topology *topology;
  blueprint *stated;
  uint32_t wire_count; /* in all lists */

  /* Of the list of links at hand. */
  list_kind list;
  stated_wires *wires;
  map named; /* by its two ends, the entry that gave a wire */
  end_vector from_ends, to_ends;
} reader;

static double read_amount(const node *at, bool is_rate) {
  double amount = node_real(at, is_rate ? INFINITY : 0);
  if (at->value && !(amount >= (is_rate ? MIN_RATE : 0) && amount <= MAX_AMOUNT))
    node_error(at, FAULT_BOUNDS, "\"%s\" must be %s, and at most 1e12", at->key, is_rate ? "above 0" : "at least 0");
  return is_rate ? amount * BYTES_PER_US_IN_GB_PER_S : amount;
}

/* Switches. */

/* Looks among the switches of the network, of a rack and of one kind of host. */
static uint32_t find_switch(const blueprint *stated, bytes name, uint32_t kind) {
  for (uint32_t i = 0; i < stated->switches.count; i++) {
    const named_switch *each = &stated->switches.at[i];
    if (each->scope == IN_HOST && each->kind != kind) continue;
    if (strncmp(each->name, name.at, name.size) == 0 && !each->name[name.size]) return i;
  }
  return NONE;
}

static status find_or_add_switch(reader *reader, const char *name, switch_scope scope, uint32_t *index) {
  blueprint *stated = reader->stated;
  uint32_t kind = scope == IN_HOST ? stated->kinds.count - 1 : NONE;
  *index = find_switch(stated, (bytes){name, strlen(name)}, kind);
  if (*index != NONE) return OK;

  *index = stated->switches.count;
  if (*index == MAX_SWITCHES)
    return FAIL(ERROR_LIMIT, "the topology passes the limit of %d named switches", MAX_SWITCHES);
  named_switch added = {.name = name, .scope = scope, .kind = kind, .leader = *index, .ways = 1};
  return VECTOR_PUSH(&reader->topology->memory, stated->switches, added);
}

static status read_shared_switches(reader *reader, const node *names, switch_scope scope) {
  for (size_t i = 0, count = node_length(names); i < count; i++) {
    node each = node_element(names, i);
    uint32_t index;
    TRY(find_or_add_switch(reader, node_string(&each), scope, &index));
    if (reader->stated->switches.at[index].scope != scope)
      node_error(&each, FAULT_SYNTAX, "\"%s\" is a switch of the network already", node_string(&each));
  }
  return OK;
}

/* The ends of links. */

/* In a host: a rank by its number there, "*" for all its ranks, or any name for a switch. */
static status read_host_end(reader *reader, const node *at, end_vector *ends) {
  uint32_t ranks = reader->stated->kinds.at[reader->stated->kinds.count - 1].ranks;
  link_end end = {.is_rank = true, .copy = NONE};
  uint32_t count = 1;
  if (!json_is_string(at->value)) {
    end.index = node_index(at, ranks, "ranks of a host");
    if (end.index == NONE) count = 0;
  } else if (strcmp(node_string(at), "*") == 0) {
    count = ranks;
  } else {
    end.is_rank = false;
    TRY(find_or_add_switch(reader, node_string(at), IN_HOST, &end.index));
  }

  if (ends->count > MAX_TOPOLOGY_WIRES) return refuse_wire_count();
  for (uint32_t k = 0; k < count; k++, end.index++) TRY(VECTOR_PUSH(&reader->memory, *ends, end));
  return OK;
}

/* Cuts an ending such as " of host 2" off a name, and gives its number, or NONE if there is no such ending. */
static uint32_t cut_owner(bytes *name, const char *words) {
  const char *found = strstr(name->at, words);
  if (!found) return NONE;

  const char *digits = found + strlen(words);
  if (!*digits || digits[strspn(digits, "0123456789")]) return NONE;
  name->size = (size_t)(found - name->at);
  return (uint32_t)min_u64(strtoull(digits, NULL, 10), limit_of(LIMIT_RANKS));
}

/* Finds a switch by the name that node_name gives it. The index is NONE if the machine has no such switch. */
static link_end find_machine_switch(const blueprint *stated, const char *text) {
  bytes name = {text, strlen(text)};
  uint32_t host = cut_owner(&name, " of host "), rack = cut_owner(&name, " of rack ");
  uint32_t index = find_switch(stated, name, host == NONE ? NONE : blueprint_kind_of_host(stated, host));
  if (index == NONE) return (link_end){.index = NONE};

  switch_scope scope = stated->switches.at[index].scope;
  bool exists = host == NONE || scope == IN_HOST;
  if (rack != NONE) {
    uint32_t first_host = (uint32_t)min_u64((uint64_t)rack * stated->rack_hosts, UINT32_MAX);
    exists = scope == IN_RACK && blueprint_kind_of_host(stated, first_host) != NONE;
  }
  return (link_end){.index = exists ? index : NONE, .copy = min_u32(host, rack)};
}

/* In the whole machine: a rank by its number among all, or a switch that has been described. */
static status read_machine_end(reader *reader, const node *at, end_vector *ends) {
  link_end end = {.is_rank = true, .copy = NONE};
  if (json_is_string(at->value)) {
    end = find_machine_switch(reader->stated, node_string(at));
    if (end.index == NONE)
      node_error(at, FAULT_BOUNDS,
                 "there is no switch \"%s\"; outside \"hosts\", an end is a rank, a name in \"network\" or in "
                 "\"racks\", or such as \"nic0 of host 2\" or \"leaf of rack 1\"",
                 node_string(at));
  } else {
    end.index = node_index(at, min_u64(blueprint_ranks(reader->stated, NONE), limit_of(LIMIT_RANKS)), "ranks");
  }
  return end.index == NONE ? OK : VECTOR_PUSH(&reader->memory, *ends, end);
}

static status read_ends(reader *reader, const node *list, end_vector *ends) {
  ends->count = 0;
  for (size_t i = 0; i < node_item_count(list); i++) {
    node each = node_item(list, i);
    TRY(reader->list == HOST_LINKS ? read_host_end(reader, &each, ends) : read_machine_end(reader, &each, ends));
  }
  return OK;
}

/* Links. */

static uint64_t end_key(link_end end) { return pair_key(end.copy, end.is_rank ? MAX_SWITCHES + end.index : end.index); }

/* A pair that one entry names in both orders is one link. */
static status add_wire(reader *reader, const node *entry, stated_wire added, link_end from, link_end to) {
  uint32_t *known;
  TRY(map_slot(&reader->memory, &reader->named, end_key(from), end_key(to), &known));
  if (end_key(from) == end_key(to) || *known == added.entry) return OK;
  if (*known != NONE && reader->list == OVERRIDES)
    node_error(entry, FAULT_SYNTAX, "override %u already changes the link between two of these", *known);
  else if (*known != NONE)
    node_error(entry, FAULT_SYNTAX, "link %u already joins two of these; give one link with both their rates", *known);

  *known = added.entry;
  added.from = from;
  added.to = to;
  reader->wire_count++;
  return VECTOR_PUSH(&reader->topology->memory, *reader->wires, added);
}

static stated_wire read_amounts(const node *entry) {
  node us = node_member(entry, "us"), gb_per_s = node_member(entry, "gb_per_s");
  double latency = read_amount(&us, false);
  return (stated_wire){.latency = latency, .rate = read_amount(&gb_per_s, true)};
}

/* An override may leave either amount as it is, and a rate of 0 takes the link down. */
static stated_wire read_changed_amounts(const node *entry) {
  node us = node_optional(entry, "us"), gb_per_s = node_optional(entry, "gb_per_s");
  if (entry->value && !us.value && !gb_per_s.value)
    node_error(entry, FAULT_SYNTAX, "an override needs \"gb_per_s\", \"us\" or both");

  stated_wire changed = {.latency = us.value ? read_amount(&us, false) : NAN, .rate = NAN};
  bool is_down = json_is_number(gb_per_s.value) && json_number_value(gb_per_s.value) == 0;
  if (gb_per_s.value) changed.rate = is_down ? 0 : read_amount(&gb_per_s, true);
  return changed;
}

static status read_link(reader *reader, node entry) {
  static const char *const keys[] = {"from", "to", "us", "gb_per_s", "one_way"};
  entry = node_object(entry);
  node_refuse_other_keys(&entry, keys, COUNT_OF(keys));
  node from = node_member(&entry, "from"), to = node_member(&entry, "to"), one_way = node_optional(&entry, "one_way");
  stated_wire added = reader->list == OVERRIDES ? read_changed_amounts(&entry) : read_amounts(&entry);
  added.entry = (uint32_t)entry.index;

  TRY(read_ends(reader, &from, &reader->from_ends));
  TRY(read_ends(reader, &to, &reader->to_ends));
  if ((uint64_t)reader->from_ends.count * reader->to_ends.count + reader->wire_count > MAX_TOPOLOGY_WIRES)
    return refuse_wire_count();

  VECTOR_EACH (near, reader->from_ends) {
    VECTOR_EACH (far, reader->to_ends) {
      TRY(add_wire(reader, &entry, added, *near, *far));
      if (!node_bool(&one_way)) TRY(add_wire(reader, &entry, added, *far, *near));
    }
  }
  return OK;
}

static status read_links(reader *reader, node links, list_kind list, stated_wires *wires) {
  reader->list = list;
  reader->wires = wires;
  reader->named = (map){0};
  for (size_t i = 0, count = node_length(&links); i < count; i++) TRY(read_link(reader, node_element(&links, i)));
  return OK;
}

/* Hosts, racks and parallel switches. */

static status read_host_kind(reader *reader, const node *host, uint32_t count) {
  blueprint *stated = reader->stated;
  node ranks = node_member(host, "ranks");
  host_kind added = {
      .ranks = node_count(&ranks, 1, 1, limit_of(LIMIT_RANKS)), .count = count, .first_switch = stated->switches.count};
  TRY(VECTOR_PUSH(&reader->topology->memory, stated->kinds, added));

  host_kind *kind = &stated->kinds.at[stated->kinds.count - 1];
  TRY(read_links(reader, node_member(host, "links"), HOST_LINKS, &kind->wires));
  kind->switches = stated->switches.count - kind->first_switch;
  return OK;
}

/* Further hosts can be added only where a network joins them. */
static uint32_t count_of_last_kind(const blueprint *stated) { return stated->network_switches ? NONE : 1; }

static status read_host_kinds(reader *reader, node hosts) {
  static const char *const keys[] = {"count", "ranks", "links"};
  size_t kinds = node_length(&hosts);
  if (json_is_array(hosts.value) && !kinds) node_error(&hosts, FAULT_BOUNDS, "\"hosts\" must list at least one host");

  for (size_t i = 0; i < kinds; i++) {
    node host = node_object(node_element(&hosts, i));
    node_refuse_other_keys(&host, keys, COUNT_OF(keys));
    node count = node_optional(&host, "count");
    uint32_t usual = i + 1 < kinds ? 1 : count_of_last_kind(reader->stated);
    TRY(read_host_kind(reader, &host, node_count(&count, usual, 1, limit_of(LIMIT_RANKS))));
  }
  return OK;
}

static status read_racks(reader *reader, node racks) {
  static const char *const keys[] = {"hosts", "switches"};
  if (!racks.value) return OK;
  racks = node_object(racks);
  node_refuse_other_keys(&racks, keys, COUNT_OF(keys));

  blueprint *stated = reader->stated;
  node hosts = node_member(&racks, "hosts"), switches = node_member(&racks, "switches");
  stated->rack_hosts = node_count(&hosts, 1, 1, limit_of(LIMIT_RANKS));
  TRY(read_shared_switches(reader, &switches, IN_RACK));
  stated->rack_switches = stated->switches.count - stated->network_switches;
  return OK;
}

/* Puts a switch beside the one of its own host, rack or network that the group names first. */
static void join_group(blueprint *stated, const node *member, named_switch *joining, const char *first_name) {
  uint32_t leader = find_switch(stated, (bytes){first_name, strlen(first_name)}, joining->kind);
  if (leader == NONE || stated->switches.at[leader].scope != joining->scope) {
    node_error(member, FAULT_SYNTAX, "\"%s\" and \"%s\" are not of one host, one rack or the network", first_name,
               joining->name);
    return;
  }

  named_switch *leading = &stated->switches.at[leader];
  if (leading == joining || joining->ways != 1 || leading->ways == 0) {
    node_error(member, FAULT_SYNTAX, "\"%s\" is named twice in \"parallel\"",
               leading->ways ? joining->name : first_name);
    return;
  }
  joining->leader = leader;
  joining->ways = 0;
  leading->ways++;
}

static void read_parallel_group(blueprint *stated, node group) {
  const char *first_name = NULL;
  for (size_t i = 0, count = node_length(&group); i < count; i++) {
    node member = node_element(&group, i);
    const char *name = node_string(&member);
    bool exists = false;
    VECTOR_EACH (each, stated->switches) {
      if (strcmp(each->name, name) != 0) continue;
      exists = true;
      if (first_name) join_group(stated, &member, each, first_name);
    }

    if (!exists) node_error(&member, FAULT_BOUNDS, "there is no switch \"%s\"", name);
    if (exists && !first_name) first_name = name;
  }
}

/* The whole file. */

static status read_header(reader *reader, const node *root) {
  static const char *const parameter_keys[] = {PARAMETER_KEYS};
  topology *topology = reader->topology;
  node name = node_optional(root, "name"), shares = node_optional(root, "shared_memory");
  if (name.value) topology->name = node_string(&name);
  topology->shares_memory = node_bool(&shares);

  node cache = node_optional(root, "cache_mb"), turns = node_optional(root, "take_turns");
  topology->takes_turns = node_bool(&turns);
  topology->cache_bytes = read_amount(&cache, false) * BYTES_IN_MB;

  for (parameter each = 0; each < SCALE_LATENCY; each++) {
    node at = node_optional(root, parameter_keys[each]);
    topology->parameters[each] = read_amount(&at, each >= RATE_LANE);
  }
  topology->parameters[SCALE_LATENCY] = 1;
  topology->parameters[SCALE_RATE] = 1;

  node network = node_optional(root, "network");
  TRY(read_shared_switches(reader, &network, IN_NETWORK));
  reader->stated->network_switches = reader->stated->switches.count;
  return OK;
}

static status read_version_1(reader *reader, const node *root) {
  static const char *const keys[] = {COMMON_KEYS, "ranks"};
  node_refuse_other_keys(root, keys, COUNT_OF(keys));
  TRY(read_header(reader, root));
  return read_host_kind(reader, root, count_of_last_kind(reader->stated));
}

static status read_version_2(reader *reader, const node *root) {
  static const char *const keys[] = {COMMON_KEYS, "hosts", "racks", "overrides", "parallel", "cache_mb", "take_turns"};
  blueprint *stated = reader->stated;
  node ranks = node_optional(root, "ranks");
  if (ranks.value) {
    node_error(&ranks, FAULT_SYNTAX, "\"ranks\" stands here in version 1; in version 2 it goes in each of \"hosts\"");
    return OK;
  }

  node_refuse_other_keys(root, keys, COUNT_OF(keys));
  TRY(read_header(reader, root));
  TRY(read_racks(reader, node_optional(root, "racks")));
  TRY(read_host_kinds(reader, node_member(root, "hosts")));
  if (has_errors(root->out)) return OK; /* the rest refers to the hosts */

  TRY(read_links(reader, node_optional(root, "links"), MACHINE_LINKS, &stated->wires));
  TRY(read_links(reader, node_optional(root, "overrides"), OVERRIDES, &stated->overrides));
  node parallel = node_optional(root, "parallel");
  for (size_t i = 0, count = node_length(&parallel); i < count; i++)
    read_parallel_group(stated, node_element(&parallel, i));
  return OK;
}

static status read_file(reader *reader, node root) {
  TRY(ARENA_NEW(&reader->topology->memory, reader->stated, 1));
  reader->topology->blueprint = reader->stated;

  root = node_object(root);
  node version = node_member(&root, "weft_topology");
  switch (node_integer(&version, 0)) {
  case 1: return read_version_1(reader, &root);
  case 2: return read_version_2(reader, &root);
  default:
    if (version.value)
      node_error(&version, FAULT_SYNTAX, "this release reads version 1 and version 2 of the topology format");
    return OK;
  }
}

static status parse(reader *reader, bytes text, diagnostics *faults) {
  const char *file = reader->topology->name; /* until the text gives it another */
  text_form saved;
  node root = {0};
  TRY(text_decode(&reader->memory, &text, &saved, faults));
  if (!has_errors(faults)) TRY(node_parse(text, faults, &reader->topology->source, &root));
  if (root.value) TRY(read_file(reader, root));
  if (!root.value || has_errors(faults)) return fail_with_diagnostics(faults, NULL, file, text);

  reader->topology->host_ranks = reader->stated->kinds.at[0].ranks;
  return OK;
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

topology topology_borrow(const topology *lender) {
  topology borrowed = {.blueprint = lender->blueprint,
                       .name = lender->name,
                       .host_ranks = lender->host_ranks,
                       .shares_memory = lender->shares_memory,
                       .takes_turns = lender->takes_turns,
                       .cache_bytes = lender->cache_bytes};
  memcpy(borrowed.parameters, lender->parameters, sizeof borrowed.parameters);
  return borrowed;
}

void topology_free(topology *topology) {
  document_free(&topology->source);
  arena_free(&topology->memory);
}
