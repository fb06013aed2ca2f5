#include "tests/nccl/nccl_ranks.h"

#include <string.h>

status compare_result(nccl_result got, nccl_result wanted, const char *words, int line) {
  if (got == wanted && strstr(ncclGetLastError(NULL), words)) return OK;
  return FAIL(ERROR_INTERNAL, "line %d: result %d, not %d with \"%s\": %s", line, got, wanted, words,
              ncclGetLastError(NULL));
}

status share_id(job_rank *self, uint32_t maker, nccl_id *id) {
  nccl_id all[16];
  *id = (nccl_id){{0}};
  if (self->rank == maker) NCCL(ncclGetUniqueId(id));
  TRY(job_gather(self, id, all, sizeof *id));
  *id = all[maker];
  return OK;
}

static status join(job_rank *self, void *context) {
  nccl_id id;
  (void)context;
  TRY(share_id(self, 0, &id));
  NCCL(ncclGroupStart());
  NCCL(ncclCommInitRankConfig((handle **)&self->guest, (int)self->job->ranks, id, (int)self->rank,
                              CONFIG(UNSET, 4, UNSET, 2, .name = "guests")));
  NCCL(ncclGroupEnd());
  return OK;
}

static status leave(job_rank *self, void *context) {
  (void)context;
  TRY(job_meet(self));
  NCCL(ncclCommDestroy(self->guest));
  return OK;
}

job *start_guests(uint32_t ranks) {
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  setenv("WEFT_DEADLINE", "fail", 1);
  setenv("WEFT_TIMEOUT", "60", 1);
  job *j = start_job(ranks, (weft_comm_options){0});
  EXPECT_OK(job_reserve(j, 1 << 20));
  EXPECT_OK(job_each(j, join, NULL));
  return j;
}

void end_guests(job *j) { EXPECT_OK(job_each(j, leave, NULL)); }

void with_guests(uint32_t ranks, rank_task task) {
  job *j = start_guests(ranks);
  EXPECT_OK(job_each(j, task, NULL));
  end_guests(j);
}

status put_numbers(job_rank *self, size_t first, size_t count, int32_t value) {
  int32_t *host = (int32_t *)self->mirror + first;
  for (size_t i = 0; i < count; i++) host[i] = value;
  return host == number_at(self, first) ? OK : copy_and_wait(self, number_at(self, first), host, count * sizeof *host);
}

status expect_numbers(job_rank *self, size_t first, size_t count, int32_t value) {
  int32_t *host = (int32_t *)self->mirror + first;
  if (host != number_at(self, first)) TRY(copy_and_wait(self, host, number_at(self, first), count * sizeof *host));
  for (size_t i = 0; i < count; i++)
    if (host[i] != value)
      return FAIL(ERROR_INTERNAL, "number %zu of rank %u is %d, not %d", first + i, self->rank, host[i], value);
  return OK;
}

status expect_sum(job_rank *self, handle *h, int32_t sum) {
  TRY(put_numbers(self, 0, 100, (int32_t)self->rank + 1));
  NCCL(ncclAllReduce(self->memory, self->memory, 100, WEFT_I32, WEFT_SUM, h, self->stream));
  return expect_numbers(self, 0, 100, sum);
}
