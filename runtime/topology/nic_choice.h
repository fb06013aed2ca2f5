/* Which NIC a rank takes. The ranks of a host do not talk about it. Each works out the choice of all the host's GPUs
 * from the same description, so a GPU has the same NIC in every communicator. Any thread may call it. */
#ifndef WEFT_RUNTIME_TOPOLOGY_NIC_CHOICE_H
#define WEFT_RUNTIME_TOPOLOGY_NIC_CHOICE_H

#include "runtime/topology/machine.h"

enum { MAX_NIC_OFFERS = 256 };

/* A port that a rank could use. */
typedef struct {
  uint32_t part;  /* its NIC in the machine, or NONE, which counts as far from all GPUs */
  uint32_t merit; /* of equally near ports, only those with the most are taken */
} nic_offer;

/* Returns the index of one of 1 to MAX_NIC_OFFERS offers: one of the nearest to `gpu`, and of those the one that the
 * fewest other GPUs take. Where `gpu` is not known as a GPU, as on the CPU, ranks take turns by `local_rank`. */
uint32_t nic_choose(const machine *host, uint32_t gpu, uint32_t local_rank, const nic_offer *offers, uint32_t count);

#endif
