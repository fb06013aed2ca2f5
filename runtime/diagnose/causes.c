/* Each test gives CAUSE_NONE or a cause, and they are tried from the most certain on. */
#include "runtime/diagnose/causes.h"

#include <inttypes.h>
#include <string.h>

const char *const cause_names[CAUSES] = {"none",  "dead",     "stopped", "missing", "order",
                                         "count", "argument", "held-up", "aborted", "unknown"};

static const cause NO_CAUSE = {CAUSE_NONE, NONE, {"no rank waits or has failed"}};

#define EACH_DUMP(comm, rank)                                                                                          \
  for (uint32_t rank = 0; (rank) < (comm)->ranks; (rank)++)                                                            \
    if ((comm)->of[rank])

phrase comm_title(const comm_dumps *comm) {
  return phrase_of("%s%s%s", comm->name, *comm->name ? " " : "", comm->identity);
}

static bool has_calls(const comm_dumps *comm, uint32_t rank) { return comm->of[rank] && comm->of[rank]->totals; }

static const call_record *collective_of(const comm_dumps *comm, uint32_t rank, uint64_t number) {
  return comm->of[rank] ? dump_find(comm->of[rank], 0, number) : NULL;
}

static bool alike(const call_record *a, const call_record *b) { return a && b && memcmp(a, b, sizeof *a) == 0; }

static cause reported_death(const comm_dumps *comm) {
  EACH_DUMP(comm, rank) {
    uint32_t origin = comm->of[rank]->origin;
    if (comm->of[rank]->failure == FAILURE_DIED)
      return (cause){CAUSE_DEAD, origin, phrase_of("rank %u died or lost its link", origin)};
  }
  EACH_DUMP(comm, rank) {
    uint32_t silent = comm->of[rank]->silent;
    if (silent != NONE) return (cause){CAUSE_STOPPED, silent, phrase_of("rank %u stopped responding", silent)};
  }
  return NO_CAUSE;
}

static bool comes_later(const rank_dump *dump, const call_record *wanted, uint64_t number) {
  VECTOR_EACH (call, dump->calls)
    if (call->number > number && alike(&call->note, wanted)) return true;
  return false;
}

static cause describe_difference(const comm_dumps *comm, uint64_t number, uint32_t odd, uint32_t usual) {
  const call_record *own = collective_of(comm, odd, number), *other = collective_of(comm, usual, number);
  phrase call = phrase_of("%s %" PRIu64, call_name(other->kind), number);
  if (own->kind != other->kind ||
      (comes_later(comm->of[odd], other, number) && comes_later(comm->of[usual], own, number)))
    return (cause){CAUSE_ORDER, odd,
                   phrase_of("rank %u made its calls in another order: its call %" PRIu64 " is %s of %" PRIu64
                             " elements, and that of rank %u is %s of %" PRIu64,
                             odd, number, call_name(own->kind), own->count, usual, call_name(other->kind),
                             other->count)};
  if (own->count != other->count)
    return (cause){CAUSE_COUNT, odd,
                   phrase_of("rank %u passed another count to %s: %" PRIu64 ", where rank %u passed %" PRIu64, odd,
                             call.text, own->count, usual, other->count)};
  return (cause){CAUSE_ARGUMENT, odd,
                 phrase_of("rank %u passed another %s to %s than rank %u", odd,
                           own->type != other->type ? "type"
                           : own->op != other->op   ? "operator"
                                                    : "root",
                           call.text, usual)};
}

/* The odd one out is found by a majority vote. Of two ranks, it is the second. */
static cause compare_collective(const comm_dumps *comm, uint64_t number) {
  uint32_t usual = NONE, lead = 0, first = NONE, votes = 0, voters = 0;
  for (uint32_t rank = 0; rank < comm->ranks; rank++) {
    if (!collective_of(comm, rank, number)) continue;
    if (!lead) usual = rank;
    first = min_u32(first, rank);
    lead = alike(collective_of(comm, rank, number), collective_of(comm, usual, number)) ? lead + 1 : lead - 1;
  }
  for (uint32_t rank = 0; usual != NONE && rank < comm->ranks; rank++) {
    voters += collective_of(comm, rank, number) != NULL;
    votes += alike(collective_of(comm, rank, number), collective_of(comm, usual, number));
  }
  if (2 * votes <= voters) usual = first;
  for (uint32_t rank = 0; votes < voters; rank++)
    if (collective_of(comm, rank, number) &&
        !alike(collective_of(comm, rank, number), collective_of(comm, usual, number)))
      return describe_difference(comm, number, rank, usual);
  return NO_CAUSE;
}

/* The lowest number above `after` that any rank still has, or 0. */
static uint64_t next_number(const comm_dumps *comm, uint64_t after) {
  uint64_t next = UINT64_MAX;
  EACH_DUMP(comm, rank)
  if (collective_of(comm, rank, after + 1)) return after + 1;
  EACH_DUMP(comm, rank) {
    VECTOR_EACH (call, comm->of[rank]->calls)
      if (call->note.kind < WEFT_SEND && call->number > after) next = min_u64(next, call->number);
  }
  return next == UINT64_MAX ? 0 : next;
}

static cause differing_collective(const comm_dumps *comm) {
  cause found = NO_CAUSE;
  for (uint64_t number = 0; !found.kind && (number = next_number(comm, number));)
    found = compare_collective(comm, number);
  return found;
}

static cause differing_transfer(const comm_dumps *comm) {
  EACH_DUMP(comm, rank) {
    VECTOR_EACH (call, comm->of[rank]->calls) {
      const call_record *own = &call->note;
      const call_record *sent = own->kind == WEFT_RECEIVE && comm->of[own->other]
                                    ? dump_find(comm->of[own->other], series_of(WEFT_SEND, rank), call->number)
                                    : NULL;
      if (!sent || (sent->count == own->count && sent->type == own->type)) continue;
      return (cause){sent->count != own->count ? CAUSE_COUNT : CAUSE_ARGUMENT, rank,
                     phrase_of("rank %u passed another %s to its receive %" PRIu64 " from rank %u: %" PRIu64
                               " x %s, where %" PRIu64 " x %s were sent",
                               rank, sent->count != own->count ? "count" : "type", call->number, own->other, own->count,
                               type_names[own->type], sent->count, type_names[sent->type])};
    }
  }
  return NO_CAUSE;
}

/* A call that a waiting rank has made, and `rank` has not. */
static cause missing_call(const comm_dumps *comm, uint32_t rank, uint32_t waiter) {
  if (rank == waiter || !has_calls(comm, rank) || !has_calls(comm, waiter) || !comm->of[waiter]->lanes.count)
    return NO_CAUSE;
  const uint64_t *own = comm->of[rank]->totals, *theirs = comm->of[waiter]->totals;
  const call_record *call = collective_of(comm, waiter, *own + 1);
  if (*own < *theirs)
    return (cause){
        CAUSE_MISSING, rank,
        phrase_of("rank %u never entered %s %" PRIu64, rank, call ? call_name(call->kind) : "call", *own + 1)};
  bool awaited = false;
  VECTOR_EACH (lane, comm->of[waiter]->lanes) awaited |= lane->peer == rank;
  uint64_t sent = own[series_of(WEFT_SEND, waiter)], received = own[series_of(WEFT_RECEIVE, waiter)];
  if (awaited && sent < theirs[series_of(WEFT_RECEIVE, rank)])
    return (cause){CAUSE_MISSING, rank,
                   phrase_of("rank %u never entered its send %" PRIu64 " to rank %u", rank, sent + 1, waiter)};
  if (awaited && received < theirs[series_of(WEFT_SEND, rank)])
    return (cause){CAUSE_MISSING, rank,
                   phrase_of("rank %u never entered its receive %" PRIu64 " from rank %u", rank, received + 1, waiter)};
  return NO_CAUSE;
}

typedef enum { IDLE_AT_A_STALL, IDLE, WAITING } absentee;

/* A rank that itself waits is only behind, so one that does not is the cause. If all wait, they wait in a circle. */
static cause absent_rank(const comm_dumps *comm, absentee sought) {
  cause found = NO_CAUSE;
  uint64_t least = UINT64_MAX;
  EACH_DUMP(comm, rank) {
    if (!has_calls(comm, rank) || (comm->of[rank]->lanes.count > 0) != (sought == WAITING) ||
        *comm->of[rank]->totals >= least)
      continue;
    cause own = NO_CAUSE;
    for (uint32_t waiter = 0; !own.kind && waiter < comm->ranks; waiter++)
      if (comm->of[waiter] && (comm->of[waiter]->stalled || sought != IDLE_AT_A_STALL))
        own = missing_call(comm, rank, waiter);
    if (own.kind) found = own, least = *comm->of[rank]->totals;
  }
  return found;
}

static bool any_waits(const comm_dumps *comm) {
  EACH_DUMP(comm, rank)
  if (comm->of[rank]->lanes.count) return true;
  return false;
}

static cause idle_rank(const comm_dumps *comm) {
  for (uint32_t rank = 0; any_waits(comm) && rank < comm->ranks; rank++)
    if (!comm->of[rank])
      return (cause){CAUSE_UNKNOWN, rank,
                     phrase_of("rank %u left no dump: it has ended, or dumps into another folder", rank)};
  EACH_DUMP(comm, waiter) {
    VECTOR_EACH (lane, comm->of[waiter]->lanes)
      if (lane->peer != NONE && has_calls(comm, lane->peer) && !comm->of[lane->peer]->lanes.count)
        return (cause){CAUSE_HELD_UP, lane->peer,
                       phrase_of("rank %u has made every call but does not run it: earlier work holds up its stream, "
                                 "or it has not launched a graph",
                                 lane->peer)};
  }
  return NO_CAUSE;
}

static cause reported_failure(const comm_dumps *comm) {
  EACH_DUMP(comm, rank) {
    const rank_dump *dump = comm->of[rank];
    if (dump->failure == FAILURE_ABORTED)
      return (cause){CAUSE_ABORTED, dump->origin, phrase_of("rank %u aborted the communicator", dump->origin)};
    if (dump->failure == FAILURE_MISMATCH)
      return (cause){
          CAUSE_ARGUMENT, NONE,
          phrase_of("ranks disagree on a call in a way that is not compared: its plan, its placement, or a graph")};
  }
  return any_waits(comm) ? (cause){CAUSE_UNKNOWN, NONE, phrase_of("ranks wait, but their recorded calls agree")}
                         : NO_CAUSE;
}

/* A death is no cause of a stall that came before it. */
static cause cause_within(const comm_dumps *comm) {
  const cause death = reported_death(comm);
  cause found = differing_collective(comm);
  if (!found.kind) found = differing_transfer(comm);
  if (!found.kind && death.kind == CAUSE_DEAD) found = absent_rank(comm, IDLE_AT_A_STALL);
  if (!found.kind) found = death;
  if (!found.kind) found = absent_rank(comm, IDLE);
  if (!found.kind && (found = absent_rank(comm, WAITING)).kind)
    found = (cause){
        CAUSE_ORDER, found.rank,
        phrase_of("%s, and itself waits in an earlier call: the ranks call in different orders", found.text.text)};
  if (!found.kind) found = idle_rank(comm);
  return found.kind ? found : reported_failure(comm);
}

static bool waits_in(const comm_dumps *comm, const rank_dump *process) {
  EACH_DUMP(comm, rank) {
    const rank_dump *dump = comm->of[rank];
    if (dump->lanes.count && dump->process == process->process && strcmp(dump->host, process->host) == 0) return true;
  }
  return false;
}

static bool is_absence(cause c) { return c.kind == CAUSE_MISSING || c.kind == CAUSE_HELD_UP; }

/* A rank may be absent because its process waits in another communicator, perhaps for one that waits here. */
cause find_cause(const dump_set *set, const comm_dumps *comm) {
  cause found = cause_within(comm);
  VECTOR_EACH (other, set->comms) {
    if (!is_absence(found) || other == comm || !waits_in(other, comm->of[found.rank])) continue;
    cause theirs = cause_within(other);
    bool mutual = is_absence(theirs) && waits_in(comm, other->of[theirs.rank]);
    return (cause){mutual ? CAUSE_ORDER : found.kind, found.rank,
                   phrase_of("%s; it waits in communicator %s%s", found.text.text, comm_title(other).text,
                             mutual ? ", so the ranks call the two in different orders" : "")};
  }
  return found;
}
