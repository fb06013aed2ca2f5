/* Which peers on other hosts a rank's launches deal with. The calling thread announces them, since the FIFO shows only
 * the peers that the rank sends to, and not those that wait for its credit. The proxy's thread takes them from here. */
#ifndef WEFT_RUNTIME_PROXY_DEMAND_H
#define WEFT_RUNTIME_PROXY_DEMAND_H

#include <stdatomic.h>

#include "runtime/base/rank_set.h"

/* A rank_set that two threads share. All accesses are sequentially consistent. */
typedef struct {
  atomic_uint_fast64_t words[RANK_SET_WORDS];
} shared_rank_set;

/* It starts zeroed. */
typedef struct {
  /* The calling thread adds to these, and demand_take empties the first two. */
  shared_rank_set announced, announced_in_capture, ever_announced;

  /* Only the proxy's thread uses the rest. */
  rank_set recent;                 /* The peers of the launches that are due, or ran lately, or are in graphs. */
  rank_set captured;               /* The peers of the captured launches, since there last was no graph. */
  uint64_t last_launch[MAX_RANKS]; /* By peer: the serial number of its latest eager launch, or of a later one. */
} peer_demand;

/* For the calling thread. The launch must have been counted in demand_take's `eager_launches` already. */
void demand_announce(peer_demand *demand, const rank_set *peers, bool is_captured);
/* For any thread. */
bool demand_was_ever_announced(const peer_demand *demand, uint32_t peer);

/* Adds the peers that have been announced since the last call to `recent`. Returns whether there were any. */
bool demand_take(peer_demand *demand, const atomic_uint_fast64_t *eager_launches);
/* Removes from `recent` the peers that no launch has used for a while. `begun` is the latest launch's serial number. */
void demand_forget_idle(peer_demand *demand, uint64_t begun, bool has_graphs);
/* Whether the latest launch that has begun, a later one or a graph deals with the peer. */
bool demand_is_current(const peer_demand *demand, uint32_t peer, uint64_t begun, bool has_graphs);

#endif
