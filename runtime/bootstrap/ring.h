/* A second way round for the heartbeat's events. A rank that goes, or stops responding, leaves a gap in the tree. Every
 * part that remains borders on such a gap, so all ranks hear of one. Each then connects to its successor, which is the
 * next rank that has not gone, counting on from the last to the first. That joins the parts, and has every rank
 * watched.
 *
 * A ring owns its listener and its connections. Once it is open, only the heartbeat's thread uses it. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_RING_H
#define WEFT_RUNTIME_BOOTSTRAP_RING_H

#include "runtime/bootstrap/event_link.h"
#include "runtime/bootstrap/listener.h"

/* After the successor's link come those of the predecessor, and of earlier ones whose last events are still unread. */
enum { SUCCESSOR_LINK = 0, RING_LINKS = 4, RING_POLL_ENTRIES = LISTENER_POLL_ENTRIES + 1 };

typedef struct {
  listener listener;
  hello_message hello;       /* What this rank says to its successor. */
  const endpoint *listeners; /* Of all ranks' rings. The owner sets this before the heartbeat gets the ring. */
  int dialling;              /* The connection to the successor while it is being made, or -1. */
  uint32_t dialled_rank;
  event_link links[RING_LINKS];
} ring;

typedef enum {
  DIAL_PENDING,
  DIAL_CONNECTED, /* The successor's link is open. */
  DIAL_REFUSED,   /* `dialled_rank` has gone. */
  DIAL_FAILED,    /* For a reason that says nothing of that rank, and may pass. */
} dial_result;

/* Opens the listener of a zeroed ring. Close the ring whatever the status. */
status ring_open(ring *ring, hello_message hello);
/* It accepts a zeroed ring. */
void ring_close(ring *ring);

/* Starts to connect to the successor, or goes on with an attempt that is under way. It never waits. */
dial_result ring_dial(ring *ring, uint32_t successor);
/* Returns the link of a predecessor that has just connected, or NULL. It never waits. */
event_link *ring_accept(ring *ring);
/* Closes the connections of links that have ended, which frees their places. */
void ring_drop_ended_links(ring *ring);

/* Fills in at most RING_POLL_ENTRIES entries that tell when to dial or accept again, and returns their number. */
size_t ring_poll_entries(const ring *ring, struct pollfd *entries);

#endif
