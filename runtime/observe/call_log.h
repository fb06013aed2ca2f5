/* The lines of WEFT_LOG=calls, which rank 0 writes: the first call of each program, and totals at the end. */
#ifndef WEFT_RUNTIME_OBSERVE_CALL_LOG_H
#define WEFT_RUNTIME_OBSERVE_CALL_LOG_H

#include "runtime/base/rank_info.h"
#include "runtime/observe/observed_launch.h"
#include "runtime/plans/program_store.h"

/* A zeroed log is off. */
typedef struct {
  bool is_on;
  phrase label; /* of the communicator */
  program_store *programs;
  arena memory;
  VECTOR(uint64_t) calls; /* by program_id */
  uint64_t p2p_ops;
} call_log;

status call_log_open(call_log *self, const rank_info *info, program_store *programs);
void call_log_announce(const call_log *self, const rank_info *info, const char *device_name);
void call_log_count(call_log *self, const observed_launch *seen);
/* Writes the totals, and turns the log off. */
void call_log_close(call_log *self);

#endif
