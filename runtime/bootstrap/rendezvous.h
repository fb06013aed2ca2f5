/* The server at which the ranks of a new communicator first meet, like NCCL's bootstrap root. Making a unique id starts
 * it on a detached thread, which owns all of its state and ends when set-up has succeeded or failed.
 *
 *     rank                                     server
 *     hello, with the rank's own listener  ->
 *                                          <-  first reply, once all have joined: where the rank's parent listens
 *     (connects to its neighbours in the tree)
 *     one byte, to say that it is linked   ->
 *                                          <-  second reply, once all are linked
 *
 * If a rank is missing, dies or disagrees with the others, the next reply to every rank is an error that names it.
 * tree.c has the rank's side of this exchange. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_RENDEZVOUS_H
#define WEFT_RUNTIME_BOOTSTRAP_RENDEZVOUS_H

#include "runtime/bootstrap/listener.h"

#define UNIQUE_ID_MAGIC "weft-id"

/* What a weft_unique_id starts with: all that a rank needs to reach the server. */
typedef struct {
  char magic[8]; /* UNIQUE_ID_MAGIC */
  secret secret;
  endpoint listener;
} rendezvous_address;

typedef struct {
  uint32_t status;
  endpoint parent;   /* Set only in a first reply that is OK. */
  char message[200]; /* The error, if the status is not OK. */
} rendezvous_reply;

/* Starts a server and says how to reach it. The id expires if no rank joins within the timeout. Once one has, the
 * others have as long as that rank's own timeout. */
status rendezvous_start(uint64_t timeout_ns, rendezvous_address *point);

/* In the binomial tree, a rank's parent is the rank without its lowest set bit. Rank 0 gives itself. */
static inline uint32_t tree_parent(uint32_t rank) { return rank & (rank - 1); }

#endif
