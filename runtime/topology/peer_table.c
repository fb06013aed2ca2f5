#include "runtime/topology/peer_table.h"

#include "support/map.h"

/* One step of a hierarchical plan sums over a whole group, or over all groups, and cannot take more operands. */
enum { MAX_IN_A_LEVEL = 64 };

/* No process has this id, so as part of a key it stands for all processes. */
static const uint64_t ANY_PROCESS = 0;

static status number_hosts(peer_table *table, const peer_location *locations, peer_routing routing) {
  map first_ranks = {0};
  for (uint32_t rank = 0; rank < table->ranks; rank++) {
    uint64_t host = routing == PEERS_ALL_BY_NETWORK ? rank : locations[rank].host;
    uint32_t *first_rank;
    TRY(map_slot(&table->memory, &first_ranks, host, 0, &first_rank));
    if (*first_rank == NONE) *first_rank = rank;
    table->hosts[rank] = *first_rank;
    table->shares_hosts |= *first_rank != rank;
  }
  return OK;
}

static status count_host_ranks(peer_table *table) {
  uint32_t *counts; /* by the lowest rank of a host */
  TRY(ARENA_NEW(&table->memory, counts, table->ranks));
  for (uint32_t rank = 0; rank < table->ranks; rank++) counts[table->hosts[rank]]++;

  host_sizes *sizes = &table->host_sizes;
  sizes->least_ranks = table->ranks;
  for (uint32_t rank = 0; rank < table->ranks; rank++) {
    if (!counts[rank]) continue;
    sizes->count++;
    sizes->least_ranks = min_u32(sizes->least_ranks, counts[rank]);
    sizes->most_ranks = max_u32(sizes->most_ranks, counts[rank]);
  }
  return OK;
}

static status count_rank(arena *memory, map *counts, uint64_t gpu, uint64_t process) {
  uint32_t *count;
  TRY(map_slot(memory, counts, gpu, process, &count));
  *count = *count == NONE ? 1 : *count + 1;
  return OK;
}

static status count_gpu_ranks(peer_table *table, const peer_location *locations) {
  map counts = {0};
  for (uint32_t rank = 0; rank < table->ranks; rank++) {
    TRY(count_rank(&table->memory, &counts, locations[rank].gpu, ANY_PROCESS));
    TRY(count_rank(&table->memory, &counts, locations[rank].gpu, locations[rank].process));
  }

  for (uint32_t rank = 0; rank < table->ranks; rank++) {
    const peer_location *where = &locations[rank];
    peer_facts *peer = &table->peers[rank];
    peer->gpu_ranks = where->gpu ? map_get(&counts, where->gpu, ANY_PROCESS) : 1;
    peer->gpu_ranks_in_process = where->gpu ? map_get(&counts, where->gpu, where->process) : 1;
    table->max_gpu_ranks = max_u32(table->max_gpu_ranks, peer->gpu_ranks);
  }
  return OK;
}

static uint32_t common_capabilities(const peer_table *table, const peer_location *locations, peer_routing routing) {
  bool on_one_host = routing != PEERS_ALL_BY_NETWORK;
  bool on_one_device = true;
  for (uint32_t rank = 0; rank < table->ranks; rank++) {
    on_one_host &= table->hosts[rank] == 0;
    on_one_device &= locations[rank].gpu == locations[0].gpu;
  }
  if (!on_one_host) return 0;

  /* Across GPUs, a clique reaches only some kinds of memory, so it must ask about each buffer. */
  uint32_t capabilities = PAIR_MAPS_ARENA | PAIR_MAPS_REGISTERED;
  if (routing == PEERS_IN_ONE_CLIQUE && on_one_device) capabilities |= PAIR_MAPS_ANY_BUFFER;
  return capabilities;
}

static uint32_t find_group_size(const uint32_t *hosts, uint32_t ranks) {
  uint32_t size = 1;
  while (size < ranks && hosts[size] == 0) size++;
  if (size == 1 || size == ranks || ranks % size != 0) return 0;
  if (max_u32(size, ranks / size) > MAX_IN_A_LEVEL) return 0;

  for (uint32_t rank = 0; rank < ranks; rank++)
    if (hosts[rank] != rank - rank % size) return 0;
  return size;
}

/* It is never 0. */
static uint64_t hash_hosts(const peer_table *table) {
  uint64_t hash = 0;
  for (uint32_t rank = 0; rank < table->ranks; rank++) hash = hash_next(hash, table->hosts[rank]);
  return hash | 1;
}

status peer_table_open(peer_table *table, const peer_location *locations, uint32_t ranks, peer_routing routing) {
  *table = (peer_table){.ranks = ranks};
  TRY(ARENA_NEW(&table->memory, table->peers, ranks));
  TRY(ARENA_NEW(&table->memory, table->hosts, ranks));

  TRY(number_hosts(table, locations, routing));
  TRY(count_host_ranks(table));
  TRY(count_gpu_ranks(table, locations));
  table->common = common_capabilities(table, locations, routing);
  table->group_size = find_group_size(table->hosts, ranks);
  table->hash = peer_table_uses_network(table) ? hash_hosts(table) : 0;
  return OK;
}

void peer_table_close(peer_table *table) { arena_free(&table->memory); }

compile_target peer_table_target(const peer_table *table, uint32_t blocks) {
  return (compile_target){.blocks = blocks,
                          .private_buffers = !peer_table_all_can(table, PAIR_MAPS_ANY_BUFFER),
                          .hosts = peer_table_uses_network(table) ? table->hosts : NULL,
                          .topology = table->hash,
                          .has_network_packets = table->has_network_packets};
}
