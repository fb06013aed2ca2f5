/* Tells whether any captured graph still uses something. It is freed by the last of its owner and those graphs. */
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
  if (!(*result = malloc(sizeof **result))) return FAIL(ERROR_MEMORY, "out of memory for a lease");
  atomic_init(&(*result)->holders, 1);
  return OK;
}

/* Accepts NULL. */
static inline void graph_ref_drop(void *held) {
  if (held && atomic_fetch_sub(&((graph_ref *)held)->holders, 1) == 1) free(held);
}

static inline bool graph_ref_is_held(const graph_ref *l) { return l->holders > 1; }

#endif
