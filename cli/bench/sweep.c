/* Times random calls, each beside a yardstick: the same call in the library of --against, or else weft's own simplest
 * call of as many bytes. A case that is much slower than its yardstick is a cliff. */
#include <inttypes.h>
#include <math.h>

#include "cli/bench/benchmark.h"
#include "cli/bench/random_case.h"
#include "cli/call_flags.h"
#include "cli/launcher.h"
#include "cli/output.h"

enum { USUAL_CASES = 100, MAX_CASES = 1000000 };
/* A batch moves about so many bytes, so that large cases take little longer than small ones. */
enum { BATCH_BYTES = 32 << 20 };

/* A case with its data, ready to run. */
typedef struct {
  weft_plan *shape; /* gives the buffers and the right result; the calls themselves name no plan */
  sample samples[MAX_GROUP_TRIALS];
  trial trials[MAX_GROUP_TRIALS];
  trial_group group;
} prepared_case;

typedef struct {
  uint64_t number;
  sweep_case drawn;
  timed_call call;
  timing own, yardstick;
  double ratio; /* weft's speed over the yardstick's */
} result;

typedef struct {
  uint64_t cases;
  double sum_of_logs; /* of the ratios */
  result slowest;
} tally;

/* ---- Preparing a case. */

static status add_sends_to_next(weft_builder *builder, int ranks, weft_plan **built) {
  for (int rank = 0; rank < ranks; rank++) {
    weft_chunk from = {.rank = rank, .buffer = WEFT_INPUT}, to = {.rank = (rank + 1) % ranks, .buffer = WEFT_OUTPUT};
    weft_move move = {.size = sizeof move, .from = &from, .to = &to, .from_count = 1, .to_count = 1};
    TRY((status)weft_builder_move(builder, &move));
  }
  return (status)weft_builder_finish(builder, built);
}

static status make_shape(const sweep_case *drawn, uint32_t ranks, weft_plan **shape) {
  if (drawn->collective != COLLECTIVE_SENDRECV) {
    algorithm_spec example = builtin_example(ranks, drawn->collective, drawn->root);
    return plan_generate(&example, shape);
  }

  weft_builder *builder;
  weft_builder_options options = {.size = sizeof options, .collective = WEFT_SENDRECV, .ranks = (int)ranks};
  TRY((status)weft_builder_create(&options, &builder));
  status built = add_sends_to_next(builder, (int)ranks, shape);
  weft_builder_free(builder);
  return built;
}

/* `prepared` starts zeroed. Release it whatever the status. */
static status prepare(const launch_setup *setup, const sweep_case *drawn, prepared_case *prepared) {
  TRY(make_shape(drawn, setup->job.ranks, &prepared->shape));
  prepared->group = (trial_group){.at = prepared->trials, .count = drawn->calls};

  for (uint32_t i = 0; i < drawn->calls; i++) {
    sample_options options = {
        .type = drawn->type, .op = drawn->op, .count = drawn->counts[i], .seed = setup->call.seed + i};
    TRY(sample_random(prepared->shape, drawn->where, options, &prepared->samples[i]));
    prepared->trials[i] = (trial){.plan = prepared->shape,
                                  .sample = &prepared->samples[i],
                                  .where = drawn->where,
                                  .input_shift = drawn->alignment == OFF_BY_ONE,
                                  .output_shift = drawn->alignment == OFF_BY_ONE,
                                  .odd_rank_shift = drawn->alignment == UNALIKE,
                                  .base = i ? trial_end(&prepared->trials[i - 1]) : 0,
                                  .selects = true,
                                  .sends_to_next = drawn->collective == COLLECTIVE_SENDRECV};
  }
  return OK;
}

static void release(prepared_case *prepared) {
  for (uint32_t i = 0; i < prepared->group.count; i++) arena_free(&prepared->samples[i].memory);
  weft_plan_free(prepared->shape);
}

/* ---- Timing it. */

static uint32_t batch_for(const result *timed) {
  uint64_t by_calls = usual_batch(0) / timed->drawn.calls, by_bytes = BATCH_BYTES / timed->call.size;
  return (uint32_t)max_u64(min_u64(by_calls, by_bytes), 1);
}

static void keep_faster(timing *best, timing taken) {
  if (best->us == 0 || taken.us < best->us) *best = taken;
}

/* The two sides take turns, so that whatever else slows the machine for a while slows both. */
static status time_both(benchmark *self, trial_group own, trial_group simplified, result *timed) {
  job *ranks = &self->setup.job;
  timing_method method = {.batch = batch_for(timed), .runs = 1};

  for (uint32_t run = 0; run < self->runs; run++) {
    timing taken;
    TRY(time_group(own, ranks, method, &taken));
    keep_faster(&timed->own, taken);

    if (self->baseline)
      TRY(baseline_time(self->baseline, self->baseline_name.text, own, ranks, method, &taken));
    else
      TRY(time_group(simplified, ranks, method, &taken));
    keep_faster(&timed->yardstick, taken);
  }

  timed->ratio = timed->yardstick.us / timed->own.us;
  return OK;
}

static status time_case(benchmark *self, result *timed) {
  const sweep_case *drawn = &timed->drawn;
  timed->call = (timed_call){.collective = drawn->collective,
                             .type = drawn->type,
                             .op = drawn->op,
                             .where = drawn->where,
                             .size = case_size(drawn, self->setup.job.ranks)};

  prepared_case own = {0}, simplified = {0};
  sweep_case simple = case_simplified(drawn);
  status outcome = prepare(&self->setup, drawn, &own);
  if (outcome == OK && !self->baseline) outcome = prepare(&self->setup, &simple, &simplified);
  if (outcome == OK) outcome = time_both(self, own.group, simplified.group, timed);

  release(&own);
  release(&simplified);
  if (outcome == OK) return OK;
  return FAIL(outcome, "case %" PRIu64 ", %s: %s", timed->number, case_text(drawn).text, error_message());
}

/* ---- Reporting. */

static const char *yardstick_name(const benchmark *self) {
  return self->baseline ? self->baseline_name.text : "simplest";
}

static json_t *describe(const benchmark *self, const result *timed, const char *library, timing taken) {
  json_t *object = benchmark_describe(self, &timed->call, library, taken);
  json_object_set_new(object, "case", json_integer((json_int_t)timed->number));
  json_object_set_new(object, "call", json_string(case_text(&timed->drawn).text));
  json_object_set_new(object, "calls", json_integer(timed->drawn.calls));
  json_object_set_new(object, "alignment", json_string(alignment_names[timed->drawn.alignment]));
  return object;
}

static status print_objects(const benchmark *self, const result *timed) {
  json_t *own = describe(self, timed, "weft", timed->own);
  json_object_set_new(own, "ratio", json_real(timed->ratio));
  if (!self->baseline) json_object_set_new(own, "simplest_us", json_real(timed->yardstick.us));
  TRY(print_json(own));
  return self->baseline ? print_json(describe(self, timed, self->baseline_name.text, timed->yardstick)) : OK;
}

static void print_heading(const benchmark *self) {
  fprintf(self->table, "%s\n%5s %10s %12s %8s %8s %12s %7s  call\n", self->plot.title.text, "case", "bytes", "us",
          "algbw", "busbw", yardstick_name(self), "ratio");
}

static status print_result(const benchmark *self, const result *timed) {
  if (self->as_json) return print_objects(self, timed);

  bandwidth rates = bandwidth_of(timed->call.collective, self->setup.job.ranks, timed->call.size, timed->own.us);
  fprintf(self->table, "%5" PRIu64 " %10" PRIu64 " %12.2f %8.2f %8.2f %12.2f %6.2fx  %s\n", timed->number,
          timed->call.size, timed->own.us, rates.algorithm, rates.bus, timed->yardstick.us, timed->ratio,
          case_text(&timed->drawn).text);
  return OK;
}

static void print_summary(const benchmark *self, const tally *total) {
  const result *slowest = &total->slowest;
  fprintf(self->table, "mean %.2fx; slowest %.2fx, case %" PRIu64 ": %s\n",
          exp(total->sum_of_logs / (double)total->cases), slowest->ratio, slowest->number,
          case_text(&slowest->drawn).text);
}

static status plot_result(benchmark *self, const result *timed) {
  plot_point point = {.series = phrase_of("%s", collectives[timed->drawn.collective].name),
                      .size = timed->call.size,
                      .value = timed->ratio,
                      .note = phrase_of("case %" PRIu64 ": %s", timed->number, case_text(&timed->drawn).text)};
  return plot_add(&self->plot, point);
}

static status record(benchmark *self, const result *timed, tally *total) {
  if (!total->cases || timed->ratio < total->slowest.ratio) total->slowest = *timed;
  total->cases++;
  total->sum_of_logs += log(timed->ratio);

  if (self->given->values[FLAG_OUTPUT]) TRY(plot_result(self, timed));
  TRY(print_result(self, timed));
  fflush(stdout);
  return OK;
}

/* ---- The sweep. */

static status read_size_range(const arguments *given, case_limits *limits) {
  uint64_t sizes[MAX_SIZES];
  size_t count;
  TRY(read_sizes(given, "16,64M", sizes, &count));
  if (count > 2 || sizes[0] > sizes[count - 1])
    return FAIL(ERROR_ARGUMENT, "with --sweep, --sizes takes the least size and then the greatest");

  limits->min_size = sizes[0];
  limits->max_size = sizes[count - 1];
  return OK;
}

static uint32_t if_given(const benchmark *self, flag_id flag, uint32_t value) {
  return self->given->values[flag] ? value : NONE;
}

/* Starts the ranks, and has the flags that describe a call fix that part of every case. */
static status start_ranks(benchmark *self, case_limits *limits) {
  const arguments *given = self->given;
  launch_setup *setup = &self->setup;
  if (given->operand_count || given->values[FLAG_ALGORITHM])
    return FAIL(ERROR_ARGUMENT, "a sweep times the plans that calls would get, so it takes no plan and no "
                                "--algorithm; WEFT_PLANS offers yours");
  TRY(launch_setup_start_any(given, setup));

  uint64_t root = NONE;
  TRY(flag_number(given, FLAG_ROOT, 0, setup->job.ranks - 1, &root));
  limits->ranks = setup->job.ranks;
  limits->root = (uint32_t)root;
  limits->collective = if_given(self, FLAG_COLLECTIVE, setup->plan->checked.plan.collective);
  limits->type = if_given(self, FLAG_DTYPE, setup->call.type);
  limits->op = if_given(self, FLAG_OP, setup->call.op);
  limits->where = if_given(self, FLAG_PLACEMENT, setup->placements[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE);
  if (!given->values[FLAG_AGAINST]) return OK;

  TRY(baseline_find(given->values[FLAG_AGAINST], &setup->job, &self->baseline));
  limits->baseline = self->baseline;
  return benchmark_join_baseline(self);
}

status bench_sweep(benchmark *self) {
  uint64_t seed = 0, cases = USUAL_CASES;
  case_limits limits = {0};
  TRY(flag_number(self->given, FLAG_SWEEP, 0, UINT64_MAX, &seed));
  TRY(flag_number(self->given, FLAG_CASES, 1, MAX_CASES, &cases));
  TRY(read_size_range(self->given, &limits));
  TRY(start_ranks(self, &limits));

  const job_rank *first = self->setup.job.at;
  self->plot.title = phrase_of("sweep %" PRIu64 " on %u ranks, %s buffers, on %s", seed, limits.ranks,
                               buffer_names[first->registered], first->device->name);
  self->plot.quantity = phrase_of("speed over %s", self->baseline ? self->baseline_name.text : "the simplest call");
  bool prints_table = !self->as_json && launcher_is_first();
  if (prints_table) print_heading(self);

  tally total = {0};
  for (uint64_t number = 0; number < cases; number++) {
    result timed = {.number = number};
    TRY(case_draw(&limits, hash_next(seed, number), &timed.drawn));
    TRY(time_case(self, &timed));
    if (launcher_is_first()) TRY(record(self, &timed, &total));
  }

  if (prints_table) print_summary(self, &total);
  return OK;
}
