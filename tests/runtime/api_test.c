/* weft.h as a caller meets it. */
#include <dlfcn.h>
#include <string.h>

#include "tests/support/suite.h"

static const char LONE_RANK[] =
    "<algo name='lone' coll='allreduce' ngpus='1' nchunksperloop='1' nchannels='1' proto='LL' inplace='1'>"
    "<gpu id='0' i_chunks='1' o_chunks='1' s_chunks='0'/></algo>";

static void a_plan_describes_itself(void **state) {
  (void)state;
  weft_plan_info info = {.size = sizeof info};
  size_t input, output;
  EXPECT_OK(weft_plan_describe(shipped_plan(BROADCAST), &info));
  assert_string_equal(info.name, "broadcast_chain");
  assert_string_equal(info.format, "msccl-xml");
  assert_string_equal(info.warnings, "");
  assert_true(info.collective == WEFT_BROADCAST && info.ranks == 4 && info.root == 0 && info.in_place &&
              !info.out_of_place);
  EXPECT_OK(weft_plan_buffer_counts(shipped_plan(ALLGATHER), 3, 10, &input, &output));
  assert_true(input == 10 && output == 40);
  EXPECT_ERROR(weft_plan_buffer_counts(shipped_plan(ALLGATHER), 4, 10, &input, &output), ERROR_ARGUMENT, "rank 4");
  EXPECT_ERROR(weft_plan_buffer_counts(shipped_plan(ALLGATHER), 0, SIZE_MAX, &input, &output), ERROR_ARGUMENT,
               "too large");
}

static void a_plan_that_does_not_load_says_why(void **state) {
  (void)state;
  weft_plan *p;
  EXPECT_ERROR(weft_plan_load("plans/absent.xml", &p), ERROR_FILE, "plans/absent.xml: No such file");
  EXPECT_ERROR(weft_plan_load("plans", &p), ERROR_FILE, "Is a directory");
  EXPECT_ERROR(weft_plan_load_memory(LONE_RANK, 40, "cut.xml", &p), ERROR_PLAN, "cut.xml:1: error: syntax");
  assert_null(p);
  EXPECT_ERROR(weft_plan_load(NULL, &p), ERROR_ARGUMENT, "NULL");
}

static void structs_of_older_and_newer_callers_are_understood(void **state) {
  (void)state;
  weft_plan_info older = {.size = offsetof(weft_plan_info, ranks), .ranks = -7};
  EXPECT_OK(weft_plan_describe(shipped_plan(RING), &older));
  assert_true(older.collective == WEFT_ALLREDUCE && older.ranks == -7);
  struct {
    weft_comm_options known;
    uint64_t future;
  } newer = {.known.size = sizeof newer};
  weft_comm *comm;
  EXPECT_OK(weft_comm_create_local(1, &newer.known, &comm));
  weft_comm_destroy(comm);
  newer.future = 1;
  EXPECT_ERROR(weft_comm_create_local(1, &newer.known, &comm), ERROR_UNAVAILABLE, "does not have");
  EXPECT_ERROR(weft_comm_create_local(1, &(weft_comm_options){0}, &comm), ERROR_ARGUMENT, "sizeof(weft_comm_options)");
}

static void options_out_of_range_are_refused(void **state) {
  (void)state;
  weft_comm *comm;
  const size_t size = sizeof(weft_comm_options);
  EXPECT_ERROR(weft_comm_create_local(0, NULL, &comm), ERROR_ARGUMENT, "at least one rank");
  EXPECT_ERROR(weft_comm_create_local(MAX_RANKS + 1, NULL, &comm), ERROR_LIMIT, "limit");
  EXPECT_ERROR(weft_comm_create_local(1, &(weft_comm_options){size, .blocks = -1}, &comm), ERROR_ARGUMENT,
               "WEFT_BLOCKS");
  EXPECT_ERROR(weft_comm_create_local(1, &(weft_comm_options){size, .scratch_bytes = 9}, &comm), ERROR_ARGUMENT,
               "SCRATCH");
  EXPECT_ERROR(weft_comm_create_local(1, &(weft_comm_options){size, .timeout_seconds = -1}, &comm), ERROR_ARGUMENT,
               "timeout");
}

static void a_call_that_does_not_fit_is_refused_and_breaks_nothing(void **state) {
  (void)state;
  job *j = start_job(SHIPPED_RANKS, (weft_comm_options){0});
  EXPECT_OK(job_reserve(j, 4096));
  job_rank *r = &j->at[0];
  const weft_call good = {sizeof good, shipped_plan(DIRECT), r->memory, r->memory, 8, WEFT_F32, .op = WEFT_SUM};
  weft_call bad[] = {good, good, good, good, good, good, good, good, good};
  static const char *const reasons[COUNT_OF(bad)] = {
      "serves only in-place", "overlap", "not aligned", "is NULL", "weft_type",
      "needs a scalar",       "no plan", "too large",   "weft_op"};
  bad[0].output = r->memory + 1024;
  bad[1].output = r->memory + 4;
  bad[2].input = bad[2].output = r->memory + 2;
  bad[3].input = NULL;
  bad[4].type = 12;
  bad[5].op = WEFT_PREMUL_SUM;
  bad[6].plan = NULL;
  bad[7].count = SIZE_MAX / 2;
  bad[8].op = 6;
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    EXPECT_ERROR(weft_run_group(r->comm, (weft_call[]){good, bad[i]}, 2, r->stream), ERROR_ARGUMENT, reasons[i]);
  run_trial(j, (trial){.plan = good.plan, .where = IN_PLACE}, (sample_options){.type = WEFT_F32, .count = 8});
  EXPECT_ERROR(weft_prepare(start_job(2, (weft_comm_options){0})->at[0].comm, &good), ERROR_ARGUMENT, "is for 4 ranks");
}

static void a_lone_rank_with_no_steps_still_scales_its_input(void **state) {
  (void)state;
  weft_plan *p;
  EXPECT_OK(weft_plan_load_memory(LONE_RANK, strlen(LONE_RANK), NULL, &p));
  job *j = start_job(1, (weft_comm_options){0});
  run_trial(j, (trial){.plan = p, .where = IN_PLACE},
            (sample_options){.type = WEFT_I32, .op = WEFT_PREMUL_SUM, .count = 99});
  weft_plan_free(p);
}

/* Returns the shapes that the rank remembers afterwards. */
static uint32_t prepare_counts(const job_rank *self, size_t first, size_t last) {
  for (size_t count = first; count <= last; count++) {
    weft_call call = {sizeof call, NULL, self->memory, self->memory, count, WEFT_U8, .collective = WEFT_ALLREDUCE};
    EXPECT_OK(weft_prepare(self->comm, &call));
  }
  return self->comm->enqueuer.shapes.count;
}

static void no_shape_is_forgotten_until_the_cache_is_full(void **state) {
  (void)state;
  job *ranks = start_job(2, (weft_comm_options){0});
  EXPECT_OK(job_reserve(ranks, 2 * (size_t)REMEMBERED_SHAPES));
  assert_int_equal(prepare_counts(ranks->at, 1, REMEMBERED_SHAPES), REMEMBERED_SHAPES);
  assert_int_equal(prepare_counts(ranks->at, 1, REMEMBERED_SHAPES), REMEMBERED_SHAPES);
  assert_int_equal(prepare_counts(ranks->at, REMEMBERED_SHAPES + 1, REMEMBERED_SHAPES + 2), 2);
  assert_int_equal(prepare_counts(ranks->at, 1, 3), 5);
}

static void a_library_that_is_absent_leaves_no_message_for_the_programs_dlerror(void **state) {
  (void)state;
  weft_comm *comm;
  weft_comm_options options = {.size = sizeof options};
  EXPECT_OK(weft_comm_create_local(1, &options, &comm));
  weft_comm_destroy(comm);
  assert_null(dlerror());

  options.transport = "./absent.so";
  EXPECT_ERROR(weft_comm_create_local(1, &options, &comm), ERROR_UNAVAILABLE, "absent.so");
  assert_null(dlerror());
}

TEST_SUITE(api) {
  const test_case cases[] = {
      TEST(a_plan_describes_itself),
      TEST(a_plan_that_does_not_load_says_why),
      TEST(structs_of_older_and_newer_callers_are_understood),
      TEST(options_out_of_range_are_refused),
      TEST(a_call_that_does_not_fit_is_refused_and_breaks_nothing),
      TEST(a_lone_rank_with_no_steps_still_scales_its_input),
      TEST(no_shape_is_forgotten_until_the_cache_is_full),
      TEST(a_library_that_is_absent_leaves_no_message_for_the_programs_dlerror),
  };
  return RUN_CASES(cases);
}
