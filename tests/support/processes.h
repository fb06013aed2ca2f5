/* Runs a suite in a process for each rank, all in step. The first failure ends them all. */
#ifndef WEFT_TESTS_PROCESSES_H
#define WEFT_TESTS_PROCESSES_H

#include "cli/harness/job.h"

/* Call it before any use of CUDA. It returns in each new process, and the calling one exits with their worst status. */
void processes_start(uint32_t count);

/* How many processes were started, or 0. */
uint32_t process_count(void);

/* Makes this process one rank of a new job. Every process calls it. */
status processes_join(job *joined, const weft_comm_options *options);

#endif
