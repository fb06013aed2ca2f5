/* Ranks as processes: those that mpirun, torchrun or srun started, or those that the command starts itself. */
#ifndef WEFT_CLI_LAUNCHER_H
#define WEFT_CLI_LAUNCHER_H

#include "cli/harness/job.h"

/* The number of ranks that a launcher has started, if more than one, and otherwise 0. */
status launcher_ranks(uint32_t *ranks);

/* Returns in each of `ranks` new processes. The calling one waits for them and exits. Call it before any use of
 * CUDA. */
status launcher_fork(job *j, uint32_t ranks, const weft_comm_options *options);

/* Whether this process has rank 0, which alone prints results. */
bool launcher_is_first(void);
/* Whether this process should print the thread's error. Ask once. Only rank 0 tells of an abort, since the rank that
 * caused it gives the reason. Of the processes that launcher_fork made, one prints a usage error that they share. */
bool launcher_should_report(status failure);

#endif
