/* Runs a suite in a process for each rank, all in step. The first failure ends them all. */
#ifndef WEFT_TESTS_PROCESSES_H
#define WEFT_TESTS_PROCESSES_H

#include "cli/harness/job.h"

/* Before any use of CUDA. Returns in each new process, and ends the calling one with their worst status. */
void processes_start(uint32_t count);
/* 0 unless they were started. */
uint32_t process_count(void);
status processes_join(job *j, const weft_comm_options *options);

#endif
