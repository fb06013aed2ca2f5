/* Times a plan, and perhaps another library beside it. See harness/timing.h. */
#include "cli/baselines/baseline.h"
#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/harness/timing.h"
#include "cli/launch_setup.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "runtime/device/backends/choose.h"
#include "support/library.h"

typedef struct {
  launch_setup setup;
  placement where;
  bool as_json;
  bool buffers[2]; /* whether to time plain buffers, and registered ones */
  uint32_t runs;
  const baseline *baseline;
  phrase baseline_name;
} benchmark;

typedef struct {
  const weft_plan *plan;
  uint64_t size;
  bool registered;
  timing own, baseline;
  double floor_us; /* see time_floor */
} row;

static json_t *describe_timing(const benchmark *benchmark, const row *row, const char *library, timing timing) {
  const launch_setup *setup = &benchmark->setup;
  const plan *plan = &row->plan->checked.plan;
  json_t *object =
      json_pack("{ss ss si sI sf ss ss ss ss ss ss}", "library", library, "collective",
                collectives[plan->collective].name, "ranks", (int)plan->ranks, "bytes", (json_int_t)row->size, "us",
                timing.us, "device", setup->job.at[0].device->name, "backend", setup->job.at[0].device->backend->name,
                "dtype", type_names[setup->call.type], "op", operator_names[setup->call.op], "placement",
                placement_names[benchmark->where], "buffers", buffer_names[row->registered]);
  if (timing.enqueue_us > 0) json_object_set_new(object, "enqueue_us", json_real(timing.enqueue_us));
  return object;
}

static status print_objects(const benchmark *benchmark, const row *row) {
  json_t *own = describe_timing(benchmark, row, "weft", row->own);
  json_object_set_new(own, "plan", json_text(row->plan->checked.plan.name));
  json_object_set_new(own, "blocks", json_integer(row->own.blocks));
  if (!benchmark->baseline) return print_json(own);
  json_object_set_new(own, "floor_us", json_real(row->floor_us));
  json_object_set_new(own, "ratio", json_real(row->baseline.us / row->own.us));
  TRY(print_json(own));
  return print_json(describe_timing(benchmark, row, benchmark->baseline_name.text, row->baseline));
}

static void print_heading(const benchmark *benchmark) {
  const plan *plan = &benchmark->setup.plan->checked.plan;
  printf("%s on %u ranks, %s, %s, on %s\n%10s %12s %10s %7s", collectives[plan->collective].name, plan->ranks,
         placement_names[benchmark->where], type_names[benchmark->setup.call.type],
         benchmark->setup.job.at[0].device->name, "bytes", "us", "GB/s", "blocks");
  if (benchmark->baseline) printf(" %10s %12s %7s %10s", "buffers", benchmark->baseline_name.text, "ratio", "floor");
  puts("  plan");
}

static status print_row(const benchmark *benchmark, const row *row) {
  if (!launcher_is_first()) return OK;
  if (benchmark->as_json) return print_objects(benchmark, row);
  printf("%10s %12.2f %10.2f %7u", size_text(row->size).text, row->own.us, (double)row->size / row->own.us / 1e3,
         row->own.blocks);
  if (benchmark->baseline)
    printf(" %10s %12.2f %6.2fx %10.2f", buffer_names[row->registered], row->baseline.us,
           row->baseline.us / row->own.us, row->floor_us);
  fputs("  ", stdout);
  print_text(row->plan->checked.plan.name);
  putchar('\n');
  return OK;
}

static status time_baseline(benchmark *benchmark, trial trial, row *row) {
  job *j = &benchmark->setup.job;
  bool swaps_memory = row->registered && benchmark->baseline->use_registered_memory;
  trial.run = benchmark->baseline->run;
  status result = swaps_memory ? job_each(j, benchmark->baseline->use_registered_memory, NULL) : OK;
  if (result == OK) result = time_trial(&trial, j, row->size, benchmark->runs, &row->baseline);
  if (result != OK) result = FAIL(result, "%s: %s", benchmark->baseline_name.text, error_message());

  status restored = swaps_memory ? job_each(j, benchmark->baseline->restore_memory, NULL) : OK;
  return result == OK ? restored : result;
}

static status time_rows(benchmark *benchmark, const trial *trial) {
  row row = {.plan = trial->plan, .size = size_for_count(&benchmark->setup, benchmark->setup.call.count)};
  if (benchmark->baseline) TRY(time_floor(trial, &benchmark->setup.job, row.size, &row.floor_us));
  for (uint32_t registered = 0; registered < COUNT_OF(benchmark->buffers); registered++) {
    if (!benchmark->buffers[registered]) continue;
    row.registered = registered;
    job_register(&benchmark->setup.job, registered);
    TRY(time_trial(trial, &benchmark->setup.job, row.size, benchmark->runs, &row.own));
    if (benchmark->baseline) TRY(time_baseline(benchmark, *trial, &row));
    TRY(print_row(benchmark, &row));
    fflush(stdout);
  }
  return OK;
}

static status bench_sizes(benchmark *benchmark, const uint64_t *sizes, size_t count) {
  launch_setup *setup = &benchmark->setup;
  /* A size that cannot be is refused before anything is timed. */
  for (size_t i = 0; i < count; i++) TRY(count_for_size(setup, sizes[i], &setup->call.count));

  if (!benchmark->as_json && launcher_is_first()) print_heading(benchmark);
  for (size_t i = 0; i < count; i++) {
    sample data;
    weft_plan *timed;
    TRY(count_for_size(setup, sizes[i], &setup->call.count));
    TRY(plan_for_call(setup, benchmark->where, &timed));
    status result = sample_random(timed, benchmark->where, setup->call, &data);
    if (result == OK)
      result = time_rows(
          benchmark, &(trial){.plan = timed, .sample = &data, .where = benchmark->where, .selects = setup->selects});
    arena_free(&data.memory);
    weft_plan_free(timed);
    TRY(result);
  }
  return OK;
}

static status load_baseline(benchmark *benchmark, const char *path) {
  static const baseline *const baselines[] = {&nccl_baseline, &mpi_baseline};
  const device *device = benchmark->setup.job.at[0].device;
  collective kind = benchmark->setup.plan->checked.plan.collective;
  void *symbol;
  if (library_open(path, NULL, 0) != OK) return FAIL(ERROR_FILE, "cannot load %s", error_message());
  for (size_t i = 0; i < COUNT_OF(baselines) && !benchmark->baseline; i++)
    if (library_open(path, &(library_function){baselines[i]->symbol, &symbol}, 1) == OK)
      benchmark->baseline = baselines[i];

  if (!benchmark->baseline) return FAIL(ERROR_ARGUMENT, "%s has the interface of neither NCCL nor Open MPI", path);
  if (benchmark->baseline->backend != device->backend->id)
    return FAIL(ERROR_ARGUMENT, "%s is compared on the %s back end", path, backend_names[benchmark->baseline->backend]);
  if (kind == COLLECTIVE_CUSTOM || kind == COLLECTIVE_SENDRECV || benchmark->setup.call.op == WEFT_PREMUL_SUM)
    return FAIL(ERROR_ARGUMENT, "--against takes one of the eight collectives, and no --op premul");

  /* Each library has one collective that it cannot run in place as weft does. */
  collective only_out_of_place = benchmark->baseline == &nccl_baseline ? COLLECTIVE_ALLTOALL : COLLECTIVE_REDUCESCATTER;
  if (kind == only_out_of_place) benchmark->where = OUT_OF_PLACE;
  if (!benchmark->setup.placements[benchmark->where])
    return FAIL(ERROR_ARGUMENT, "%s is compared with %s only out of place", collectives[kind].name, path);

  TRY(benchmark->baseline->load(path, &benchmark->setup.job, &benchmark->baseline_name));
  return job_each(&benchmark->setup.job, benchmark->baseline->join, NULL);
}

static status bench_with(const arguments *given, benchmark *benchmark) {
  const char *against = given->values[FLAG_AGAINST];
  uint64_t sizes[MAX_SIZES], runs = 1;
  size_t count;
  TRY(read_sizes(given, "1K,8K,64K,1M,16M", sizes, &count));
  TRY(flag_number(given, FLAG_RUNS, 1, MAX_RUNS, &runs));
  TRY(launch_setup_start(given, &benchmark->setup));

  benchmark->runs = (uint32_t)runs;
  benchmark->where = benchmark->setup.placements[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE;
  benchmark->buffers[benchmark->setup.job.at[0].registered] = true;
  if (against && !given->values[FLAG_BUFFERS]) benchmark->buffers[true] = true;
  if (against) TRY(load_baseline(benchmark, against));
  TRY(bench_sizes(benchmark, sizes, count));
  return against ? job_each(&benchmark->setup.job, benchmark->baseline->leave, NULL) : OK;
}

static status bench(const arguments *given) {
  benchmark benchmark = {.as_json = given->values[FLAG_JSON] != NULL};
  return launch_setup_end(&benchmark.setup, bench_with(given, &benchmark));
}

const command bench_command = {
    .name = "bench",
    .operands = "[PLAN]",
    .summary = "Time a plan at several sizes, after checking its result.",
    .flags = LAUNCH_FLAGS | TAKES(FLAG_SIZES) | TAKES(FLAG_AGAINST) | TAKES(FLAG_RUNS) | TAKES(FLAG_JSON),
    .run = bench,
};
