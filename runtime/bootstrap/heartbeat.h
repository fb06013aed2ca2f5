/* A thread that watches a rank's neighbours in the tree. It spreads the news of a rank that died or failed, which ends
 * every wait, and of one that has gone silent, which only lets a timeout name it. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_HEARTBEAT_H
#define WEFT_RUNTIME_BOOTSTRAP_HEARTBEAT_H

#include <pthread.h>
#include <stdatomic.h>

#include "interpreter/abi/launch.h"
#include "runtime/bootstrap/tree.h"

typedef struct {
  uint32_t kind, rank;
} peer_event;

typedef struct {
  uint64_t heard_ns;
  uint32_t received;
  peer_event partial;
  bool gone, silent;
} neighbour_state;

typedef struct {
  const tree *tree;
  uint64_t *alarm; /* a host_report's `abort` */
  atomic_uint *dumps_wanted;
  uint64_t pulse_ns, asked_ns;
  int wake;   /* tells the thread to look at `alarm` and `stopping` */
  int raised; /* readable once the alarm is set and passed on */
  atomic_bool stopping, asks_for_dumps;
  atomic_bool silent[MAX_RANKS];
  bool running, alarm_spread;
  pthread_t thread;
  neighbour_state neighbours[MAX_LINKS];
} heartbeat;

/* Stop it whatever the status. */
status heartbeat_start(heartbeat *w, const tree *t, uint64_t *alarm, atomic_uint *dumps_wanted, uint64_t timeout_ns);
/* Tells the neighbours that this rank leaves in order. Accepts a zeroed watch. */
void heartbeat_stop(heartbeat *w);

/* From any thread. The first alarm stands. */
void heartbeat_raise(heartbeat *w, failure_kind kind, uint32_t rank);
/* Raises `dumps_wanted` on all other ranks. Requests that come close together count as one. */
void heartbeat_ask_for_dumps(heartbeat *w);
/* A rank that has stopped responding, or NONE. */
uint32_t heartbeat_silent_rank(const heartbeat *w);

#endif
