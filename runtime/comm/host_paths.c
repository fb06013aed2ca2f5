/* How the ranks of a host reach each other, where a site has turned a path off. They take the first that is allowed of
 * GPU memory, shared host memory and the network. All ranks take the same, since a plan runs one protocol on all. */
#include "runtime/comm/bootstrap_rank.h"
#include "runtime/topology/this_machine.h"
#include "support/log.h"
#include "support/parse.h"
#include "support/settings.h"

status path_rules_read(path_rules *rules) {
  path_kind level;
  uint64_t allows_shared_memory;
  TRY(path_p2p_level(&level));
  TRY(setting_number(SETTING_SHARED_MEMORY, 0, 1, &allows_shared_memory));

  *rules = (path_rules){.p2p_level = level, .allows_shared_memory = (uint32_t)allows_shared_memory};
  return OK;
}

/* What one rank forbids is forbidden for all. */
static path_rules strictest_rules(const bootstrap_rank *self) {
  path_rules strictest = {.p2p_level = PATH_SYS, .allows_shared_memory = true};
  for (uint32_t rank = 0; rank < self->comm.info.ranks; rank++) {
    const path_rules *rules = &self->profiles[rank].rules;
    strictest.p2p_level = min_u32(strictest.p2p_level, rules->p2p_level);
    strictest.allows_shared_memory = min_u32(strictest.allows_shared_memory, rules->allows_shared_memory);
  }
  return strictest;
}

/* Finds a rank of this host that this one may not reach through GPU memory, or gives NONE. */
static status find_distant_rank(const bootstrap_rank *self, const peer_location *locations, uint32_t *distant) {
  const rank_info *info = &self->comm.info;
  const device *own = self->comm.device;

  for (*distant = 0; *distant < info->ranks; (*distant)++) {
    if (*distant == info->rank || locations[*distant].host != locations[info->rank].host) continue;
    if (!own->backend->is_asynchronous) return OK;

    /* The text comes from another process, so it is not trusted to end. */
    const rank_profile *peer = &self->profiles[*distant];
    phrase peer_gpu = phrase_of("%.*s", (int)sizeof peer->gpu, peer->gpu);
    bool is_near;
    TRY(this_machine_is_within(own->pci_address, peer_gpu.text, (path_kind)self->rules.p2p_level, &is_near));
    if (!is_near) return OK;
  }
  *distant = NONE;
  return OK;
}

static void log_detour(const bootstrap_rank *self, uint32_t distant, bool by_network) {
  uint32_t rank = self->comm.info.rank;
  if (self->comm.device->backend->is_asynchronous)
    log_line(LOG_TRANSPORT, "rank %u may not use the GPU memory of rank %u, since %s stops at %s", rank, distant,
             setting_name(SETTING_P2P_LEVEL), path_names[self->rules.p2p_level]);

  if (by_network)
    log_line(LOG_TRANSPORT, "rank %u may not share host memory, by %s; all data will go through the network", rank,
             setting_name(SETTING_SHARED_MEMORY));
  else if (self->comm.device->backend->is_asynchronous)
    log_line(LOG_TRANSPORT, "all data of rank %u will go through host memory", rank);
}

status bootstrap_rank_choose_paths(bootstrap_rank *self, const peer_location *locations, peer_routing *routing) {
  *routing = self->network ? PEERS_ALL_BY_NETWORK : PEERS_BY_HOST;
  self->rules = strictest_rules(self);
  if (self->network || (self->rules.p2p_level == PATH_SYS && self->rules.allows_shared_memory)) return OK;

  uint32_t distant;
  TRY(find_distant_rank(self, locations, &distant));
  bool gpu_memory_serves = distant == NONE;
  TRY(comm_agree(&self->comm, &gpu_memory_serves));
  if (gpu_memory_serves) return OK;

  /* A transport that the user has named outranks the rule. */
  bool by_network = !self->rules.allows_shared_memory && !same_name(self->comm.options.transport, "memory");
  if (distant != NONE) log_detour(self, distant, by_network);
  if (by_network) *routing = PEERS_ALL_BY_NETWORK;
  self->avoids_gpu_memory = !by_network;
  return OK;
}

void bootstrap_rank_warn_of_shared_memory(const bootstrap_rank *self) {
  const weft_comm *comm = &self->comm;
  if (self->rules.allows_shared_memory || arena_map_is_on_gpu(&comm->arenas)) return;

  for (uint32_t rank = 0; rank < comm->info.ranks; rank++) {
    if (rank == comm->info.rank || peer_table_needs_proxy(comm->peers, comm->info.rank, rank)) continue;
    log_line(log_warning_topic(LOG_TRANSPORT),
             "rank %u shares host memory with rank %u in spite of %s, since its staging memory is not on a GPU. That "
             "memory takes no room in /dev/shm",
             comm->info.rank, rank, setting_name(SETTING_SHARED_MEMORY));
    return;
  }
}
