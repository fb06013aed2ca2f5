/* Communicators. The ranks that one call creates form a team, which is freed with the last of them, since each
 * writes into the arenas of the others. */
#ifndef WEFT_RUNTIME_COMM_H
#define WEFT_RUNTIME_COMM_H

#include "runtime/code_store.h"
#include "runtime/crowd.h"

struct weft_comm {
  struct team *team;
  device *device;
  uint32_t device_ranks; /* that share it */
  crowd *crowd;          /* NULL where the rank has launches of its own */
  uint32_t seat;
  uint32_t blocks;
  uint64_t slice_limit; /* or 0 */
  launch launch;        /* the header, which stays; calls fill in the items */
  code_store code;
  status error; /* sticks */
  char error_text[ERROR_MESSAGE_BYTES];
};

/* The error that has stuck to the communicator, if any, with its message. */
status comm_check(weft_comm *comm);
/* Makes a failure stick, and ends the waits of the other ranks. */
status comm_break(weft_comm *comm, status failure);

#endif
