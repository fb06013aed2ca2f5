/* A plan as a flow of values: which rank makes each, from which others and in what order, and which outputs get it.
 * Buffers, lanes and waits are gone. All that the optimiser must keep is here, so whatever is emitted from a flow is
 * still the user's algorithm. A flow owns its arena. The passes are declared in the order in which they run. */
#ifndef WEFT_OPTIMISE_FLOW_H
#define WEFT_OPTIMISE_FLOW_H

#include <stdio.h>

#include "compiler-tools/check.h"

/* With no sources it is a cell of its rank's input, with one a copy, and else a sum from left to right. A source on
 * another rank crosses from there. Sources come before their nodes. */
typedef struct {
  uint32_t rank;
  uint32_t cell; /* of an input */
  uint32_t first_source, sources;
  place place;
} flow_node;

typedef struct {
  uint32_t rank, cell;
  uint32_t node; /* on that rank */
} flow_output;

typedef struct {
  arena memory;
  const plan *source;
  uint32_t merged_cells; /* of the source, in one of the flow's */
  VECTOR(flow_node) nodes;
  index_vector sources;
  VECTOR(flow_output) outputs; /* by rank and cell */
} flow;

static inline uint32_t *sources_of(const flow *flow, const flow_node *node) {
  return flow->sources.at + node->first_source;
}

/* A pass gives ERROR_LIMIT for a plan that is better run as written. */

/* Follows every cell through the steps. Copies within a rank vanish. */
status flow_trace(const checked_plan *source, placement where, flow *flow);
/* Merges neighbouring cells that go the same way, such as the instances of an algorithm, into whole chunks. */
status flow_coarsen(flow *flow);
/* Joins a rank's partial sums into one, which reads its sources where they arrive. */
status flow_fuse(flow *flow);

/* Removes the nodes that no output needs. */
status flow_prune(flow *flow);
/* Appends a node and a copy of its sources, and gives its index. */
status flow_add(flow *flow, flow_node added, const uint32_t *sources, uint32_t *index);
/* Lists the nodes and the outputs, one to a line. */
void flow_print(const flow *flow, FILE *stream);

#endif
