/* Tells whether any captured graph still uses something. It is freed by the last of its owner and those graphs. */
#ifndef WEFT_RUNTIME_LEASE_H
#define WEFT_RUNTIME_LEASE_H

#include <stdatomic.h>
#include <stdlib.h>

#include "support/common.h"
#include "support/status.h"

typedef struct {
  atomic_uint holders;
} lease;

static inline status lease_create(lease **result) {
  if (!(*result = malloc(sizeof **result))) return FAIL(ERROR_MEMORY, "out of memory for a lease");
  atomic_init(&(*result)->holders, 1);
  return OK;
}

/* Accepts NULL. */
static inline void lease_drop(void *held) {
  if (held && atomic_fetch_sub(&((lease *)held)->holders, 1) == 1) free(held);
}

static inline bool lease_is_held(const lease *l) { return l->holders > 1; }

#endif
