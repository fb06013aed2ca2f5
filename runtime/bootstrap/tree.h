/* The connections that ranks keep: a binomial tree, so that no rank has more than a few. Each link has one connection
 * for all-gathers, and one on which the watch passes news. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_TREE_H
#define WEFT_RUNTIME_BOOTSTRAP_TREE_H

#include "runtime/bootstrap/rendezvous.h"

enum { FOR_DATA, FOR_EVENTS, PURPOSES, MAX_LINKS = 12 };

typedef struct {
  uint32_t rank;
  int connections[PURPOSES];
} tree_link;

typedef struct {
  uint32_t rank, ranks;
  uint32_t link_count;
  tree_link links[MAX_LINKS]; /* the parent, unless this is rank 0, and then the children */
} tree;

/* Close it whatever the status. */
status tree_join(const meeting_point *where, uint32_t rank, uint32_t ranks, uint64_t timeout_ns, tree *t);
void tree_close(tree *t);

/* On failure, `neighbour` is the rank that was being spoken to. */
status tree_allgather(const tree *t, const void *own, void *all, size_t size, wait_limit limit, uint32_t *neighbour);

#endif
