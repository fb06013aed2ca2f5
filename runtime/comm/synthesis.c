#include "runtime/comm/synthesis.h"

#include <stdio.h>

#include "runtime/base/api.h"
#include "runtime/comm/imagined_runtime.h"
#include "runtime/plans/plan.h"

status synthesis_job_open(synthesis_job *job, algorithm_spec wanted, const weft_comm_options *options) {
  if (wanted.ranks < 1) return FAIL(ERROR_ARGUMENT, "a plan needs at least one rank");
  if (wanted.ranks > MAX_SYNTHESIS_RANKS)
    return FAIL(ERROR_LIMIT, "%u ranks pass the limit of %d", wanted.ranks, MAX_SYNTHESIS_RANKS);
  TRY(topology_build(&job->topology, wanted.ranks));
  TRY(imagine_runtime(&job->memory, options, &job->topology, &job->setup));

  const synthesis_goal goal = {
      .collective = wanted.collective, .root = wanted.root, .topology = &job->topology, .setup = &job->setup};
  return synthesiser_open(&job->synthesiser, goal);
}

void synthesis_job_close(synthesis_job *job) {
  synthesiser_close(&job->synthesiser);
  topology_free(&job->topology);
  arena_free(&job->memory);
}

static status write_report(const synthesis_job *job, const synthesis *choice, weft_synthesis_report *theirs) {
  weft_synthesis_report report = {.size = sizeof report,
                                  .microseconds = choice->chosen.us,
                                  .bound_microseconds = choice->bound_us,
                                  .built_in_microseconds = choice->built_in.us};
  if (choice->chosen.busiest_wire != NONE)
    snprintf(report.busiest_link, sizeof report.busiest_link, "%s",
             wire_name(&job->topology, choice->chosen.busiest_wire).text);
  return struct_write("weft_synthesis_report", theirs, &report, sizeof report);
}

static status synthesize(synthesis_job *job, const weft_synthesis_options *given, weft_plan **result,
                         weft_synthesis_report *report) {
  REQUIRE(result);
  *result = NULL;
  REQUIRE(given);
  weft_synthesis_options options;
  TRY(struct_read("weft_synthesis_options", given, &options, sizeof options));
  REQUIRE(options.topology);
  if (options.ranks < 1 || !options.bytes) return FAIL(ERROR_ARGUMENT, "`ranks` and `bytes` must be at least 1");
  if (options.root < 0) return FAIL(ERROR_ARGUMENT, "root %d is not among the %d ranks", options.root, options.ranks);

  const algorithm_spec wanted = {
      .collective = (collective)options.collective, .ranks = (uint32_t)options.ranks, .root = (uint32_t)options.root};
  TRY(topology_load(options.topology, &job->topology));
  TRY(synthesis_job_open(job, wanted, options.communicator));

  synthesis choice;
  TRY(synthesiser_choose(&job->synthesiser, (double)options.bytes, &choice));
  if (report) TRY(write_report(job, &choice, report));

  /* The handle takes the plan from the synthesiser. Its text had no preferred lanes, on which ranks must agree too. */
  checked_plan taken = *plan_as_timed(&choice.chosen);
  if (taken.plan.preferred_lanes) taken.fingerprint = hash_next(taken.fingerprint, taken.plan.preferred_lanes);
  *choice.chosen.plan = (checked_plan){0};
  return plan_adopt(&taken, result);
}

weft_status weft_plan_synthesize(const weft_synthesis_options *options, weft_plan **plan,
                                 weft_synthesis_report *report) {
  synthesis_job job = {0};
  status result = synthesize(&job, options, plan, report);
  synthesis_job_close(&job);
  return to_public(result);
}
