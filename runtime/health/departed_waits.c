#include "runtime/health/departed_waits.h"

#include "runtime/health/wait_records.h"

/* A record stays as it is when its wait ends well, so only one that grows shows a wait. With the monitor's rounds, this
 * many take half a second. */
enum { MIN_SIGHTINGS = 10 };

static bool names_departed_rank(const health *rank, wait_record record) {
  uint32_t peer = wait_record_peer(record);
  if (wait_record_state(record) != WAIT_ONGOING || peer >= rank->given.info->ranks) return false;
  return health_departure_of(rank, peer) != DEPARTURE_NONE;
}

uint32_t departed_waits_look(departed_waits *self, const health *rank) {
  for (uint32_t block = 0; block < MAX_BLOCKS; block++) {
    wait_record record = wait_records_read(rank->report, block);
    if (wait_record_state(record) == WAIT_UNKNOWN) continue;

    uint64_t waited_ns = wait_record_waited_ns(record);
    uint64_t earlier_ns = self->blocks[block].waited_ns;
    uint32_t *sightings = &self->blocks[block].sightings;
    self->blocks[block].waited_ns = waited_ns;

    if (waited_ns < earlier_ns || !names_departed_rank(rank, record))
      *sightings = 0;
    else if (waited_ns > earlier_ns)
      ++*sightings;
    if (*sightings >= MIN_SIGHTINGS) return wait_record_peer(record);
  }
  return NONE;
}
