/* A job whose ranks each also have a communicator of the NCCL interface, as their guest. */
#ifndef WEFT_TESTS_NCCL_RANKS_H
#define WEFT_TESTS_NCCL_RANKS_H

#include "runtime/nccl/interface.h"
#include "tests/support/suite.h"

/* Within a task. */
#define EXPECT_RESULT(call, wanted, words) TRY(compare_result(call, wanted, words, __LINE__))
#define NCCL(call) EXPECT_RESULT(call, RESULT_SUCCESS, "")
status compare_result(nccl_result got, nccl_result wanted, const char *words, int line);

#define CONFIG(...) (&(nccl_config){sizeof(nccl_config), CONFIG_MAGIC, INTERFACE_VERSION, __VA_ARGS__})

status share_id(job_rank *self, uint32_t maker, nccl_id *id);

/* Runs a task on ranks with a megabyte of memory each, and destroys their guests. */
void with_guests(uint32_t ranks, rank_task task);
job *start_guests(uint32_t ranks);
void end_guests(job *j);

/* The rank's memory as numbers. These wait for its stream. */
status put_numbers(job_rank *self, size_t first, size_t count, int32_t value);
status expect_numbers(job_rank *self, size_t first, size_t count, int32_t value);
static inline int32_t *number_at(const job_rank *self, size_t index) { return (int32_t *)self->memory + index; }

/* Sums 1 + each rank's number in the job. */
status expect_sum(job_rank *self, handle *h, int32_t sum);

#endif
