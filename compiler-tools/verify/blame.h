/* Finds the step at which a wrong result went wrong. */
#ifndef WEFT_VERIFY_BLAME_H
#define WEFT_VERIFY_BLAME_H

#include "compiler-tools/verify/history.h"

/* One addend of a sum: a cell of a rank's input. In an `outcome`, `segment` counts whole segments instead of cells. */
typedef struct {
  uint32_t rank, segment;
} term;

enum { MAX_CARRIERS = 6 };

typedef struct {
  uint32_t step;                                  /* NONE where no step has a part in it */
  phrase reason;                                  /* follows the step's name */
  uint32_t carriers[MAX_CARRIERS], carrier_count; /* the copies that brought it misplaced data, the latest first */
} blame;

/* The state of the searches, whose memory each one reuses. Zero it, and set the first four fields. `belongs` says
 * whether a term is part of what an output cell should hold. */
typedef struct {
  arena *work;
  const history *history;
  bool (*belongs)(const void *context, uint32_t rank, uint32_t output_cell, term held);
  const void *context;

  uint64_t visits;       /* the work so far, which has a budget */
  uint32_t *marks, mark; /* by event: it is marked if its entry equals `mark` */
  uint32_t *terms;       /* by event, how many it sums */
  index_vector stack;
  const term *wanted;
  uint32_t wanted_count, seen_capacity;
  bool *seen; /* by wanted term */
} blamer;

/* `wanted` are the terms, sorted, that the event `last` should have. No event on the way to it may have
 * read an unwritten cell. */
status find_blame(blamer *blamer, uint32_t last, const term *wanted, uint32_t count, blame *result);

/* For qsort: by rank, and then by segment. */
int compare_terms(const void *left, const void *right);
/* "i[3] of rank 1" */
phrase input_name(const plan *plan, term term);

#endif
