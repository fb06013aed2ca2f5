/* A machine as the simulator sees it: ranks, and the switches, NICs and wires between them. See docs/simulate.md.
 * Times are in microseconds, and rates in bytes a microsecond. */
#ifndef WEFT_SIMULATE_TOPOLOGY_H
#define WEFT_SIMULATE_TOPOLOGY_H

#include "compiler-tools/formats/json.h"

enum { TOPOLOGY_VERSION = 1 };

/* What work costs apart from the wires. A rate may be infinite. The last two scale every wire. */
typedef enum {
  COST_START,
  COST_STEP,
  COST_FENCE,
  RATE_LANE,
  RATE_PACKET_LANE,
  RATE_MEMORY,
  SCALE_LATENCY,
  SCALE_RATE,
  PARAMETERS
} parameter;

/* One direction of a link. Nodes are the ranks, then the network's switches, then those of each host in turn. */
typedef struct {
  uint32_t from, to;
  double latency, rate;
} wire;

typedef struct {
  arena memory;
  document source;
  const char *name;
  uint32_t ranks, host_ranks, nodes;
  double parameters[PARAMETERS];
  bool shares_memory;                /* a host's ranks have one memory between them */
  VECTOR(const char *) switch_names; /* the network's, then one host's */
  uint32_t network_switches;
  VECTOR(wire) host_wires; /* between one host's ranks and, numbered after them, the named switches */
  VECTOR(wire) wires;      /* by `from` */
  uint32_t *first_wires;   /* by node, and one more */
  uint32_t **routes;       /* by rank once asked for, then node: the wire by which data from that rank arrives */
} topology;

/* Reads one host. `name` is a preset's, a file's, or NULL for the usual preset. A faulty file gives ERROR_PLAN, with
 * its diagnostics as the error. Free the topology whatever the status. */
status topology_load(const char *name, topology *topology);
status topology_parse(const char *name, bytes text, topology *topology);
/* Once, before any use: makes as many hosts as the ranks need. */
status topology_build(topology *topology, uint32_t ranks);
void topology_free(topology *topology);

/* The file that it was read from, with its present parameters. The caller frees the text. */
status topology_text(const topology *topology, char **text);

/* The preset's text, or NULL. */
const char *topology_preset(const char *name);

/* Makes topology->routes[rank], which leads to every rank. */
status topology_route(topology *topology, uint32_t rank);

/* "rank 3", "nic0 of host 2" */
phrase node_name(const topology *topology, uint32_t node_index);
/* The host of a node, or NONE for a switch of the network. */
uint32_t node_host(const topology *topology, uint32_t node_index);

#endif
