/* NCCL's windows, puts and signals. */
#include "tests/nccl/nccl_ranks.h"

enum { RANKS = 3, COUNT = 1000, BYTES = COUNT * sizeof(int32_t) };

/* The first numbers of a rank's memory are its source, and the next its window. */
static nccl_result register_window(job_rank *self, void **window) {
  return ncclCommWindowRegister(self->guest, number_at(self, COUNT), (size_t)RANKS * BYTES, window, 1);
}

static nccl_result put_to(job_rank *self, int peer, void *window) {
  return ncclPutSignal(self->memory, COUNT, WEFT_I32, peer, window, (size_t)self->rank * BYTES, 0, 0, 0, self->guest,
                       self->stream);
}

static nccl_result wait_for_all(job_rank *self) {
  nccl_wait waits[RANKS];
  for (int peer = 0; peer < RANKS; peer++) waits[peer] = (nccl_wait){.signals = 1, .peer = peer};
  return ncclWaitSignal(RANKS, waits, self->guest, self->stream);
}

static status expect_shares(job_rank *self) {
  for (size_t peer = 0; peer < RANKS; peer++) TRY(expect_numbers(self, (1 + peer) * COUNT, COUNT, 10 + (int32_t)peer));
  return OK;
}

/* The barrier comes before there is a window. */
static status barrier_and_all_to_all(job_rank *self, void *context) {
  void *window, *memory;
  (void)context;
  NCCL(ncclGroupStart());
  for (int peer = 0; peer < RANKS; peer++) NCCL(ncclSignal(peer, 0, 0, 0, self->guest, self->stream));
  NCCL(ncclGroupEnd());
  NCCL(wait_for_all(self));

  TRY(put_numbers(self, 0, COUNT, 10 + (int32_t)self->rank));
  NCCL(register_window(self, &window));
  NCCL(ncclWinGetUserPtr(self->guest, window, &memory));
  REQUIRE_THAT(memory == number_at(self, COUNT));

  for (int peer = 0; peer < RANKS; peer++) NCCL(put_to(self, peer, window));
  NCCL(wait_for_all(self));
  TRY(expect_shares(self));
  TRY(job_meet(self));

  NCCL(ncclCommWindowDeregister(self->guest, window));
  REQUIRE_THAT(put_to(self, 0, window) == RESULT_INVALID_ARGUMENT);

  nccl_properties properties = {.size = sizeof properties, .magic = CONFIG_MAGIC};
  NCCL(ncclCommQueryProperties(self->guest, &properties));
  REQUIRE_THAT(properties.has_puts);
  return OK;
}

static void a_barrier_and_an_all_to_all_are_made_of_signals_and_puts(void **state) {
  (void)state;
  with_guests(RANKS, barrier_and_all_to_all);
}

static void one_thread_makes_the_windows_and_puts_of_all_ranks_in_groups(void **state) {
  (void)state;
  if (process_count()) skip();
  void *windows[RANKS];
  job *j = start_guests(RANKS);
  for (int rank = 0; rank < RANKS; rank++) EXPECT_OK(put_numbers(&j->at[rank], 0, COUNT, 10 + rank));

  ncclGroupStart();
  for (int rank = 0; rank < RANKS; rank++) register_window(&j->at[rank], &windows[rank]);
  assert_int_equal(ncclGroupEnd(), RESULT_SUCCESS);

  ncclGroupStart();
  for (int rank = 0; rank < RANKS; rank++) {
    for (int peer = 0; peer < RANKS; peer++) put_to(&j->at[rank], peer, windows[rank]);
    wait_for_all(&j->at[rank]);
  }
  assert_int_equal(ncclGroupEnd(), RESULT_SUCCESS);
  for (int rank = 0; rank < RANKS; rank++) EXPECT_OK(expect_shares(&j->at[rank]));
  end_guests(j);
}

/* The others wait for rank 0's signal before the broadcast, and signal it afterwards. */
static status mix_in_group(job_rank *self, void *context) {
  void *window;
  (void)context;
  NCCL(register_window(self, &window));
  TRY(put_numbers(self, 0, COUNT, (int32_t)self->rank));

  if (self->rank == 0) {
    NCCL(ncclGroupStart());
    NCCL(ncclBcast(self->memory, COUNT, WEFT_I32, 2, self->guest, self->stream));
    for (int peer = 0; peer < RANKS; peer++) NCCL(ncclSignal(peer, 0, 0, 0, self->guest, self->stream));
    NCCL(wait_for_all(self));
    NCCL(ncclGroupEnd());
  } else {
    NCCL(ncclWaitSignal(1, &(nccl_wait){.signals = 1}, self->guest, self->stream));
    NCCL(ncclBcast(self->memory, COUNT, WEFT_I32, 2, self->guest, self->stream));
    NCCL(ncclSignal(0, 0, 0, 0, self->guest, self->stream));
  }
  return expect_numbers(self, 0, COUNT, 2);
}

static void a_groups_signals_come_before_its_collectives_and_its_waits_after(void **state) {
  (void)state;
  with_guests(RANKS, mix_in_group);
}

static status make_wrong_calls(job_rank *self, void *context) {
  handle *h = self->guest;
  void *window, *token, *memory;
  (void)context;
  NCCL(register_window(self, &window));
  if (self->rank) return OK;

  EXPECT_RESULT(ncclPutSignal(self->memory, 1, WEFT_I32, 1, window, RANKS * BYTES - 3, 0, 0, 0, h, self->stream),
                RESULT_INVALID_ARGUMENT, "passes the end of the window");
  EXPECT_RESULT(ncclPutSignal(self->memory, SIZE_MAX / 2 + 2, WEFT_F16, 1, window, 0, 0, 0, 0, h, self->stream),
                RESULT_INVALID_ARGUMENT, "is too large");
  EXPECT_RESULT(ncclSignal(1, 1, 0, 0, h, self->stream), RESULT_INVALID_ARGUMENT, "all must be 0");

  /* The first wait would never end. */
  const nccl_wait waits[] = {{.signals = 1, .peer = 1}, {.signals = 0, .peer = 2}};
  EXPECT_RESULT(ncclWaitSignal(2, waits, h, self->stream), RESULT_INVALID_ARGUMENT, "for 0 signals");

  NCCL(ncclCommRegister(h, self->memory, BYTES, &token));
  EXPECT_RESULT(ncclWinGetUserPtr(h, token, &memory), RESULT_INVALID_ARGUMENT, "is no window");
  return job_finish_calls(self);
}

static void wrong_one_sided_calls_are_refused(void **state) {
  (void)state;
  with_guests(RANKS, make_wrong_calls);
}

TEST_SUITE(nccl_windows) {
  const test_case cases[] = {
      TEST(a_barrier_and_an_all_to_all_are_made_of_signals_and_puts),
      TEST(one_thread_makes_the_windows_and_puts_of_all_ranks_in_groups),
      TEST(a_groups_signals_come_before_its_collectives_and_its_waits_after),
      TEST(wrong_one_sided_calls_are_refused),
  };
  return RUN_CASES(cases);
}
