/* The plans that `weft simulate` was given, on their topology. */
#ifndef WEFT_CLI_SIMULATE_STUDY_H
#define WEFT_CLI_SIMULATE_STUDY_H

#include "cli/arguments.h"
#include "compiler-tools/simulate/simulate.h"

typedef struct {
  const char *label; /* its file, or a built-in plan's name */
  checked_plan checked;
  simulation simulation;
} subject;

typedef struct {
  arena memory;
  topology topology;
  subject *subjects;
  uint32_t count;
} study;

status study_predict(const arguments *given, study *s);
status study_calibrate(const arguments *given, study *s);

#endif
