/* Times calls. A batch is 100 calls (10 from 16M up), on the GPU in one graph. A timing is 3 batches on the slowest
 * rank, and a figure is the median of 7 timings. */
#ifndef WEFT_CLI_HARNESS_TIMING_H
#define WEFT_CLI_HARNESS_TIMING_H

#include "cli/harness/trial.h"

typedef struct {
  double us;
  double enqueue_us; /* on the GPU, the host's time for an eager call; else 0 */
  uint32_t blocks;
} timing;

/* Checks the trial's result first. `size` is of a rank's larger buffer. Each figure is the best of `runs`. */
status time_trial(const trial *t, job *j, uint64_t size, uint32_t runs, timing *result);
/* Times the least work of such a call, for all ranks that share a GPU together. */
status time_floor(const trial *t, job *j, uint64_t size, double *us);

#endif
