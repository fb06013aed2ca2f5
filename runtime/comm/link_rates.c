/* In a job on several hosts, the choice of a plan rests on how the links inside a host compare with its NICs. Each rank
 * reads those from its host's description, and all take the least, so that they choose alike. */
#include "runtime/comm/bootstrap_rank.h"
#include "runtime/topology/host_rates.h"
#include "runtime/topology/this_machine.h"
#include "support/log.h"

static host_rates own_rates(const bootstrap_rank *self) {
  const peer_table *peers = &self->peers;
  const machine_survey *survey;
  if (this_machine(&survey) != OK) return (host_rates){0};

  /* The texts come from other processes, so they are not trusted to end. */
  pci_address gpus[MAX_RANKS];
  uint32_t count = 0;
  for (uint32_t rank = 0; rank < peers->ranks; rank++) {
    const rank_profile *profile = &self->profiles[rank];
    if (peers->hosts[rank] != peers->hosts[self->comm.info.rank]) continue;
    gpus[count++] = pci_address_parse(phrase_of("%.*s", (int)sizeof profile->gpu, profile->gpu).text);
  }
  return host_rates_of(&survey->host, gpus, count);
}

/* A rate that is not known does not count. */
static double lesser_rate(double least, double other) {
  return other > 0 && (least == 0 || other < least) ? other : least;
}

status bootstrap_rank_agree_on_rates(bootstrap_rank *self) {
  peer_table *peers = &self->peers;
  bool has_a_gpu_each = self->comm.device->backend->is_asynchronous && peers->max_gpu_ranks == 1;
  if (!has_a_gpu_each || !peer_table_uses_network(peers)) return OK;

  host_rates own = own_rates(self), *all;
  TRY(ARENA_NEW(&self->memory, all, peers->ranks));
  TRY(comm_allgather(&self->comm, &own, all, sizeof own));
  for (uint32_t rank = 0; rank < peers->ranks; rank++) {
    peers->rates.to_peers = lesser_rate(peers->rates.to_peers, all[rank].to_peers);
    peers->rates.to_network = lesser_rate(peers->rates.to_network, all[rank].to_network);
  }

  if (self->comm.info.rank == 0)
    log_line(LOG_TRANSPORT, "the hosts give each rank %g GB/s to its peers and %g GB/s of a NIC, where 0 is unknown",
             peers->rates.to_peers, peers->rates.to_network);
  return OK;
}
