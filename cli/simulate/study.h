/* The plans that `weft simulate` was given, on their topology. */
#ifndef WEFT_CLI_SIMULATE_STUDY_H
#define WEFT_CLI_SIMULATE_STUDY_H

#include "cli/arguments.h"
#include "compiler-tools/simulate/prediction.h"

typedef struct {
  const char *label; /* its file, or a built-in plan's name */
  checked_plan checked;
  prediction prediction;

  /* For its ranks. They stay zeroed if an earlier subject has as many. */
  topology topology;
  runtime_setup setup;
} subject;

typedef struct {
  arena memory;
  topology topology; /* as it was read */
  subject *subjects;
  uint32_t count;
} study;

/* Prints each plan's times, and which is fastest at which sizes. */
status study_predict(const arguments *given, study *study);
/* Fits the topology to the measurements of --calibrate, and writes it to -o. */
status study_calibrate(const arguments *given, study *study);

#endif
