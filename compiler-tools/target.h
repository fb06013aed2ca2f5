/* What a plan is compiled for. */
#ifndef WEFT_COMPILER_TARGET_H
#define WEFT_COMPILER_TARGET_H

#include <stdio.h>

#include "compiler-tools/ir/plan.h"

/* Any but the first has the plan optimised. Packets carry their own flags; a bulk move is followed by a fence and one.
 */
typedef enum { PROTOCOL_AS_WRITTEN, PROTOCOL_PACKETS, PROTOCOL_BULK, PROTOCOLS } protocol;

typedef struct {
  placement where;
  uint32_t blocks;       /* most lanes of a rank */
  bool private_buffers;  /* no rank can reach another's input or output */
  const uint32_t *hosts; /* by rank, the number of its host; NULL where all share one. Needs private buffers */
  uint64_t topology;     /* stands for `hosts` in caches */
  protocol protocol;
  FILE *listing;     /* unless NULL, gets the plan after each pass */
  FILE *disassembly; /* unless NULL, gets the bytecode */
} compile_target;

/* With `topology`, tells one target from another. */
static inline uint64_t target_key(const compile_target *t) {
  return pair_key(t->blocks, t->where | (uint32_t)t->private_buffers << 1 | t->protocol << 2);
}

#endif
