/* The least time that any plan can take for a collective on a topology, if switches neither sum nor copy. */
#ifndef WEFT_SIMULATE_BOUND_H
#define WEFT_SIMULATE_BOUND_H

#include "compiler-tools/ir/collective.h"
#include "compiler-tools/simulate/topology.h"

/* It is zero for a collective that states no result. */
typedef struct {
  double latency_us;  /* of starting, and of the longest way that any data must go */
  double us_per_byte; /* that the wires need, for each byte of a rank's larger buffer */
} bound;

/* `root` may be NONE. */
status bound_find(const topology *topology, collective kind, uint32_t root, bound *result);

/* Sets whether a plan might take only `us_per_byte`, if it moves its data in whole chunks, each of which is some share
 * of the call's size. This looks only at the borders of ranks and of hosts, so it is quick, and errs toward true. */
status bound_allows_chunks(const topology *machine, collective kind, uint32_t root, double chunk_share,
                           double us_per_byte, bool *result);

static inline double bound_us(bound found, double size) {
  return size * found.us_per_byte > found.latency_us ? size * found.us_per_byte : found.latency_us;
}

/* The two methods that bound_find combines. Each raises `us_per_byte`, which comes in above 0, and leaves out the
 * topology's scale of rates. */

/* For data that is only copied or only summed, the tightest cut is the optimum. */
status bound_by_cuts(arena *work, const topology *topology, collective kind, uint32_t root, double *us_per_byte);
/* For an allreduce or an alltoall, it approaches the optimum from below. */
status bound_by_prices(arena *work, const topology *topology, collective kind, double *us_per_byte);

#endif
