/* Which ranks can map each other's memory. */
#ifndef WEFT_RUNTIME_TOPOLOGY_HOST_H
#define WEFT_RUNTIME_TOPOLOGY_HOST_H

#include "support/common.h"

/* Equal for processes of one boot of one machine that share their views of processes and of the network. */
uint64_t host_identity(void);

#endif
