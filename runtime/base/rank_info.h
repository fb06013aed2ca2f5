/* Who a rank is. The communicator fills this in at set-up, and its parts only read it. */
#ifndef WEFT_RUNTIME_BASE_RANK_INFO_H
#define WEFT_RUNTIME_BASE_RANK_INFO_H

#include "support/common.h"

#define NO_DEADLINE UINT64_MAX

typedef struct {
  uint32_t rank, ranks;
  const char *name;  /* the user's name for the communicator, which may be empty */
  uint64_t identity; /* a random number that all ranks of the communicator share */

  double timeout_seconds;
  uint64_t timeout_ns; /* the same time */
  uint64_t
      call_timeout_ns; /* `timeout_ns`, or NO_DEADLINE if a rank that is late for a call or a set-up is only reported */
} rank_info;

static inline bool only_reports_lateness(const rank_info *info) { return info->call_timeout_ns == NO_DEADLINE; }

/* Whether another rank has gone, and how. A later value says more than an earlier one, and replaces it. */
typedef enum {
  DEPARTURE_NONE,
  DEPARTURE_UNEXPLAINED, /* it no longer listens, and nobody has seen how it went */
  DEPARTURE_ORDERLY,     /* it has destroyed its communicator, or its process has exited with status 0 */
  DEPARTURE_DEATH,
} departure;

#endif
