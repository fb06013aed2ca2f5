/* One call of a plan on a sample. The buffers lie in each rank's memory, between guards that must stay as they are. */
#ifndef WEFT_CLI_HARNESS_TRIAL_H
#define WEFT_CLI_HARNESS_TRIAL_H

#include "cli/harness/job.h"
#include "cli/harness/sample.h"

typedef struct {
  const weft_plan *plan;
  const sample *sample;
  placement where;
  uint32_t input_shift, output_shift; /* elements past an aligned address */
  size_t base;                        /* where in each rank's memory the trial starts; a multiple of 4096 */
  bool selects;                       /* the call names only the collective and root of `plan` */
  status (*run)(job_rank *self, const weft_call *call); /* unless NULL, in place of weft_run */
} trial;

/* Where the trial ends, on the rank where it is largest. A multiple of 4096. */
size_t trial_end(const trial *t);

weft_call trial_call(const trial *t, const job_rank *self);
status trial_start(const trial *t, job_rank *self, const weft_call *call);
/* Writes the input and the guards, in the order of the rank's stream. */
status trial_load(const trial *t, job_rank *self);
/* Waits for the rank's calls, and checks the output, the guards, and out of place the input. */
status trial_check(const trial *t, job_rank *self);
/* The rank's output, after trial_check. */
const char *trial_output(const trial *t, const job_rank *self);

/* All of it, on all ranks. */
status trial_run(const trial *t, job *j);

#endif
