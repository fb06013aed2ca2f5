/* Another library, which `weft bench --against` loads and times on the same calls. */
#ifndef WEFT_CLI_BASELINES_BASELINE_H
#define WEFT_CLI_BASELINES_BASELINE_H

#include "cli/harness/timing.h"

typedef struct {
  const char *symbol; /* that marks a library of this kind */
  weft_backend backend;
  /* Opens the library, and gives its name and version. */
  status (*load)(const char *path, const job *j, phrase *name);
  rank_task join, leave; /* make and end the rank's communicator in that library */
  call_runner run;
  /* The collectives that it runs in only one of weft's placements, or COLLECTIVE_CUSTOM. */
  collective only_in_place, only_out_of_place;
  /* Whether it has this arithmetic, and with the results that NCCL defines. */
  bool (*computes_alike)(collective kind, weft_type type, weft_op op);
  /* The first replaces the rank's memory by as much that the library has registered, and the second puts it back. Both
   * are NULL if the library registers no memory. */
  rank_task use_registered_memory, restore_memory;
} baseline;

extern const baseline nccl_baseline, mpi_baseline;

/* Finds out which kind of library a file is, and checks that it runs on the job's back end. */
status baseline_find(const char *path, const job *j, const baseline **found);

bool baseline_has_placement(const baseline *library, collective kind, placement where);

/* Times a group as time_group does, but in the library, which the ranks have joined. `name` is for errors. */
status baseline_time(const baseline *library, const char *name, trial_group group, job *j, timing_method method,
                     timing *result);

#endif
