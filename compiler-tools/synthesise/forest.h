/* A way for each chunk of a collective. It is a tree that spans all ranks, or in an alltoall a path, which is a tree
 * with one leaf. The ways are packed onto the wires so that the busiest has as little to carry as can be. */
#ifndef WEFT_SYNTHESISE_FOREST_H
#define WEFT_SYNTHESISE_FOREST_H

#include "compiler-tools/ir/plan.h"
#include "compiler-tools/synthesise/hops.h"

/* The parent of a root, and of a rank that a path does not pass. */
enum { NO_PARENT = UINT16_MAX };

typedef struct {
  uint32_t root;
  uint32_t leaf;     /* of a path; NONE in a tree that spans all ranks */
  uint32_t chunk;    /* within its segment; in an allreduce, among those of the first host */
  uint16_t *parents; /* by rank */
} tree;

typedef struct {
  double depth_price; /* of lying one mean hop further from the root, as a share of the mean price of a hop */
  double skip_price;  /* of each host that a tree's hop skips, likewise */
  double steepness;   /* of the prices in the last pass; see prices.h */
} forest_weights;

typedef struct {
  collective collective;
  uint32_t root;   /* of a broadcast or reduce */
  uint32_t chunks; /* of a segment; in an allreduce, of the first host */
  forest_weights weights;
  double us_per_byte; /* the bound, near which the packing may stop */
  uint64_t effort;    /* the hops that it may look at, beyond those of a first pass */
} forest_spec;

/* It holds the trees of the first period of ranks. A forest owns its arena. */
typedef struct {
  arena memory;
  forest_spec spec;
  const hop_table *table;
  VECTOR(tree) trees;
  double us_per_byte; /* of the busiest wire, for each byte of the call */
  uint64_t effort;    /* that it has taken */
} forest;

/* A packing within this factor of the bound is not improved further. */
static const double NEAR_BOUND = 1.005;

flow_direction direction_of(collective kind);

/* Of the call's size. */
double chunk_share_of(const hop_table *table, forest_spec spec);

/* The same table and spec give the same forest on every machine. Free its arena whatever the status. */
status forest_pack(const hop_table *table, forest_spec spec, forest *result);

/* Writes the forest and its copies as a plan, without verifying it. Free the plan whatever the status. */
status forest_write_plan(const forest *source, plan *result);

#endif
