/* Times calls. A batch is as a rule 100 calls (10 from 16M up), on the GPU in one graph. A timing is 3 batches on the
 * slowest rank, and a figure is the median of 7 timings. */
#ifndef WEFT_CLI_HARNESS_TIMING_H
#define WEFT_CLI_HARNESS_TIMING_H

#include "cli/harness/trial.h"

typedef struct {
  double us;
  double enqueue_us; /* on the GPU, the host's time for an eager call; else 0 */
  uint32_t blocks;
} timing;

typedef struct {
  uint32_t batch; /* calls, or groups of them */
  uint32_t runs;  /* each figure is the best of so many */
} timing_method;

/* The batch for single calls. `size` is of a rank's larger buffer. */
uint32_t usual_batch(uint64_t size);

/* These check the result first. */
status time_group(trial_group group, job *j, timing_method method, timing *result);
status time_trial(const trial *t, job *j, uint64_t size, uint32_t runs, timing *result);
/* Times the least work of such a call, for all ranks that share a GPU together. */
status time_floor(const trial *t, job *j, uint64_t size, double *us);

#endif
