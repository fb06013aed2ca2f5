/* Times a plan or random calls, and perhaps another library beside them. See harness/timing.h for the method. */
#include "cli/bench/benchmark.h"
#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/launcher.h"
#include "cli/output.h"

/* A sweep is judged by its slowest case, which one disturbed figure would decide. */
enum { SWEEP_RUNS = 3 };

static status read_flags(const arguments *given, benchmark *self) {
  bool sweeps = given->values[FLAG_SWEEP];
  uint64_t runs = sweeps ? SWEEP_RUNS : 1;
  TRY(flag_number(given, FLAG_RUNS, 1, MAX_RUNS, &runs));
  if (given->values[FLAG_CASES] && !sweeps) return FAIL(ERROR_ARGUMENT, "--cases goes with --sweep");
  self->runs = (uint32_t)runs;
  self->as_json = given->values[FLAG_JSON];

  self->table = stdout;
  if (!given->values[FLAG_OUTPUT]) return OK;
  if (!output_is_standard(given)) return file_check_writable(output_path(given));
  self->table = stderr;
  return self->as_json ? FAIL(ERROR_ARGUMENT, "the plot and --json cannot both go to standard output") : OK;
}

static status draw(const void *drawn, FILE *stream) {
  plot_write_svg(drawn, stream);
  return OK;
}

static status bench_with(const arguments *given, benchmark *self) {
  TRY(read_flags(given, self));
  TRY(given->values[FLAG_SWEEP] ? bench_sweep(self) : bench_sizes(self));
  if (self->baseline) TRY(job_each(&self->setup.job, self->baseline->leave, NULL));

  bool plots = given->values[FLAG_OUTPUT] && launcher_is_first();
  return plots ? print_or_write_drawing(given, draw, &self->plot) : OK;
}

static status bench(const arguments *given) {
  benchmark self = {.given = given};
  status result = bench_with(given, &self);
  arena_free(&self.plot.memory);
  return launch_setup_end(&self.setup, result);
}

const command bench_command = {
    .name = "bench",
    .operands = "[PLAN]",
    .summary = "Time a plan at several sizes, or random calls, after checking the results; -o X.svg plots them.",
    .flags = LAUNCH_FLAGS | TAKES(FLAG_SIZES) | TAKES(FLAG_AGAINST) | TAKES(FLAG_RUNS) | TAKES(FLAG_JSON) |
             TAKES(FLAG_SWEEP) | TAKES(FLAG_CASES) | TAKES(FLAG_OUTPUT),
    .run = bench,
};
