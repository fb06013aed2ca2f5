/* Tells which ranks are on one host, and so can map each other's memory. Any thread may call these functions.
 *
 * They must run under the same boot of one machine and share their network namespace. They must also share either
 * their PID namespace, or else their user and the /dev/shm that CUDA IPC uses, as the containers of one pod can. */
#ifndef WEFT_RUNTIME_TOPOLOGY_HOST_H
#define WEFT_RUNTIME_TOPOLOGY_HOST_H

#include "support/arena.h"

/* What a process tells the others of where it runs. Its layout is part of the wire format. */
typedef struct {
  uint64_t machine;       /* a hash of the boot, the network namespace and WEFT_HOST_ID */
  uint64_t pid_namespace; /* on that machine */
  uint64_t shared_memory; /* a hash of the user and of /dev/shm */
} host_marks;

host_marks host_own_marks(void);

/* Gives each rank a number like NCCL's host hash, which is the same for the ranks of one host. */
status host_identify(arena *memory, const host_marks *marks, uint32_t ranks, uint64_t *hosts);

/* The place of this process among those that its launcher has started on the host, or 0 if none says. Unlike a place
 * in a communicator, it stays the same when ranks are split into groups with one rank a host. */
uint32_t host_local_rank(void);

#endif
