/* Inputs for all ranks of one call, and the outputs that a plain loop computes from them.
 * Random floating-point inputs are small enough that every order of reduction gives the same, exact result. */
#ifndef WEFT_CLI_HARNESS_SAMPLE_H
#define WEFT_CLI_HARNESS_SAMPLE_H

#include "cli/harness/numbers.h"
#include "runtime/plans/plan.h"

typedef struct {
  weft_type type;
  weft_op op;
  size_t count;
  uint64_t seed;
  bool special_values; /* NaN and infinities among the inputs */
} sample_options;

typedef struct {
  char *input;
  size_t input_bytes, output_bytes;
  const char **expected; /* by output segment; NULL where the result is undefined */
  uint64_t scalar;       /* an element */
} rank_sample;

typedef struct {
  arena memory;
  sample_options options;
  size_t segment_bytes;
  uint32_t ranks;
  bool reduces;
  double tolerance; /* 0 wherever the result is exact */
  rank_sample *by_rank;
} sample;

/* Gives a sample with inputs of zero, scalars of one, and no expected results. Free its arena whatever the status. */
status sample_start(const weft_plan *p, placement where, sample_options options, sample *s);
/* Gives a sample with random inputs. It serves any plan of the same collective, ranks and root. */
status sample_random(const weft_plan *p, placement where, sample_options options, sample *s);

/* Whether a rank's output segment means anything after the call. */
bool segment_is_defined(const weft_plan *p, placement where, uint32_t rank, uint32_t segment);

/* Names the first wrong element, as ERROR_INTERNAL. */
status sample_compare(const sample *s, uint32_t rank, const char *output);

#endif
