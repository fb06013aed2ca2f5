/* Starts the ranks that the flags ask for, with their plan and their kind of call. */
#ifndef WEFT_CLI_LAUNCH_SETUP_H
#define WEFT_CLI_LAUNCH_SETUP_H

#include "cli/arguments.h"
#include "cli/harness/trial.h"

#define LAUNCH_FLAGS                                                                                                   \
  (TAKES(FLAG_COLLECTIVE) | TAKES(FLAG_RANKS) | TAKES(FLAG_ROOT) | TAKES(FLAG_ALGORITHM) | TAKES(FLAG_DTYPE) |         \
   TAKES(FLAG_OP) | TAKES(FLAG_PLACEMENT) | TAKES(FLAG_SEED) | TAKES(FLAG_BACKEND) | TAKES(FLAG_RANKS_AS) |            \
   TAKES(FLAG_TRANSPORT) | TAKES(FLAG_BUFFERS) | TAKES(FLAG_BLOCKS) | TAKES(FLAG_AS_WRITTEN) | TAKES(FLAG_PROTOCOL) |  \
   TAKES(FLAG_PRINT_IR) | TAKES(FLAG_TIMEOUT) | TAKES(FLAG_TRACE) | TAKES(FLAG_HOST_RANKS))

extern const char *const buffer_names[2];

typedef struct {
  weft_plan *plan;               /* with --collective, it only gives the shape of a call */
  bool selects;                  /* the library chooses the plan of each call */
  algorithm_spec algorithm_spec; /* of --algorithm; without ranks otherwise */
  bool names_hosts;              /* --host-ranks stands in place of the job's own hosts */
  sample_options call;           /* without a count */
  bool placements[PLACEMENTS];   /* those to run */
  job job;
} launch_setup;

/* Prints the plan's diagnostics. End the set-up whatever the status. */
status launch_setup_start(const arguments *given, launch_setup *setup);
/* The same for a command that makes calls of many collectives, and so needs no --collective. */
status launch_setup_start_any(const arguments *given, launch_setup *setup);
/* Gives `result`, or else says whether the trace could be written. */
status launch_setup_end(launch_setup *setup, status result);

/* The most segments that a rank's buffer of one kind has. */
uint32_t most_segments(const weft_plan *plan, buffer_kind buffer);
/* The largest count whose larger buffer fits a size, and that buffer's bytes. */
status count_for_size(const launch_setup *setup, uint64_t size, size_t *count);
uint64_t size_for_count(const launch_setup *setup, size_t count);

/* Gives a reference to the plan that runs a call of the present count. */
status plan_for_call(launch_setup *setup, placement where, weft_plan **result);

/* What selection is asked for a call of the present count. */
status request_for_call(const launch_setup *setup, placement where, selection_request *wanted);

#endif
