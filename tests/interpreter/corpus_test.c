/* Every plan of the corpus: its verdict, and its results. WEFT_TEST_CORPUS names a list with a verdict and a path on
 * each line. WEFT_TEST_LARGE=0 leaves out the largest count, and WEFT_TEST_LONG=1 adds types and budgets. */
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/export/export.h"
#include "support/parse.h"
#include "tests/support/suite.h"

enum {
  PRIME_COUNT = 1009,
  SLICED_COUNT = 400009,
  LARGE_COUNT = 10556587,
  LARGE_RANKS = 4,
  SLICE_BYTES = 64,
  MAX_PLANS = 1024
};

typedef struct {
  char verdict[64], path[1024];
  uint32_t registered;
} entry;

/* The large inputs depend only on the number of ranks, and take longer to make than to sum. */
static sample large[LARGE_RANKS + 1];

static void run_in_each_placement(job *j, trial t, sample_options options) {
  for (t.where = 0; t.where < PLACEMENTS; t.where++)
    if (t.plan->checked.plan.serves[t.where]) run_trial(j, t, options);
}

static void run_large(job *j, const weft_plan *p) {
  sample *data = &large[j->ranks];
  sample_options options = {.type = WEFT_F32, .count = LARGE_COUNT, .seed = 5};
  if (!data->ranks) EXPECT_OK(sample_random(p, some_placement(p), options, data));
  for (placement where = 0; where < PLACEMENTS; where++) {
    if (!p->checked.plan.serves[where]) continue;
    EXPECT_OK(trial_run(&(trial){.plan = p, .sample = data, .where = where}, j));
    EXPECT_OK(trial_run(&(trial){.plan = p, .sample = data, .where = where, .input_shift = 1, .output_shift = 2}, j));
  }
}

/* Types, operators and budgets of blocks vary from plan to plan, so that the corpus covers them between its plans. */
static sample_options varied(const plan *p, uint64_t seed, size_t count) {
  uint32_t operators = p->collective == COLLECTIVE_CUSTOM ? WEFT_AVG : OPERATORS;
  return (sample_options){
      .type = seed % ELEMENT_TYPES, .op = seed / ELEMENT_TYPES % operators, .count = count, .seed = seed};
}

static void run_sliced(const weft_plan *handle, uint64_t seed) {
  const plan *p = &handle->checked.plan;
  int blocks = 1 + (int)((seed >> 32) % (p->ranks > 16 ? 2 : 4));
  job *j = start_job(p->ranks, (weft_comm_options){.blocks = blocks, .slice_bytes = SLICE_BYTES});
  size_t chunks = (size_t)p->segment_chunks * p->count_segments,
         slice = max_u64(SLICE_BYTES, (size_t)VECTOR_BYTES * p->chunk_cells);
  sample_options options = varied(p, seed, 0);
  options.count = chunks * (9 * slice / 2) / types[options.type].size + 3;
  for (protocol how = 0; how < PROTOCOLS; how++) {
    job_use_protocol(j, how);
    run_in_each_placement(j, (trial){.plan = handle, .input_shift = 3, .output_shift = 1}, options);
  }
}

static void run_counts(const weft_plan *handle, uint64_t seed) {
  const plan *p = &handle->checked.plan;
  job *j = start_job(p->ranks, (weft_comm_options){0});
  size_t chunks = (size_t)p->segment_chunks * p->count_segments;
  const size_t counts[] = {0, 1, chunks - 1, PRIME_COUNT, chunks * 64};
  for (size_t i = 0; i < COUNT_OF(counts); i++)
    run_in_each_placement(j, (trial){.plan = handle},
                          (sample_options){.type = WEFT_F32, .count = counts[i], .seed = seed + i});
  for (uint64_t i = 0; i < (test_setting("LONG", 0) ? 12 : 1); i++)
    run_in_each_placement(j, (trial){.plan = handle, .input_shift = 1}, varied(p, scramble(seed + i), PRIME_COUNT + i));
  expect_same_bits(j, handle, WEFT_BF16, PRIME_COUNT);
  if (p->collective == COLLECTIVE_ALLREDUCE && p->ranks <= LARGE_RANKS && test_setting("LARGE", 1))
    run_large(j, handle);
  for (uint64_t i = 0; i < (test_setting("LONG", 0) ? 4 : 1); i++) run_sliced(handle, scramble(seed - i));
}

static weft_plan *convert_and_run(const weft_plan *from, const char *format, uint64_t seed) {
  export_options options = {.format = find_name(format, export_names, EXPORT_FORMATS), .where = NONE, .peer = NONE};
  weft_plan *converted;
  char *text;
  size_t size;
  EXPECT_OK(export_plan(&from->checked, options, &text, &size));
  EXPECT_OK(weft_plan_load_memory(text, size, format, &converted));
  free(text);
  const plan *p = &converted->checked.plan;
  assert_memory_equal(p->serves, from->checked.plan.serves, sizeof p->serves);
  job *j = start_job(p->ranks, (weft_comm_options){0});
  job_use_protocol(j, seed % PROTOCOLS);
  run_in_each_placement(j, (trial){.plan = converted}, varied(p, seed, PRIME_COUNT));
  return converted;
}

static void convert_there_and_back(const weft_plan *original, uint64_t seed) {
  weft_plan *own = convert_and_run(original, "weft", scramble(seed));
  weft_plan_free(convert_and_run(own, original->checked.plan.dialect->name, scramble(seed + 1)));
  weft_plan_free(own);
}

static void has_its_verdict_and_runs_right(void **state) {
  const entry *e = *state;
  checked_plan checked;
  EXPECT_OK(check_file(e->path, &checked));
  assert_string_equal(check_verdict(&checked).text, e->verdict);
  bool runnable = checked.runnable;
  assert_true(runnable || !checked.valid || checked.plan.fragment);
  weft_plan *p = NULL;
  assert_int_equal(plan_adopt(&checked, &p), runnable ? OK : ERROR_PLAN);
  uint64_t seed = 0;
  for (const char *c = strrchr(e->path, '/'); *c; c++) seed = hash_next(seed, (uint64_t)*c);
  if (runnable) run_counts(p, seed);
  if (runnable && !p->checked.plan.fragment && !on_gpu()) convert_there_and_back(p, seed);
  weft_plan_free(p);
}

/* Between processes, all plans share one job. No rank registers its buffers, then all do, then every other. */
static void runs_right_between_processes(void **state) {
  static job *j;
  const entry *e = *state;
  weft_plan *handle;
  if (!j) j = start_job(process_count(), (weft_comm_options){.scratch_bytes = 4 << 20});
  job_register(j, e->registered);
  EXPECT_OK(job_reserve(j, 16 << 20));
  EXPECT_OK(weft_plan_load(e->path, &handle));
  uint64_t seed = scramble(hash_next(handle->checked.fingerprint, e->registered));
  size_t segments = max_u32(plan_segments(handle, 0, BUFFER_INPUT), plan_segments(handle, 0, BUFFER_OUTPUT));
  for (protocol how = PROTOCOL_AS_WRITTEN; how <= PROTOCOL_PACKETS; how++) {
    job_use_protocol(j, how);
    run_in_each_placement(j, (trial){.plan = handle, .input_shift = 1},
                          varied(&handle->checked.plan, seed, PRIME_COUNT));
  }
  job_use_protocol(j, PROTOCOL_BULK);
  run_in_each_placement(j, (trial){.plan = handle},
                        (sample_options){.type = WEFT_F32, .count = SLICED_COUNT / max_u64(segments, 1), .seed = seed});
  weft_plan_free(handle);
}

TEST_SUITE(corpus) {
  static entry entries[MAX_PLANS];
  static struct CMUnitTest tests[MAX_PLANS];
  const char *path = getenv("WEFT_TEST_CORPUS");
  FILE *list = path ? fopen(path, "r") : NULL;
  if (!list) return 1;
  size_t count = 0;
  for (uint32_t round = 0; round < (process_count() ? 3 : 1); round++) {
    rewind(list);
    for (entry *e = entries + count; count < MAX_PLANS && fscanf(list, "%63s %1023[^\n]", e->verdict, e->path) == 2;
         e++) {
      e->registered = round;
      tests[count++] =
          process_count()
              ? (struct CMUnitTest){strrchr(e->path, '/') + 1, runs_right_between_processes, NULL, NULL, e}
              : (struct CMUnitTest){strrchr(e->path, '/') + 1, has_its_verdict_and_runs_right, NULL, end_job, e};
    }
  }
  fclose(list);
  int failed = _cmocka_run_group_tests("corpus", tests, count, NULL, end_job);
  for (size_t ranks = 0; ranks <= LARGE_RANKS; ranks++) arena_free(&large[ranks].memory);
  return failed;
}
