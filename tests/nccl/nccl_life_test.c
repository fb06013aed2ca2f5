/* How communicators of the NCCL interface begin and end, as its clients make and break them. */
#include <string.h>

#include "support/clock.h"
#include "tests/nccl/nccl_ranks.h"

static status expect_place(handle *h, int rank, int ranks) {
  int found[3];
  NCCL(ncclCommUserRank(h, &found[0]));
  NCCL(ncclCommCount(h, &found[1]));
  NCCL(ncclCommCuDevice(h, &found[2]));
  REQUIRE_THAT(found[0] == rank && found[1] == ranks && found[2] >= 0);
  return OK;
}

static nccl_result poll_while(handle *h, nccl_result unwanted) {
  nccl_result state = unwanted;
  while (ncclCommGetAsyncError(h, &state) == RESULT_SUCCESS && state == unwanted) sleep_ns(100000);
  return state;
}

/* RaNNC's: one for each set of ranks. Each rank is in two, and neighbours list them in opposite orders. */
static status overlap(job_rank *self, void *context) {
  handle *pairs[2];
  nccl_id ids[4];
  uint32_t before = (self->rank + 3) % 4, after = (self->rank + 1) % 4;
  (void)context;
  for (uint32_t maker = 0; maker < 4; maker++) TRY(share_id(self, maker, &ids[maker]));
  NCCL(ncclGroupStart());
  NCCL(ncclCommInitRank(&pairs[0], 2, ids[self->rank], 0));
  NCCL(ncclCommInitRankScalable(&pairs[1], 2, 1, 1, &ids[before], NULL));
  NCCL(ncclGroupEnd());
  void *other;
  TRY(self->device->backend->stream_create(self->device, &other));
  TRY(put_numbers(self, 0, 200, (int32_t)self->rank));
  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(self->memory, self->memory, 100, WEFT_I32, WEFT_SUM, pairs[0], self->stream));
  NCCL(ncclAllReduce(number_at(self, 100), number_at(self, 100), 100, WEFT_I32, WEFT_SUM, pairs[1], other));
  NCCL(ncclGroupEnd());
  NCCL(ncclCommFinalize(pairs[1]));
  TRY(expect_numbers(self, 0, 100, (int32_t)(self->rank + after)));
  TRY(expect_numbers(self, 100, 100, (int32_t)(self->rank + before)));
  TRY(expect_sum(self, self->guest, 10));
  TRY(job_meet(self));
  self->device->backend->stream_destroy(self->device, other);
  for (int i = 0; i < 2; i++) NCCL(ncclCommDestroy(pairs[i]));
  return OK;
}

static void one_group_makes_and_uses_communicators_that_overlap(void **state) {
  (void)state;
  with_guests(4, overlap);
}

static void one_thread_may_drive_all_ranks(void **state) {
  (void)state;
  handle *all[3];
  job *j = start_guests(3);
  assert_int_equal(
      ncclCommInitAll(all, 3, (int[]){j->at[0].device->index, j->at[1].device->index, j->at[2].device->index}),
      RESULT_SUCCESS);
  for (uint32_t rank = 0; rank < 3; rank++) EXPECT_OK(put_numbers(&j->at[rank], 0, 9000, 1 << rank));
  ncclGroupStart();
  for (const job_rank *r = j->at; r < j->at + 3; r++)
    ncclAllReduce(r->memory, r->memory, 9000, WEFT_I32, WEFT_SUM, all[r->rank], r->stream);
  assert_int_equal(ncclGroupEnd(), RESULT_SUCCESS);
  for (int rank = 0; rank < 3; rank++) EXPECT_OK(expect_numbers(&j->at[rank], 0, 9000, 7));
  for (int rank = 0; rank < 3; rank++) EXPECT_OK(expect_place(all[rank], rank, 3));
  for (int rank = 0; rank < 3; rank++) assert_int_equal(ncclCommDestroy(all[rank]), RESULT_SUCCESS);
  end_guests(j);
}

/* Rank 0 returns from its call before the others have made theirs. */
static status set_up_without_blocking(job_rank *self, void *context) {
  handle *parent, *child;
  nccl_id id;
  nccl_result state;
  (void)context;
  TRY(share_id(self, 0, &id));
  if (self->rank) TRY(job_meet(self));
  EXPECT_RESULT(ncclCommInitRankConfig(&parent, 4, id, (int)self->rank, CONFIG(0, UNSET, UNSET, 1, NULL, 0, 0, NULL)),
                RESULT_IN_PROGRESS, "");
  if (!self->rank) {
    NCCL(ncclCommGetAsyncError(parent, &state));
    REQUIRE_THAT(state == RESULT_IN_PROGRESS);
    EXPECT_RESULT(ncclBcast(self->memory, 1, WEFT_I8, 0, parent, self->stream), RESULT_INVALID_USAGE,
                  "still being set up");
    TRY(job_meet(self));
  }
  NCCL(poll_while(parent, RESULT_IN_PROGRESS));
  EXPECT_RESULT(ncclCommSplit(parent, self->rank == 1 ? -1 : 5, -(int)self->rank, &child, NULL), RESULT_IN_PROGRESS,
                "");
  NCCL(poll_while(parent, RESULT_IN_PROGRESS));
  REQUIRE_THAT(!child == (self->rank == 1));
  if (child) TRY(expect_place(child, self->rank ? 3 - (int)self->rank : 2, 3));
  if (child) TRY(expect_sum(self, child, 1 + 3 + 4));
  TRY(expect_sum(self, parent, 10));
  TRY(job_meet(self));
  NCCL(ncclCommDestroy(parent));
  NCCL(ncclCommDestroy(child));
  return OK;
}

static void set_up_and_split_need_not_block(void **state) {
  (void)state;
  with_guests(4, set_up_without_blocking);
}

static status fail_without_blocking(job_rank *self, void *context) {
  handle *h;
  nccl_id id;
  (void)context;
  TRY(share_id(self, 0, &id));
  EXPECT_RESULT(ncclCommInitRankConfig(&h, 2, id, 0, CONFIG(0, UNSET, UNSET, UNSET, NULL, 0, 0, NULL)),
                RESULT_IN_PROGRESS, "");
  EXPECT_RESULT(poll_while(h, RESULT_IN_PROGRESS), RESULT_INVALID_USAGE, "two ranks say that they are rank 0");
  NCCL(ncclCommAbort(h));
  return OK;
}

static void a_set_up_that_fails_in_the_background_says_why(void **state) {
  (void)state;
  with_guests(2, fail_without_blocking);
}

static void a_configuration_of_any_size_is_read_and_a_wrong_one_is_refused(void **state) {
  (void)state;
  struct {
    nccl_config known;
    char newer[64];
  } longer = {{sizeof longer, CONFIG_MAGIC, 23200, 1, UNSET, UNSET, UNSET, NULL, 0, 0, "x"}, "hints"};
  nccl_config older = {24, CONFIG_MAGIC, 21400, 1, .max_blocks = -5, .name = (char *)8};
  const nccl_config *configs[] = {&longer.known, &older, &(nccl_config){.size = 96}, CONFIG(.blocking = 2),
                                  CONFIG(.max_blocks = 0)};
  end_guests(start_guests(1));
  for (size_t i = 0; i < COUNT_OF(configs); i++) {
    handle *h;
    nccl_id id = {{0}};
    if (i < 2) assert_int_equal(ncclGetUniqueId(&id), RESULT_SUCCESS);
    assert_memory_equal(id.bytes + 64, (char[64]){0}, 64);
    assert_int_equal(ncclCommInitRankConfig(&h, 1, id, 0, configs[i]),
                     i < 2 ? RESULT_SUCCESS : RESULT_INVALID_ARGUMENT);
    if (i >= 2) assert_non_null(strstr(ncclGetLastError(NULL), "configuration"));
    assert_int_equal(h != NULL, i < 2);
    assert_int_equal(ncclCommDestroy(h), RESULT_SUCCESS);
  }
}

static void *abort_soon(void *argument) {
  sleep_ns(50000000);
  ncclCommAbort(argument);
  return NULL;
}

/* The last rank never calls. On the CPU the call itself fails; on the GPU, its stream goes on. */
static status hang_until_aborted(job_rank *self, void *context) {
  handle *h = self->guest;
  pthread_t watchdog;
  void *token;
  int op, ranks;
  (void)context;
  NCCL(ncclRedOpCreatePreMulSum(&op, &(float){2}, WEFT_F32, SCALAR_ON_HOST, h));
  NCCL(ncclCommRegister(h, self->memory, 4096, &token));
  TRY(job_meet(self));
  if (self->rank == 0) REQUIRE_THAT(pthread_create(&watchdog, NULL, abort_soon, h) == 0);
  nccl_result called = self->rank < 3 ? ncclAllReduce(self->memory, self->memory, 8, WEFT_F32, op, h, self->stream)
                                      : RESULT_REMOTE_ERROR;
  REQUIRE_THAT(on_gpu() || called != RESULT_SUCCESS);
  TRY(self->device->backend->stream_synchronize(self->device, self->stream));
  REQUIRE_THAT(poll_while(h, RESULT_SUCCESS) == (self->rank ? RESULT_REMOTE_ERROR : RESULT_INVALID_USAGE));
  if (self->rank == 0) pthread_join(watchdog, NULL);
  NCCL(ncclCommAbort(h));
  NCCL(ncclCommDeregister(h, token));
  NCCL(ncclRedOpDestroy(op, h));
  NCCL(ncclCommDestroy(h));
  NCCL(ncclCommAbort(h));
  REQUIRE_THAT(ncclCommCount(h, &ranks) == RESULT_INVALID_USAGE);
  REQUIRE_THAT(ncclBcast(self->memory, 1, WEFT_I8, 0, h, self->stream) == RESULT_INVALID_USAGE);
  return OK;
}

static void a_watchdog_ends_a_hang_and_stale_handles_do_no_harm(void **state) {
  (void)state;
  with_guests(4, hang_until_aborted);
}

static status shrink_twice(job_rank *self, void *context) {
  handle *three, *two;
  (void)context;
  if (self->rank == 0) return ncclCommAbort(self->guest), job_meet(self);
  REQUIRE_THAT(poll_while(self->guest, RESULT_SUCCESS) == RESULT_REMOTE_ERROR);
  NCCL(ncclCommShrink(self->guest, (int[]){0}, 1, &three, NULL, SHRINK_ABORTS));
  TRY(expect_place(three, (int)self->rank - 1, 3));
  TRY(expect_sum(self, three, 9));
  nccl_result shrunk = ncclCommShrink(three, (int[]){1}, 1, &two, NULL, 0);
  REQUIRE_THAT(shrunk == (self->rank == 2 ? RESULT_INVALID_ARGUMENT : RESULT_SUCCESS));
  if (two) TRY(expect_sum(self, two, 2 + 4));
  TRY(expect_sum(self, three, 9));
  TRY(job_meet(self));
  NCCL(ncclCommDestroy(two));
  NCCL(ncclCommDestroy(three));
  return OK;
}

static void the_others_shrink_after_a_failure_and_go_on(void **state) {
  (void)state;
  with_guests(4, shrink_twice);
}

static status revoke_and_split(job_rank *self, void *context) {
  handle *child;
  nccl_result state;
  (void)context;
  if (self->rank && on_gpu())
    NCCL(ncclAllReduce(self->memory, self->memory, 8, WEFT_F32, WEFT_SUM, self->guest, self->stream));
  TRY(job_meet(self));
  NCCL(ncclCommRevoke(self->guest, 0));
  NCCL(ncclCommGetAsyncError(self->guest, &state));
  REQUIRE_THAT(state == RESULT_SUCCESS);
  REQUIRE_THAT(ncclBcast(self->memory, 1, WEFT_I8, 0, self->guest, self->stream) == RESULT_INVALID_USAGE);
  REQUIRE_THAT(ncclCommFinalize(self->guest) == RESULT_INVALID_USAGE);
  NCCL(ncclCommSplit(self->guest, (int)self->rank % 2, 0, &child, NULL));
  TRY(expect_sum(self, child, self->rank % 2 ? 6 : 4));
  TRY(job_meet(self));
  NCCL(ncclCommDestroy(child));
  return OK;
}

static void a_revoked_communicator_takes_no_calls_but_can_be_split(void **state) {
  (void)state;
  with_guests(4, revoke_and_split);
}

static status shrink_natively(job_rank *self, void *context) {
  weft_comm *smaller;
  (void)context;
  if (self->rank == 1) return OK;
  TRY((status)weft_comm_shrink(self->comm, (int[]){1}, 1, NULL, &smaller));
  TRY(put_numbers(self, 0, 1, (int32_t)self->rank));
  weft_call call = {sizeof call, NULL, self->memory, self->memory, 1, WEFT_I32, .collective = WEFT_BROADCAST,
                    .root = 2};
  TRY((status)weft_run(smaller, &call, self->stream));
  TRY(expect_numbers(self, 0, 1, 3));
  weft_comm_destroy(smaller);
  return OK;
}

static void the_c_interface_shrinks_too(void **state) {
  (void)state;
  with_guests(4, shrink_natively);
}

static status split_by_hashes(job_rank *self, void *context) {
  static const int colors[] = {INT32_MIN, -2, SPLIT_NO_COLOR, INT32_MIN, -2};
  handle *child;
  (void)context;
  NCCL(ncclCommSplit(self->guest, colors[self->rank], 0, &child, NULL));
  REQUIRE_THAT(!child == (self->rank == 2));
  if (child) TRY(expect_sum(self, child, self->rank % 3 ? 2 + 5 : 1 + 4));
  TRY(job_meet(self));
  NCCL(ncclCommDestroy(child));
  return OK;
}

static void every_color_but_one_names_a_group(void **state) {
  (void)state;
  with_guests(5, split_by_hashes);
}

/* What a set-up has left behind would stay for the guests' whole timeout, which is longer than this waits. */
static void expect_to_leave_no_descriptor(uint32_t ranks, rank_task task) {
  job *j = start_guests(ranks);
  size_t before = entries_in("/proc/self/fd");
  EXPECT_OK(job_each(j, task, NULL));

  for (int tries = 0; tries < 3000 && entries_in("/proc/self/fd") > before; tries++) sleep_ns(10000000);
  assert_true(entries_in("/proc/self/fd") <= before);
  end_guests(j);
}

static status join_by_several_ids(job_rank *self, void *context) {
  nccl_id ids[3];
  handle *joined;
  (void)context;
  for (uint32_t i = 0; i < COUNT_OF(ids); i++) TRY(share_id(self, i % 2, &ids[i]));
  NCCL(ncclCommInitRankScalable(&joined, 2, (int)self->rank, COUNT_OF(ids), ids, NULL));
  TRY(expect_place(joined, (int)self->rank, 2));
  TRY(job_meet(self));
  NCCL(ncclCommDestroy(joined));
  return OK;
}

static void a_scalable_set_up_uses_up_all_its_ids(void **state) {
  (void)state;
  expect_to_leave_no_descriptor(2, join_by_several_ids);
}

/* As torchcomms does it: rank 1 makes the id, and no member passes it. The last rank is the newcomer. */
static status grow_by_one(job_rank *self, handle *parent, int ranks, handle **grown) {
  nccl_id own = {{0}}, all[4];
  if (self->rank == 1) NCCL(ncclCommGetUniqueId(parent, &own));
  TRY(job_gather(self, &own, all, sizeof own));

  *grown = NULL;
  if (parent) NCCL(ncclCommGrow(parent, ranks, NULL, RANK_IS_KEPT, grown, NULL));
  if ((int)self->rank == ranks - 1)
    NCCL(ncclCommGrow(NULL, ranks, &all[1], ranks - 1, grown, CONFIG(.blocking = 1, .max_blocks = 2)));
  if (*grown) TRY(expect_place(*grown, (int)self->rank, ranks));
  if (*grown) TRY(expect_sum(self, *grown, ranks * (ranks + 1) / 2));
  return job_meet(self);
}

static status grow_twice(job_rank *self, void *context) {
  handle *two, *three, *four;
  nccl_id id;
  (void)context;
  NCCL(ncclCommSplit(self->guest, self->rank < 2 ? 0 : SPLIT_NO_COLOR, 0, &two, NULL));
  if (two) REQUIRE_THAT(ncclCommGrow(two, 3, NULL, 0, &three, NULL) == RESULT_INVALID_ARGUMENT);
  if (two) REQUIRE_THAT(ncclCommGrow(two, 3, NULL, RANK_IS_KEPT, &three, NULL) == RESULT_INVALID_ARGUMENT);
  TRY(grow_by_one(self, two, 3, &three));

  NCCL(ncclCommRevoke(three, 0));
  TRY(grow_by_one(self, three, 4, &four));

  /* An id that is never used ends with its communicator. */
  NCCL(ncclCommGetUniqueId(four, &id));
  REQUIRE_THAT(ncclCommGetUniqueId(four, &id) == RESULT_INVALID_USAGE);
  NCCL(ncclCommDestroy(two));
  NCCL(ncclCommDestroy(three));
  NCCL(ncclCommDestroy(four));
  return OK;
}

static void a_communicator_grows_even_if_revoked_and_leaves_nothing_behind(void **state) {
  (void)state;
  expect_to_leave_no_descriptor(4, grow_twice);
}

/* Only rank 0 begins these set-ups, so none can end by itself. */
static status abort_each_kind_of_set_up(job_rank *self, void *context) {
  const nccl_config *background = CONFIG(0, UNSET, UNSET, 1, NULL, 0, 0, NULL);
  handle *parent, *child;
  nccl_id id;
  (void)context;
  TRY(share_id(self, 0, &id));
  EXPECT_RESULT(ncclCommInitRankConfig(&parent, 2, id, (int)self->rank, background), RESULT_IN_PROGRESS, "");
  NCCL(poll_while(parent, RESULT_IN_PROGRESS));

  if (self->rank == 0) {
    NCCL(ncclGetUniqueId(&id));
    EXPECT_RESULT(ncclCommInitRankConfig(&child, 2, id, 0, background), RESULT_IN_PROGRESS, "");
    NCCL(ncclCommAbort(child));

    EXPECT_RESULT(ncclCommSplit(parent, 0, 0, &child, NULL), RESULT_IN_PROGRESS, "");
    NCCL(ncclCommAbort(child));
    NCCL(poll_while(parent, RESULT_IN_PROGRESS));
  }
  TRY(job_meet(self));
  TRY(expect_sum(self, parent, 3));
  TRY(job_meet(self));

  if (self->rank == 0) {
    EXPECT_RESULT(ncclCommShrink(parent, NULL, 0, &child, NULL, 0), RESULT_IN_PROGRESS, "");
    NCCL(ncclCommAbort(parent));
    EXPECT_RESULT(poll_while(child, RESULT_IN_PROGRESS), RESULT_REMOTE_ERROR, "aborted during set-up");
    NCCL(ncclCommAbort(child));
  }
  TRY(job_meet(self));
  NCCL(ncclCommAbort(parent));
  return OK;
}

static void an_abort_ends_any_set_up_and_frees_it(void **state) {
  (void)state;
  expect_to_leave_no_descriptor(2, abort_each_kind_of_set_up);
}

static uint64_t statistic_of(handle *h, int statistic) {
  uint64_t value;
  assert_int_equal(ncclCommMemStats(h, statistic, &value), RESULT_SUCCESS);
  return value;
}

static status sum_on_guest(job_rank *self, void *context) {
  (void)context;
  return expect_sum(self, self->guest, 6);
}

/* On a GPU, the memory can be freed only under NCCL_CUMEM_ENABLE=1. */
static void one_thread_suspends_and_resumes_all_ranks_in_groups(void **state) {
  (void)state;
  job *j = start_guests(3);
  handle *first = j->at->guest;
  assert_int_equal(ncclCommSuspend(first, 0), RESULT_SUCCESS);
  assert_int_equal(statistic_of(first, STATISTIC_IS_SUSPENDED), 0);

  ncclGroupStart();
  for (int rank = 0; rank < 3; rank++) ncclCommSuspend(j->at[rank].guest, SUSPENDS_MEMORY);
  assert_int_equal(ncclGroupEnd(), RESULT_SUCCESS);
  assert_int_equal(statistic_of(first, STATISTIC_IS_SUSPENDED), 1);
  assert_int_equal(ncclBcast(j->at->memory, 1, WEFT_I8, 0, first, j->at->stream), RESULT_INVALID_USAGE);

  uint64_t suspendable = statistic_of(first, STATISTIC_SUSPENDABLE), unused;
  assert_int_equal(suspendable > 0, !on_gpu() || getenv("NCCL_CUMEM_ENABLE"));
  assert_int_equal(statistic_of(first, STATISTIC_TOTAL), suspendable + statistic_of(first, STATISTIC_KEPT));
  assert_int_equal(ncclCommMemStats(first, STATISTIC_TOTAL + 1, &unused), RESULT_INVALID_ARGUMENT);

  ncclGroupStart();
  for (int rank = 0; rank < 3; rank++) ncclCommResume(j->at[rank].guest);
  assert_int_equal(ncclGroupEnd(), RESULT_SUCCESS);
  EXPECT_OK(job_each(j, sum_on_guest, NULL));
  end_guests(j);
}

TEST_SUITE(nccl_life) {
  const test_case cases[] = {
      TEST(one_group_makes_and_uses_communicators_that_overlap),
      TEST(one_thread_may_drive_all_ranks),
      TEST(set_up_and_split_need_not_block),
      TEST(a_set_up_that_fails_in_the_background_says_why),
      TEST(a_configuration_of_any_size_is_read_and_a_wrong_one_is_refused),
      TEST(a_watchdog_ends_a_hang_and_stale_handles_do_no_harm),
      TEST(the_others_shrink_after_a_failure_and_go_on),
      TEST(a_revoked_communicator_takes_no_calls_but_can_be_split),
      TEST(the_c_interface_shrinks_too),
      TEST(every_color_but_one_names_a_group),
      TEST(a_scalable_set_up_uses_up_all_its_ids),
      TEST(a_communicator_grows_even_if_revoked_and_leaves_nothing_behind),
      TEST(one_thread_suspends_and_resumes_all_ranks_in_groups, .group = "suspend"),
      TEST(an_abort_ends_any_set_up_and_frees_it),
  };
  return RUN_CASES(cases);
}
