/* What a traced block records, alike on both back ends. See abi/trace.h for the rings that carry the records. */
#ifndef WEFT_INTERPRETER_PROTOCOL_TRACE_RECORDS_H
#define WEFT_INTERPRETER_PROTOCOL_TRACE_RECORDS_H

#include "interpreter/protocol/p2p.h"

/* The record of one instruction of an item, but for its times and bytes. */
SHARED_INLINE trace_record step_record(const work_item *item, uint64_t pass, uint8_t code, uint32_t step) {
  trace_record record = {.program = item->program,
                         .step = step,
                         .pass = (uint32_t)pass,
                         .partner = (uint16_t)item->partner,
                         .opcode = code,
                         .sends = item->rank == SENDING_RANK,
                         .span = SPAN_STEP};
  return record;
}

/* The moments that part a block's launch into its three phases. One that has not come is 0. */
typedef struct {
  uint64_t began;
  uint64_t entered; /* the first pass had its credits and entries */
  uint64_t moved;   /* the latest move ended */
  uint64_t ended;
  uint32_t program, pass; /* of the block's first pass */
} phase_times;

/* The record of one phase. A block that never got past its entry, or had no move, has phases of no length. */
SHARED_INLINE trace_record phase_record(const phase_times *times, trace_span span) {
  uint64_t entered = times->entered ? times->entered : times->ended;
  uint64_t moved = max_u64(entered, times->moved);
  const uint64_t bounds[] = {times->began, entered, moved, times->ended};

  trace_record record = {.start = bounds[span - SPAN_ENTRY],
                         .end = bounds[span - SPAN_ENTRY + 1],
                         .program = times->program,
                         .step = NONE,
                         .pass = times->pass,
                         .span = (uint8_t)span};
  return record;
}

#endif
