#include <string.h>

#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/harness/npy.h"
#include "cli/launch_setup.h"
#include "cli/launcher.h"
#include "cli/output.h"

static void print_summary(const launch_setup *setup, const trial *trial, const char *ending) {
  const plan *plan = &trial->plan->checked.plan;
  placement where = trial->where;
  if (!launcher_is_first()) return;
  print_text(*plan->name ? plan->name : "plan");
  printf(": %s on %u rank%s, %s, %zu x %s", collectives[plan->collective].name, plan->ranks,
         plan->ranks == 1 ? "" : "s", placement_names[where], setup->call.count, type_names[setup->call.type]);
  if (setup->plan->checked.outcomes[where].reduces) printf(" %s", operator_names[setup->call.op]);
  printf(", on %s: ", setup->job.at[0].device->name);
  print_text(ending);
  putchar('\n');
}

static status run_repeatedly(launch_setup *setup, placement where, uint64_t repeat) {
  weft_plan *plan;
  sample data;
  TRY(plan_for_call(setup, where, &plan));
  trial trial = {.plan = plan, .sample = &data, .where = where, .selects = setup->selects};
  status result = OK;
  for (uint64_t i = 0; i < repeat && result == OK; i++) {
    sample_options options = setup->call;
    options.seed += i;
    result = sample_random(plan, where, options, &data);
    if (result == OK) result = trial_run(&trial, &setup->job);
    arena_free(&data.memory);
  }
  if (result == OK) print_summary(setup, &trial, "ok");
  weft_plan_free(plan);
  return result;
}

static status run_on_random_data(const arguments *given, launch_setup *setup) {
  uint64_t size = DEFAULT_SIZE, repeat = 1;
  TRY(flag_number(given, FLAG_SIZE, 0, INT64_MAX, &size));
  TRY(flag_number(given, FLAG_REPEAT, 1, INT64_MAX, &repeat));
  if (given->values[FLAG_COUNT])
    TRY(flag_number(given, FLAG_COUNT, 0, INT64_MAX, &setup->call.count));
  else
    TRY(count_for_size(setup, size, &setup->call.count));
  for (placement where = 0; where < PLACEMENTS; where++)
    if (setup->placements[where]) TRY(run_repeatedly(setup, where, repeat));
  return OK;
}

static status fit_call_to_array(const arguments *given, launch_setup *setup, const npy_array *input) {
  const char *path = given->values[FLAG_INPUT];
  uint32_t type = given->values[FLAG_DTYPE] ? setup->call.type : NONE;
  uint32_t segments = max_u32(most_segments(setup->plan, BUFFER_INPUT), 1);
  TRY(npy_element_type(path, input, &type));
  if (input->rows != setup->job.ranks)
    return FAIL(ERROR_ARGUMENT, "%s has %zu rows, but the plan has %u ranks", path, input->rows, setup->job.ranks);
  if (input->columns % segments)
    return FAIL(ERROR_ARGUMENT, "%s has %zu columns, which do not divide into the %u equal parts of this plan's input",
                path, input->columns, segments);
  if (setup->call.op == WEFT_PREMUL_SUM)
    return FAIL(ERROR_ARGUMENT, "--op premul has no scalars for your data; scale the rows, and use sum");

  setup->call.type = type;
  setup->call.count = input->columns / segments * setup->plan->checked.plan.count_segments;
  return OK;
}

/* What the plan leaves undefined, such as the output of a rank that is not the root, is written as zeros. */
static status save_outputs(launch_setup *setup, const trial *trial, arena *memory, npy_array output, const char *path) {
  size_t segment = trial->sample->segment_bytes, row = most_segments(trial->plan, BUFFER_OUTPUT) * segment;
  output.columns = row / output.size;
  TRY(ARENA_NEW(memory, output.data, output.rows * row));

  job *j = &setup->job;
  for (const job_rank *member = j->at; member < j->at + j->local_ranks; member++)
    for (uint32_t k = 0; k < plan_segments(trial->plan, member->rank, BUFFER_OUTPUT); k++)
      if (segment_is_defined(trial->plan, trial->where, member->rank, k))
        memcpy(output.data + member->rank * row + k * segment, trial_output(trial, member) + k * segment, segment);

  /* Where ranks are processes, each has only its own row so far. */
  if (j->local_ranks < j->ranks) TRY(job_gather(j->at, output.data + j->at->rank * row, output.data, row));
  return launcher_is_first() ? npy_write(path, &output) : OK;
}

static status run_on_file(const arguments *given, launch_setup *setup, arena *memory, sample *data) {
  npy_array input;
  TRY(npy_read(memory, given->values[FLAG_INPUT], &input));
  TRY(fit_call_to_array(given, setup, &input));

  /* The set-up takes over the plan that runs, and frees it in the end. */
  placement where = setup->placements[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE;
  weft_plan *chosen;
  TRY(plan_for_call(setup, where, &chosen));
  weft_plan_free(setup->plan);
  setup->plan = chosen;

  trial trial = {.plan = chosen, .sample = data, .where = where, .selects = setup->selects};
  TRY(sample_start(setup->plan, trial.where, setup->call, data));
  for (uint32_t rank = 0; rank < data->ranks; rank++)
    memcpy(data->by_rank[rank].input, input.data + rank * input.columns * input.size, data->by_rank[rank].input_bytes);
  TRY(trial_run(&trial, &setup->job));

  const char *path = output_path(given);
  TRY(save_outputs(setup, &trial, memory, input, path));
  if (!output_is_standard(given)) print_summary(setup, &trial, phrase_of("wrote %s", path).text);
  return OK;
}

static status run(const arguments *given) {
  const char *const *values = given->values;
  if (values[FLAG_SIZE] && values[FLAG_COUNT]) return FAIL(ERROR_ARGUMENT, "give --size or --count, not both");
  if (!values[FLAG_INPUT] != !values[FLAG_OUTPUT]) return FAIL(ERROR_ARGUMENT, "--input and --output go together");
  if (values[FLAG_INPUT] && (values[FLAG_SIZE] || values[FLAG_COUNT] || values[FLAG_REPEAT]))
    return FAIL(ERROR_ARGUMENT, "--input is run once at its own size, so --size, --count and --repeat do not apply");

  launch_setup setup;
  arena memory = {0};
  sample data = {0};
  status result = launch_setup_start(given, &setup);
  if (result == OK)
    result = values[FLAG_INPUT] ? run_on_file(given, &setup, &memory, &data) : run_on_random_data(given, &setup);
  arena_free(&data.memory);
  arena_free(&memory);
  return launch_setup_end(&setup, result);
}

const command run_command = {
    .name = "run",
    .operands = "[PLAN]",
    .summary = "Run all ranks of a plan, on random data against a reference or on your own data.",
    .flags = LAUNCH_FLAGS | TAKES(FLAG_SIZE) | TAKES(FLAG_COUNT) | TAKES(FLAG_REPEAT) | TAKES(FLAG_INPUT) |
             TAKES(FLAG_OUTPUT),
    .run = run,
};
