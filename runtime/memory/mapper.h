/* Maps registered memory between the processes of one host. Each rank has a thread that maps and unmaps a peer's memory
 * when that peer asks, so registering is a local call in which the other ranks take no part.
 *
 * A mapper owns its thread, its listener and the mappings that it has made for peers. Once it has started, any thread
 * may call mapper_share and mapper_withdraw. */
#ifndef WEFT_RUNTIME_MEMORY_MAPPER_H
#define WEFT_RUNTIME_MEMORY_MAPPER_H

#include "runtime/bootstrap/listener.h"
#include "runtime/device/device.h"

typedef struct mapper mapper;

/* Opens a listener, whose address the peers must be given. `hello` is what this rank sends to them. When `interrupt`
 * is readable, as after a failure, waits for peers end. Destroy the mapper whatever the status. */
status mapper_create(device *device, hello_message hello, int interrupt, mapper **result, endpoint *own_address);
/* Starts the thread. `peers` has the address of each rank's mapper, and is copied. The address is all zeros for a rank
 * of this process or of another host, which gets no mapping. */
status mapper_start(mapper *mapper, const endpoint *peers);
/* Joins the thread, unmaps the memory of all peers and frees the mapper. It accepts NULL. */
void mapper_destroy(mapper *mapper);

/* Has all peers map an allocation, which the caller names by a serial number of its own. `shifts` gets, for each rank,
 * what that rank must add to an address in the allocation. Withdraw the number whatever the status. An allocation that
 * is shared under several numbers is mapped once. */
status mapper_share(mapper *mapper, uint64_t serial, const allocation *memory, uint64_t *shifts);
/* Asks all peers to unmap an allocation, unless another number still names it. It waits only a moment for them, because
 * a peer whose kernel is waiting for this rank can unmap only later. It leaves the thread's error message as it is. */
void mapper_withdraw(mapper *mapper, uint64_t serial);

#endif
