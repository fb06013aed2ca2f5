#include "runtime/comm/profile.h"

#include "runtime/comm/options.h"
#include "support/settings.h"

/* Names the first thing in which two ranks differ, or returns NULL. */
static const char *difference(const rank_profile *a, const rank_profile *b) {
  if (a->plans != b->plans) return "plans";
  if (a->backend != b->backend) return settings[SETTING_BACKEND].name;
  if (scratch_bytes_or_usual(a->scratch_bytes) != scratch_bytes_or_usual(b->scratch_bytes))
    return settings[SETTING_SCRATCH_BYTES].name;
  if (a->slice_bytes != b->slice_bytes) return settings[SETTING_SLICE_BYTES].name;
  if (a->blocks != b->blocks) return settings[SETTING_BLOCKS].name;
  if (a->overlap != b->overlap) return settings[SETTING_OVERLAP].name;
  if (a->transport != b->transport) return settings[SETTING_TRANSPORT].name;
  if (a->protocol != b->protocol) return settings[SETTING_PROTOCOL].name;
  if (a->tuning != b->tuning) return "WEFT_TUNING, or the kind of device that it is read for";
  if (a->strict != b->strict) return settings[SETTING_STRICT].name;
  if (a->batch_invariant != b->batch_invariant) return settings[SETTING_BATCH_INVARIANT].name;
  if (a->accumulates_in_f32 != b->accumulates_in_f32) return settings[SETTING_ACCUMULATE_F32].name;
  if (a->synthesises != b->synthesises) return settings[SETTING_SYNTHESIS_FOLDER].name;
  if (a->keeps_to_rails != b->keeps_to_rails) return settings[SETTING_KEEP_TO_RAILS].name;
  if (a->forbids_forwarding != b->forbids_forwarding) return settings[SETTING_NO_FORWARDING].name;
  if (a->wants_multicast != b->wants_multicast) return settings[SETTING_NVLS].name;
  if (a->wants_network_packets != b->wants_network_packets) return settings[SETTING_IB_PACKETS].name;
  return NULL;
}

/* A rank that most agree with, if there is a majority, by Boyer and Moore's vote. So the odd one out can be rank 0. */
static uint32_t usual_rank(const rank_profile *all, uint32_t ranks) {
  uint32_t candidate = 0;
  uint32_t lead = 0;
  for (uint32_t rank = 0; rank < ranks; rank++) {
    if (lead == 0) candidate = rank;
    if (difference(&all[rank], &all[candidate]))
      lead--;
    else
      lead++;
  }
  return candidate;
}

status profiles_check(const rank_profile *all, uint32_t ranks) {
  /* The status and the text come from another process, so neither is trusted to be in bounds. */
  for (uint32_t rank = 0; rank < ranks; rank++)
    if (all[rank].status != OK)
      return FAIL((status)min_u32(all[rank].status, ERROR_PEER), "rank %u: %.*s", rank, (int)sizeof all->message - 1,
                  all[rank].message);

  uint32_t usual = usual_rank(all, ranks);
  for (uint32_t rank = 0; rank < ranks; rank++) {
    const char *what = difference(&all[rank], &all[usual]);
    if (what) return FAIL(ERROR_MISMATCH, "rank %u differs from rank %u in its %s", rank, usual, what);
  }
  return OK;
}
