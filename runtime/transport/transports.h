/* Finds a transport by the name that WEFT_TRANSPORT gives. */
#ifndef WEFT_RUNTIME_TRANSPORT_TRANSPORTS_H
#define WEFT_RUNTIME_TRANSPORT_TRANSPORTS_H

#include "support/common.h"
#include "support/status.h"
#include "weft_transport.h"

extern const weft_transport tcp_transport, verbs_transport;

/* Whether there is an active RDMA port. */
bool verbs_is_usable(void);

/* "auto" and "memory" give NULL. A name with a slash is the path of a plugin, which stays loaded. */
status transport_find(const char *name, const weft_transport **result);

bool transport_takes_gpu_memory(const weft_transport *t);
status transport_open(const weft_transport *t, const weft_transport_memory *memory, void **rank);

#endif
