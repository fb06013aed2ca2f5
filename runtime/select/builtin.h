/* Which built-in algorithm a call gets: the one that a model of the machine finds fastest, or two levels for an
 * allreduce across equal hosts. */
#ifndef WEFT_RUNTIME_SELECT_BUILTIN_H
#define WEFT_RUNTIME_SELECT_BUILTIN_H

#include "compiler-tools/cost.h"

/* What ranks have agreed on at set-up. */
typedef struct {
  uint32_t ranks, blocks;
  uint32_t host_ranks; /* where there are several hosts, each with so many consecutive ranks, more than one; or 0 */
  bool networked, shares_buffers;
  protocol protocol; /* that the user has asked for, or PROTOCOLS */
  machine_model model;
} selection_context;

static inline bool selection_allows(const selection_context *e, protocol how) {
  if (e->networked && e->protocol != PROTOCOL_AS_WRITTEN) return how == PROTOCOL_BULK;
  return e->protocol == PROTOCOLS ? how != PROTOCOL_AS_WRITTEN : how == e->protocol;
}

bool builtin_is_candidate(const selection_context *e, collective c, algorithm a);

/* With ALGORITHM_COUNT it is chosen. `size` is as plans state their ranges. */
algorithm_spec builtin_spec(const selection_context *e, collective c, algorithm a, uint32_t root, uint64_t size);

/* A plain one, for any number of ranks. */
algorithm_spec builtin_example(uint32_t ranks, collective c, uint32_t root);

#endif
