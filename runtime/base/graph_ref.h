/* A count of the captured graphs that still use something, such as a registered buffer or an uploaded program.
 *
 * The owner holds one reference and each graph another. The count is an object of its own, since a graph can outlive
 * the communicator, and the driver drops the graph's reference on a thread of its own. */
#ifndef WEFT_RUNTIME_BASE_GRAPH_REF_H
#define WEFT_RUNTIME_BASE_GRAPH_REF_H

#include <stdatomic.h>
#include <stdlib.h>

#include "support/common.h"
#include "support/status.h"

typedef struct {
  atomic_uint holders;
} graph_ref;

static inline status graph_ref_create(graph_ref **result) {
  *result = malloc(sizeof **result);
  if (!*result) return FAIL(ERROR_MEMORY, "out of memory for a count of graphs");
  atomic_init(&(*result)->holders, 1);
  return OK;
}

/* Drops one reference, and frees the count with the last. Accepts NULL. */
static inline void graph_ref_drop(void *reference) {
  graph_ref *dropped = reference;
  if (!dropped) return;

  /* The decrement pairs with the load in graph_ref_is_held, and with the other holders' decrements. */
  unsigned holders_before = atomic_fetch_sub(&dropped->holders, 1);
  if (holders_before == 1) free(dropped);
}

/* For the owner: whether any graph still holds a reference. */
static inline bool graph_ref_is_held(const graph_ref *reference) { return reference->holders > 1; }

#endif
