/* Tells every rank which ranks are alive. Each rank has a thread that exchanges heartbeats with its neighbours in the
 * tree, and forwards three kinds of event to the whole job:
 *
 *   - A rank has died or failed. This sets the failure word of every rank, which ends all waits.
 *   - A rank has gone silent, or is heard again. This ends nothing, but lets a timeout name the rank.
 *   - A rank asks all others to write a dump.
 *
 * The thread is the only user of the tree's FOR_EVENTS connections. The tree, and the two words that heartbeat_start is
 * given, belong to the caller and must last until heartbeat_stop returns. Between start and stop, any thread may call
 * the other functions. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_HEARTBEAT_H
#define WEFT_RUNTIME_BOOTSTRAP_HEARTBEAT_H

#include <pthread.h>
#include <stdatomic.h>

#include "interpreter/abi/control.h"
#include "runtime/bootstrap/tree.h"

/* The only message on a FOR_EVENTS connection. */
typedef struct {
  uint32_t kind; /* A failure_kind, or one of the EVENT_ values in heartbeat.c. */
  uint32_t rank; /* The rank that the event is about, or NONE. */
} peer_event;

typedef struct {
  uint64_t last_heard_ns;
  peer_event incoming;     /* The event that is being received, */
  uint32_t received_bytes; /* and how much of it has arrived. */
  bool has_left;           /* It has said goodbye, or its connection has closed. */
  bool is_silent;
} neighbour_state;

typedef struct {
  /* These are constant while the thread runs. */
  const tree *tree;
  uint64_t *failure_word;    /* The rank's failure word, which is the `abort` of its host_report. */
  atomic_uint *dumps_wanted; /* Counts the requests for a dump that other ranks have made. */
  uint64_t interval_ns;      /* The time between two heartbeats. */
  int wake;                  /* An eventfd that makes the thread look at the failure word and the two flags below. */
  int failure_event;         /* An eventfd that is readable for good once a failure has been set and forwarded. */
  pthread_t thread;
  bool running;

  /* Another thread sets a flag and then writes `wake`. The thread reads `wake` and then the flags, so misses none. */
  atomic_bool stopping, has_dump_request;

  /* The thread writes these, and heartbeat_silent_rank reads them. Each stands alone, and publishes nothing else. */
  atomic_bool is_silent[MAX_RANKS];

  /* Only the thread uses these. */
  bool has_forwarded_failure;
  uint64_t last_dump_request_ns;
  neighbour_state neighbours[MAX_TREE_LINKS]; /* In the order of the tree's links. */
} heartbeat;

/* Starts the thread of a zeroed heartbeat. The interval follows from the timeout. Stop it whatever the status. */
status heartbeat_start(heartbeat *heartbeat, const tree *tree, uint64_t *failure_word, atomic_uint *dumps_wanted,
                       uint64_t timeout_ns);
/* Says goodbye to the neighbours, so that they do not take the closing of the tree for a death, and joins the thread.
 * It accepts a heartbeat that was never started. */
void heartbeat_stop(heartbeat *heartbeat);

/* Reports to the whole job that `rank` has failed. A rank keeps only the first failure that it learns of. */
void heartbeat_raise(heartbeat *heartbeat, failure_kind kind, uint32_t rank);
/* Increments `dumps_wanted` on all other ranks. Requests that come close together count as one. */
void heartbeat_ask_for_dumps(heartbeat *heartbeat);
/* Returns the lowest rank that has stopped responding, or NONE. */
uint32_t heartbeat_silent_rank(const heartbeat *heartbeat);

#endif
