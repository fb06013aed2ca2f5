/* Where ranks first meet. Making a unique id starts a thread that tells each rank where its parent in the tree listens,
 * and until all are linked, tells all of any rank that is missing, dead or different. Then it ends. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_RENDEZVOUS_H
#define WEFT_RUNTIME_BOOTSTRAP_RENDEZVOUS_H

#include "runtime/bootstrap/listener.h"

/* The start of a weft_unique_id. */
typedef struct {
  char magic[8];
  secret secret;
  endpoint listener;
} meeting_point;

#define MEETING_MAGIC "weft-id"

/* Each rank gets two: when all have greeted, and when all have sent one byte to say that they are linked. */
typedef struct {
  uint32_t status;
  endpoint parent;
  char message[200];
} ruling;

/* The thread gives up if nobody comes within the timeout. */
status rendezvous_start(uint64_t timeout_ns, meeting_point *where);

static inline uint32_t tree_parent(uint32_t rank) { return rank & (rank - 1); }

#endif
