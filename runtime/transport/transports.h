/* The table of transports, which carry a rank's writes to the ranks that it cannot map. weft_transport.h is the
 * interface that each of them implements, whether it is built in or a plugin. Transports are constants that last as
 * long as the process, and any thread may call these functions. */
#ifndef WEFT_RUNTIME_TRANSPORT_TRANSPORTS_H
#define WEFT_RUNTIME_TRANSPORT_TRANSPORTS_H

#include "support/common.h"
#include "support/status.h"
#include "weft_transport.h"

/* One row for each built-in transport: X(name, transport, is_usable).
 *
 *   name        What WEFT_TRANSPORT calls it.
 *   transport   Its weft_transport. It is offered GPU memory if it has an `open_near`.
 *   is_usable   A function that says whether this host has what the transport needs. "auto" takes the last row that is
 *               usable on all ranks. If the function always returns false, the transport is used only when named.
 *
 * The transport's own file defines the last two. The first row is the fallback, and must be usable everywhere. */
#define TRANSPORT_TABLE(X)                                                                                             \
  X("tcp", tcp_transport, tcp_is_usable)                                                                               \
  X("verbs", verbs_transport, verbs_is_usable)

#define DECLARE_TRANSPORT(name, transport, is_usable)                                                                  \
  extern const weft_transport transport;                                                                               \
  bool is_usable(void);
TRANSPORT_TABLE(DECLARE_TRANSPORT)
#undef DECLARE_TRANSPORT

/* Finds the transport that the user has named. "auto" and "memory" name none, and give NULL. A name with a slash is the
 * path of a plugin, which stays loaded. */
status transport_find(const char *name, const weft_transport **result);

/* Probes this host, and returns a set with one bit for each usable row after the first. */
uint64_t transports_usable(void);
/* Makes the choice for "auto", from the intersection of the sets of all ranks. */
const weft_transport *transport_choose(uint64_t usable_on_all_ranks);

/* Whether the transport can be asked to send from and into GPU memory. It may still refuse when it is opened. */
bool transport_takes_gpu_memory(const weft_transport *transport);
/* Opens a transport on one rank's arena. `*rank` is the state for the transport's other functions, which the caller
 * ends with its `close`. It is NULL on failure. */
status transport_open(const weft_transport *transport, const weft_transport_memory *memory, void **rank);

#endif
