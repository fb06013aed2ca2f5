/* The ranks that one call makes in one process. They need no sockets, and reach each other's buffers without
 * registering them. */
#ifndef WEFT_RUNTIME_COMM_LOCAL_CLIQUE_H
#define WEFT_RUNTIME_COMM_LOCAL_CLIQUE_H

#include "runtime/base/api.h"

/* `options` are complete. `*lacks_peer_access` says whether it failed because some of the GPUs cannot reach each
 * other. */
status local_clique_create(uint32_t ranks, const weft_comm_options *options, weft_comm **comms,
                           bool *lacks_peer_access);

#endif
