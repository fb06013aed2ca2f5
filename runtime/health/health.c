/* Puts an interpreter's report into words, and makes errors stick to their communicator. */
#include <stdio.h>

#include "runtime/comm/comm.h"

phrase comm_describe_wait(weft_comm *comm, uint32_t entry, uint32_t step, uint32_t peer) {
  const dialect *words;
  place where = program_store_place(&comm->code, entry, step, &words);
  where.rank = comm->launch.rank;
  if (!words && peer == NONE) return phrase_of("rank %u was starting a send or receive", where.rank);
  if (!words) return phrase_of("rank %u was waiting for rank %u in a send or receive", where.rank, peer);
  const char *name = program_store_name(&comm->code, entry);
  phrase waiter = place_name(words, where);
  if (where.line != NONE) waiter = phrase_of("%s (line %u)", waiter.text, where.line);
  if (peer == NONE) return phrase_of("%s was starting plan \"%s\"", waiter.text, name);
  if (peer == where.rank) return phrase_of("%s was waiting for its own rank in plan \"%s\"", waiter.text, name);
  return phrase_of("%s was waiting for rank %u in plan \"%s\"", waiter.text, peer, name);
}

status explain_alarm(uint64_t failure_word, const char *circumstance) {
  if (failure_word >> 32 == FAILURE_DIED)
    return FAIL(ERROR_PEER, "rank %u has died or lost its link%s", (uint32_t)failure_word, circumstance);
  if (failure_word >> 32 == FAILURE_TIMEOUT)
    return FAIL(ERROR_TIMEOUT, "rank %u timed out%s", (uint32_t)failure_word, circumstance);
  if (failure_word >> 32 == FAILURE_MISMATCH)
    return FAIL(ERROR_MISMATCH, "ranks disagree on a call, as rank %u found%s", (uint32_t)failure_word, circumstance);
  return FAIL(ERROR_ABORTED, "the communicator was aborted by rank %u%s", (uint32_t)failure_word, circumstance);
}

static status explain(weft_comm *comm, failure_kind kind, const host_report *report) {
  phrase wait = comm_describe_wait(comm, report->program, report->step, report->peer);
  bool own = report->origin == comm->launch.rank;
  double seconds = (double)comm->launch.timeout_ns / 1e9;
  uint32_t silent = comm->membership->silent_rank(comm);
  if (kind == FAILURE_ABORTED || kind == FAILURE_DIED)
    return explain_alarm(pair_key(kind, report->origin), phrase_of("; %s", wait.text).text);
  if (kind == FAILURE_MISMATCH)
    return FAIL(ERROR_MISMATCH,
                "ranks disagree on a call's collective, plan, placement, count, type or operator, as rank %u found%s",
                report->origin, own ? phrase_of(" of rank %u", report->peer).text : "");
  /* Of a rank on another host, nothing is known without a link to it. */
  const uint32_t *hosts = comm->target.hosts;
  bool known = report->absent != NONE && (!hosts || hosts[report->absent] == hosts[comm->launch.rank] ||
                                          proxy_is_needed(comm->proxy, report->absent));
  phrase absent = known ? phrase_of("rank %u has not made the call; ", report->absent) : phrase_of("%s", "");
  if (silent != NONE) absent = phrase_of("rank %u has stopped responding; ", silent);
  return FAIL(ERROR_TIMEOUT, "%stimed out after %g s: %s%s", own ? "" : phrase_of("rank %u ", report->origin).text,
              seconds, absent.text, wait.text);
}

/* The first error stands. Its text is complete before `error` says so. */
static status stick(weft_comm *comm, status failure) {
  pthread_mutex_lock(&comm->error_lock);
  if (comm->error == OK)
    snprintf(comm->error_text, sizeof comm->error_text, "%s", error_message()), comm->error = failure;
  pthread_mutex_unlock(&comm->error_lock);
  return FAIL(comm->error, "%s", comm->error_text);
}

status comm_check(weft_comm *comm) {
  const host_report *report = comm->launch.report;
  if (comm->error != OK) return FAIL(comm->error, "%s", comm->error_text);
  /* The acquire pairs with the release that completes the report. */
  failure_kind kind = (failure_kind)__atomic_load_n(&report->failure, __ATOMIC_ACQUIRE);
  if (kind != FAILURE_NONE) {
    comm->membership->raise(comm, kind, report->origin);
    return stick(comm, explain(comm, kind, report));
  }
  uint64_t failure_word = __atomic_load_n(&report->abort, __ATOMIC_RELAXED);
  if (!failure_word) return OK;
  uint32_t silent = failure_word >> 32 == FAILURE_TIMEOUT ? comm->membership->silent_rank(comm) : NONE;
  phrase cause = silent == NONE ? phrase_of("%s", "") : phrase_of(": rank %u has stopped responding", silent);
  return stick(comm, explain_alarm(failure_word, cause.text));
}

status comm_break(weft_comm *comm, status failure) {
  if (failure != ERROR_TIMEOUT) weft_comm_abort(comm);
  return stick(comm, failure);
}

weft_status weft_comm_check(weft_comm *comm) {
  return to_public(comm ? comm_check(comm) : FAIL(ERROR_ARGUMENT, "the argument `comm` is NULL"));
}
