/* Which built-in algorithm a call gets. The rules are not tuned; they keep the steps of a rank few for small calls, and
 * its traffic low for large ones. */
#ifndef WEFT_RUNTIME_BUILTIN_H
#define WEFT_RUNTIME_BUILTIN_H

#include "compiler-tools/generate/generate.h"

/* What ranks have agreed on at set-up. */
typedef struct {
  uint32_t ranks, blocks;
  uint64_t packet_bytes; /* calls up to this size use packets */
  uint32_t host_ranks;   /* where there are several hosts, each with so many consecutive ranks, more than one; or 0 */
} ensemble;

/* `size` is as plans state their ranges. */
recipe builtin_recipe(const ensemble *ranks, collective c, uint32_t root, uint64_t size);

#endif
