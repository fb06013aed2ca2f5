/* The table of transports, which carry a rank's writes to the ranks that it cannot map. weft_transport.h is the
 * interface that each of them implements, whether it is built in or a plugin. Transports are constants that last as
 * long as the process, and any thread may call these functions. */
#ifndef WEFT_RUNTIME_TRANSPORT_TRANSPORTS_H
#define WEFT_RUNTIME_TRANSPORT_TRANSPORTS_H

#include "support/common.h"
#include "support/status.h"
#include "weft_transport.h"

/* One row for each built-in transport: X(name, transport, probe).
 *
 *   name        What WEFT_TRANSPORT calls it.
 *   transport   Its weft_transport. It is offered GPU memory if it has an `open_near`.
 *   probe       A function that says whether this host has what the transport needs. It gives ERROR_UNAVAILABLE where
 *               the hardware is absent, and another error where it is there but cannot be used. "auto" takes the last
 *               row that is usable on all ranks. If the function always fails, the transport is used only when named.
 *
 * The transport's own files define the last two. The first row is the fallback, and must be usable everywhere.
 * The last is NCCL's net plugin, since a site that installs one wants it before all else. */
#define TRANSPORT_TABLE(X)                                                                                             \
  X("tcp", tcp_transport, tcp_probe)                                                                                   \
  X("verbs", verbs_transport, verbs_probe)                                                                             \
  X("nccl-plugin", net_plugin_transport, net_plugin_probe)

#define DECLARE_TRANSPORT(name, transport, probe)                                                                      \
  extern const weft_transport transport;                                                                               \
  status probe(void);
TRANSPORT_TABLE(DECLARE_TRANSPORT)
#undef DECLARE_TRANSPORT

/* The room for an address in a link's handshake. A plugin is promised only WEFT_TRANSPORT_ADDRESS_BYTES of it. */
enum { TRANSPORT_ADDRESS_BYTES = 256 };

/* Finds the transport that the user has named. "auto" and "memory" name none, and give NULL. A name with a slash is the
 * path of a plugin, which stays loaded. */
status transport_find(const char *name, const weft_transport **result);

/* Probes this host, and returns a set with one bit for each usable row after the first. If WEFT_NETWORK names a row, no
 * other counts. */
uint64_t transports_usable(void);
/* Makes the choice for "auto", from the intersection of the sets of all ranks. It fails if that is not what
 * WEFT_NETWORK names. Otherwise a rank that keeps all from a better transport logs why, once in its process. */
status transport_choose(uint32_t rank, uint64_t usable_on_all_ranks, uint64_t usable_on_any_rank,
                        const weft_transport **result);

/* What WEFT_NETWORK says, if that is no row's name. It is then the name of a net plugin's network. Otherwise NULL. */
const char *transport_plugin_network(void);

/* Whether an operation that has come from the network lies within the arena. A size of 0 stands for a store. */
bool operation_fits(uint64_t arena_size, uint64_t to, uint64_t size);

/* Whether the transport can be asked to send from and into GPU memory. It may still refuse when it is opened. */
bool transport_takes_gpu_memory(const weft_transport *transport);
/* Whether the transport has an `arm`, without which its links have to be polled. */
bool transport_needs_arming(const weft_transport *transport);
/* Whether the transport can be asked to send from registered buffers. It may still refuse any of them. */
bool transport_takes_sources(const weft_transport *transport);
/* Calls such a transport's `add_source`, and puts a refusal into words. */
status transport_add_source(const weft_transport *transport, void *rank, const weft_transport_source *memory,
                            void **source);
/* Opens a transport on one rank's arena. `*rank` is the state for the transport's other functions, which the caller
 * ends with its `close`. It is NULL on failure. */
status transport_open(const weft_transport *transport, const weft_transport_memory *memory, void **rank);

#endif
