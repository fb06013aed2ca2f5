/* A topology as a synthesised plan uses it: by hops from one rank to another, which pass only through switches.
 * Relaying through ranks is the plan's own job.
 *
 * Where moving every rank on by one host leaves the topology as it is, only the first host's chunks need ways, and the
 * other hosts get copies of them. The copies of a wire then all bear the same load, and form one class. Without that
 * symmetry, each wire is a class of its own. */
#ifndef WEFT_SYNTHESISE_HOPS_H
#define WEFT_SYNTHESISE_HOPS_H

#include "compiler-tools/simulate/topology.h"

/* Which way data moves along the edge between a rank and its parent in a tree. */
typedef enum { FLOW_DOWN, FLOW_UP, FLOW_BOTH } flow_direction;

/* An edge that a tree may have. */
typedef struct {
  uint32_t parent, child;
  uint32_t first_class, end_class; /* in `classes`: those of the wires that its data crosses */
  double length;                   /* its latency over the mean of all hops; a rank's depth is the sum of these */
  uint32_t skipped_hosts;          /* between the parent's and the child's, going round all hosts in order */
} hop;

typedef struct {
  uint32_t ranks;
  uint32_t period; /* the ranks of a host if hosts are copies of each other, and else all ranks */

  VECTOR(hop) hops;     /* by parent, then child */
  uint32_t *first_hops; /* by parent, and one more */
  uint32_t *between;    /* by child and then parent, the hop, or NONE */
  double least_length;
  index_vector classes;
  uint32_t class_count;
  double *us_per_byte; /* by class: what a byte adds to each of its wires, with all its copies */
} hop_table;

/* Fails if some two ranks have no way between them. Without `uses_symmetry` the period is all ranks. */
status hop_table_build(arena *memory, topology *topology, flow_direction direction, bool uses_symmetry,
                       hop_table *table);

#endif
