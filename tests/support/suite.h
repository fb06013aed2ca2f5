/* What the C tests share that run calls on a job of ranks. They run on the back end that WEFT_BACKEND names. With
 * WEFT_TEST_PROCESSES, that many processes are the ranks of every job. */
#ifndef WEFT_TESTS_SUITE_H
#define WEFT_TESTS_SUITE_H

#include "cli/harness/trial.h"
#include "runtime/comm/private.h"
#include "tests/support/cases.h"
#include "tests/support/processes.h"
#include "tests/support/shipped_plans.h"

/* Ends the last job and starts another. Its calls time out after a minute, unless the options say otherwise. */
job *start_job(uint32_t ranks, weft_comm_options options);

/* Ends the job, if there is one. It runs after each case. */
int end_job(void **state);

/* Generates a built-in algorithm with one lane. The caller frees it. */
weft_plan *built_in_plan_with_root(collective kind, algorithm method, uint32_t ranks, uint32_t root);
/* The same with root 0. */
weft_plan *built_in_plan(collective kind, algorithm method, uint32_t ranks);

/* A transport plugin for the test to fill in. A job takes it by `path`. */
weft_transport *blank_transport_plugin(const char **path);

/* Runs one call on random data and checks its result. The trial needs no sample. */
void run_trial(job *j, trial t, sample_options options);

/* Sums inexact numbers as written and under each protocol, and expects the same bits. */
void expect_same_bits(job *running, const weft_plan *tested, weft_type type, size_t count);

/* A rank's task runs on a thread of its own, where cmocka cannot fail a case, so it returns its failure. */
#define REQUIRE_THAT(condition) TRY((condition) ? OK : FAIL(ERROR_INTERNAL, "line %d: %s", __LINE__, #condition))

/* Within a task: copies to or from the device, after the rank's calls have ended. */
status copy_and_wait(job_rank *self, void *to, const void *from, size_t size);

/* Within a task: captures a group of calls in a graph, which the caller destroys. */
status capture_calls(job_rank *self, const weft_call *calls, size_t count, void **graph);

/* For a folder such as /proc/self/fd. */
size_t entries_in(const char *folder);
/* How many pieces of the CPU's shared memory this process maps. */
size_t arena_mappings(void);

/* Whether the tests run on the CUDA back end, be it on a real or a simulated GPU. */
bool on_gpu(void);

#endif
