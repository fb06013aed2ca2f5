/* Turns trace records into events of Chrome's format, in which a rank is a process and each of its tracks a thread.
 * Each event begins with a comma and a new line. */
#ifndef WEFT_RUNTIME_OBSERVE_TRACE_EVENTS_H
#define WEFT_RUNTIME_OBSERVE_TRACE_EVENTS_H

#include <stdio.h>

#include "interpreter/abi/trace.h"
#include "runtime/base/rank_info.h"
#include "runtime/health/call_record.h"
#include "runtime/plans/program_store.h"

/* Block b has track TRACK_BLOCKS + b. */
typedef enum { TRACK_CALLS, TRACK_PROXY, TRACK_BLOCKS } trace_track;

typedef struct {
  const rank_info *info;
  program_store *programs;
  bool on_gpu;
  uint64_t base_ns;        /* the time of the wall clock from which events count */
  int64_t timer_offset_ns; /* how far the timer of the blocks is ahead of the wall clock */
} trace_source;

/* A launch, as a record of TRACK_CALLS. `only_call` is NULL for a group. `kernel` is a row of the kernel table, or NONE
 * if there was nothing to launch. */
trace_record trace_record_of_call(uint64_t start_ns, uint64_t end_ns, const call_record *only_call, uint32_t kernel);

void trace_print_track_name(const trace_source *source, uint32_t track, FILE *out);
void trace_print_event(const trace_source *source, uint32_t track, const trace_record *record, FILE *out);

#endif
