/* Another library, which `weft bench --against` loads and times on the same calls. */
#ifndef WEFT_CLI_BASELINES_BASELINE_H
#define WEFT_CLI_BASELINES_BASELINE_H

#include "cli/harness/job.h"

typedef struct {
  const char *symbol; /* that marks a library of this kind */
  weft_backend backend;
  /* Opens the library, and gives its name and version. */
  status (*load)(const char *path, const job *j, phrase *name);
  rank_task join, leave; /* make and end the rank's communicator in that library */
  status (*run)(job_rank *self, const weft_call *call);
  /* The first replaces the rank's memory by as much that the library has registered, and the second puts it back. Both
   * are NULL if the library registers no memory. */
  rank_task use_registered_memory, restore_memory;
} baseline;

extern const baseline nccl_baseline, mpi_baseline;

#endif
