#include "runtime/topology/host_rates.h"

#include <math.h>

#include "runtime/topology/machine_topology.h"

/* A rank can use all its NVLinks at once, unless some pair has none and so sets the pace over PCIe. */
static double rate_to_peers(const host_topology *completed, const host_rank *own) {
  if (completed->needs_pcie) return completed->link_rates[own->part];

  uint32_t links = own->switch_links;
  for (uint32_t peer = 0; peer < completed->ranks.count; peer++) links += own->peer_links[peer];
  return links * own->model->link_rate;
}

/* The ranks that take one NIC divide its rate. */
static double rate_to_network(const host_topology *completed, const host_rank *own) {
  if (own->nic == NONE) return 0;

  uint32_t sharers = 0;
  VECTOR_EACH (other, completed->ranks) sharers += other->nic == own->nic;
  return completed->nics.at[own->nic].rate / sharers;
}

host_rates host_rates_of(const machine *host, const pci_address *gpus, uint32_t ranks) {
  const machine_hints hints = {.gpus = gpus, .ranks = ranks, .may_omit_nics = true};
  host_topology completed;
  host_rates least = {0};

  if (machine_complete(host, &hints, &completed) == OK) {
    least = (host_rates){.to_peers = INFINITY, .to_network = INFINITY};
    VECTOR_EACH (rank, completed.ranks) {
      least.to_peers = fmin(least.to_peers, rate_to_peers(&completed, rank));
      least.to_network = fmin(least.to_network, rate_to_network(&completed, rank));
    }
  }
  arena_free(&completed.memory);
  return least;
}
