/* Happens-before, as a graph over some calls in a row. Every order that lanes, threads, queues and packets imply is an
 * explicit edge here. Nodes are numbered so that each edge leads to a higher number. */
#ifndef WEFT_VERIFY_GRAPH_H
#define WEFT_VERIFY_GRAPH_H

#include "compiler-tools/verify/cells.h"

typedef struct {
  uint32_t first_edge; /* its incoming edges run from here to those of the next node */
  uint32_t step;       /* NONE for a rank's start or end */
  uint32_t lane;       /* NONE for those, and for a queued request */
  uint32_t phase;      /* within one lane and call, a lower phase happens before a higher one */
  uint32_t rank;
  uint32_t call;
} graph_node;

typedef struct {
  uint32_t from;
  uint8_t weakness;
  uint16_t offset; /* as in the plan's edges */
} graph_edge;

typedef struct {
  uint32_t access; /* the node that touches the step's first cell */
  uint32_t done;   /* the node that an edge from the step starts at; NONE for a step by cell */
  bool per_cell;   /* each further cell has the next node */
} step_nodes;

typedef struct {
  const plan *plan;
  const uint32_t *order;
  cell_map cells;
  uint32_t calls;
  VECTOR(graph_node) nodes; /* and one more, which ends the edges of the last */
  VECTOR(graph_edge) edges;
  step_nodes *steps;       /* by call, then step */
  uint32_t *starts, *ends; /* by call, then written rank */
} graph;

/* Builds the graph of so many calls, each of which runs the steps in `order`. It lives in `work`. */
status graph_build(arena *work, const plan *plan, const uint32_t *order, placement where, uint32_t calls, graph *graph);

static inline bool is_queued_request(const graph_node *node) { return node->lane == NONE && node->step != NONE; }

/* The node at which a step touches the cell at `offset` in its operands. */
static inline uint32_t access_node(const graph *graph, uint32_t call, uint32_t step_index, uint32_t offset) {
  const step_nodes *nodes = &graph->steps[(size_t)call * graph->plan->steps.count + step_index];
  return nodes->access + (nodes->per_cell ? offset : 0);
}

#endif
