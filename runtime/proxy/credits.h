/* Copies a rank's progress, which is its peers' credit, into the arenas of other hosts. The interpreter stores it
 * straight into the arenas of its own host, and into the FIFO, where this module finds it.
 *
 * The peers of the present launch get it at once, or with the data that they are about to get. The others that have a
 * link need it only for their error messages and for a later call, so they get it in the background, one at a time.
 * Thus a call's cost does not grow with the links that earlier calls have opened.
 *
 * Only the proxy's thread uses a credit_sender. */
#ifndef WEFT_RUNTIME_PROXY_CREDITS_H
#define WEFT_RUNTIME_PROXY_CREDITS_H

#include "runtime/proxy/requests.h"

/* The time between two peers that are served in the background. */
enum { BACKGROUND_CREDIT_INTERVAL_NS = 1000000 };

/* It starts zeroed, except for its two pointers. */
typedef struct {
  const request_queue *requests;
  link_set *links;

  rank_progress own;             /* As other hosts may know it. */
  rank_progress sent[MAX_RANKS]; /* As it was last sent to each peer. */
  uint64_t changed_ns;           /* When `own` last changed. */
  uint64_t data_pass[MAX_RANKS]; /* By peer: the rank's open pass when it last sent data or an offer there, or 0. */
  uint32_t next_in_background;   /* The search for a peer to serve in the background starts at this rank. */
  uint64_t last_background_ns;
} credit_sender;

/* Reads the rank's progress anew, and returns whether it has changed. */
bool credits_refresh(credit_sender *credits, uint64_t now_ns);
/* Notes that data has just been posted to the peers. */
void credits_note_data(credit_sender *credits, const rank_set *peers);
/* Whether the peer's credit had better wait a little for data to go with, which saves a message. That is so if the peer
 * got data or an offer in the rank's previous pass, and none yet in this one. An offer never waits, since it holds up
 * the data. */
bool credits_await_data(const credit_sender *credits, uint32_t peer, uint64_t now_ns);
/* Sends it to those of the peers that lack it and have an open link. Returns whether any link had no room. */
bool credits_send(credit_sender *credits, const rank_set *peers);
/* Sends it to one more peer that lacks it, if that is due. Returns false once it finds that no peer lacks it. */
bool credits_send_in_background(credit_sender *credits, uint64_t now_ns);

#endif
