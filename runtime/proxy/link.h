/* One connection of a proxy, from its handshake to its end. Nothing here waits.
 *
 *   caller: greeting, address ->        <- address        ready byte ->
 *
 * Each end may write once it knows that the other has accepted its address. */
#ifndef WEFT_RUNTIME_PROXY_LINK_H
#define WEFT_RUNTIME_PROXY_LINK_H

#include "interpreter/abi/launch.h"
#include "runtime/bootstrap/listener.h"
#include "runtime/transport/transports.h"

typedef enum { LINK_DIALLING, LINK_AWAITS_ADDRESS, LINK_AWAITS_READY, LINK_OPEN, LINK_CLOSING, LINK_CLOSED } link_phase;

typedef struct {
  const weft_transport *transport;
  void *rank;
  hello_message hello;
} link_owner;

typedef struct proxy_link {
  struct proxy_link *next;
  const link_owner *owner;
  uint32_t peer;
  link_phase phase;
  bool is_caller;
  int socket;
  void *handle;
  char address[WEFT_TRANSPORT_ADDRESS_BYTES];
  uint32_t received;
  uint64_t posted, completed; /* operations */
  rank_progress told;         /* this rank's state, as the peer has been sent it */
} proxy_link;

/* A link that fails, here or later, is LINK_CLOSED. */
void link_dial(proxy_link *l, endpoint peer);
void link_answer(proxy_link *l, int connection);
void link_close(proxy_link *l);

struct pollfd link_watch(const proxy_link *l);
/* `events` are those that poll found. */
void link_advance(proxy_link *l, short events);

/* These return false where the link is not open or has no room. */
bool link_write(proxy_link *l, uint64_t from, uint64_t to, uint64_t size);
bool link_store(proxy_link *l, uint64_t to, uint64_t value);

#endif
