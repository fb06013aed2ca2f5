/* What the C tests share. They run on the back end that WEFT_BACKEND names, from the root of the checkout.
 * With WEFT_TEST_PROCESSES, so many processes are the ranks of every job. */
#ifndef WEFT_TESTS_SUITE_H
#define WEFT_TESTS_SUITE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cli/harness/trial.h"
#include "tests/processes.h"

#define EXPECT_OK(call)                                                                                                \
  do {                                                                                                                 \
    if ((int)(call) != OK) fail_msg("%s: %s", #call, error_message());                                                 \
  } while (0)

#define EXPECT_ERROR(call, code, words) expect_error((int)(call), code, words)
void expect_error(int result, int code, const char *words);

/* The plans of plans/, which are all for SHIPPED_RANKS ranks. */
enum { SHIPPED_PLANS = 8, SHIPPED_RANKS = 4 };
enum { RING, REDUCESCATTER, DIRECT, PACKETS, SWITCH, REDUCING_PLANS, ALLTOALL = REDUCING_PLANS, BROADCAST, ALLGATHER };
const weft_plan *shipped_plan(uint32_t index);
placement some_placement(const weft_plan *p);

/* A test has one job at a time, which is ended for it. Calls time out after a minute unless the options say otherwise.
 */
job *start_job(uint32_t ranks, weft_comm_options options);
int end_job(void **state);
#define TEST(name) cmocka_unit_test_teardown(name, end_job)

/* Runs one call on random data. `t` needs no sample. */
void run_trial(job *j, trial t, sample_options options);

/* Sums inexact numbers as written and under each protocol, and expects the same bits. */
void expect_same_bits(job *j, const weft_plan *p, weft_type type, size_t count);

/* Within a task. */
#define REQUIRE_THAT(condition) TRY((condition) ? OK : FAIL(ERROR_INTERNAL, "line %d: %s", __LINE__, #condition))
status copy_and_wait(job_rank *self, void *to, const void *from, size_t size);
status capture_calls(job_rank *self, const weft_call *calls, size_t count, void **graph);

bool on_gpu(void);
/* The number in a variable WEFT_TEST_*, or the fallback. */
uint64_t test_setting(const char *name, uint64_t fallback);

int api_suite(void);
int arithmetic_suite(void);
int buffer_suite(void);
int builder_suite(void);
int builtin_suite(void);
int corpus_suite(void);
int endurance_suite(void);
int failure_suite(void);
int allocation_suite(void);
int exchange_suite(void);
int fuzz_suite(void);
int lowering_suite(void);
int nccl_call_suite(void);
int nccl_life_suite(void);
int observer_suite(void);
int member_suite(void);
int operator_suite(void);
int optimiser_suite(void);
int transfer_suite(void);
int transport_suite(void);

#endif
