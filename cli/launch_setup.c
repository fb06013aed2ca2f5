#include "cli/launch_setup.h"

#include <inttypes.h>
#include <string.h>

#include "cli/call_flags.h"
#include "cli/launcher.h"
#include "runtime/bootstrap/socket.h"
#include "support/parse.h"
#include "support/settings.h"

const char *const buffer_names[2] = {"plain", "registered"};

static status read_launch_options(const arguments *given, weft_comm_options *options, uint32_t *arrangement) {
  static const char *const arrangements[] = {"threads", "processes"};
  TRY(flag_choice(given, FLAG_RANKS_AS, arrangements, COUNT_OF(arrangements), arrangement));
  TRY(read_comm_options(given, options));

  if (given->values[FLAG_PRINT_IR])
    setenv(settings[SETTING_LOG].name, phrase_of("%s,compiler", setting_value(SETTING_LOG)).text, 1);
  if (given->values[FLAG_TRACE]) setenv(settings[SETTING_TRACE].name, given->values[FLAG_TRACE], 1);
  return given->values[FLAG_TIMEOUT]
             ? parse_seconds("--timeout", given->values[FLAG_TIMEOUT], &options->timeout_seconds)
             : OK;
}

static status load_plan(const char *path, weft_plan **plan) {
  checked_plan checked;
  status result = check_file(path, &checked);
  if (result == OK && launcher_is_first()) check_print(&checked, stderr);
  if (result == OK && checked.runnable) return plan_adopt(&checked, plan);
  check_free(&checked);
  return result == OK ? FAIL(ERROR_PLAN, "%s cannot run", path) : result;
}

static status generate_plan(const arguments *given, uint32_t launched, launch_setup *setup) {
  algorithm_spec wanted;
  TRY(read_algorithm_spec(given, launched, MAX_RANKS, &wanted));
  setup->selects = !given->values[FLAG_ALGORITHM];
  setup->names_hosts = given->values[FLAG_HOST_RANKS] != NULL;
  if (!setup->selects) setup->algorithm_spec = wanted;
  return plan_generate(&wanted, &setup->plan);
}

static status find_plan(const arguments *given, uint32_t launched, launch_setup *setup) {
  const char *const *values = given->values;
  bool generated = values[FLAG_COLLECTIVE] || values[FLAG_RANKS] || values[FLAG_ROOT] || values[FLAG_ALGORITHM];
  if (given->operand_count != (generated ? 0 : 1))
    return FAIL(ERROR_ARGUMENT, "name one plan, or else give --collective and --ranks");
  return generated ? generate_plan(given, launched, setup) : load_plan(given->operands[0], &setup->plan);
}

/* Without --op a call sums, unless the plan names its own operator. */
static weft_op usual_op(const weft_plan *plan) {
  return plan_takes_op(plan, WEFT_SUM) ? WEFT_SUM : (weft_op)plan_required_op(plan);
}

static status start_ranks(launch_setup *setup, bool launched, bool as_processes, const weft_comm_options *options) {
  uint32_t ranks = setup->plan->checked.plan.ranks;

  /* Over a network each pair of ranks has sockets, and all of them may be in this process. */
  raise_open_file_limit();
  if (launched) return job_join_launched(&setup->job, options);
  if (as_processes) return launcher_fork(&setup->job, ranks, options);
  job_prepare_process();
  return job_start(&setup->job, ranks, options);
}

status launch_setup_start(const arguments *given, launch_setup *setup) {
  weft_comm_options options;
  uint32_t type = WEFT_F32, op = NONE, where = NONE, as_processes = 0, registered = 0, launched;
  *setup = (launch_setup){.call.seed = 1};
  TRY(launcher_ranks(&launched));
  TRY(flag_choice(given, FLAG_DTYPE, type_names, ELEMENT_TYPES, &type));
  TRY(flag_choice(given, FLAG_OP, operator_names, OPERATORS, &op));
  TRY(flag_choice(given, FLAG_PLACEMENT, placement_names, PLACEMENTS, &where));
  TRY(flag_choice(given, FLAG_BUFFERS, buffer_names, COUNT_OF(buffer_names), &registered));
  TRY(flag_number(given, FLAG_SEED, 0, UINT64_MAX, &setup->call.seed));
  TRY(read_launch_options(given, &options, &as_processes));
  TRY(find_plan(given, launched, setup));

  const plan *plan = &setup->plan->checked.plan;
  setup->call.type = type;
  setup->call.op = op != NONE ? op : usual_op(setup->plan);
  TRY(plan_check_op(setup->plan, setup->call.op));

  if (where != NONE && !plan->serves[where])
    return FAIL(ERROR_ARGUMENT, "the plan does not serve %s calls", placement_names[where]);
  for (placement each = 0; each < PLACEMENTS; each++)
    setup->placements[each] = where == NONE ? plan->serves[each] : each == where;

  if (launched && launched != plan->ranks)
    return FAIL(ERROR_ARGUMENT, "the plan is for %u ranks, but the launcher started %u", plan->ranks, launched);
  TRY(start_ranks(setup, launched, as_processes, &options));
  job_register(&setup->job, registered);
  return OK;
}

status launch_setup_start_any(const arguments *given, launch_setup *setup) {
  uint32_t launched;
  *setup = (launch_setup){0};
  TRY(launcher_ranks(&launched));
  if (!launched && !given->values[FLAG_RANKS])
    return FAIL(ERROR_ARGUMENT, "give --ranks, as a rule the number of GPUs, or use a launcher");

  /* Starting the ranks needs some collective, and any will do. */
  arguments named = *given;
  if (!named.values[FLAG_COLLECTIVE]) named.values[FLAG_COLLECTIVE] = collectives[COLLECTIVE_ALLREDUCE].name;
  return launch_setup_start(&named, setup);
}

status launch_setup_end(launch_setup *setup, status result) {
  for (uint32_t i = 0; result == OK && i < setup->job.local_ranks; i++)
    result = comm_flush_trace(setup->job.at[i].comm);
  job_end(&setup->job);
  weft_plan_free(setup->plan);
  return result;
}

uint32_t most_segments(const weft_plan *plan, buffer_kind buffer) {
  uint32_t most = 0;
  for (uint32_t rank = 0; rank < plan->checked.plan.ranks; rank++)
    most = max_u32(most, plan_segments(plan, rank, buffer));
  return most;
}

static uint64_t bytes_per_element(const launch_setup *setup) {
  uint32_t segments = max_u32(most_segments(setup->plan, BUFFER_INPUT), most_segments(setup->plan, BUFFER_OUTPUT));
  return (uint64_t)max_u32(segments, 1) * types[setup->call.type].size;
}

status count_for_size(const launch_setup *setup, uint64_t size, size_t *count) {
  uint64_t unit = bytes_per_element(setup);
  if (size && size < unit)
    return FAIL(ERROR_ARGUMENT, "a size of %" PRIu64 " is too small: the least for this plan and type is %" PRIu64,
                size, unit);
  if (__builtin_mul_overflow(size / unit, setup->plan->checked.plan.count_segments, count))
    return FAIL(ERROR_ARGUMENT, "a size of %" PRIu64 " is too large", size);
  return OK;
}

uint64_t size_for_count(const launch_setup *setup, size_t count) {
  return plan_segment_count(setup->plan, count) * bytes_per_element(setup);
}

status request_for_call(const launch_setup *setup, placement where, selection_request *wanted) {
  weft_call call = {.count = setup->call.count,
                    .type = setup->call.type,
                    .op = setup->call.op,
                    .collective = (weft_collective)setup->plan->checked.plan.collective,
                    .root = (int)plan_outcome(setup->plan)->root};
  TRY(selector_request(comm_selector(setup->job.at[0].comm), &call, 0, wanted));
  wanted->fits[!where] = false;
  return OK;
}

/* The command's calls name their plan, but they are to cost what they would in a job that has the plan in WEFT_PLANS.
 * There the communicator keeps it, so no graph holds a reference, which would slow each replay. */
static status keep_on_all_ranks(const job *ranks, const weft_plan *plan) {
  for (uint32_t i = 0; i < ranks->local_ranks; i++) TRY(selector_retain(comm_selector(ranks->at[i].comm), plan));
  return OK;
}

status plan_for_call(launch_setup *setup, placement where, weft_plan **result) {
  selection chosen = {.plan = setup->plan};
  selector *selector = comm_selector(setup->job.at[0].comm);
  selection_request wanted;
  if (setup->selects || setup->algorithm_spec.ranks) TRY(request_for_call(setup, where, &wanted));

  if (setup->selects) {
    TRY(selector_choose(selector, &wanted, &chosen));
  } else if (setup->algorithm_spec.ranks) {
    algorithm_spec named =
        builtin_spec(&selector->context, wanted.collective, setup->algorithm_spec.algorithm, wanted.root, wanted.size);
    named.host_ranks = setup->algorithm_spec.host_ranks;
    if (setup->names_hosts || selector->context.model.hosts.count == 1) named.hosts = NULL;
    if (setup->names_hosts) named.in_offsets = false; /* a plan in offsets fits only the real hosts */
    TRY(plan_generate(&named, result));
    return keep_on_all_ranks(&setup->job, *result);
  }
  *result = plan_retain(chosen.plan);
  return keep_on_all_ranks(&setup->job, *result);
}
