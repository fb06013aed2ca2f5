/* Another library, which `weft bench --against` loads and times on the same calls. */
#ifndef WEFT_CLI_BASELINES_BASELINE_H
#define WEFT_CLI_BASELINES_BASELINE_H

#include "cli/harness/job.h"

typedef struct {
  const char *symbol; /* that marks a library of this kind */
  weft_backend backend;
  status (*load)(const char *path, const job *j, phrase *name);
  rank_task join, leave;
  status (*run)(job_rank *self, const weft_call *call);
  /* Swap the rank's memory for as much that the library has registered, and back. NULL where it has no such thing. */
  rank_task borrow, give_back;
} baseline;

extern const baseline nccl_baseline, mpi_baseline;

#endif
