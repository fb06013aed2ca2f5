/* What the algorithms are written with. An algorithm gives the steps of one rank, and the builder repeats them in each
 * lane. Errors are kept in the builder, so that an algorithm reads as a list of moves. */
#ifndef WEFT_GENERATE_BUILDER_H
#define WEFT_GENERATE_BUILDER_H

#include "compiler-tools/generate/hosts.h"
#include "support/map.h"

/* A chunk as one lane counts them, or the next message to or from a peer. */
typedef struct {
  buffer_kind buffer;
  uint32_t index;
  bool is_on_all_ranks; /* it is scratch, and stands for that chunk of every rank, which the switch reaches */
} location;

static inline location input(uint32_t chunk) { return (location){.buffer = BUFFER_INPUT, .index = chunk}; }
static inline location output(uint32_t chunk) { return (location){.buffer = BUFFER_OUTPUT, .index = chunk}; }
static inline location scratch(void) { return (location){.buffer = BUFFER_SCRATCH}; }
static inline location message(uint32_t peer) { return (location){.buffer = BUFFER_MESSAGES, .index = peer}; }

typedef struct {
  arena memory;
  const algorithm_spec *spec;
  plan *plan;
  uint32_t rank, ranks;
  uint32_t chunks;                        /* of a segment, in one lane */
  uint32_t position;                      /* of the next step in the rank's lanes */
  VECTOR(location) sources, destinations; /* of the move that is being made */
  host_map hosts;                         /* of a hierarchical plan, or one in offsets */
  const void *context;                    /* of the rank_writer */
  map links;
  status failure; /* the first; after it, nothing more is added */
} builder;

/* An algorithm that is not built in. */
typedef struct {
  const char *name;
  uint32_t chunks; /* of a segment, in one lane */
  void (*write_rank)(builder *);
  const void *context;
} rank_writer;

/* Does for it what `generate` does. The spec's algorithm has no meaning. */
status generate_by(const algorithm_spec *spec, rank_writer writer, plan *result);

/* A move is some calls of `from` and `to`, and then one of `emit`. It sums its sources in the order given, and each
 * operand is so many chunks long. A move with no destination is dropped. */
void from(builder *builder, location source);
void to(builder *builder, location destination);
void emit(builder *builder, uint32_t chunks);
/* Does all three for a last source and one destination. */
void copy(builder *builder, location source, location destination, uint32_t chunks);
/* Either `from` or `to`. */
typedef void operand_adder(builder *builder, location operand);

/* The algorithms. Each adds the steps of the builder's present rank. */
void one_shot_allreduce(builder *builder);
void two_shot_allreduce(builder *builder);
void two_level_allreduce(builder *builder);
void two_shot_broadcast(builder *builder);
void two_shot_reduce(builder *builder);
void one_shot_allgather(builder *builder);
void one_shot_reducescatter(builder *builder);
void one_shot_gather(builder *builder);
void one_shot_scatter(builder *builder);
void pairwise_alltoall(builder *builder);
void send_and_receive(builder *builder);
void ring_allreduce(builder *builder);
void ring_allgather(builder *builder);
void ring_reducescatter(builder *builder);
void tree_allreduce(builder *builder);
void tree_broadcast(builder *builder);
void tree_reduce(builder *builder);
void halving_doubling_allreduce(builder *builder);
void hierarchical_trees(builder *builder);
void hierarchical_alltoall(builder *builder);
void allreduce_in_offsets(builder *builder);
void allgather_in_offsets(builder *builder);
void reducescatter_in_offsets(builder *builder);
void alltoall_in_offsets(builder *builder);
void allreduce_in_switch(builder *builder);
void allgather_in_switch(builder *builder);
void reducescatter_in_switch(builder *builder);

/* The chunks of a segment in one lane of a hierarchical plan. The builder must have its hosts. */
uint32_t hierarchical_chunks(const builder *builder);

#endif
