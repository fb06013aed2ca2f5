/* Groups. Each thread collects its calls or its set-ups until the outermost ncclGroupEnd, which carries them out. */
#include "runtime/nccl/layer.h"

typedef struct {
  uint32_t depth; /* of nesting; 0 while no group is open */
  arena memory;   /* holds the calls and the message */
  VECTOR(queued_call) calls;
  setup *setups;               /* in the order of their calls */
  status failure;              /* of the first thing that was refused inside the group */
  const char *failure_message; /* NULL if there was no memory for it */
} call_group;

static _Thread_local call_group open_group;

status group_record_result(status result) {
  if (result != OK && open_group.depth && open_group.failure == OK) {
    open_group.failure = result;
    open_group.failure_message = arena_print(&open_group.memory, "%s", error_message());
  }
  return result;
}

status group_add_call(queued_call *queued) {
  if (!open_group.depth) return launch_calls(queued, 1);
  return VECTOR_PUSH(&open_group.memory, open_group.calls, *queued);
}

status group_add_setup(setup *added, bool *in_progress) {
  if (!open_group.depth) return setups_run(added, in_progress);

  setup **tail = &open_group.setups;
  while (*tail) tail = &(*tail)->next;
  *tail = added;
  return OK;
}

void group_begin(void) { open_group.depth++; }

nccl_result ncclGroupStart(void) {
  group_begin();
  return RESULT_SUCCESS;
}

static status simulate_group(const call_group *group, nccl_estimate *estimate) {
  double microseconds;
  TRY(estimate_calls(group->calls.at, group->calls.count, &microseconds));
  estimate->microseconds = (float)microseconds;
  return OK;
}

/* A group in which anything was refused does nothing. One that is given an estimate only fills that in. */
static status run_group(const call_group *group, nccl_estimate *estimate, bool *in_progress) {
  if (group->failure != OK) {
    setups_cancel(group->setups);
    return FAIL(group->failure, "%s", group->failure_message ? group->failure_message : "out of memory");
  }

  if (estimate) return simulate_group(group, estimate);
  if (group->setups) TRY(setups_run(group->setups, in_progress));
  return launch_calls(group->calls.at, group->calls.count);
}

static bool makes_communicator(const setup *list) {
  while (list && list->kind == SETUP_CHANGE) list = list->next;
  return list != NULL;
}

static status end_group(nccl_estimate *estimate, bool *in_progress) {
  if (!open_group.depth) return FAIL(ERROR_UNAVAILABLE, "no group is open");
  if (open_group.calls.count && makes_communicator(open_group.setups))
    group_record_result(FAIL(ERROR_UNAVAILABLE, "a group cannot both set up communicators and make calls"));

  open_group.depth--;
  if (open_group.depth) return OK;

  call_group closed = open_group;
  open_group = (call_group){0};
  status result = run_group(&closed, estimate, in_progress);
  arena_free(&closed.memory);
  return result;
}

status group_finish(status queued) {
  group_record_result(queued);
  bool in_progress = false;
  status ended = end_group(NULL, &in_progress);
  return queued == OK ? ended : queued;
}

nccl_result ncclGroupEnd(void) {
  bool in_progress = false;
  status result = end_group(NULL, &in_progress);
  return result == OK && in_progress ? RESULT_IN_PROGRESS : REPORT_RESULT(result);
}

static status check_simulation(const nccl_estimate *estimate) {
  if (!estimate || estimate->size < sizeof *estimate || estimate->magic != ESTIMATE_MAGIC)
    return FAIL(ERROR_ARGUMENT, "the estimate was not set up by NCCL_SIM_INFO_INITIALIZER");
  return open_group.setups ? FAIL(ERROR_UNAVAILABLE, "only calls can be simulated") : OK;
}

/* As in NCCL, the end of an inner group only counts. */
nccl_result ncclGroupSimulateEnd(nccl_estimate *estimate) {
  if (open_group.depth == 1) group_record_result(check_simulation(estimate));

  bool in_progress = false;
  return REPORT_RESULT(end_group(estimate, &in_progress));
}
