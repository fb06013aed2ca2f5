/* All links of one proxy. The set dials and accepts them, chooses the one that carries the operations to each peer,
 * and reports to the job those that are lost.
 *
 * A link that has nothing to do rests in an epoll set, so a round of the proxy costs only what its active links cost.
 * The set owns the links, the listener and the open transport with its sources. Only the proxy's thread uses it while
 * that runs, except for the table of sources. */
#ifndef WEFT_RUNTIME_PROXY_LINK_SET_H
#define WEFT_RUNTIME_PROXY_LINK_SET_H

#include "runtime/base/rank_set.h"
#include "runtime/bootstrap/heartbeat.h"
#include "runtime/proxy/sources.h"

/* The pause of a wait that only an event ends. */
#define UNTIL_WOKEN UINT64_MAX

typedef struct {
  link_owner owner;
  source_table sources;
  heartbeat *heartbeat;
  listener listener;
  uint64_t listener_served_ns, listener_lost_ns;
  endpoint listeners[MAX_RANKS]; /* Of each rank's proxy. */

  proxy_link *links; /* All of them, newest first. A closed link stays in the list. */
  uint32_t link_count;
  proxy_link *active_links;          /* Those that are advanced in every round. */
  proxy_link *send_links[MAX_RANKS]; /* By peer, or NULL. Two ranks may dial each other, and then keep both links. */
  rank_set linked_peers;             /* Those that have a send link. */
  rank_set departed_peers;           /* Those that have closed a link in order. */
} link_set;

/* Opens the transport and a listener in a zeroed set. Close the set whatever the status. */
status link_set_open(link_set *set, const weft_transport *transport, const weft_transport_memory *memory,
                     hello_message hello, heartbeat *heartbeat);
void link_set_close(link_set *set);

/* Returns the link that carries this rank's operations to a peer, and dials if there is none. Until a link to the peer
 * has opened, another may take its place. Without memory for a link, it raises a failure and returns NULL. */
proxy_link *link_set_reach(link_set *set, uint32_t peer);
/* Has link_set_drive advance a link on which operations have been posted, or tried. */
void link_set_activate(link_set *set, proxy_link *link);
/* Advances the active links, and lets those rest that have been idle for a while or, before a pause, all idle ones.
 * Returns whether any is still active. */
bool link_set_drive(link_set *set, bool is_before_pause);
/* Waits for at most `pause_ns`, or until `wake` is readable, and serves the sockets. Returns whether any was ready. */
bool link_set_serve(link_set *set, int wake, uint64_t pause_ns);

/* Call it in each round in which the rank needs a link that has ended. It tells the job the cause at once, and raises
 * the failure a moment later, unless the job has failed by then for a reason that explains the loss. */
void link_set_report_loss(link_set *set, proxy_link *link);

/* Ends the sending side of each link that has nothing left to send. Returns whether all links have ended. */
bool link_set_half_close(link_set *set);

#endif
