/* A rank's proxy: a host thread that does for the interpreter what it cannot do itself, which is to reach ranks on
 * other hosts. It carries out the requests in the rank's FIFO over a transport, and copies the rank's progress into the
 * arenas of the peers that it has links to. A link is made when a call first needs it.
 *
 * The thread sleeps while no work is expected. Otherwise it polls, and backs off to one look in 100 microseconds.
 *
 * The proxy owns its thread, its listener, its links and the open transport. All that the options point to belongs to
 * the caller, and must last until proxy_destroy returns. The thread that makes the rank's calls uses these
 * functions. */
#ifndef WEFT_RUNTIME_PROXY_PROXY_H
#define WEFT_RUNTIME_PROXY_PROXY_H

#include "interpreter/abi/control.h"
#include "interpreter/abi/trace.h"
#include "runtime/base/graph_ref.h"
#include "runtime/base/rank_set.h"
#include "runtime/base/send_watcher.h"
#include "runtime/bootstrap/heartbeat.h"
#include "runtime/transport/transports.h"

typedef struct proxy proxy;
typedef struct send_source send_source;

/* A shorter message is staged, since finding its source would save little. */
enum { MIN_SOURCE_BYTES = 16 << 10 };

typedef struct {
  const weft_transport *transport;
  weft_transport_memory memory; /* The rank's network arena. */
  proxy_fifo *fifo;
  uint64_t min_pause_ns;     /* Between two polls, where very many ranks share each core. Otherwise it is 0. */
  bool uses_sockets;         /* Each message costs a system call, so the proxy waits a moment to join messages. */
  bool has_own_core;         /* No other thread needs it, so the proxy polls for longer. */
  bool has_twin;             /* The rank's passes end before their sends are complete. */
  const host_report *report; /* Once this shows a failure, the proxy expects no more work. */
  uint32_t rank, ranks;
  secret secret;
  heartbeat *heartbeat; /* The proxy reports here a peer that it cannot reach. */
  trace_ring *trace;    /* It gets a record for each request. NULL turns tracing off. */
  uint64_t timeout_ns;  /* The longest wait for room in the trace ring. */
  send_watcher watcher;
} proxy_options;

/* Opens the transport and a listener, whose address the peers must be given. Destroy the proxy whatever the status. */
status proxy_create(const proxy_options *options, proxy **result, endpoint *own_address);
/* Starts the thread. `peers` has the address of each rank's proxy, and is copied. */
status proxy_start(proxy *proxy, const endpoint *peers);
/* Completes the requests that have been made, gives the peers a moment to receive them, and joins the thread. It
 * accepts NULL or a stopped proxy. */
void proxy_stop(proxy *proxy);
/* Stops and frees the proxy. It accepts NULL. */
void proxy_destroy(proxy *proxy);

/* Asks for links to the peers ahead of a launch, and does not wait for them. */
void proxy_request_links(proxy *proxy, const rank_set *peers);
/* Whether a link to the peer has been asked for, by that function or for a launch. Any thread may call it. */
bool proxy_has_requested_link(const proxy *proxy, uint32_t peer);

/* The reference that a graph must hold if it captures a launch of this rank. The proxy stays awake while one does,
 * because a replay runs no host code that could wake it. */
graph_ref *proxy_graph_ref(proxy *proxy);
/* Wakes the proxy for a launch that sends to `peers` or receives from them. Call it before the launch and, during
 * capture, after the graph has taken the reference. It returns the serial number that the launch writes to the FIFO's
 * `begun`, or 0 for one that is captured. */
uint64_t proxy_announce_launch(proxy *proxy, const rank_set *peers, bool is_captured);

/* Sending from registered buffers. Any thread may call these, and none of them waits for a launch or a peer. */

/* Says why the proxy can send from no memory of the rank's device. */
status proxy_check_sources(const proxy *proxy);
/* Lets requests name the memory, if that check has passed. The source lasts until it is withdrawn or the proxy ends. */
status proxy_add_source(proxy *proxy, const weft_transport_source *memory, send_source **result);
/* No graph may use the source any more. The eager launches that have been announced still can. */
void proxy_withdraw_source(proxy *proxy, send_source *source);
/* If the rank has failed, it waits for the round in which the proxy stops reading sources. It accepts NULL. */
void proxy_await_giving_up(proxy *proxy);
/* How many bytes it has posted from sources. */
uint64_t proxy_sourced_bytes(const proxy *proxy);

#endif
