/* Building and saving plans through weft.h. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/suite.h"

static const weft_chunk INPUTS[] = {{0, WEFT_INPUT, 0, 0}, {1, WEFT_INPUT, 0, 0}},
                        OUTPUTS[] = {{0, WEFT_OUTPUT, 0, 0}, {1, WEFT_OUTPUT, 0, 0}};

static weft_move move_of(const weft_chunk *from, int from_count, const weft_chunk *to, int to_count) {
  return (weft_move){.size = sizeof(weft_move), .from = from, .to = to, .from_count = from_count, .to_count = to_count};
}

static weft_builder *start_pair(weft_collective collective, const char *header) {
  weft_builder_options options = {.size = sizeof options, .collective = collective, .ranks = 2, .header = header};
  weft_builder *builder;
  EXPECT_OK(weft_builder_create(&options, &builder));
  return builder;
}

static void expect_right(const weft_plan *p) {
  run_trial(start_job(2, (weft_comm_options){0}), (trial){.plan = p, .where = some_placement(p)},
            (sample_options){.type = WEFT_I32, .count = 1001, .seed = 3});
}

static void moves_are_built_run_and_saved_in_each_format(void **state) {
  (void)state;
  static const char *const formats[] = {"weft", "msccl-xml", "mscclpp-json"};
  weft_builder *builder = start_pair(WEFT_ALLREDUCE, "{\"max_bytes\": 4096}");
  weft_move sum = move_of(INPUTS, 2, OUTPUTS, 2);
  weft_plan *built, *loaded;
  weft_plan_info info = {.size = sizeof info};
  char path[] = "/tmp/weft-plan-XXXXXX";
  close(mkstemp(path));
  sum.more = "{\"on\": 1}";
  EXPECT_OK(weft_builder_move(builder, &sum));
  EXPECT_OK(weft_builder_finish(builder, &built));
  weft_builder_free(builder);
  expect_right(built);
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    EXPECT_OK(weft_plan_save(built, formats[i], path));
    EXPECT_OK(weft_plan_load(path, &loaded));
    EXPECT_OK(weft_plan_describe(loaded, &info));
    assert_string_equal(info.format, formats[i]);
    assert_int_equal(info.max_bytes, 4096);
    expect_right(loaded);
    weft_plan_free(loaded);
  }
  EXPECT_ERROR(weft_plan_save(built, "yaml", path), ERROR_ARGUMENT, "msccl-xml");
  unlink(path);
  weft_plan_free(built);
}

static void a_stated_result_is_proved_and_the_builder_may_go_on(void **state) {
  (void)state;
  weft_builder *builder = start_pair(WEFT_CUSTOM, NULL);
  weft_move wanted = move_of(INPUTS, 2, OUTPUTS + 1, 1), partial = move_of(INPUTS, 1, OUTPUTS + 1, 1);
  weft_plan *p;
  EXPECT_OK(weft_builder_result(builder, &wanted));
  EXPECT_OK(weft_builder_move(builder, &partial));
  EXPECT_ERROR(weft_builder_finish(builder, &p), ERROR_PLAN, "should hold i[0] of rank 0 + i[0] of rank 1");
  EXPECT_OK(weft_builder_move(builder, &wanted));
  EXPECT_OK(weft_builder_finish(builder, &p));
  expect_right(p);
  weft_plan_free(p);
  weft_builder_free(builder);
}

static void lanes_hold_messages_and_counters(void **state) {
  (void)state;
  weft_builder *builder = start_pair(WEFT_ALLREDUCE, "{\"counters\": [{\"parties\": 2}]}");
  weft_plan *p;
  for (int rank = 0; rank < 2; rank++) {
    const weft_chunk terms[] = {INPUTS[rank], {1 - rank, WEFT_MESSAGE, 0, 0}};
    const weft_move steps[] = {move_of(terms, 1, terms + 1, 1),
                               {.size = sizeof(weft_move), .more = "{\"barrier\": 0}"},
                               move_of(terms, 2, OUTPUTS + rank, 1)};
    EXPECT_OK(weft_builder_lane(builder, rank));
    for (size_t i = 0; i < COUNT_OF(steps); i++) EXPECT_OK(weft_builder_step(builder, rank, &steps[i]));
    if (!rank) EXPECT_ERROR(weft_builder_finish(builder, &p), ERROR_PLAN, "unmatched");
  }
  EXPECT_OK(weft_builder_finish(builder, &p));
  expect_right(p);
  weft_plan_free(p);
  weft_builder_free(builder);
}

static void wrong_arguments_are_refused_and_change_nothing(void **state) {
  (void)state;
  weft_builder *builder = start_pair(WEFT_ALLREDUCE, NULL), *other;
  weft_move sum = move_of(INPUTS, 2, OUTPUTS, 2), wrong = move_of(INPUTS, 1, NULL, 1);
  weft_builder_options options = {.size = sizeof options, .ranks = 2, .header = "[1]"};
  weft_plan *p;
  EXPECT_OK(weft_builder_move(builder, &sum));
  EXPECT_ERROR(weft_builder_create(&options, &other), ERROR_ARGUMENT, "`header` is not a JSON object");
  EXPECT_ERROR(weft_builder_move(builder, &wrong), ERROR_ARGUMENT, "`to`");
  EXPECT_ERROR(weft_builder_move(NULL, &sum), ERROR_ARGUMENT, "NULL");
  EXPECT_ERROR(weft_builder_step(builder, -1, &sum), ERROR_ARGUMENT, "lane -1");
  other = start_pair(WEFT_ALLREDUCE, "{\"moves\": 3}");
  EXPECT_ERROR(weft_builder_move(other, &sum), ERROR_ARGUMENT, "not as a list");
  weft_builder_free(other);
  EXPECT_OK(weft_builder_finish(builder, &p));
  weft_plan_free(p);
  weft_builder_free(builder);
}

TEST_SUITE(builder) {
  const test_case cases[] = {
      TEST(moves_are_built_run_and_saved_in_each_format),
      TEST(a_stated_result_is_proved_and_the_builder_may_go_on),
      TEST(lanes_hold_messages_and_counters),
      TEST(wrong_arguments_are_refused_and_change_nothing),
  };
  return RUN_CASES(cases);
}
