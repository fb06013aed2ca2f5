/* How waits end other than well: on a failure elsewhere, on a mismatch of calls, on an abort, or at the deadline.
 *
 * The first thread of a rank to give up writes the rank's report, and puts a failure word into every arena, which ends
 * the waits of all ranks. A failure word, an abort and a wait record each stand for themselves and publish no other
 * data, so all accesses to them are relaxed. */
#ifndef WEFT_INTERPRETER_PROTOCOL_FAILURE_H
#define WEFT_INTERPRETER_PROTOCOL_FAILURE_H

#include "interpreter/protocol/passes.h"

/* Where a thread waits: all that a report of failure needs. */
typedef struct {
  char *arena;
  char *const *arenas;
  host_report *report;
  uint64_t timeout_ns;
  uint64_t signature, first_pass; /* of the call */
  uint32_t rank, ranks;
  uint32_t program, step; /* the program is NONE in a p2p op */
  uint32_t record;        /* which of the report's wait records is the lane's */
  uint64_t last_wait_ns;  /* the length that the record gets on giving up; 0 on the GPU, which keeps no such time */
} wait_site;

/* The functions below look for the ranks' progress in the arena. A rank with a network arena of its own first copies
 * that of other hosts there. Threads that race may leave an older value, which is still true as a credit, and no data
 * is read on the strength of it, so the accesses are relaxed. */
PROTOCOL void copy_remote_progress(const launch *work) {
  NO_UNROLL
  for (uint32_t rank = 0; work->network_shift && rank < work->ranks; rank++) {
    if (!is_on_other_host(work, rank)) continue;

    const rank_progress *from = &control_of(network_arena_of(work))->peers[rank].progress;
    rank_progress *to = &control_of(work->arena)->peers[rank].progress;
    ordered_store(&to->opened, ordered_load(&from->opened, ORDER_RELAXED), ORDER_RELAXED);
    NO_UNROLL
    for (int i = 0; i < CALL_HISTORY; i++)
      ordered_store(&to->calls[i], ordered_load(&from->calls[i], ORDER_RELAXED), ORDER_RELAXED);
  }
}

/* 0 until some rank has failed. */
PROTOCOL uint64_t load_failure_word(const control_block *control) {
  return ordered_load(&control->failure_word, ORDER_RELAXED);
}

/* The ranks whose progress says something about the call. A p2p op concerns only its two ends, and has its own
 * passes. */
PROTOCOL uint32_t ranks_in_call(const wait_site *site) { return site->program == NONE ? 0 : site->ranks; }

/* Returns the lowest rank that has not made the call, or NONE. This only informs a message, so the loads are
 * relaxed. */
PROTOCOL uint32_t find_absent_rank(const wait_site *site) {
  NO_UNROLL
  for (uint32_t rank = 0; rank < ranks_in_call(site); rank++)
    if (rank != site->rank &&
        load_opened(control_of(site->arena), rank, ORDER_RELAXED) < count_of_pass(site->first_pass))
      return rank;
  return NONE;
}

/* Returns the lowest rank that began another call at the same pass, or NONE. The loads are relaxed, as post_stamp
 * is. */
PROTOCOL uint32_t find_disagreeing_rank(const wait_site *site) {
  uint64_t own = call_stamp(site->signature, site->first_pass);
  NO_UNROLL
  for (uint32_t rank = 0; rank < ranks_in_call(site); rank++) {
    const rank_progress *progress = &control_of(site->arena)->peers[rank].progress;
    if (stamps_disagree(own, ordered_load(&progress->calls[site->first_pass % CALL_HISTORY], ORDER_RELAXED)))
      return rank;
  }
  return NONE;
}

PROTOCOL void record_wait(const wait_site *site, wait_state state, uint32_t peer, uint64_t waited_ns) {
  wait_record *record = &site->report->waits[site->record];
  ordered_store(&record->where, wait_place_word(site->program, site->step), ORDER_RELAXED);
  ordered_store(&record->how, wait_status_word(state, peer, waited_ns), ORDER_RELAXED);
}

/* Returns the failure word that this rank has heard, or else makes one and tells all ranks. */
PROTOCOL uint64_t spread_failure(const wait_site *site, failure_kind kind) {
  uint64_t word = load_failure_word(control_of(site->arena));
  if (word) return word;

  word =
      kind == FAILURE_ABORTED ? ordered_load(&site->report->abort, ORDER_RELAXED) : failure_word_of(kind, site->rank);
  NO_UNROLL
  for (uint32_t rank = 0; rank < site->ranks; rank++)
    ordered_store(&control_of(site->arenas[rank])->failure_word, word, ORDER_RELAXED);
  return word;
}

/* Gives up, and so always returns false. `kind` is FAILURE_NONE where the cause is a failure word that has been
 * heard. */
PROTOCOL bool report_failure(const wait_site *site, failure_kind kind, uint32_t peer) {
  record_wait(site, WAIT_GAVE_UP, peer, site->last_wait_ns);

  /* The exchange only picks the one thread that writes the report, so it needs no order. */
  if (relaxed_exchange(&control_of(site->arena)->failed, 1)) return false;

  uint64_t word = spread_failure(site, kind);
  host_report *report = site->report;
  report->origin = failure_word_rank(word);
  report->program = site->program;
  report->step = site->step;
  report->peer = peer;
  report->absent = find_absent_rank(site);

  /* The fence releases the report, and pairs with the host's acquire of `failure`. */
  ordered_fence(SCOPE_SYSTEM);
  ordered_store(&report->failure, failure_word_kind(word), ORDER_RELAXED);
  return false;
}

/* Returns the reason of this rank's own for which a wait must end, if there is one. A mismatch also sets `peer`. */
PROTOCOL failure_kind find_failure(const wait_site *site, uint64_t waited_ns, uint32_t *peer) {
  uint32_t disagreeing = find_disagreeing_rank(site);
  if (disagreeing != NONE) {
    *peer = disagreeing;
    return FAILURE_MISMATCH;
  }
  if (ordered_load(&site->report->abort, ORDER_RELAXED)) return FAILURE_ABORTED;
  return waited_ns >= site->timeout_ns ? FAILURE_TIMEOUT : FAILURE_NONE;
}

/* Returns whether a long wait may go on, and records it for the host. It touches host memory, so it is called
 * rarely. */
PROTOCOL bool check_wait(const wait_site *site, uint32_t peer, uint64_t waited_ns) {
  bool has_heard = load_failure_word(control_of(site->arena));
  failure_kind kind = has_heard ? FAILURE_NONE : find_failure(site, waited_ns, &peer);
  if (has_heard || kind != FAILURE_NONE) return report_failure(site, kind, peer);

  record_wait(site, WAIT_ONGOING, peer, waited_ns);
  return true;
}

#endif
