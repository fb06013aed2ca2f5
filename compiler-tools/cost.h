/* What a call costs, by a model of latencies and bandwidths. It need only rank the ways to run one call, and nothing
 * that is safe or unsafe depends on it. Every rank must get the same estimate from the same arguments, to the bit. */
#ifndef WEFT_COMPILER_COST_H
#define WEFT_COMPILER_COST_H

#include "compiler-tools/check.h"
#include "compiler-tools/target.h"

/* What lies between hosts. Each rank is taken to have a NIC of its own. */
typedef struct {
  double hop;               /* what it adds to a hop */
  double request;           /* of handing one message to the proxy */
  double link;              /* of each peer in a level, where the proxy serves them one after another by system calls */
  double rate;              /* of a rank, to or from other hosts */
  double pass_bytes;        /* that a rank best sends in one pass, while it stages the next in host memory; or 0 */
  double flag;              /* the part of `hop` that packets save, where they may cross; or 0 where they may not */
  uint32_t series;          /* a call with a root is timed as the mean of so many in a row; or 0 */
  uint32_t max_replicas;    /* more would only cut the messages shorter; or 0 */
  uint32_t series_messages; /* likewise, the most that all replicas of a level send in a call of a series */
} network_model;

static inline bool comes_in_series(const network_model *network, bool has_root) { return network->series && has_root; }

/* Times are in nanoseconds. Rates are in bytes a nanosecond, and count loads and stores together. */
typedef struct {
  double hop[PROTOCOLS];  /* from a value being ready until a peer can read it */
  double start;           /* what a call of bulk moves takes to start, beyond a call of packets */
  double direct_start;    /* the same in the direct kernel, or 0 where the back end has none */
  double fence_saved;     /* what that kernel saves if it has not written to peers */
  double member_start;    /* what a member of a fused group adds to `start` */
  double pass;            /* from one pass to the next */
  double lockstep_pass;   /* what that adds where all ranks work in every level, so that no other pass hides it */
  double move[PROTOCOLS]; /* of one move, however short */
  double irregular_move;  /* what a bulk move adds to that if it is misaligned, or not a sum of a common type */
  double irregular_slowdown[PROTOCOLS]; /* how many times as long a block takes for its bytes; 0 if no longer */
  double block_rate[PROTOCOLS];         /* of one block */
  double rank_rate[PROTOCOLS];          /* of a rank's memory, or its share of it */
  double link_rate;                     /* of a rank, to or from the peers on its host */
  double cache_bytes;                   /* of a rank; messages that fit cost its memory little */
  double pass_messages;    /* the traffic to those that is best for one of several passes; 0 for no limit */
  double long_round;       /* the bytes of a chunk that a block takes at once in such a pass */
  double min_share;        /* the bytes of a chunk for which another replica is worth its start */
  double packet_round;     /* the bytes of a chunk that a block's threads take at once; 0 where it has only one */
  double registered_share; /* of the calls between processes, those expected to have buffers that peers can reach */
  double system_call;      /* of one copy by the operating system from or to another process, however short */
  double pinning;          /* what such a copy takes for each byte, beyond the loads and stores */
  double scratch_room;     /* of a pass; 0 where it is not known */
  bool has_own_links;      /* ranks are joined by links, which the levels of a plan may load unevenly */
  host_sizes hosts;
  network_model network;
} machine_model;

/* A level is a set of moves that need only those of earlier levels. This describes `repeats` levels in a row, each as
 * on its busiest rank. Sizes are in chunks, and packets count twice. */
typedef struct {
  uint32_t repeats;
  uint32_t moves;
  double widest;      /* the operands of the largest move */
  double traffic;     /* the operands of all moves */
  double messages;    /* the part of the traffic that lies in scratch */
  double remote;      /* the part of the traffic that lies on other ranks */
  double repeated;    /* the part of that which other ranks load too, so that it comes from the cache */
  double summed;      /* the part of `remote` that is read for a sum */
  uint32_t hops;      /* 1 if the level touches a peer, and so signals it afterwards */
  uint32_t crossings; /* the messages to other hosts, or those from them if they are more */
  uint32_t links;     /* the peers at their other ends */
  double network;     /* their size in all */
} level_cost;

enum {
  MAX_LEVEL_COSTS = 32,  /* any further levels of a plan count as repeats of the last */
  MAX_LANES = 16,        /* that an estimate considers */
  MAX_DIRECT_MOVES = 16, /* that the direct kernel takes */
  MAX_DIRECT_TERMS = 8,  /* of one such move */
};

/* All that the model needs to know of a plan, whatever the size of a call. */
typedef struct {
  uint32_t count;           /* of `levels` */
  bool is_direct;           /* its moves touch the buffers of peers, so a call begins with entries */
  bool writes_to_peers;     /* if it is direct and does not, it ends without a fence */
  bool has_root;            /* so a rank can go on to the next call when its own levels are done */
  uint32_t preferred_lanes; /* as the plan states them, or 0 */
  double segment_chunks, scratch_chunks;
  double step_chunks; /* the length of the chunks of the compiled plan, which a closed form counts in segments */
  double busy;        /* the share of the levels in which one rank works; in the others it can run other passes */
  level_cost levels[MAX_LEVEL_COSTS];
} plan_cost;

/* Measures the plan as optimised for a target. Gives ERROR_LIMIT where it cannot be optimised. */
status cost_of_plan(const checked_plan *source, compile_target target, plan_cost *cost);
/* Works out the cost of a built-in algorithm through messages, without generating it. */
void cost_of_algorithm(const algorithm_spec *spec, host_sizes hosts, protocol how, plan_cost *cost);
/* The same on the buffers of peers, out of place, for an algorithm in which ranks send straight to each other. */
void direct_cost_of_algorithm(const algorithm_spec *spec, plan_cost *cost);
/* Whether the algorithm is one of those, and can run so in place too. */
bool algorithm_gains_by_direct(const algorithm_spec *spec);
/* The cost of an algorithm with a root, where the network has a `series`. */
void cost_in_series(const algorithm_spec *spec, host_sizes hosts, protocol how, plan_cost *cost);

/* A way to run a call, and its time. */
typedef struct {
  double ns;
  uint32_t lanes;
  uint64_t passes;
  uint64_t min_share;    /* the fewest bytes of a chunk that one replica should get */
  uint64_t share_unit;   /* unless 0, a longer share is best a multiple of this */
  uint32_t max_replicas; /* unless 0 */
  bool is_direct;        /* the time is that of the direct kernel, whose blocks share all moves of one level */
} estimate;

/* The share of the traffic to memory that is saved where it fits the cache. */
static const double SAVED_IN_CACHE = 0.5;

/* A simpler way to run a call stands, unless another takes at most this share of its time. */
static const double WORTHWHILE = 0.97;

/* Finds the best numbers of lanes and passes. The blocks that the lanes leave over run replicas. */
estimate estimate_call(const machine_model *model, const plan_cost *cost, protocol how, uint64_t segment_bytes,
                       uint32_t blocks);
/* The time of a direct call, where the operating system has to copy all operands on other ranks. The cost
 * must be from cost_of_plan. */
double estimate_cross_memory(const machine_model *model, const plan_cost *cost, uint64_t segment_bytes, uint32_t blocks,
                             uint64_t passes);

#endif
