/* What a call costs, by a model of latencies and bandwidths. It need only rank the ways to run one call. */
#ifndef WEFT_COMPILER_COST_H
#define WEFT_COMPILER_COST_H

#include "compiler-tools/check.h"
#include "compiler-tools/target.h"

/* Times are in nanoseconds, and rates in bytes a nanosecond, loads and stores together. */
typedef struct {
  double hop[PROTOCOLS]; /* from a value being ready until a peer can read it */
  double start,
      direct_start; /* of bulk moves, beyond that of packets: as bytecode, and where it is not 0, as a flat call */
  double pass;      /* from one to the next */
  double move;      /* of one move, however short */
  double block_rate[PROTOCOLS];
  double rank_rate[PROTOCOLS]; /* of a rank's memory, or its share of it */
  double link_rate;            /* of a rank, to or from its peers */
  double cache_bytes;          /* of a rank; messages that fit cost its memory little */
  double min_share;            /* bytes, for which another replica is worth its start */
} machine_model;

/* So many levels in a row, each as on its busiest rank. Sizes are in chunks, and packets count twice. */
typedef struct {
  uint32_t repeats;
  uint32_t moves;
  double widest, traffic;  /* operands of one move, and of all */
  double messages, remote; /* of those, the ones in scratch, and those on other ranks */
  uint32_t hops;
} level_cost;

enum { MAX_LEVEL_COSTS = 32, MAX_LANES = 16, MAX_DIRECT_MOVES = 16 };

typedef struct {
  uint32_t count;
  bool is_direct;
  double segment_chunks, scratch_chunks;
  double busy; /* the share of the levels in which one rank works; in the others it can run other passes */
  level_cost levels[MAX_LEVEL_COSTS];
} plan_cost;

/* Of the plan as optimised for a target. Gives ERROR_LIMIT where it cannot be. */
status cost_of_plan(const checked_plan *source, compile_target target, plan_cost *load);
/* Of a built-in algorithm through messages, without generating it. */
void cost_of_algorithm(const algorithm_spec *r, protocol how, plan_cost *load);
/* The same on the buffers of peers. Returns false for an algorithm that gains little by that. */
bool direct_cost_of_algorithm(const algorithm_spec *r, plan_cost *load);

typedef struct {
  double ns;
  uint32_t lanes;
  uint64_t passes;
  uint64_t min_share; /* of a chunk, for one replica */
  bool is_direct;     /* one direct level, whose moves all blocks share */
} estimate;

/* A simpler way to run a call stands, unless another takes at most this share of its time. */
static const double WORTHWHILE = 0.97;

/* With the best numbers of lanes and passes. The blocks that the lanes leave over run replicas. */
estimate estimate_call(const machine_model *m, const plan_cost *load, protocol how, uint64_t segment_bytes,
                       uint32_t blocks);

#endif
