/* Ranks as processes: those that mpirun, torchrun or srun started, or those that the command starts itself. */
#ifndef WEFT_CLI_LAUNCHER_H
#define WEFT_CLI_LAUNCHER_H

#include "cli/harness/job.h"

/* The number of ranks that a launcher has started, if more than one, and otherwise 0. */
status launcher_ranks(uint32_t *ranks);
status launcher_join(job *j, const weft_comm_options *options);

/* Returns in each of `ranks` new processes. The calling one waits for them and exits. Call it before any use of CUDA.
 */
status launcher_fork(job *j, uint32_t ranks, const weft_comm_options *options);

/* Only rank 0 prints results, and errors that all ranks have alike. */
bool launcher_is_first(void);
bool launcher_should_report(status failure);

#endif
