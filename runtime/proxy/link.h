/* One connection between two proxies, from its handshake to its end. The handshake runs over a TCP socket, whatever the
 * transport, and exchanges the transport's addresses:
 *
 *     initiator                                  acceptor
 *     LINK_CONNECTING
 *                         hello, address  ->     LINK_AWAITS_ADDRESS
 *     LINK_AWAITS_ADDRESS        <-  address     LINK_AWAITS_READY
 *     LINK_OPEN               ready byte  ->     LINK_OPEN
 *
 * So neither end writes before the other has accepted its address. An initiator whose connection is refused or dropped
 * dials again for some seconds.
 *
 * A link owns its socket and its transport's handle, and keeps its owner's epoll set up to date with what it waits for.
 * Only the proxy's thread uses a link while it runs, and no function here waits. */
#ifndef WEFT_RUNTIME_PROXY_LINK_H
#define WEFT_RUNTIME_PROXY_LINK_H

#include "runtime/bootstrap/listener.h"
#include "runtime/transport/transports.h"

/* Once a link is open, it only moves down this list. */
typedef enum {
  LINK_AWAITS_REDIAL,
  LINK_CONNECTING,
  LINK_AWAITS_ADDRESS,
  LINK_AWAITS_READY,
  LINK_OPEN,
  LINK_CLOSING, /* The peer has closed its end. Posted operations may still complete, but no new one is taken. */
  LINK_FAILED,  /* This end has given up. It keeps the socket, which shows whether the peer had simply left. */
  LINK_CLOSED,
} link_phase;

/* What all links of a proxy share. It must outlast them. */
typedef struct {
  const weft_transport *transport;
  void *transport_rank; /* The state that transport_open gave. */
  hello_message hello;
  int epoll; /* The data of each event is its link. */
} link_owner;

typedef struct proxy_link {
  const link_owner *owner;
  uint32_t peer;
  link_phase phase;
  bool is_initiator, has_opened;
  int error;                  /* The errno value with which it, or another link to the peer, has broken, or 0. */
  uint64_t posted, completed; /* These count writes and stores. They complete in order. */

  int socket;
  uint32_t watched_events; /* What the epoll set waits for on the socket. */
  void *handle;            /* The transport's state for the link, or NULL before it has made its offer. */
  bool is_armed;           /* The transport will announce the next operation that comes. */
  int armed_descriptor;    /* The transport's descriptor while it is in the epoll set, or -1. */

  endpoint peer_listener;
  uint64_t first_dial_ns, redial_ns;
  char peer_address[TRANSPORT_ADDRESS_BYTES];
  uint32_t received_bytes; /* How much has arrived of the handshake's next message. */

  /* These are for the link_set that holds the link. */
  struct proxy_link *next, *next_active;
  bool is_active;
  uint64_t last_used_ns, lost_ns;
} proxy_link;

/* Starts a link as the initiator. */
void link_connect(proxy_link *link, const link_owner *owner, uint32_t peer, endpoint peer_listener);
/* Starts a link as the acceptor, and takes over a connection whose hello has been read. */
void link_accept(proxy_link *link, const link_owner *owner, uint32_t peer, int connection);
/* Closes the link at once. It may be closed already. */
void link_close(proxy_link *link);

/* Moves the handshake or the transfers along. `events` are those that epoll found, or 0 if it was not asked. */
void link_advance(proxy_link *link, uint32_t events);
/* Whether link_advance may have work that no event of the epoll set would announce. */
bool link_needs_polling(const proxy_link *link);
/* Has the transport of an open link announce its work by an event, if it can, until the next event or post. */
void link_arm(proxy_link *link);

/* These post one operation, with offsets into the two arenas. They return false if the link is not open or has no room
 * at the moment. */
bool link_write(proxy_link *link, uint64_t from, uint64_t to, uint64_t size);
bool link_store(proxy_link *link, uint64_t to, uint64_t value);
/* The same for a write from one of the transport's sources. */
bool link_write_from(proxy_link *link, void *source, uint64_t from, uint64_t to, uint64_t size);

/* Whether the handshake is still under way. */
static inline bool link_is_opening(const proxy_link *link) { return link->phase < LINK_OPEN; }
/* Whether the link will never take another operation. */
static inline bool link_has_ended(const proxy_link *link) { return link->phase > LINK_OPEN; }
/* Whether no more of its operations will complete. */
static inline bool link_is_dead(const proxy_link *link) { return link->phase > LINK_CLOSING; }
/* Whether all operations that were posted are complete. */
static inline bool link_is_drained(const proxy_link *link) { return link->completed >= link->posted; }

#endif
