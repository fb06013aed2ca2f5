/* A machine as the simulator sees it: ranks, and the switches, NICs and wires between them. See docs/topologies.md.
 * Times are in microseconds, and rates in bytes a microsecond. */
#ifndef WEFT_SIMULATE_TOPOLOGY_H
#define WEFT_SIMULATE_TOPOLOGY_H

#include "compiler-tools/formats/json.h"

static const double BYTES_PER_US_IN_GB_PER_S = 1000;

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

/* One direction of a link. Nodes are the ranks, then the switches of the network, of each rack and of each host. */
typedef struct {
  uint32_t from, to;
  double latency, rate;
} wire;

typedef struct {
  const char *name;    /* NULL for a rank */
  uint32_t host, rack; /* the one whose own it is, or NONE */
} node_label;

typedef struct {
  arena memory;
  document source;
  struct blueprint *blueprint; /* what the file says */
  const char *name;
  uint32_t host_ranks; /* of the first host; others may differ */
  double parameters[PARAMETERS];
  bool shares_memory; /* a host's ranks have one memory between them */
  bool takes_turns;   /* their polls and fences are served one after another, as on one GPU */
  double cache_bytes; /* of a memory */

  /* Once it is built. The ranks of a host are consecutive. */
  uint32_t ranks, hosts, nodes;
  node_label *labels;    /* by node */
  VECTOR(wire) wires;    /* by `from`, and then by `to` */
  uint32_t *first_wires; /* by node, and one more */
  uint32_t **routes;     /* by rank once asked for, then node: the wire by which data from that rank arrives */
} topology;

/* Reads a topology. `name` is a preset's, a file's, or NULL for the usual preset. A faulty file gives ERROR_PLAN, with
 * its diagnostics as the error. Free the topology whatever the status. */
status topology_load(const char *name, topology *topology);
status topology_parse(const char *name, bytes text, topology *topology);
/* Once, before any use: makes exactly so many ranks, so the last host may be part full. Parallel switches become one,
 * with wide wires. */
status topology_build(topology *topology, uint32_t ranks);
/* Another topology of the same file, to be built for other ranks. The first must outlive it. */
topology topology_borrow(const topology *lender);
/* The ranks that it takes to build every host that the file describes or names, and a second rack if it has racks. */
uint32_t topology_stated_ranks(const topology *topology);
void topology_free(topology *topology);

/* The file that it was read from, with its present parameters, and in version 1 if that can say it. The caller frees
 * the text. */
status topology_text(const topology *topology, char **text);

/* The preset's text, or NULL. */
const char *topology_preset(const char *name);

/* Makes topology->routes[rank], which leads to every rank. */
status topology_route(topology *topology, uint32_t rank);

/* "rank 3", "nic0 of host 2", "leaf of rack 1" */
phrase node_name(const topology *topology, uint32_t node_index);
/* The host of a node, or NONE for a switch of a rack or of the network. */
uint32_t node_host(const topology *topology, uint32_t node_index);
/* The wire that joins the same two nodes the other way, or NONE. A built topology has at most one. */
uint32_t wire_back(const topology *topology, const wire *out);

#endif
