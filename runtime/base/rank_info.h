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
  uint64_t timeout_ns;      /* the same time, after which any wait on the host fails */
  uint64_t call_timeout_ns; /* for waits within a call: `timeout_ns`, or NO_DEADLINE if a late call is only reported */
} rank_info;

#endif
