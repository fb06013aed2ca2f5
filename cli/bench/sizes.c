/* Times one call at several sizes. */
#include "cli/bench/benchmark.h"
#include "cli/call_flags.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "compiler-tools/ir/render.h"

typedef struct {
  placement where;
  bool buffers[2]; /* whether to time plain buffers, and registered ones */
} variations;

typedef struct {
  const char *plan_name;
  timed_call call;
  bool registered;
  timing own, baseline;
  double floor_us; /* see time_floor */
} row;

static bandwidth bandwidth_in(const benchmark *self, const row *timed, timing taken) {
  return bandwidth_of(timed->call.collective, self->setup.job.ranks, timed->call.size, taken.us);
}

static status print_objects(const benchmark *self, const row *timed) {
  json_t *own = benchmark_describe(self, &timed->call, "weft", timed->own);
  json_object_set_new(own, "plan", json_text(timed->plan_name));
  json_object_set_new(own, "blocks", json_integer(timed->own.blocks));
  if (!self->baseline) return print_json(own);

  json_object_set_new(own, "floor_us", json_real(timed->floor_us));
  json_object_set_new(own, "ratio", json_real(timed->baseline.us / timed->own.us));
  TRY(print_json(own));
  return print_json(benchmark_describe(self, &timed->call, self->baseline_name.text, timed->baseline));
}

static phrase title_of(const benchmark *self, placement where) {
  const plan *source = &self->setup.plan->checked.plan;
  return phrase_of("%s on %u ranks, %s, %s, on %s", collectives[source->collective].name, source->ranks,
                   placement_names[where], type_names[self->setup.call.type], self->setup.job.at->device->name);
}

static void print_heading(const benchmark *self) {
  fprintf(self->table, "%s\n%10s %12s %10s %7s", self->plot.title.text, "bytes", "us", "GB/s", "blocks");
  if (self->baseline)
    fprintf(self->table, " %10s %12s %7s %10s", "buffers", self->baseline_name.text, "ratio", "floor");
  fputs("  plan\n", self->table);
}

static status print_row(const benchmark *self, const row *timed) {
  if (self->as_json) return print_objects(self, timed);

  bandwidth rates = bandwidth_in(self, timed, timed->own);
  fprintf(self->table, "%10s %12.2f %10.2f %7u", size_text(timed->call.size).text, timed->own.us, rates.algorithm,
          timed->own.blocks);
  if (self->baseline)
    fprintf(self->table, " %10s %12.2f %6.2fx %10.2f", buffer_names[timed->registered], timed->baseline.us,
            timed->baseline.us / timed->own.us, timed->floor_us);
  fputs("  ", self->table);
  render_string(self->table, timed->plan_name);
  fputc('\n', self->table);
  return OK;
}

static status plot_timing(benchmark *self, const row *timed, const char *library, timing taken) {
  plot_point point = {.series = phrase_of("%s, %s", library, buffer_names[timed->registered]),
                      .size = timed->call.size,
                      .value = bandwidth_in(self, timed, taken).algorithm,
                      .note = phrase_of("%s: %.2f us", size_text(timed->call.size).text, taken.us)};
  return plot_add(&self->plot, point);
}

static status time_row(benchmark *self, const trial *subject, row *timed) {
  job *ranks = &self->setup.job;
  trial_group alone = {.at = subject, .count = 1};
  timing_method method = {.batch = usual_batch(timed->call.size), .runs = self->runs};

  job_register(ranks, timed->registered);
  TRY(time_group(alone, ranks, method, &timed->own));
  TRY(plot_timing(self, timed, "weft", timed->own));
  if (!self->baseline) return OK;

  TRY(baseline_time(self->baseline, self->baseline_name.text, alone, ranks, method, &timed->baseline));
  return plot_timing(self, timed, self->baseline_name.text, timed->baseline);
}

static status time_rows(benchmark *self, const variations *wanted, const trial *subject) {
  launch_setup *setup = &self->setup;
  row timed = {.plan_name = subject->plan->checked.plan.name,
               .call = {.collective = subject->plan->checked.plan.collective,
                        .type = setup->call.type,
                        .op = setup->call.op,
                        .where = wanted->where,
                        .size = size_for_count(setup, setup->call.count)}};
  if (self->baseline) TRY(time_floor(subject, &setup->job, timed.call.size, &timed.floor_us));

  for (uint32_t registered = 0; registered < COUNT_OF(wanted->buffers); registered++) {
    if (!wanted->buffers[registered]) continue;
    timed.registered = registered;
    TRY(time_row(self, subject, &timed));
    if (launcher_is_first()) TRY(print_row(self, &timed));
    fflush(stdout);
  }
  return OK;
}

/* Programs read the columns of the first table, so this one is apart from it, on standard error. */
static void print_bandwidths(const benchmark *self) {
  collective kind = self->setup.plan->checked.plan.collective;
  fprintf(stderr, "\n%10s %12s %12s  library, buffers\n", "bytes", "algbw GB/s", "busbw GB/s");
  VECTOR_EACH (point, self->plot.points)
    fprintf(stderr, "%10s %12.2f %12.2f  %s\n", size_text(point->size).text, point->value,
            point->value * bus_share(kind, self->setup.job.ranks), point->series.text);
}

static status time_size(benchmark *self, const variations *wanted, uint64_t size) {
  launch_setup *setup = &self->setup;
  weft_plan *chosen;
  TRY(count_for_size(setup, size, &setup->call.count));
  TRY(plan_for_call(setup, wanted->where, &chosen));

  sample data;
  trial subject = {.plan = chosen, .sample = &data, .where = wanted->where, .selects = setup->selects};
  status result = sample_random(chosen, wanted->where, setup->call, &data);
  if (result == OK) result = time_rows(self, wanted, &subject);

  arena_free(&data.memory);
  weft_plan_free(chosen);
  return result;
}

/* Takes the placement that the library has too, and by default both kinds of buffer. */
static status compare_with(benchmark *self, const char *path, variations *wanted) {
  collective kind = self->setup.plan->checked.plan.collective;
  TRY(baseline_find(path, &self->setup.job, &self->baseline));
  if (kind == COLLECTIVE_CUSTOM || kind == COLLECTIVE_SENDRECV || self->setup.call.op == WEFT_PREMUL_SUM)
    return FAIL(ERROR_ARGUMENT, "--against takes one of the eight collectives, and no --op premul");

  if (!baseline_has_placement(self->baseline, kind, wanted->where)) wanted->where = !wanted->where;
  if (!self->setup.placements[wanted->where])
    return FAIL(ERROR_ARGUMENT, "%s is compared with %s only %s", collectives[kind].name, path,
                wanted->where == IN_PLACE ? "in place" : "out of place");

  if (!self->given->values[FLAG_BUFFERS]) wanted->buffers[true] = true;
  return benchmark_join_baseline(self);
}

status bench_sizes(benchmark *self) {
  launch_setup *setup = &self->setup;
  const char *against = self->given->values[FLAG_AGAINST];
  uint64_t sizes[MAX_SIZES];
  size_t count;
  TRY(read_sizes(self->given, "1K,8K,64K,1M,16M", sizes, &count));
  TRY(launch_setup_start(self->given, setup));

  variations wanted = {.where = setup->placements[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE};
  wanted.buffers[setup->job.at->registered] = true;
  if (against) TRY(compare_with(self, against, &wanted));

  /* A size that cannot be is refused before anything is timed. */
  for (size_t i = 0; i < count; i++) TRY(count_for_size(setup, sizes[i], &setup->call.count));

  self->plot.title = title_of(self, wanted.where);
  self->plot.quantity = phrase_of("algorithm bandwidth, GB/s");
  self->plot.joins_points = true;
  bool prints_tables = !self->as_json && launcher_is_first();
  if (prints_tables) print_heading(self);

  for (size_t i = 0; i < count; i++) TRY(time_size(self, &wanted, sizes[i]));
  if (prints_tables) print_bandwidths(self);
  return OK;
}
