/* Carries out the requests in a rank's FIFO. Each peer has a queue of its own, so a link that is full or not yet open
 * holds up no other. The requests to one peer are posted in order, and the rank is told of all completions in order.
 *
 * Only the proxy's thread uses a request_queue, and no function here waits for the network. */
#ifndef WEFT_RUNTIME_PROXY_REQUESTS_H
#define WEFT_RUNTIME_PROXY_REQUESTS_H

#include "runtime/proxy/link_set.h"
#include "runtime/proxy/proxy.h"

/* What is known of a request between taking and completing it. */
typedef struct {
  proxy_request request;
  bool is_posted;
  send_source *source;      /* It is held while the transport may read it, and is NULL for the arena. */
  uint64_t link_operations; /* It is complete when its link has completed this many operations. */
  uint64_t next_to_peer;    /* While it is not posted: the number of the request after it in its peer's queue. */
  uint64_t start_ns;        /* This is set only while tracing. */
} request_state;

/* The numbers of the oldest and the newest request that wait for one peer's link. */
typedef struct {
  uint64_t first, last;
} peer_queue;

/* It starts zeroed, except for its two pointers. */
typedef struct {
  const proxy_options *options;
  link_set *links;

  uint64_t taken, completed; /* These count the FIFO's requests. */
  request_state states[FIFO_SLOTS];
  rank_set waiting_peers; /* Those whose queues are not empty. */
  peer_queue queues[MAX_RANKS];
  rank_set served_peers; /* Those to which the latest requests_post has posted any request. */

  /* Any thread may read these two. */
  atomic_bool has_given_up; /* No source is read any more. Its store pairs with the load in proxy_await_giving_up. */
  atomic_uint_fast64_t sourced_bytes; /* That have been posted from sources. */
} request_queue;

/* Takes the new requests, and posts all that the links have room for. Returns whether any was posted. */
bool requests_post(request_queue *requests);
/* Tells the rank how many requests are complete. Returns whether that number has grown. */
bool requests_complete(request_queue *requests);
/* For a rank that has failed, whose launches end without waiting for their sends. It closes the links that may still
 * read a registered buffer, and no later request reads one. */
void requests_give_up_sources(request_queue *requests);

#endif
