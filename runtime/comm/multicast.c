/* Gives the arenas multicast addresses, if WEFT_NVLS asks for that. The ranks take each step together, and one that
 * fails anywhere leaves all without multicast. That is no error: switch steps are then lowered away. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/comm/private.h"
#include "support/log.h"

status comm_check_multicast(const peer_table *peers, device *own) {
  if (!own->backend->multicast_check) return FAIL(ERROR_UNAVAILABLE, "the ranks are not on GPUs");
  if (peers->ranks == 1) return FAIL(ERROR_UNAVAILABLE, "there is only one rank");
  if (peer_table_uses_network(peers)) return FAIL(ERROR_UNAVAILABLE, "some ranks reach each other by the network");
  if (peers->max_gpu_ranks > 1) return FAIL(ERROR_UNAVAILABLE, "several ranks share a GPU");
  return own->backend->multicast_check(own);
}

/* How a step has gone. Its layout is part of the wire format. */
typedef struct {
  multicast_team team;  /* as rank 0 has it */
  uint32_t failed_rank; /* or NONE */
  char cause[204];
} step_report;

typedef status set_up_step(weft_comm *comm, multicast_team *team);

static status check_rank(weft_comm *comm, multicast_team *team) {
  (void)team;
  TRY(comm_check_multicast(comm->peers, comm->device));
  return comm->arenas.is_virtual ? OK : FAIL(ERROR_UNAVAILABLE, "the arenas are in host memory");
}

static status create_object(weft_comm *comm, multicast_team *team) {
  return comm->info.rank == 0 ? arena_map_join_multicast(&comm->arenas, team) : OK;
}

static status join_object(weft_comm *comm, multicast_team *team) {
  return comm->info.rank != 0 ? arena_map_join_multicast(&comm->arenas, team) : OK;
}

static status bind_arena(weft_comm *comm, multicast_team *team) {
  (void)team;
  return arena_map_bind_multicast(&comm->arenas);
}

/* Leaves the report of the lowest rank that has failed, or else that of rank 0. */
static status share_report(weft_comm *comm, step_report *report) {
  step_report *all = calloc(comm->info.ranks, sizeof *all);
  if (!all) return FAIL(ERROR_MEMORY, "out of memory for a communicator");

  status gathered = comm_allgather(comm, report, all, sizeof *report);
  *report = all[0];
  for (uint32_t rank = 1; rank < comm->info.ranks && report->failed_rank == NONE; rank++)
    if (all[rank].failed_rank != NONE) *report = all[rank];
  free(all);
  return gathered;
}

static status take_step(set_up_step *step, weft_comm *const *comms, uint32_t count, step_report *report) {
  for (uint32_t i = 0; i < count && report->failed_rank == NONE; i++) {
    if (step(comms[i], &report->team) == OK) continue;
    report->failed_rank = comms[i]->info.rank;
    snprintf(report->cause, sizeof report->cause, "%.*s", (int)sizeof report->cause - 1, error_message());
  }
  return count == comms[0]->info.ranks ? OK : share_report(comms[0], report);
}

status comm_open_multicast(weft_comm *const *comms, uint32_t count) {
  multicast_state *state = &comms[0]->selector->multicast;
  if (!state->is_wanted) return OK;

  /* Binding would wait for ever for a GPU that has not joined, and no call may start before all have bound. */
  static set_up_step *const steps[] = {check_rank, create_object, join_object, bind_arena};
  step_report report = {.failed_rank = NONE};
  for (size_t i = 0; i < COUNT_OF(steps) && report.failed_rank == NONE; i++)
    TRY(take_step(steps[i], comms, count, &report));

  state->is_ready = report.failed_rank == NONE;
  if (state->is_ready) {
    if (comms[0]->info.rank == 0) log_line(LOG_TRANSPORT, "switch steps run as multicast");
    return OK;
  }

  /* The cause may come from another process, so it is not trusted to end. */
  for (uint32_t i = 0; i < count; i++) arena_map_leave_multicast(&comms[i]->arenas);
  state->lack = phrase_of("%.*s (found by rank %u)", (int)sizeof report.cause, report.cause, report.failed_rank);
  if (comms[0]->info.rank == 0)
    log_line(log_warning_topic(LOG_TRANSPORT), "switch steps do not run as multicast, since %s", state->lack.text);
  return OK;
}
