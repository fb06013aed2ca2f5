/* One connection between two proxies, from its handshake to its end. The handshake runs over a TCP socket, whatever the
 * transport, and exchanges the transport's addresses:
 *
 *     initiator                                  acceptor
 *     LINK_CONNECTING
 *                         hello, address  ->     LINK_AWAITS_ADDRESS
 *     LINK_AWAITS_ADDRESS        <-  address     LINK_AWAITS_READY
 *     LINK_OPEN               ready byte  ->     LINK_OPEN
 *
 * So neither end writes before the other has accepted its address. A link owns its socket and its transport's handle,
 * and any failure closes it. Only the proxy's thread uses a link while it runs, and no function here waits. */
#ifndef WEFT_RUNTIME_PROXY_LINK_H
#define WEFT_RUNTIME_PROXY_LINK_H

#include "interpreter/abi/control.h"
#include "runtime/bootstrap/listener.h"
#include "runtime/transport/transports.h"

/* A link only ever moves down this list. */
typedef enum {
  LINK_CONNECTING,
  LINK_AWAITS_ADDRESS,
  LINK_AWAITS_READY,
  LINK_OPEN,
  LINK_CLOSING, /* The peer has closed its end. Posted operations may still complete, but no new one is taken. */
  LINK_CLOSED,
} link_phase;

/* What all links of a proxy share. It must outlast them. */
typedef struct {
  const weft_transport *transport;
  void *transport_rank; /* The state that transport_open gave. */
  hello_message hello;
} link_owner;

/* A new link is zeroed, except for its owner and its peer. */
typedef struct proxy_link {
  const link_owner *owner;
  uint32_t peer;
  link_phase phase;
  bool is_initiator;
  int socket;
  void *handle; /* The transport's state for the link, or NULL before it has made its offer. */
  char peer_address[WEFT_TRANSPORT_ADDRESS_BYTES];
  uint32_t received_bytes;    /* How much has arrived of the handshake's next message. */
  uint64_t posted, completed; /* These count writes and stores. They complete in order. */

  /* These are for the proxy's own use. */
  struct proxy_link *next;
  rank_progress sent_progress; /* This rank's progress, as last sent to the peer. */
} proxy_link;

/* Starts the handshake as the initiator. */
void link_connect(proxy_link *link, endpoint peer);
/* Starts the handshake as the acceptor, and takes over a connection whose hello has been read. */
void link_accept(proxy_link *link, int connection);
/* Closes the link at once. It may be closed already. */
void link_close(proxy_link *link);

/* Says what the link waits for on its socket. */
struct pollfd link_poll_entry(const proxy_link *link);
/* Moves the handshake or the transfers along. `events` are those that poll found, or 0 if it was not asked. */
void link_advance(proxy_link *link, short events);

/* These post one operation, with offsets into the two arenas. They return false if the link is not open or has no room
 * at the moment. */
bool link_write(proxy_link *link, uint64_t from, uint64_t to, uint64_t size);
bool link_store(proxy_link *link, uint64_t to, uint64_t value);

/* Whether the handshake is still under way. */
static inline bool link_is_opening(const proxy_link *link) { return link->phase < LINK_OPEN; }
/* Whether the link will never take another operation. */
static inline bool link_has_ended(const proxy_link *link) { return link->phase > LINK_OPEN; }
/* Whether all operations that were posted are complete. */
static inline bool link_is_drained(const proxy_link *link) { return link->completed >= link->posted; }

#endif
