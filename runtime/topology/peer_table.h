/* Where every rank of a communicator is, and what each pair of ranks can do.
 *
 * All ranks build the same table from what they have told each other at set-up, and it never changes afterwards. So
 * any choice that rests on it is the same on every rank. */
#ifndef WEFT_RUNTIME_TOPOLOGY_PEER_TABLE_H
#define WEFT_RUNTIME_TOPOLOGY_PEER_TABLE_H

#include "compiler-tools/target.h"
#include "support/arena.h"

typedef struct {
  uint64_t host;    /* as host_identify gives it */
  uint64_t process; /* as process_identity gives it */
  uint64_t gpu;     /* the same for one GPU in all processes, and 0 for the CPU */
} peer_location;

/* A pair with none of these reaches each other only through their proxies. */
typedef enum {
  PAIR_MAPS_ARENA = 1 << 0,        /* each writes flags, packets and scratch straight into the other's arena */
  PAIR_MAPS_REGISTERED = 1 << 1,   /* each can read and write the other's registered buffers */
  PAIR_MAPS_ANY_BUFFER = 1 << 2,   /* they can do so without registering */
  PAIR_COPIES_ANY_BUFFER = 1 << 3, /* their operating system copies between their unregistered buffers */
} pair_capability;

/* How the ranks were brought together. */
typedef enum {
  PEERS_IN_ONE_CLIQUE,  /* one call made them all, in one process */
  PEERS_BY_HOST,        /* each joined by itself, and only those on different hosts use the network */
  PEERS_ALL_BY_NETWORK, /* the user wants every pair on the network, so each rank counts as a host of its own */
} peer_routing;

typedef struct {
  uint32_t gpu_ranks;            /* the ranks on its GPU, itself included; 1 on the CPU */
  uint32_t gpu_ranks_in_process; /* those of them that are in its process */
} peer_facts;

/* What one rank can send, in nominal GB/s, or 0 where that is not known. */
typedef struct {
  double to_peers;   /* to the other ranks of its host together */
  double to_network; /* its share of its NIC */
} host_rates;

typedef struct {
  arena memory;
  uint32_t ranks;
  peer_facts *peers;      /* by rank */
  uint32_t *hosts;        /* by rank, the lowest rank of its host */
  uint32_t max_gpu_ranks; /* the most ranks on any one GPU */
  host_sizes host_sizes;
  uint32_t common;   /* the capabilities that every pair has */
  bool uses_sockets; /* between hosts; it is set with the transport, before the table is first used for a choice */
  bool has_network_packets; /* the transport lands each aligned 8 bytes whole; set likewise */
  bool shares_hosts;        /* some host has several ranks */
  host_rates rates;         /* the least of all hosts, in a job of several; set like `uses_sockets` */
  uint32_t group_size;      /* see peer_table_group_size */
  uint64_t hash;            /* tells apart tables that need different programs; 0 where no proxy is needed */
} peer_table;

/* `locations` has an entry for each rank. Close the table whatever the status. */
status peer_table_open(peer_table *table, const peer_location *locations, uint32_t ranks, peer_routing routing);
void peer_table_close(peer_table *table);

/* Adds a capability that all ranks have tried and agreed on, before the table is first used for a choice. */
static inline void peer_table_grant(peer_table *table, pair_capability capability) { table->common |= capability; }

/* The pair_capability bits of two ranks. */
static inline uint32_t peer_table_pair(const peer_table *table, uint32_t a, uint32_t b) {
  if (table->hosts[a] != table->hosts[b]) return 0;
  return table->common | PAIR_MAPS_ARENA | PAIR_MAPS_REGISTERED;
}

static inline bool peer_table_needs_proxy(const peer_table *table, uint32_t a, uint32_t b) {
  return !(peer_table_pair(table, a, b) & PAIR_MAPS_ARENA);
}

static inline bool peer_table_all_can(const peer_table *table, pair_capability capability) {
  return table->common & capability;
}

/* Whether some pair can reach each other's registered buffers, or the job is a single rank. */
static inline bool peer_table_maps_buffers(const peer_table *table) {
  return table->shares_hosts || peer_table_all_can(table, PAIR_MAPS_REGISTERED);
}

/* Packets go between the ranks of a host, whatever the other pairs can do, and over some networks. */
static inline bool peer_table_has_packets(const peer_table *table) {
  return peer_table_maps_buffers(table) || table->has_network_packets;
}

/* Whether the ranks have proxies and a network transport. */
static inline bool peer_table_uses_network(const peer_table *table) {
  return !peer_table_all_can(table, PAIR_MAPS_ARENA);
}

/* The ranks in each group of a hierarchical plan. It is 0 unless there are several hosts, each with the same number of
 * consecutive ranks, and more than one. */
static inline uint32_t peer_table_group_size(const peer_table *table) { return table->group_size; }

/* The ranks of a rail are so far apart. Where the hosts are not such groups, all ranks count as one rail. */
static inline uint32_t peer_table_rail_stride(const peer_table *table) { return max_u32(table->group_size, 1); }

/* What the compiler needs to know of these ranks. The target points into the table. */
compile_target peer_table_target(const peer_table *table, uint32_t blocks);

#endif
