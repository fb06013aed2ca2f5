/* Finds a call that waits for a rank which has gone. Such a rank may have sent all that was needed, some of which can
 * still be on its way, so a wait counts only once it has been seen to go on for a while. One thread uses this. */
#ifndef WEFT_RUNTIME_HEALTH_DEPARTED_WAITS_H
#define WEFT_RUNTIME_HEALTH_DEPARTED_WAITS_H

#include "runtime/health/health.h"

/* It starts zeroed. */
typedef struct {
  struct {
    uint64_t waited_ns; /* as the block's wait record had it at the last look */
    uint32_t sightings; /* the looks at which that had grown, with the peer gone */
  } blocks[MAX_BLOCKS];
} departed_waits;

/* Looks at the rank's wait records, and returns the rank for which a block waits in vain, or NONE. The stall monitor
 * calls it in each round. */
uint32_t departed_waits_look(departed_waits *self, const health *rank);

#endif
