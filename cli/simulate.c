#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/simulate/study.h"
#include "compiler-tools/simulate/built_ins.h"
#include "runtime/comm/imagined_runtime.h"

static status load_files(const arguments *given, study *study) {
  TRY(topology_load(given->values[FLAG_TOPOLOGY], &study->topology));
  for (int i = 0; i < given->operand_count; i++) {
    subject *added = &study->subjects[study->count++];
    added->label = given->operands[i];
    TRY(check_file(added->label, &added->checked));
    progress_clear();
    check_print(&added->checked, stderr);
    check_drop_source(&added->checked);
    if (!added->checked.runnable) return FAIL(ERROR_PLAN, "%s cannot run", added->label);
  }
  return OK;
}

static status add_algorithm(algorithm_spec wanted, study *study) {
  subject *added = &study->subjects[study->count];
  status result = check_algorithm(&wanted, &added->checked);
  if (result == OK) result = require_runnable(&added->checked);
  if (result != OK) {
    check_free(&added->checked);
    return result;
  }

  added->label = added->checked.plan.name;
  study->count++;
  return OK;
}

static algorithm_spec on_hosts(const arguments *given, const study *study, algorithm_spec wanted) {
  return given->values[FLAG_HOST_RANKS] ? wanted : algorithm_on_hosts(wanted, study->topology.host_ranks);
}

/* Adds the algorithm that is named, or else all that are worth comparing and stay within the limits. */
static status add_built_in(const arguments *given, study *study) {
  algorithm_spec wanted;
  TRY(read_algorithm_spec(given, 0, limit_of(LIMIT_RANKS), &wanted));
  wanted.lanes = 1;
  if (given->values[FLAG_ALGORITHM]) return add_algorithm(on_hosts(given, study, wanted), study);

  for (wanted.algorithm = 0; wanted.algorithm < ALGORITHM_COUNT; wanted.algorithm++) {
    algorithm_spec placed = on_hosts(given, study, wanted);
    if (!is_worth_comparing(&placed)) continue;

    status result = add_algorithm(placed, study);
    if (result == OK) continue;
    if (result != ERROR_LIMIT) return result;
    progress_clear();
    fprintf(stderr, "weft: %s is left out: %s\n", algorithm_names[wanted.algorithm], error_message());
  }
  return study->count ? OK : FAIL(ERROR_LIMIT, "no algorithm stays within the limits");
}

/* Each plan runs in a job of its own ranks, whichever plans stand beside it. */
static status place_subject(study *study, const weft_comm_options *options, subject *placed) {
  subject *first = study->subjects;
  while (first->checked.plan.ranks != placed->checked.plan.ranks) first++;

  if (first == placed) {
    placed->topology = topology_borrow(&study->topology);
    TRY(topology_build(&placed->topology, placed->checked.plan.ranks));
    TRY(imagine_runtime(&study->memory, options, &placed->topology, &placed->setup));
  }
  placed->prediction = prediction_of(&placed->checked, &first->topology, &first->setup);
  return OK;
}

static status simulate_with(const arguments *given, study *study) {
  const char *const *values = given->values;
  bool generates = values[FLAG_COLLECTIVE] || values[FLAG_RANKS] || values[FLAG_ALGORITHM];
  if (!given->operand_count && !generates)
    return FAIL(ERROR_ARGUMENT, "name some plans, or give --collective and --ranks");
  if (values[FLAG_OUTPUT] && !values[FLAG_CALIBRATE])
    return FAIL(ERROR_ARGUMENT, "-o is for the topology of --calibrate");

  weft_comm_options options;
  TRY(read_comm_options(given, &options));
  TRY(ARENA_NEW(&study->memory, study->subjects, (size_t)given->operand_count + ALGORITHM_COUNT));
  progress_show();
  TRY(load_files(given, study));
  if (generates) TRY(add_built_in(given, study));

  for (uint32_t i = 0; i < study->count; i++) TRY(place_subject(study, &options, &study->subjects[i]));
  return values[FLAG_CALIBRATE] ? study_calibrate(given, study) : study_predict(given, study);
}

static status simulate(const arguments *given) {
  study study = {0};
  status result = simulate_with(given, &study);
  for (uint32_t i = 0; i < study.count; i++) {
    prediction_free(&study.subjects[i].prediction);
    topology_free(&study.subjects[i].topology);
    check_free(&study.subjects[i].checked);
  }
  topology_free(&study.topology);
  arena_free(&study.memory);
  return result;
}

const command simulate_command = {
    .name = "simulate",
    .operands = "[PLAN...]",
    .summary = "Predict and compare the times of plans on a topology.",
    .flags = TAKES(FLAG_TOPOLOGY) | TAKES(FLAG_SIZES) | TAKES(FLAG_JSON) | TAKES(FLAG_COLLECTIVE) | TAKES(FLAG_RANKS) |
             TAKES(FLAG_ROOT) | TAKES(FLAG_ALGORITHM) | TAKES(FLAG_HOST_RANKS) | TAKES(FLAG_CALIBRATE) |
             TAKES(FLAG_OUTPUT) | TAKES(FLAG_AS_WRITTEN) | TAKES(FLAG_PROTOCOL) | TAKES(FLAG_BLOCKS) |
             TAKES(FLAG_BACKEND) | TAKES(FLAG_TRANSPORT),
    .run = simulate,
};
