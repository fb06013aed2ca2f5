/* Times a plan, and perhaps another library beside it. See harness/timing.h. */
#include "cli/baselines/baseline.h"
#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/harness/timing.h"
#include "cli/launch_setup.h"
#include "cli/launcher.h"
#include "cli/output.h"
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

static json_t *describe_timing(const benchmark *b, const row *r, const char *library, timing t) {
  const launch_setup *setup = &b->setup;
  const plan *p = &r->plan->checked.plan;
  json_t *object = json_pack(
      "{ss ss si sI sf ss ss ss ss ss ss}", "library", library, "collective", collectives[p->collective].name, "ranks",
      (int)p->ranks, "bytes", (json_int_t)r->size, "us", t.us, "device", setup->job.at[0].device->name, "backend",
      setup->job.at[0].device->backend->name, "dtype", type_names[setup->call.type], "op",
      operator_names[setup->call.op], "placement", placement_names[b->where], "buffers", buffer_names[r->registered]);
  if (t.enqueue_us > 0) json_object_set_new(object, "enqueue_us", json_real(t.enqueue_us));
  return object;
}

static status print_objects(const benchmark *b, const row *r) {
  json_t *own = describe_timing(b, r, "weft", r->own);
  json_object_set_new(own, "plan", json_text(r->plan->checked.plan.name));
  json_object_set_new(own, "blocks", json_integer(r->own.blocks));
  if (!b->baseline) return print_json(own);
  json_object_set_new(own, "floor_us", json_real(r->floor_us));
  json_object_set_new(own, "ratio", json_real(r->baseline.us / r->own.us));
  TRY(print_json(own));
  return print_json(describe_timing(b, r, b->baseline_name.text, r->baseline));
}

static void print_heading(const benchmark *b) {
  const plan *p = &b->setup.plan->checked.plan;
  printf("%s on %u ranks, %s, %s, on %s\n%10s %12s %10s %7s", collectives[p->collective].name, p->ranks,
         placement_names[b->where], type_names[b->setup.call.type], b->setup.job.at[0].device->name, "bytes", "us",
         "GB/s", "blocks");
  if (b->baseline) printf(" %10s %12s %7s %10s", "buffers", b->baseline_name.text, "ratio", "floor");
  puts("  plan");
}

static status print_row(const benchmark *b, const row *r) {
  if (!launcher_is_first()) return OK;
  if (b->as_json) return print_objects(b, r);
  printf("%10s %12.2f %10.2f %7u", size_text(r->size).text, r->own.us, (double)r->size / r->own.us / 1e3,
         r->own.blocks);
  if (b->baseline)
    printf(" %10s %12.2f %6.2fx %10.2f", buffer_names[r->registered], r->baseline.us, r->baseline.us / r->own.us,
           r->floor_us);
  fputs("  ", stdout);
  print_text(r->plan->checked.plan.name);
  putchar('\n');
  return OK;
}

static status time_baseline(benchmark *b, trial t, row *r) {
  job *j = &b->setup.job;
  bool swaps_memory = r->registered && b->baseline->use_registered_memory;
  t.run = b->baseline->run;
  status result = swaps_memory ? job_each(j, b->baseline->use_registered_memory, NULL) : OK;
  if (result == OK) result = time_trial(&t, j, r->size, b->runs, &r->baseline);
  if (result != OK) result = FAIL(result, "%s: %s", b->baseline_name.text, error_message());

  status restored = swaps_memory ? job_each(j, b->baseline->restore_memory, NULL) : OK;
  return result == OK ? restored : result;
}

static status time_rows(benchmark *b, const trial *t) {
  row r = {.plan = t->plan, .size = size_for_count(&b->setup, b->setup.call.count)};
  if (b->baseline) TRY(time_floor(t, &b->setup.job, r.size, &r.floor_us));
  for (uint32_t registered = 0; registered < COUNT_OF(b->buffers); registered++) {
    if (!b->buffers[registered]) continue;
    r.registered = registered;
    job_register(&b->setup.job, registered);
    TRY(time_trial(t, &b->setup.job, r.size, b->runs, &r.own));
    if (b->baseline) TRY(time_baseline(b, *t, &r));
    TRY(print_row(b, &r));
    fflush(stdout);
  }
  return OK;
}

static status bench_sizes(benchmark *b, const uint64_t *sizes, size_t count) {
  launch_setup *setup = &b->setup;
  /* A size that cannot be is refused before anything is timed. */
  for (size_t i = 0; i < count; i++) TRY(count_for_size(setup, sizes[i], &setup->call.count));

  if (!b->as_json && launcher_is_first()) print_heading(b);
  for (size_t i = 0; i < count; i++) {
    sample data;
    weft_plan *timed;
    TRY(count_for_size(setup, sizes[i], &setup->call.count));
    TRY(plan_for_call(setup, b->where, &timed));
    status result = sample_random(timed, b->where, setup->call, &data);
    if (result == OK)
      result = time_rows(b, &(trial){.plan = timed, .sample = &data, .where = b->where, .selects = setup->selects});
    arena_free(&data.memory);
    weft_plan_free(timed);
    TRY(result);
  }
  return OK;
}

static status load_baseline(benchmark *b, const char *path) {
  static const baseline *const baselines[] = {&nccl_baseline, &mpi_baseline};
  const device *d = b->setup.job.at[0].device;
  collective c = b->setup.plan->checked.plan.collective;
  void *symbol;
  if (library_open(path, NULL, 0) != OK) return FAIL(ERROR_FILE, "cannot load %s", error_message());
  for (size_t i = 0; i < COUNT_OF(baselines) && !b->baseline; i++)
    if (library_open(path, &(library_function){baselines[i]->symbol, &symbol}, 1) == OK) b->baseline = baselines[i];

  if (!b->baseline) return FAIL(ERROR_ARGUMENT, "%s has the interface of neither NCCL nor Open MPI", path);
  if (b->baseline->backend != d->backend->id)
    return FAIL(ERROR_ARGUMENT, "%s is compared on the %s back end", path, backend_names[b->baseline->backend]);
  if (c == COLLECTIVE_CUSTOM || c == COLLECTIVE_SENDRECV || b->setup.call.op == WEFT_PREMUL_SUM)
    return FAIL(ERROR_ARGUMENT, "--against takes one of the eight collectives, and no --op premul");

  /* Each library has one collective that it cannot run in place as weft does. */
  collective only_out_of_place = b->baseline == &nccl_baseline ? COLLECTIVE_ALLTOALL : COLLECTIVE_REDUCESCATTER;
  if (c == only_out_of_place) b->where = OUT_OF_PLACE;
  if (!b->setup.placements[b->where])
    return FAIL(ERROR_ARGUMENT, "%s is compared with %s only out of place", collectives[c].name, path);

  TRY(b->baseline->load(path, &b->setup.job, &b->baseline_name));
  return job_each(&b->setup.job, b->baseline->join, NULL);
}

static status bench_with(const arguments *given, benchmark *b) {
  const char *against = given->values[FLAG_AGAINST];
  uint64_t sizes[MAX_SIZES], runs = 1;
  size_t count;
  TRY(read_sizes(given, "1K,8K,64K,1M,16M", sizes, &count));
  TRY(flag_number(given, FLAG_RUNS, 1, MAX_RUNS, &runs));
  TRY(launch_setup_start(given, &b->setup));

  b->runs = (uint32_t)runs;
  b->where = b->setup.placements[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE;
  b->buffers[b->setup.job.at[0].registered] = true;
  if (against && !given->values[FLAG_BUFFERS]) b->buffers[true] = true;
  if (against) TRY(load_baseline(b, against));
  TRY(bench_sizes(b, sizes, count));
  return against ? job_each(&b->setup.job, b->baseline->leave, NULL) : OK;
}

static status bench(const arguments *given) {
  benchmark b = {.as_json = given->values[FLAG_JSON] != NULL};
  return launch_setup_end(&b.setup, bench_with(given, &b));
}

const command bench_command = {
    "bench", "[PLAN]", "Time a plan at several sizes, after checking its result.",
    LAUNCH_FLAGS | TAKES(FLAG_SIZES) | TAKES(FLAG_AGAINST) | TAKES(FLAG_RUNS) | TAKES(FLAG_JSON), bench};
