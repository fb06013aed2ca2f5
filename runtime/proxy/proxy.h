/* A rank's proxy: a thread that carries out the requests in its FIFO over a transport, and passes the rank's
 * state on to the peers that it is linked with. Links are made when a plan first needs them. The thread sleeps unless
 * work is expected; then it polls, backing off to 100 microseconds. */
#ifndef WEFT_RUNTIME_PROXY_PROXY_H
#define WEFT_RUNTIME_PROXY_PROXY_H

#include "runtime/base/graph_ref.h"
#include "runtime/bootstrap/heartbeat.h"
#include "runtime/transport/transports.h"

typedef struct proxy proxy;

typedef struct {
  const weft_transport *transport;
  weft_transport_memory memory;
  proxy_fifo *fifo;
  const host_report *report;
  uint32_t rank, ranks;
  secret secret;
  heartbeat *heartbeat; /* hears of a peer that cannot be reached */
  trace_ring *trace;    /* or NULL */
  uint64_t timeout_ns;  /* of a wait for room in `trace` */
} proxy_options;

/* Destroy it whatever the status. */
status proxy_create(const proxy_options *options, proxy **result, endpoint *own);
status proxy_start(proxy *p, const endpoint *peers);
/* Accepts NULL. */
void proxy_destroy(proxy *p);

void proxy_need(proxy *p, uint32_t peer);
bool proxy_is_needed(const proxy *p, uint32_t peer);
/* The proxy stays awake while a graph holds this, since a replay runs no host code. */
graph_ref *proxy_graph_ref(proxy *p);
/* Before a launch, and after its graph has taken the lease. Returns the launch's serial number. */
uint64_t proxy_expect(proxy *p, bool captured);

#endif
