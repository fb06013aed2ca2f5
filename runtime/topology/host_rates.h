/* The rates of a host's links, as far as the choice of a plan needs them. Any thread may call these functions. */
#ifndef WEFT_RUNTIME_TOPOLOGY_HOST_RATES_H
#define WEFT_RUNTIME_TOPOLOGY_HOST_RATES_H

#include "runtime/topology/machine.h"
#include "runtime/topology/peer_table.h"

/* Those of the worst-placed rank, where ranks run on the given GPUs. A host that lacks the facts gives zeros. */
host_rates host_rates_of(const machine *host, const pci_address *gpus, uint32_t ranks);

#endif
