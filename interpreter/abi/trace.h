/* The rings in host memory through which a traced rank passes its records to the thread that writes the trace.
 *
 * A ring has one writer, which is a block, the proxy or the calling thread, and one reader. The writer waits while the
 * ring is full, so no record is lost as long as the reader works. If an abort or the deadline ends that wait, the
 * writer marks the ring as overflowed, and from then on drops what does not fit. */
#ifndef WEFT_INTERPRETER_ABI_TRACE_H
#define WEFT_INTERPRETER_ABI_TRACE_H

#include "interpreter/abi/control.h"

enum { TRACE_RECORDS = 1024 };

/* A trace of steps needs the general kernel. One of phases leaves the choice of kernel as it is without a trace. */
typedef enum { TRACE_OFF, TRACE_STEPS, TRACE_PHASES } trace_detail;

/* What a record times: one step, or one of the three phases of a block's launch. The entry lasts until the first pass
 * has its credits and entries, the moves until the end of the block's last move, and the exit until the block ends. */
typedef enum { SPAN_STEP, SPAN_ENTRY, SPAN_MOVES, SPAN_EXIT } trace_span;

/* A record of a phase has only its times, and the program and number of the block's first pass. */
typedef struct {
  uint64_t start, end; /* in nanoseconds, by the wall clock or by the GPU's timer; no record starts at 0 */
  uint64_t bytes;
  uint32_t program, step; /* as in a host_report */
  uint32_t pass;
  uint16_t partner; /* of a p2p op */
  uint8_t opcode;
  uint8_t sends : 1; /* the p2p op is a send */
  uint8_t span : 2;  /* a trace_span */
} trace_record;

typedef struct {
  uint64_t written;    /* the writer's count of records */
  uint64_t overflowed; /* set by the writer once it has had to drop a record */
  uint64_t padding[14];
  uint64_t taken; /* the reader's count of records */
  uint64_t more_padding[15];
  trace_record records[TRACE_RECORDS];
} trace_ring;

/* A step may take several instructions, so a block holds its record back until the next step begins. Returns whether
 * `next` is more of the held step, and has been added to it. */
SHARED_INLINE bool trace_extend(trace_record *held, const trace_record *next) {
  bool is_same_step = held->program == next->program && held->step == next->step && held->pass == next->pass &&
                      held->opcode == next->opcode;
  if (!held->start || !is_same_step || next->program == NONE) return false;

  held->end = next->end;
  held->bytes += next->bytes;
  return true;
}

/* Adds a record, for a writer on the host. A wait for room ends on `report`'s abort, or after `timeout_ns`. */
void trace_write(trace_ring *ring, const trace_record *record, const host_report *report, uint64_t timeout_ns);

#endif
