/* The hooks, and the flight recorder as another thread sees it. */
#include <string.h>

#include "support/settings.h"
#include "tests/support/suite.h"

typedef struct {
  char text[1024];
  const char *wanted;
} journal;

static void note(journal *d, const char *text) {
  snprintf(d->text + strlen(d->text), sizeof d->text - strlen(d->text), "%s;", text);
}

static void before(void *context, const weft_event *e) {
  note(context, phrase_of("before %s %zu %s", call_name(e->call->collective), e->call->count, e->plan).text);
}
static void after(void *context, const weft_event *e) {
  note(context, phrase_of("after %zu of %d: %d", e->call->count, e->ranks, e->status).text);
}
static void closing(void *context) { note(context, "close"); }

static int choose(void *context, const weft_event *e, const char *const *plans, int count) {
  const journal *d = context;
  for (int i = 0; e->call->count > 10 && i < count; i++)
    if (strstr(plans[i], d->wanted)) return i;
  return e->call->count > 10 ? count : -1;
}

static status call_with_hooks(job_rank *self, void *context) {
  journal d = {.wanted = "tree"};
  char *at = self->memory;
  weft_call calls[] = {
      {sizeof *calls, NULL, at, at, 3, WEFT_F32, .collective = WEFT_SEND, .peer = (int)self->rank ^ 1},
      {sizeof *calls, NULL, at + 64, at + 64, 8, WEFT_F32, .collective = WEFT_ALLREDUCE},
      {sizeof *calls, NULL, at + 16, at + 16, 3, WEFT_F32, .collective = WEFT_RECEIVE, .peer = (int)self->rank ^ 1},
      {sizeof *calls, NULL, at + 128, at + 128, 20, WEFT_F32, .collective = WEFT_ALLREDUCE}};
  (void)context;
  TRY((status)weft_comm_set_hooks(self->comm, &(weft_hooks){sizeof(weft_hooks), &d, before, after, choose, closing}));
  TRY((status)weft_run_group(self->comm, calls, COUNT_OF(calls), self->stream));
  d.wanted = "no such plan";
  REQUIRE_THAT(weft_run(self->comm, &calls[3], self->stream) == WEFT_ERROR_ARGUMENT &&
               strstr(weft_last_error(), "the hook chose"));
  TRY((status)weft_comm_set_hooks(self->comm, NULL));
  TRY((status)weft_run(self->comm, &calls[3], self->stream));
  if (strcmp(d.text, "before send 3 pairwise;before allreduce 8 allreduce_ring;before receive 3 pairwise;before "
                     "allreduce 20 tree allreduce;"
                     "after 3 of 4: 0;after 8 of 4: 0;after 3 of 4: 0;after 20 of 4: 0;close;") != 0)
    return FAIL(ERROR_INTERNAL, "the hooks saw: %s", d.text);
  return job_finish_calls(self);
}

static void hooks_see_each_call_and_may_choose_its_plan(void **state) {
  (void)state;
  job *j = start_job(SHIPPED_RANKS,
                     (weft_comm_options){.plans = (const weft_plan *[]){shipped_plan(RING)}, .plan_count = 1});
  EXPECT_OK(job_reserve(j, 4096));
  EXPECT_OK(job_each(j, call_with_hooks, NULL));
}

enum { NOTES = 200000 };

static void *write_notes(void *argument) {
  for (uint64_t number = 1; number <= NOTES; number++) {
    call_record record = call_record_of(WEFT_REDUCE, number * 3, WEFT_BF16, WEFT_MIN, 1, (uint32_t)number);
    recorder_add(argument, &record);
  }
  return NULL;
}

static void the_recorder_gives_whole_calls_in_order_while_it_is_written(void **state) {
  (void)state;
  recorder r = {0};
  pthread_t writer;
  setenv("WEFT_RECORDER", "16", 1);
  EXPECT_OK(recorder_open(&r, 2));
  unsetenv("WEFT_RECORDER");
  assert_int_equal(pthread_create(&writer, NULL, write_notes, &r), 0);
  for (uint64_t last = 0; last < NOTES;) {
    arena copy = {0};
    recorded_call *calls;
    size_t count;
    EXPECT_OK(recorder_read(&r, &copy, &calls, &count));
    for (size_t i = 0; i < count; i++) {
      const call_record *n = &calls[i].record;
      last = calls[i].number;
      assert_true(last == calls->number + i && n->count == 3 * last && n->program == last);
      assert_true(n->kind == WEFT_REDUCE && n->type == WEFT_BF16 && n->op == WEFT_MIN && n->other == 1);
    }
    arena_free(&copy);
  }
  pthread_join(writer, NULL);
  recorder_close(&r);
}

static void the_first_pattern_that_matches_a_name_decides(void **state) {
  (void)state;
  setenv("WEFT_IB_HCA", "^mlx5_1, mlx5_*:2,rxe?", 1);
  assert_int_equal(setting_preference(SETTING_IB_HCA, "mlx5_1", "mlx5_1:2"), NONE);
  assert_int_equal(setting_preference(SETTING_IB_HCA, "mlx5_10", "mlx5_10:2"), 1);
  assert_int_equal(setting_preference(SETTING_IB_HCA, "mlx5_10", "mlx5_10:1"), NONE);
  assert_int_equal(setting_preference(SETTING_IB_HCA, "rxe0", "rxe0:1"), 2);
  unsetenv("WEFT_IB_HCA");
}

TEST_SUITE(observer) {
  const test_case cases[] = {
      TEST(hooks_see_each_call_and_may_choose_its_plan),
      TEST(the_recorder_gives_whole_calls_in_order_while_it_is_written),
      TEST(the_first_pattern_that_matches_a_name_decides),
  };
  return RUN_CASES(cases);
}
