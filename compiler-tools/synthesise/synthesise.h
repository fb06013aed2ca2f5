/* Finds the fastest plan that it can for a collective on a topology.
 *
 * It packs forests of several kinds, from shallow ones with one chunk for small calls to those that reach the bound.
 * These and the built-in algorithms are the candidates, and for each size the simulator chooses among them. No step
 * depends on the clock or on chance, so the same arguments always give the same plan. */
#ifndef WEFT_SYNTHESISE_SYNTHESISE_H
#define WEFT_SYNTHESISE_SYNTHESISE_H

#include "compiler-tools/simulate/bound.h"
#include "compiler-tools/synthesise/shortlist.h"

enum { MAX_SYNTHESIS_RANKS = 1024, MAX_BUILT_INS = ALGORITHM_COUNT + 1 };

typedef struct {
  synthesis_goal goal;
  bound bound;
  shortlist shortlist;
  candidate built_ins[MAX_BUILT_INS];
  uint32_t built_in_count;
} synthesiser;

/* The choice for one size. */
typedef struct {
  timed_plan chosen;
  timed_plan built_in; /* the fastest; it has no plan if all pass a limit */
  double bound_us;
} synthesis;

static inline bool can_synthesise(collective kind) { return kind >= COLLECTIVE_ALLREDUCE && kind <= COLLECTIVE_REDUCE; }

/* What the goal points to must outlive the synthesiser. Close it whatever the status. */
status synthesiser_open(synthesiser *self, synthesis_goal goal);
void synthesiser_close(synthesiser *self);

/* `size` is the bytes of a rank's larger buffer. */
status synthesiser_choose(synthesiser *self, double size, synthesis *result);

#endif
