/* Maps registered memory between the processes of a host. Each rank has a thread that does so when a peer asks, so
 * that registering needs no call by the others. */
#ifndef WEFT_RUNTIME_MEMORY_MAPPER_H
#define WEFT_RUNTIME_MEMORY_MAPPER_H

#include "runtime/bootstrap/listener.h"
#include "runtime/device/device.h"

typedef struct mapper mapper;

/* `interrupt` is a descriptor that ends waits. Destroy it whatever the status. */
status mapper_create(device *d, hello_message hello, int interrupt, mapper **result, endpoint *own);
/* A rank of this process has an endpoint of zeros. */
status mapper_start(mapper *m, const endpoint *peers);
/* Accepts NULL. */
void mapper_destroy(mapper *m);

/* Gives, by rank, what that rank adds to an address in the allocation. Withdraw it whatever the status. */
status mapper_share(mapper *m, uint64_t serial, const allocation *memory, uint64_t *shifts);
/* Gives the peers a moment to unmap, which one whose kernel waits for this rank can do only later. It leaves the
 * thread's error as it is. */
void mapper_withdraw(mapper *m, uint64_t serial);

#endif
