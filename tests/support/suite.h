/* What the C tests share that run calls on a job of ranks. They run on the back end that WEFT_BACKEND names. With
 * WEFT_TEST_PROCESSES, that many processes are the ranks of every job. */
#ifndef WEFT_TESTS_SUITE_H
#define WEFT_TESTS_SUITE_H

#include "cli/harness/trial.h"
#include "tests/support/cases.h"
#include "tests/support/processes.h"

/* The plans of plans/, which are all for SHIPPED_RANKS ranks. */
enum { SHIPPED_PLANS = 8, SHIPPED_RANKS = 4 };
enum { RING, REDUCESCATTER, DIRECT, PACKETS, SWITCH, REDUCING_PLANS, ALLTOALL = REDUCING_PLANS, BROADCAST, ALLGATHER };
const weft_plan *shipped_plan(uint32_t index);
placement some_placement(const weft_plan *p);

/* A test has one job at a time, which is ended for it. Calls time out after a minute unless the options say otherwise.
 */
job *start_job(uint32_t ranks, weft_comm_options options);
int end_job(void **state);

/* Runs one call on random data. `t` needs no sample. */
void run_trial(job *j, trial t, sample_options options);

/* Sums inexact numbers as written and under each protocol, and expects the same bits. */
void expect_same_bits(job *j, const weft_plan *p, weft_type type, size_t count);

/* Within a task. */
#define REQUIRE_THAT(condition) TRY((condition) ? OK : FAIL(ERROR_INTERNAL, "line %d: %s", __LINE__, #condition))
status copy_and_wait(job_rank *self, void *to, const void *from, size_t size);
status capture_calls(job_rank *self, const weft_call *calls, size_t count, void **graph);

bool on_gpu(void);

#endif
