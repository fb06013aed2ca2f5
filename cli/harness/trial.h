/* One call of a plan on a sample. The buffers lie in each rank's memory, between guards that must stay as they are. */
#ifndef WEFT_CLI_HARNESS_TRIAL_H
#define WEFT_CLI_HARNESS_TRIAL_H

#include "cli/harness/job.h"
#include "cli/harness/sample.h"

/* Makes some calls as one group. */
typedef status (*call_runner)(job_rank *self, const weft_call *calls, size_t count);

typedef struct {
  const weft_plan *plan;
  const sample *sample;
  placement where;
  uint32_t input_shift, output_shift; /* elements past an aligned address */
  uint32_t odd_rank_shift;            /* further elements, on the ranks with odd numbers */
  size_t base;                        /* where in each rank's memory the trial starts; a multiple of 4096 */
  bool selects;                       /* the call names only the collective and root of `plan` */
  bool sends_to_next; /* it is a send to the next rank and a receive from the one before, as `plan` describes */
  call_runner run;    /* unless NULL, in place of weft_run and weft_run_group */
} trial;

/* Trials that run as one group of calls, by the `run` of the first. They lie in the memory one after another. */
typedef struct {
  const trial *at;
  uint32_t count;
} trial_group;

enum { MAX_GROUP_TRIALS = 64 };

typedef struct {
  weft_call at[2 * MAX_GROUP_TRIALS];
  uint32_t count;
} group_calls;

/* Where the trial ends, on the rank where it is largest. A multiple of 4096. */
size_t trial_end(const trial *t);

weft_call trial_call(const trial *t, const job_rank *self);
/* Writes the input and the guards, in the order of the rank's stream. */
status trial_load(const trial *t, job_rank *self);
/* Waits for the rank's calls, and checks the output, the guards, and out of place the input. */
status trial_check(const trial *t, job_rank *self);
/* The rank's output, after trial_check. */
const char *trial_output(const trial *t, const job_rank *self);

/* All of it, on all ranks. */
status trial_run(const trial *t, job *j);

void group_list_calls(trial_group group, const job_rank *self, group_calls *calls);
status group_start(trial_group group, job_rank *self, const group_calls *calls);
/* Loads, starts and checks a group, on all ranks. */
status group_run(trial_group group, job *j);

#endif
