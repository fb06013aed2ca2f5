/* Tells which ranks are on one host, and so can map each other's memory. Any thread may call it. */
#ifndef WEFT_RUNTIME_TOPOLOGY_HOST_H
#define WEFT_RUNTIME_TOPOLOGY_HOST_H

#include "support/common.h"

/* A hash of the calling process's host, like NCCL's host hash. Processes have the same one if they run under the same
 * boot of one machine and share their PID and network namespaces, so separate containers count as separate hosts. */
uint64_t host_identity(void);

#endif
