/* How waits end: on abort, on a deadline, or when ranks disagree. */
#pragma once

#include "interpreter/abi/control.h"
#include "interpreter/cuda/entry_point.cuh"
#include "kernels/cuda/memory.cuh"

/* What a failure is reported with. */
struct wait_site {
  char *arena;
  char *const *arenas;
  host_report *report;
  uint64_t timeout_ns;
  uint64_t signature, first_pass; /* of the call */
  uint32_t rank, ranks;
  uint32_t program, step;
};

/* A transfer concerns only its own two ranks. */
DEVICE uint32_t ranks_in_call(const wait_site &site) { return site.program == NONE ? 0 : site.ranks; }

/* In an express kernel, the rows of a block are the lanes. */
DEVICE void record_wait(const wait_site &site, wait_state kind, uint32_t peer, uint64_t waited_ns) {
  wait_record *stand = &site.report->waits[blockDim.y > 1 ? threadIdx.y : blockIdx.x];
  store_relaxed(&stand->where, pair_key(site.program, site.step));
  store_relaxed(&stand->how, wait_status_word(kind, peer, waited_ns));
}

/* The first thread to fail writes the report, and alarms all ranks unless it was alarmed itself.
 * The fence pairs with the host's acquire of `failure`. */
DEVICE bool report_failure(const wait_site &site, failure_kind kind, uint32_t peer) {
  control_block *control = control_of(site.arena);
  record_wait(site, WAIT_GAVE_UP, peer, 0);
  if (atomicExch((unsigned long long *)&control->failed, 1)) return false;
  host_report *report = site.report;
  uint64_t heard = load_relaxed(&control->failure_word), failure_word = heard;
  if (!heard) failure_word = kind == FAILURE_ABORTED ? load_relaxed(&report->abort) : pair_key(kind, site.rank);
#pragma unroll 1
  for (uint32_t rank = 0; !heard && rank < site.ranks; rank++)
    store_relaxed(&control_of(site.arenas[rank])->failure_word, failure_word);
  report->origin = (uint32_t)failure_word;
  report->program = site.program;
  report->step = site.step;
  report->peer = peer;
  report->absent = NONE;
#pragma unroll 1
  for (uint32_t rank = ranks_in_call(site); rank--;)
    if (rank != site.rank && load_relaxed(&control->peers[rank].progress.opened) < site.first_pass)
      report->absent = rank;
  fence_system();
  store_relaxed(&report->failure, failure_word >> 32);
  return false;
}

/* Returns the time at which the wait began, or 0 if it must end. It reads host memory, so it is rare. */
DEVICE uint64_t check_wait(const wait_site &site, uint64_t since, uint32_t peer) {
  const control_block *control = control_of(site.arena);
  uint64_t now = time_ns(), own = call_stamp(site.signature, site.first_pass);
  bool alarmed = load_relaxed(&control->failure_word);
  failure_kind kind = FAILURE_NONE;
#pragma unroll 1
  for (uint32_t rank = 0; !alarmed && !kind && rank < ranks_in_call(site); rank++)
    if (stamps_disagree(own, load_relaxed(&control->peers[rank].progress.calls[site.first_pass % CALL_HISTORY])))
      kind = FAILURE_MISMATCH, peer = rank;
  if (!kind && load_relaxed(&site.report->abort)) kind = FAILURE_ABORTED;
  if (!kind && since && minus_or_zero(now, since) >= site.timeout_ns) kind = FAILURE_TIMEOUT;
  if (alarmed || kind) return report_failure(site, kind, peer);
  record_wait(site, WAIT_ONGOING, peer, since ? minus_or_zero(now, since) : 0);
  return since ? since : now;
}

/* The acquire pairs with the fence in finish_pass, or with the end of the peer's last launch. */
DEVICE bool has_credit(const control_block *control, uint32_t rank, uint64_t pass) {
  return load_acquire(&control->peers[rank].progress.opened) + 1 >= pass;
}

DEVICE void announce(rank_progress *at_peer, uint64_t signature, uint64_t pass) {
  store_relaxed(&at_peer->opened, pass);
  store_relaxed(&at_peer->calls[pass % CALL_HISTORY], call_stamp(signature, pass));
}

/* For one warp. */
static __device__ __noinline__ void clear_packets(char *packets, uint64_t bytes) {
  for (uint64_t i = threadIdx.x % 32; i < bytes / sizeof(uint4); i += 32) ((uint4 *)packets)[i] = uint4{};
  __syncwarp();
  fence_system();
}
