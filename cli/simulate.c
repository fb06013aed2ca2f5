#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/simulate/study.h"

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
  if (result == OK && !added->checked.runnable)
    result = FAIL(ERROR_LIMIT, "%s", added->checked.diagnostics.list.at[0].message);
  if (result != OK) {
    check_free(&added->checked);
    return result;
  }

  added->label = added->checked.plan.name;
  study->count++;
  return OK;
}

/* Unless told otherwise, the algorithms follow the topology's hosts. Two levels can do so only where all are full. */
static algorithm_spec on_hosts(const arguments *given, const study *study, algorithm_spec wanted) {
  uint32_t host_ranks = study->topology.host_ranks;
  bool fills_hosts = wanted.ranks > host_ranks && wanted.ranks % host_ranks == 0;
  if (!given->values[FLAG_HOST_RANKS] && (fills_hosts || wanted.algorithm == ALGORITHM_HIERARCHICAL))
    wanted.host_ranks = host_ranks;
  return wanted;
}

/* A hierarchy spares the network nothing on one host, or in an alltoall. */
static bool is_worth_comparing(const algorithm_spec *spec) {
  if (!algorithm_applies(spec->collective, spec->algorithm)) return false;
  if (spec->algorithm != ALGORITHM_HIERARCHICAL) return true;
  return spec->ranks > spec->host_ranks && spec->collective != COLLECTIVE_ALLTOALL;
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

static status simulate_with(const arguments *given, study *study) {
  const char *const *values = given->values;
  bool generates = values[FLAG_COLLECTIVE] || values[FLAG_RANKS] || values[FLAG_ALGORITHM];
  uint32_t ranks = 1;
  if (!given->operand_count && !generates)
    return FAIL(ERROR_ARGUMENT, "name some plans, or give --collective and --ranks");
  if (values[FLAG_OUTPUT] && !values[FLAG_CALIBRATE])
    return FAIL(ERROR_ARGUMENT, "-o is for the topology of --calibrate");

  TRY(ARENA_NEW(&study->memory, study->subjects, (size_t)given->operand_count + ALGORITHM_COUNT));
  progress_show();
  TRY(load_files(given, study));
  if (generates) TRY(add_built_in(given, study));

  for (uint32_t i = 0; i < study->count; i++) ranks = max_u32(ranks, study->subjects[i].checked.plan.ranks);
  TRY(topology_build(&study->topology, ranks));
  for (uint32_t i = 0; i < study->count; i++)
    TRY(simulation_start(&study->subjects[i].checked, &study->topology, &study->subjects[i].simulation));
  return values[FLAG_CALIBRATE] ? study_calibrate(given, study) : study_predict(given, study);
}

static status simulate(const arguments *given) {
  study study = {0};
  status result = simulate_with(given, &study);
  for (uint32_t i = 0; i < study.count; i++) {
    arena_free(&study.subjects[i].simulation.memory);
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
             TAKES(FLAG_OUTPUT),
    .run = simulate,
};
