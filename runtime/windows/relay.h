/* A rank's relay: a host thread that carries the puts and signals which a launch cannot make itself. Their target makes
 * no call, so unlike a proxy's data they need a thread at the other end that copies them to their place.
 *
 * A relay has links of its own over the job's transport, and a network arena of its own in host memory:
 *
 *     | the outbox | two counts for each peer | for each peer, an inbox of a few slots |
 *
 * It writes a piece from the outbox into its peer's inbox, and then stores there how many it has written. The peer's
 * relay delivers the piece, and stores back how many it has delivered, which frees both slots.
 *
 * A replayed graph cannot wake the thread, so it always polls, and backs off to one look in half a millisecond. All
 * that the options point to must last until relay_destroy returns. */
#ifndef WEFT_RUNTIME_WINDOWS_RELAY_H
#define WEFT_RUNTIME_WINDOWS_RELAY_H

#include "runtime/bootstrap/heartbeat.h"
#include "runtime/device/device.h"
#include "runtime/health/health.h"
#include "runtime/transport/transports.h"

typedef struct relay relay;

/* How the rank reaches the others. */
typedef struct {
  const weft_transport *transport;
  hello_message hello;
  heartbeat *heartbeat;
} relay_network;

typedef struct {
  relay_network network;
  device *device;
  health *health;

  /* The thread calls it for each piece that arrives, in their order. A failure ends the communicator. */
  status (*deliver)(void *context, uint32_t sender, const piece_header *piece, const char *data);
  void *context;
} relay_options;

/* Opens the transport and a listener, whose address the peers must be given. Destroy the relay whatever the status. */
status relay_create(const relay_options *options, relay **result, endpoint *own_address);
/* Starts the thread. `peers` has the address of each rank's relay, and is copied. */
status relay_start(relay *self, const endpoint *peers);
/* Tells the peers of its last deliveries, and joins the thread. It accepts NULL or a stopped relay. */
void relay_stop(relay *self);
/* Stops and frees the relay. On a GPU it waits for running kernels. It accepts NULL. */
void relay_destroy(relay *self);

outbox_counts *relay_outbox(const relay *self);
uint64_t relay_piece_bytes(const relay *self);
/* Has the thread poll at full speed for a while. */
void relay_wake(const relay *self);

#endif
