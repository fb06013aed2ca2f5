/* Each check below looks for one kind of evidence, and returns a cause or NO_CAUSE. find_cause_within tries them in
 * order, from the most certain to the least. */
#include "runtime/diagnose/causes.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/base/names.h"

const char *const cause_names[CAUSES] = {
    [CAUSE_NONE] = "none",         [CAUSE_DEAD] = "dead",       [CAUSE_STOPPED] = "stopped",
    [CAUSE_MISSING] = "missing",   [CAUSE_ORDER] = "order",     [CAUSE_COUNT] = "count",
    [CAUSE_ARGUMENT] = "argument", [CAUSE_HELD_UP] = "held-up", [CAUSE_ABORTED] = "aborted",
    [CAUSE_UNKNOWN] = "unknown",
};

static const cause NO_CAUSE = {.kind = CAUSE_NONE, .rank = NONE, .text = {"no rank waits or has failed"}};

static cause cause_of(cause_kind kind, uint32_t rank, phrase text) {
  return (cause){.kind = kind, .rank = rank, .text = text};
}

static bool is_found(const cause *result) { return result->kind != CAUSE_NONE; }

phrase comm_title(const comm_dumps *comm) {
  if (*comm->name == '\0') return phrase_of("%s", comm->identity);
  return phrase_of("%s %s", comm->name, comm->identity);
}

/* Questions about one rank. The first three accept a rank that has left no dump. */

static bool has_recorded_calls(const rank_dump *dump) { return dump && dump->totals; }

static bool is_waiting(const rank_dump *dump) { return dump && dump->lanes.count > 0; }

static const call_record *collective_of(const rank_dump *dump, uint64_t number) {
  return dump ? dump_find_collective(dump, number) : NULL;
}

static uint64_t collectives_made(const rank_dump *dump) { return dump->totals[series_of(WEFT_CUSTOM, NO_RANK)]; }

static uint64_t sends_made(const rank_dump *dump, uint32_t peer) { return dump->totals[series_of(WEFT_SEND, peer)]; }

static uint64_t receives_made(const rank_dump *dump, uint32_t peer) {
  return dump->totals[series_of(WEFT_RECEIVE, peer)];
}

static bool waits_for(const rank_dump *dump, uint32_t peer) {
  VECTOR_EACH (lane, dump->lanes)
    if (lane->peer == peer) return true;
  return false;
}

static bool is_any_waiting(const comm_dumps *comm) {
  for (uint32_t rank = 0; rank < comm->ranks; rank++)
    if (is_waiting(comm->by_rank[rank])) return true;
  return false;
}

/* Ranks that disagree on a collective. */

static bool same_call(const call_record *first, const call_record *second) {
  return first->kind == second->kind && first->count == second->count && first->type == second->type &&
         first->op == second->op && first->other == second->other;
}

static bool makes_call_later(const rank_dump *dump, const call_record *wanted, uint64_t after_number) {
  VECTOR_EACH (call, dump->calls)
    if (call->number > after_number && same_call(&call->record, wanted)) return true;
  return false;
}

static const char *differing_argument(const call_record *first, const call_record *second) {
  if (first->type != second->type) return "type";
  if (first->op != second->op) return "operator";
  return "root";
}

/* Says how the collective with this number differs between the rank at fault and one of the majority. */
static cause describe_difference(const comm_dumps *comm, uint64_t number, uint32_t odd_rank, uint32_t usual_rank) {
  const call_record *odd = collective_of(comm->by_rank[odd_rank], number);
  const call_record *usual = collective_of(comm->by_rank[usual_rank], number);

  /* If each rank goes on to make the other's call, the arguments are right and only the order is wrong. */
  bool are_swapped = makes_call_later(comm->by_rank[odd_rank], usual, number) &&
                     makes_call_later(comm->by_rank[usual_rank], odd, number);
  if (odd->kind != usual->kind || are_swapped)
    return cause_of(CAUSE_ORDER, odd_rank,
                    phrase_of("rank %u made its calls in another order: its call %" PRIu64 " is %s of %" PRIu64
                              " elements, and that of rank %u is %s of %" PRIu64,
                              odd_rank, number, call_name(odd->kind), odd->count, usual_rank, call_name(usual->kind),
                              usual->count));

  phrase call = phrase_of("%s %" PRIu64, call_name(usual->kind), number);
  if (odd->count != usual->count)
    return cause_of(CAUSE_COUNT, odd_rank,
                    phrase_of("rank %u passed another count to %s: %" PRIu64 ", where rank %u passed %" PRIu64,
                              odd_rank, call.text, odd->count, usual_rank, usual->count));

  return cause_of(CAUSE_ARGUMENT, odd_rank,
                  phrase_of("rank %u passed another %s to %s than rank %u", odd_rank, differing_argument(odd, usual),
                            call.text, usual_rank));
}

/* The Boyer-Moore vote: if most ranks made one call under this number, it returns one of them. Otherwise it returns any
 * rank that made a call, or NONE if none did. */
static uint32_t majority_candidate(const comm_dumps *comm, uint64_t number) {
  uint32_t candidate = NONE;
  const call_record *candidate_call = NULL;
  uint32_t lead = 0;

  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const call_record *call = collective_of(comm->by_rank[rank], number);
    if (!call) continue;

    if (lead == 0) {
      candidate = rank;
      candidate_call = call;
    }
    lead = same_call(call, candidate_call) ? lead + 1 : lead - 1;
  }
  return candidate;
}

/* Returns a rank whose call is taken to be right: one of the majority or, if there is no majority, the lowest. So of
 * two ranks that disagree, the higher is named. Returns NONE if no rank has the call. */
static uint32_t find_usual_rank(const comm_dumps *comm, uint64_t number) {
  uint32_t candidate = majority_candidate(comm, number);
  if (candidate == NONE) return NONE;
  const call_record *candidate_call = collective_of(comm->by_rank[candidate], number);

  uint32_t lowest = NONE, voters = 0, votes = 0;
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const call_record *call = collective_of(comm->by_rank[rank], number);
    if (!call) continue;

    lowest = min_u32(lowest, rank);
    voters++;
    if (same_call(call, candidate_call)) votes++;
  }
  return 2 * votes > voters ? candidate : lowest;
}

static cause compare_collective(const comm_dumps *comm, uint64_t number) {
  uint32_t usual_rank = find_usual_rank(comm, number);
  if (usual_rank == NONE) return NO_CAUSE;
  const call_record *usual = collective_of(comm->by_rank[usual_rank], number);

  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const call_record *call = collective_of(comm->by_rank[rank], number);
    if (call && !same_call(call, usual)) return describe_difference(comm, number, rank, usual_rank);
  }
  return NO_CAUSE;
}

/* The lowest number above `after` under which any dump holds a collective, or 0 if there is none. */
static uint64_t next_collective_number(const comm_dumps *comm, uint64_t after) {
  /* Numbers are usually consecutive, which spares the search through all calls. */
  for (uint32_t rank = 0; rank < comm->ranks; rank++)
    if (collective_of(comm->by_rank[rank], after + 1)) return after + 1;

  uint64_t next = UINT64_MAX;
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    if (!comm->by_rank[rank]) continue;
    VECTOR_EACH (call, comm->by_rank[rank]->calls) {
      bool is_collective = call->record.kind < WEFT_SEND;
      if (is_collective && call->number > after) next = min_u64(next, call->number);
    }
  }
  return next == UINT64_MAX ? 0 : next;
}

/* The earliest difference is reported, since later ones may only follow from it. */
static cause check_collectives(const comm_dumps *comm) {
  uint64_t number = next_collective_number(comm, 0);
  while (number != 0) {
    cause result = compare_collective(comm, number);
    if (is_found(&result)) return result;
    number = next_collective_number(comm, number);
  }
  return NO_CAUSE;
}

/* Ranks that disagree on a send and its receive. */

/* The n-th receive from a peer pairs with that peer's n-th send to this rank. */
static cause compare_with_send(const comm_dumps *comm, uint32_t rank, const recorded_call *call) {
  const call_record *receive = &call->record;
  const rank_dump *sender = comm->by_rank[receive->other];
  const call_record *send = sender ? dump_find_send(sender, rank, call->number) : NULL;
  if (!send) return NO_CAUSE;

  bool counts_differ = send->count != receive->count;
  if (!counts_differ && send->type == receive->type) return NO_CAUSE;

  return cause_of(counts_differ ? CAUSE_COUNT : CAUSE_ARGUMENT, rank,
                  phrase_of("rank %u passed another %s to its receive %" PRIu64 " from rank %u: %" PRIu64
                            " x %s, where %" PRIu64 " x %s were sent",
                            rank, counts_differ ? "count" : "type", call->number, receive->other, receive->count,
                            type_names[receive->type], send->count, type_names[send->type]));
}

static cause check_receives(const comm_dumps *comm) {
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    if (!comm->by_rank[rank]) continue;
    VECTOR_EACH (call, comm->by_rank[rank]->calls) {
      if (call->record.kind != WEFT_RECEIVE) continue;
      cause result = compare_with_send(comm, rank, call);
      if (is_found(&result)) return result;
    }
  }
  return NO_CAUSE;
}

/* Ranks that have not made a call. */

/* Looks for a call that `waiter` has made and waits in, but whose counterpart `rank` has not made. */
static cause find_missing_call(const comm_dumps *comm, uint32_t rank, uint32_t waiter) {
  const rank_dump *own = comm->by_rank[rank];
  const rank_dump *waiting = comm->by_rank[waiter];
  if (rank == waiter || !has_recorded_calls(own) || !has_recorded_calls(waiting) || !is_waiting(waiting))
    return NO_CAUSE;

  if (collectives_made(own) < collectives_made(waiting)) {
    uint64_t number = collectives_made(own) + 1;
    const call_record *call = collective_of(waiting, number);
    const char *name = call ? call_name(call->kind) : "call";
    return cause_of(CAUSE_MISSING, rank, phrase_of("rank %u never entered %s %" PRIu64, rank, name, number));
  }

  /* Sends and receives concern only their own pair of ranks, so they count only if a lane waits for this one. */
  if (!waits_for(waiting, rank)) return NO_CAUSE;

  uint64_t sends = sends_made(own, waiter);
  if (sends < receives_made(waiting, rank))
    return cause_of(CAUSE_MISSING, rank,
                    phrase_of("rank %u never entered its send %" PRIu64 " to rank %u", rank, sends + 1, waiter));

  uint64_t receives = receives_made(own, waiter);
  if (receives < sends_made(waiting, rank))
    return cause_of(
        CAUSE_MISSING, rank,
        phrase_of("rank %u never entered its receive %" PRIu64 " from rank %u", rank, receives + 1, waiter));
  return NO_CAUSE;
}

/* Which ranks find_absent_rank considers. */
typedef struct {
  bool is_itself_waiting;    /* It takes either the ranks that wait, or those that do not. */
  bool only_stalled_waiters; /* A call counts as missing only for a waiter that had stalled before any failure. */
} absence_filter;

static cause find_call_missed_by(const comm_dumps *comm, uint32_t rank, absence_filter filter) {
  for (uint32_t waiter = 0; waiter < comm->ranks; waiter++) {
    if (!comm->by_rank[waiter]) continue;
    if (filter.only_stalled_waiters && !comm->by_rank[waiter]->is_stalled) continue;

    cause result = find_missing_call(comm, rank, waiter);
    if (is_found(&result)) return result;
  }
  return NO_CAUSE;
}

/* Of the ranks that have missed a call, names the one that is furthest behind in its collectives. */
static cause find_absent_rank(const comm_dumps *comm, absence_filter filter) {
  cause furthest_behind = NO_CAUSE;
  uint64_t min_collectives = UINT64_MAX;

  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const rank_dump *dump = comm->by_rank[rank];
    if (!has_recorded_calls(dump) || is_waiting(dump) != filter.is_itself_waiting) continue;
    if (collectives_made(dump) >= min_collectives) continue;

    cause result = find_call_missed_by(comm, rank, filter);
    if (!is_found(&result)) continue;
    furthest_behind = result;
    min_collectives = collectives_made(dump);
  }
  return furthest_behind;
}

/* A rank that has missed a call and itself waits may only be behind. One that waits for nothing is the cause. */
static cause check_idle_ranks(const comm_dumps *comm) {
  return find_absent_rank(comm, (absence_filter){.is_itself_waiting = false});
}

/* This follows check_idle_ranks. If every rank that has missed a call waits in another, the ranks wait in a cycle. */
static cause check_wait_cycle(const comm_dumps *comm) {
  cause absence = find_absent_rank(comm, (absence_filter){.is_itself_waiting = true});
  if (!is_found(&absence)) return NO_CAUSE;

  return cause_of(
      CAUSE_ORDER, absence.rank,
      phrase_of("%s, and itself waits in an earlier call: the ranks call in different orders", absence.text.text));
}

/* What the ranks themselves have reported, and what is left when their calls agree. */

static cause check_deaths(const comm_dumps *comm) {
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const rank_dump *dump = comm->by_rank[rank];
    if (!dump || dump->failure != FAILURE_DIED) continue;

    /* A death cannot explain a stall that came before it, as when a launcher kills a job that hangs. */
    cause earlier = find_absent_rank(comm, (absence_filter){.is_itself_waiting = false, .only_stalled_waiters = true});
    if (is_found(&earlier)) return earlier;
    return cause_of(CAUSE_DEAD, dump->failed_rank, phrase_of("rank %u died or lost its link", dump->failed_rank));
  }
  return NO_CAUSE;
}

static cause check_silent_ranks(const comm_dumps *comm) {
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const rank_dump *dump = comm->by_rank[rank];
    if (dump && dump->silent_rank != NONE)
      return cause_of(CAUSE_STOPPED, dump->silent_rank, phrase_of("rank %u stopped responding", dump->silent_rank));
  }
  return NO_CAUSE;
}

static cause check_missing_dumps(const comm_dumps *comm) {
  if (!is_any_waiting(comm)) return NO_CAUSE;

  for (uint32_t rank = 0; rank < comm->ranks; rank++)
    if (!comm->by_rank[rank])
      return cause_of(CAUSE_UNKNOWN, rank,
                      phrase_of("rank %u left no dump: it has ended, or dumps into another folder", rank));
  return NO_CAUSE;
}

/* Signals are not recorded, so only a wait shows one to be missing. A rank that itself waits may only be behind. */
static cause find_missing_signal(const comm_dumps *comm, bool giver_waits) {
  for (uint32_t waiter = 0; waiter < comm->ranks; waiter++) {
    if (!comm->by_rank[waiter]) continue;
    VECTOR_EACH (lane, comm->by_rank[waiter]->lanes) {
      const rank_dump *giver = lane->awaits_signal && lane->peer != NONE ? comm->by_rank[lane->peer] : NULL;
      if (!giver || is_waiting(giver) != giver_waits) continue;

      return cause_of(giver_waits ? CAUSE_ORDER : CAUSE_MISSING, lane->peer,
                      phrase_of("rank %u has not given a signal that rank %u waits for%s", lane->peer, waiter,
                                giver_waits ? ", and itself waits" : ""));
    }
  }
  return NO_CAUSE;
}

static cause check_idle_signallers(const comm_dumps *comm) { return find_missing_signal(comm, false); }

static cause check_waiting_signallers(const comm_dumps *comm) { return find_missing_signal(comm, true); }

/* By now no call is missing. So a rank that others wait for, and that itself waits for nothing, has yet to start. */
static cause check_held_up_ranks(const comm_dumps *comm) {
  for (uint32_t waiter = 0; waiter < comm->ranks; waiter++) {
    if (!comm->by_rank[waiter]) continue;
    VECTOR_EACH (lane, comm->by_rank[waiter]->lanes) {
      if (lane->peer == NONE) continue;

      const rank_dump *awaited = comm->by_rank[lane->peer];
      if (has_recorded_calls(awaited) && !is_waiting(awaited))
        return cause_of(CAUSE_HELD_UP, lane->peer,
                        phrase_of("rank %u has made every call but does not run it: earlier work holds up its stream, "
                                  "or it has not launched a graph",
                                  lane->peer));
    }
  }
  return NO_CAUSE;
}

static cause check_other_failures(const comm_dumps *comm) {
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const rank_dump *dump = comm->by_rank[rank];
    if (!dump) continue;

    if (dump->failure == FAILURE_ABORTED)
      return cause_of(CAUSE_ABORTED, dump->failed_rank,
                      phrase_of("rank %u aborted the communicator", dump->failed_rank));
    if (dump->failure == FAILURE_MISMATCH)
      return cause_of(
          CAUSE_ARGUMENT, NONE,
          phrase_of("ranks disagree on a call in a way that is not compared: its plan, its placement, or a graph"));
  }
  return NO_CAUSE;
}

static cause check_unexplained_wait(const comm_dumps *comm) {
  if (!is_any_waiting(comm)) return NO_CAUSE;
  return cause_of(CAUSE_UNKNOWN, NONE, phrase_of("ranks wait, but their recorded calls agree"));
}

static cause find_cause_within(const comm_dumps *comm) {
  static cause (*const checks[])(const comm_dumps *) = {
      check_collectives,        check_receives,         check_deaths,        check_silent_ranks,  check_idle_ranks,
      check_idle_signallers,    check_wait_cycle,       check_missing_dumps, check_held_up_ranks, check_other_failures,
      check_waiting_signallers, check_unexplained_wait,
  };

  for (size_t i = 0; i < COUNT_OF(checks); i++) {
    cause result = checks[i](comm);
    if (is_found(&result)) return result;
  }
  return NO_CAUSE;
}

/* Across communicators. */

/* Whether the process that wrote `origin` has a rank that waits in this communicator. */
static bool process_waits_in(const comm_dumps *comm, const rank_dump *origin) {
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    const rank_dump *dump = comm->by_rank[rank];
    if (is_waiting(dump) && dump->process == origin->process && strcmp(dump->host, origin->host) == 0) return true;
  }
  return false;
}

/* The rank that such a cause names always has a dump. */
static bool is_absence(const cause *result) { return result->kind == CAUSE_MISSING || result->kind == CAUSE_HELD_UP; }

cause find_cause(const dump_set *set, const comm_dumps *comm) {
  cause here = find_cause_within(comm);
  if (!is_absence(&here)) return here;

  /* The rank may be absent because its process waits in another communicator. */
  VECTOR_EACH (other, set->comms) {
    if (other == comm || !process_waits_in(other, comm->by_rank[here.rank])) continue;

    /* If the rank that is absent there waits here in turn, the two communicators are deadlocked. */
    cause there = find_cause_within(other);
    bool is_deadlock = is_absence(&there) && process_waits_in(comm, other->by_rank[there.rank]);
    const char *conclusion = is_deadlock ? ", so the ranks call the two in different orders" : "";
    return cause_of(is_deadlock ? CAUSE_ORDER : here.kind, here.rank,
                    phrase_of("%s; it waits in communicator %s%s", here.text.text, comm_title(other).text, conclusion));
  }
  return here;
}
