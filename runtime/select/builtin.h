/* Which built-in algorithm a call gets: the one that a model of the machine finds fastest. */
#ifndef WEFT_RUNTIME_SELECT_BUILTIN_H
#define WEFT_RUNTIME_SELECT_BUILTIN_H

#include "compiler-tools/cost.h"
#include "runtime/topology/peer_table.h"

/* The most ranks for which a plan can be chosen and compiled. A job that runs has at most MAX_RANKS. */
enum { MAX_COMPILED_RANKS = 16384 };

/* What the ranks have agreed on at set-up, as far as it bears on the choice. */
typedef struct {
  const peer_table *peers;
  uint32_t ranks, blocks;
  protocol protocol; /* that the user has asked for, or PROTOCOLS */
  machine_model model;
  bool is_batch_invariant; /* all sums must add the ranks in their order, so that every size gets the same bits */
  bool keeps_to_rails;     /* data between hosts must stay on its rail, where the collective has such an algorithm */
  bool forbids_forwarding; /* an alltoall must send each chunk from the rank that has it */
} selection_context;

/* The machine as a member of a fused group has it, with so many of the blocks. ALL_BLOCKS gives it as it is. */
selection_context selection_share(const selection_context *context, uint32_t block_share);
/* Makes it the machine of a call that is misaligned, or whose arithmetic is not a sum of a common type. */
void selection_make_irregular(selection_context *context);

/* The share of the calls that can run direct, since peers can reach all their buffers. Between processes, nobody knows
 * beforehand which those will be. */
double selection_direct_share(const selection_context *context);

/* Whether calls may run with this protocol. */
bool selection_allows(const selection_context *context, protocol how);

bool builtin_is_candidate(const selection_context *context, collective kind, algorithm candidate);

/* Completes the description of a built-in plan. If `wanted` is ALGORITHM_COUNT, the algorithm is chosen too. `size` is
 * as plans state their ranges. The result points into the peer table. */
algorithm_spec builtin_spec(const selection_context *context, collective kind, algorithm wanted, uint32_t root,
                            uint64_t size);

/* A call in which peers can reach all buffers, and all ranks have one placement. */
typedef struct {
  uint64_t size;
  placement where;
  bool ends_in_norm;
} direct_request;

/* The fastest of the context's candidates for such a call, or `staged` if none of them gains by running direct. */
algorithm_spec builtin_direct_spec(const selection_context *context, algorithm_spec staged, direct_request request);

/* Whether a call gets a built-in plan with switch steps, where those can run as multicast. The model knows no switch,
 * so that is wherever there is such a plan and the model would move the data in bulk. */
bool builtin_suits_switch(const selection_context *context, collective kind, uint64_t size);
/* That plan, for a collective that has one. */
algorithm_spec builtin_in_switch(const selection_context *context, collective kind, uint64_t size);

/* The model's time in nanoseconds for one algorithm and protocol, with rank 0 as the root. It is 0 if calls cannot have
 * that pair, or weft would never choose it. */
double builtin_time(const selection_context *context, collective kind, algorithm wanted, protocol how, uint64_t size);

/* A plain plan of the collective, which serves any number of ranks. */
algorithm_spec builtin_example(uint32_t ranks, collective kind, uint32_t root);

#endif
