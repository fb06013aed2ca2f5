/* What a block records of its steps while a rank is traced. Each has a ring in host memory, and waits while that is
 * full, so no step is lost. A step's record is held back until the next begins, since it may take several instructions.
 */
#ifndef WEFT_INTERPRETER_ABI_TRACE_H
#define WEFT_INTERPRETER_ABI_TRACE_H

#include "support/common.h"

enum { TRACE_RECORDS = 1024 };

/* A trace of steps needs the general kernel. One of phases leaves the choice of kernel as it is without a trace. */
typedef enum { TRACE_OFF, TRACE_STEPS, TRACE_PHASES } trace_detail;

/* What a record times: one step, or one of the three phases of a block's launch. */
typedef enum { SPAN_STEP, SPAN_ENTRY, SPAN_MOVES, SPAN_EXIT } trace_span;

typedef struct {
  uint64_t start, end; /* nanoseconds since 1970; no record starts at 0 */
  uint64_t bytes;
  uint32_t program, step; /* as in a host_report */
  uint32_t pass;
  uint16_t partner; /* of a transfer */
  uint8_t opcode;
  uint8_t sends : 1;
  uint8_t span : 2; /* a trace_span */
} trace_record;

typedef struct {
  uint64_t written;
  uint64_t overflowed; /* set by the writer once it has had to drop a record */
  uint64_t padding[14];
  uint64_t taken, more_padding[15];
  trace_record records[TRACE_RECORDS];
} trace_ring;

/* Returns whether `next` is more of the same, and has been added. */
SHARED_INLINE bool trace_extend(trace_record *held, const trace_record *next) {
  if (!held->start || held->program != next->program || held->step != next->step || held->pass != next->pass ||
      held->opcode != next->opcode || next->program == NONE)
    return false;
  held->end = next->end;
  held->bytes += next->bytes;
  return true;
}

#endif
