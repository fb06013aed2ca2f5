#include "runtime/health/health.h"

#include <stdio.h>
#include <string.h>

#include "runtime/health/routing_fault.h"
#include "support/settings.h"

status health_open(health *self, const health_options *options) {
  *self = (health){.given = *options,
                   .error_lock = PTHREAD_MUTEX_INITIALIZER,
                   .dump_folder = strdup(setting_value(SETTING_DUMP_FOLDER)),
                   .dump_lock = PTHREAD_MUTEX_INITIALIZER};
  if (!self->dump_folder) return FAIL(ERROR_MEMORY, "out of memory for a communicator");

  TRY(recorder_open(&self->recorder, options->info->ranks));
  return options->device->backend->allocate_host(options->device, sizeof *self->report, (void **)&self->report);
}

void health_close(health *self) {
  device *owner = self->given.device;
  if (!owner) return;
  owner->backend->release_host(owner, self->report, sizeof *self->report);
  recorder_close(&self->recorder);
  free(self->dump_folder);
}

phrase health_describe_wait(const health *self, program_id id, uint32_t step, uint32_t peer) {
  uint32_t rank = self->given.info->rank;
  if (id == NONE && step == STEP_AWAITS_SIGNAL)
    return phrase_of("rank %u was waiting for a signal from rank %u", rank, peer);
  if (id == NONE && step == STEP_AWAITS_DELIVERY)
    return peer == NONE ? phrase_of("rank %u was starting a put, a signal or a wait", rank)
                        : phrase_of("rank %u was waiting for a put or signal to reach rank %u", rank, peer);

  step_origin origin = program_store_describe(self->given.programs, id, step);
  if (!origin.words && peer == NONE) return phrase_of("rank %u was starting a send or receive", rank);
  if (!origin.words) return phrase_of("rank %u was waiting for rank %u in a send or receive", rank, peer);

  origin.where.rank = rank;
  phrase waiter = place_name(origin.words, origin.where);
  if (origin.where.line != NONE) waiter = phrase_of("%s (line %u)", waiter.text, origin.where.line);

  if (peer == NONE) return phrase_of("%s was starting plan \"%s\"", waiter.text, origin.plan_name);
  if (peer == rank) return phrase_of("%s was waiting for its own rank in plan \"%s\"", waiter.text, origin.plan_name);
  return phrase_of("%s was waiting for rank %u in plan \"%s\"", waiter.text, peer, origin.plan_name);
}

departure health_departure_of(const health *self, uint32_t rank) {
  return self->given.ops->departure_of(self->given.context, rank);
}

static status explain_death(const health *self, uint32_t rank, const char *circumstance) {
  phrase link = self->given.ops->describe_link(self->given.context, rank);
  departure how = *link.text ? DEPARTURE_DEATH : health_departure_of(self, rank);
  if (how == DEPARTURE_ORDERLY)
    return FAIL(ERROR_PEER, "rank %u has left, by destroying its communicator or by exiting%s", rank, circumstance);
  if (how == DEPARTURE_UNEXPLAINED) return FAIL(ERROR_PEER, "rank %u has died or left%s", rank, circumstance);
  return FAIL(ERROR_PEER, "rank %u has died or lost its link%s%s%s", rank, circumstance, *link.text ? "; " : "",
              link.text);
}

/* A rank that has left in order may have done so because another had gone, so it is the last to be named. */
uint32_t health_gone_rank(const health *self, const rank_set *ranks) {
  uint32_t gone = NONE;
  for (uint32_t rank = 0; rank < self->given.info->ranks; rank++) {
    departure how = health_departure_of(self, rank);
    if (how == DEPARTURE_NONE || (ranks && !rank_set_has(ranks, rank))) continue;
    if (how != DEPARTURE_ORDERLY) return rank;
    gone = min_u32(gone, rank);
  }
  return gone;
}

status health_check_present(const health *self, const rank_set *ranks) {
  uint32_t gone = health_gone_rank(self, ranks);
  return gone == NONE ? OK : explain_death(self, gone, "");
}

status health_check_none_gave_up(health *self, const rank_set *ranks) {
  RANK_SET_EACH (rank, ranks) {
    if (!self->given.ops->has_given_up(self->given.context, rank)) continue;

    TRY(health_check(self));
    TRY(health_check_present(self, NULL));
    return FAIL(ERROR_PEER, "rank %u has given up the split", rank);
  }
  return OK;
}

status health_explain_failure(const health *self, uint64_t failure_word, const char *circumstance) {
  uint32_t origin = failure_word_rank(failure_word);
  switch (failure_word_kind(failure_word)) {
  case FAILURE_DIED: return explain_death(self, origin, circumstance);
  case FAILURE_TIMEOUT: return FAIL(ERROR_TIMEOUT, "rank %u timed out%s", origin, circumstance);
  case FAILURE_MISMATCH:
    return FAIL(ERROR_MISMATCH, "ranks disagree on a call, as rank %u found%s", origin, circumstance);
  default: return FAIL(ERROR_ABORTED, "the communicator was aborted by rank %u%s", origin, circumstance);
  }
}

uint32_t health_silent_rank(const health *self) { return self->given.ops->silent_rank(self->given.context); }

static bool failed_here_first(const health *self) { return self->report->origin == self->given.info->rank; }

static status explain_mismatch(const health *self) {
  phrase other = {""};
  if (failed_here_first(self)) other = phrase_of(" of rank %u", self->report->peer);
  return FAIL(ERROR_MISMATCH,
              "ranks disagree on a call's collective, plan, placement, count, type or operator, as rank %u found%s",
              self->report->origin, other.text);
}

/* The rank that a timeout can be blamed on, if any is known. */
static phrase describe_absence(const health *self) {
  uint32_t silent = health_silent_rank(self);
  if (silent != NONE) return phrase_of("rank %u has stopped responding; ", silent);

  uint32_t absent = self->report->absent;
  if (absent != NONE && self->given.ops->hears_progress_of(self->given.context, absent))
    return phrase_of("rank %u has not made the call; ", absent);
  return (phrase){""};
}

/* The interpreter has given up, as a rule in a wait, and its report says where. */
static status explain_report(const health *self, failure_kind kind) {
  const host_report *report = self->report;
  TRY(routing_fault_explain(report->routing));
  if (kind == FAILURE_MISMATCH) return explain_mismatch(self);

  phrase wait = health_describe_wait(self, report->program, report->step, report->peer);
  if (kind != FAILURE_TIMEOUT)
    return health_explain_failure(self, failure_word_of(kind, report->origin), phrase_of("; %s", wait.text).text);

  phrase who = {""};
  if (!failed_here_first(self)) who = phrase_of("rank %u ", report->origin);
  return FAIL(ERROR_TIMEOUT, "%stimed out after %g s: %s%s", who.text, (double)self->given.info->call_timeout_ns / 1e9,
              describe_absence(self).text, wait.text);
}

/* A failure has reached this rank while its interpreter was not waiting. */
static status explain_abort(const health *self, uint64_t failure_word) {
  uint32_t silent = failure_word_kind(failure_word) == FAILURE_TIMEOUT ? health_silent_rank(self) : NONE;
  if (silent == NONE) return health_explain_failure(self, failure_word, "");
  return health_explain_failure(self, failure_word, phrase_of(": rank %u has stopped responding", silent).text);
}

static status stuck_error(const health *self) { return FAIL(self->error, "%s", self->error_text); }

/* Keeps a failure and the thread's message, unless an earlier error has stuck. Returns the one that stands. */
static status stick(health *self, status failure) {
  pthread_mutex_lock(&self->error_lock);
  if (self->error == OK) {
    snprintf(self->error_text, sizeof self->error_text, "%s", error_message());
    self->error = failure; /* pairs with the load in health_check, which then reads the text without the lock */
  }
  pthread_mutex_unlock(&self->error_lock);
  return stuck_error(self);
}

/* It is out of line, so that a healthy rank does not set up its frame. */
static __attribute__((noinline)) status explain_failure(health *self) {
  if (self->error != OK) return stuck_error(self);

  failure_kind kind = report_failure_kind(self->report);
  if (kind != FAILURE_NONE) {
    self->given.ops->raise(self->given.context, kind, self->report->origin);
    return stick(self, explain_report(self, kind));
  }

  uint64_t failure_word = report_abort_word(self->report);
  return failure_word ? stick(self, explain_abort(self, failure_word)) : OK;
}

status health_check(health *self) { return health_has_failed(self) ? explain_failure(self) : OK; }

status health_fail(health *self, status failure) {
  /* A timeout reaches the other ranks by itself, and says more than an abort would. */
  if (failure != ERROR_TIMEOUT) self->given.ops->raise(self->given.context, FAILURE_ABORTED, self->given.info->rank);
  return stick(self, failure);
}

bool health_has_failed(const health *self) {
  return self->error != OK || report_abort_word(self->report) || report_failure_kind(self->report) != FAILURE_NONE;
}
