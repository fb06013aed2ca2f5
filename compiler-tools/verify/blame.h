/* Finds the step at which a wrong result went wrong. */
#ifndef WEFT_VERIFY_BLAME_H
#define WEFT_VERIFY_BLAME_H

#include "compiler-tools/verify/history.h"

/* A cell of input; of a result, it may instead be a segment. */
typedef struct {
  uint32_t rank, segment;
} term;

enum { MAX_CARRIERS = 6 };

typedef struct {
  uint32_t step;                                  /* NONE where no step has a part in it */
  phrase reason;                                  /* follows the step's name */
  uint32_t carriers[MAX_CARRIERS], carrier_count; /* the copies that brought it misplaced data, the latest first */
} blame;

/* Keeps what one search can lend the next. Zero it, and set the first four fields. */
typedef struct {
  arena *work;
  const history *history;
  bool (*belongs)(const void *context, uint32_t rank, uint32_t output_cell, term held);
  const void *context;

  uint64_t visits;
  uint32_t *marks, mark, *terms; /* by event */
  index_vector stack;
  const term *wanted;
  uint32_t wanted_count, room;
  bool *seen; /* by wanted term */
} blamer;

/* `wanted` are the terms, sorted, that the event `last` should have. No event on the way to it may have
 * read an unwritten cell. */
status find_blame(blamer *b, uint32_t last, const term *wanted, uint32_t count, blame *result);

int compare_terms(const void *left, const void *right);
/* "i[3] of rank 1" */
phrase input_name(const plan *p, term t);

#endif
