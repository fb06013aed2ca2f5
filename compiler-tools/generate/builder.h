/* What the algorithms are written with. An algorithm gives the steps of one rank, and the builder repeats them in each
 * lane. Errors are kept in the builder, so that an algorithm reads as a list of moves. */
#ifndef WEFT_GENERATE_BUILDER_H
#define WEFT_GENERATE_BUILDER_H

#include "compiler-tools/generate/generate.h"
#include "support/map.h"

/* A chunk as one lane counts them, or the next message to or from a peer. */
typedef struct {
  buffer_kind buffer;
  uint32_t index;
} spot;

static inline spot input(uint32_t chunk) { return (spot){BUFFER_INPUT, chunk}; }
static inline spot output(uint32_t chunk) { return (spot){BUFFER_OUTPUT, chunk}; }
static inline spot spare(void) { return (spot){BUFFER_SCRATCH, 0}; }
static inline spot wire(uint32_t peer) { return (spot){BUFFER_MESSAGES, peer}; }

typedef struct {
  arena memory;
  const algorithm_spec *algorithm_spec;
  plan *plan;
  uint32_t rank, ranks;
  uint32_t chunks; /* of a segment, in one lane */
  uint32_t position;
  VECTOR(spot) sources, destinations;
  map links;
  status failure;
} builder;

/* A move is some calls of from and to, and then one of emit. */
void from(builder *b, spot source);
void to(builder *b, spot destination);
void emit(builder *b, uint32_t chunks);
void copy(builder *b, spot source, spot destination, uint32_t chunks);

void one_shot_allreduce(builder *b);
void two_shot_allreduce(builder *b);
void two_level_allreduce(builder *b);
void one_shot_allgather(builder *b);
void one_shot_reducescatter(builder *b);
void one_shot_gather(builder *b);
void one_shot_scatter(builder *b);
void pairwise_alltoall(builder *b);
void send_and_receive(builder *b);
void ring_allreduce(builder *b);
void ring_allgather(builder *b);
void ring_reducescatter(builder *b);
void tree_allreduce(builder *b);
void tree_broadcast(builder *b);
void tree_reduce(builder *b);
void halving_doubling_allreduce(builder *b);

#endif
