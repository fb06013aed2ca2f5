/* A plan that the synthesiser may choose: a forest, or a built-in algorithm. It is made when it is first timed. */
#ifndef WEFT_SYNTHESISE_CANDIDATE_H
#define WEFT_SYNTHESISE_CANDIDATE_H

#include "compiler-tools/simulate/prediction.h"
#include "compiler-tools/synthesise/forest.h"

typedef struct {
  collective collective;
  uint32_t root;
  topology *topology; /* built for the ranks, of which there are at most MAX_SYNTHESIS_RANKS */
  const runtime_setup *setup;
} synthesis_goal;

typedef struct {
  forest forest;       /* zeroed in a built-in one */
  algorithm_spec spec; /* of a built-in one */

  bool is_made, is_too_large;
  checked_plan checked;
  prediction prediction;
} candidate;

typedef struct {
  checked_plan *plan;       /* it lives as long as the candidate; NULL if that passes a limit */
  uint32_t preferred_lanes; /* with which it was timed, or 0 */
  double us;
  uint32_t busiest_wire; /* or NONE */
  double busy_us;        /* of that wire */

  /* How the call runs. */
  uint32_t lanes;
  uint64_t passes;
  uint32_t level_moves; /* the most of one rank in one level */

  uint64_t effort; /* of timing it, in runs of the simulator */
} timed_plan;

/* `size` is the bytes of a rank's larger buffer. A plan that passes a limit takes forever. */
status candidate_time(candidate *timed, const synthesis_goal *goal, double size, uint32_t preferred_lanes,
                      timed_plan *result);
/* Times a plan as it has been written out, and leaves the `plan` of the result as it is. */
status candidate_time_as_text(bytes text, const synthesis_goal *goal, double size, timed_plan *result);
/* The time of its busiest wire alone, which is far quicker to find. */
status candidate_least_us(candidate *timed, const synthesis_goal *goal, double size, double *us);
void candidate_free(candidate *freed);

static inline bool is_same_plan(const timed_plan *first, const timed_plan *second) {
  return first->plan == second->plan && first->preferred_lanes == second->preferred_lanes;
}

/* The plan with the lanes of this timing, which it keeps until the next. */
static inline checked_plan *plan_as_timed(const timed_plan *timed) {
  timed->plan->plan.preferred_lanes = timed->preferred_lanes;
  return timed->plan;
}

#endif
