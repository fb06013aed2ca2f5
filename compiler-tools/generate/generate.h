/* The built-in algorithms, as plans. Each collective serves both placements with the same messages, touches no peer's
 * user buffer, and gives every rank the same bits. */
#ifndef WEFT_GENERATE_GENERATE_H
#define WEFT_GENERATE_GENERATE_H

#include "compiler-tools/ir/plan.h"

typedef enum {
  ALGORITHM_ONE_SHOT,
  ALGORITHM_TWO_SHOT,
  ALGORITHM_RING,
  ALGORITHM_TREE,
  ALGORITHM_HALVING_DOUBLING,
  ALGORITHM_PAIRWISE,
  ALGORITHM_TWO_LEVEL,
  ALGORITHM_HIERARCHICAL,
  ALGORITHM_COUNT
} algorithm;

extern const char *const algorithm_names[ALGORITHM_COUNT];

typedef struct {
  collective collective;
  algorithm algorithm;
  uint32_t ranks, root;
  uint32_t lanes;      /* of each rank; each runs the algorithm on its own part of the data */
  uint32_t host_ranks; /* so many consecutive ranks share a host; in a hierarchical plan the last may have fewer */
  bool packets;        /* its messages go as packets */
  bool in_offsets;     /* the plan has one rank's steps, which all ranks run; see ir/plan.h */
  bool in_switch;      /* the ranks meet in their scratch, by switch steps, and send no messages */

  /* Only for a hierarchical plan, or one in offsets. */
  const uint32_t *hosts; /* by rank, any number that tells its host; unless NULL, it replaces `host_ranks` */
  bool chains;           /* a broadcast or reduce goes from host to host, which is deep but lets its passes overlap */
} algorithm_spec;

static inline bool algorithm_follows_hosts(const algorithm_spec *spec) {
  return spec->algorithm == ALGORITHM_HIERARCHICAL || spec->in_offsets;
}

/* A send and its receive, which are proved as an in-place broadcast from rank 0 to rank 1. */
static inline algorithm_spec p2p_algorithm_spec(bool packets) {
  return (algorithm_spec){
      .collective = COLLECTIVE_SENDRECV, .algorithm = ALGORITHM_PAIRWISE, .ranks = 2, .lanes = 1, .packets = packets};
}

/* The trees that join the hosts on each rail of a hierarchical plan. Each carries an equal part of the rail's data. */
typedef struct {
  uint32_t hosts; /* in each tree: all, or all but the root's */
  uint32_t trees;
  uint32_t arity;
} host_forest;

host_forest host_forest_of(const algorithm_spec *spec, uint32_t hosts);

/* Whether there is such a built-in plan. */
bool algorithm_applies(collective kind, algorithm algorithm);

/* Whether it can also be written in offsets. */
bool algorithm_has_offsets(collective kind, algorithm algorithm);

/* The algorithm of a collective that can also be written with switch steps, or ALGORITHM_COUNT. */
algorithm algorithm_in_switch(collective kind);

/* The grid of a plan in offsets. Where the hosts differ in size, each rank is a row of its own. */
static inline rank_grid grid_for_hosts(uint32_t ranks, uint32_t hosts, uint32_t most_ranks) {
  const uint32_t columns = (uint64_t)hosts * most_ranks == ranks ? most_ranks : 1;
  return (rank_grid){.rows = ranks / columns, .columns = columns};
}

/* Builds the plan, without verifying it. Free it whatever the status. */
status generate(const algorithm_spec *wanted, plan *result);

#endif
