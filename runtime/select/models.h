/* The latencies and bandwidths by which plans, protocols, lanes and passes are chosen. */
#ifndef WEFT_RUNTIME_SELECT_MODELS_H
#define WEFT_RUNTIME_SELECT_MODELS_H

#include "compiler-tools/cost.h"
#include "runtime/topology/peer_table.h"

typedef enum {
  NETWORK_NONE,
  NETWORK_SOCKETS, /* the proxy's own thread moves each byte */
  NETWORK_NICS,    /* any other transport, which is taken to hand its work to a NIC */
} network_kind;

machine_model model_of(bool on_gpu, const peer_table *peers);
/* The same where no job runs. At most `gpu_ranks` share a GPU. */
machine_model model_of_hosts(bool on_gpu, uint32_t ranks, host_sizes hosts, uint32_t gpu_ranks, network_kind network);

#endif
