/* The collectives, and the shape of their buffers. A segment is one rank's share: `count` elements. */
#ifndef WEFT_IR_COLLECTIVE_H
#define WEFT_IR_COLLECTIVE_H

#include "support/common.h"

/* The values are those of weft_collective. */
typedef enum {
  COLLECTIVE_CUSTOM, /* states no result */
  COLLECTIVE_ALLREDUCE,
  COLLECTIVE_ALLGATHER,
  COLLECTIVE_REDUCESCATTER,
  COLLECTIVE_ALLTOALL,
  COLLECTIVE_BROADCAST,
  COLLECTIVE_REDUCE,
  COLLECTIVE_GATHER,
  COLLECTIVE_SCATTER,
  COLLECTIVE_SENDRECV, /* each rank gets the input of one rank, by any permutation */
  COLLECTIVE_COUNT
} collective;

typedef struct {
  const char *name;
  bool wide_input, wide_output; /* the buffer has a segment for each rank, and not just one */
  bool reduces;
  bool from_root, to_root; /* only the root's input, or only its output, matters */
} collective_shape;

extern const collective_shape collectives[COLLECTIVE_COUNT];

static inline bool has_root(collective kind) { return collectives[kind].from_root || collectives[kind].to_root; }
static inline bool has_share_for_each_rank(collective kind) {
  return collectives[kind].wide_input || collectives[kind].wide_output;
}

/* Returns COLLECTIVE_CUSTOM for any other name. */
collective collective_named(const char *name);

#endif
