/* What the fuzzers feed. The tests replay their seeds and findings through the same functions. Each must come back from
 * any bytes, and aborts where a promise is broken. */
#ifndef WEFT_TESTS_FUZZ_TARGETS_H
#define WEFT_TESTS_FUZZ_TARGETS_H

#include <stdio.h>
#include <stdlib.h>

#include "support/file.h"

typedef struct {
  const char *name;
  void (*feed)(bytes input);
} fuzz_target;

enum { FUZZ_TARGETS = 8 };
extern const fuzz_target fuzz_targets[FUZZ_TARGETS];

/* Lowers the limits, so that a plan within them is checked quickly. */
void fuzz_prepare(void);
void feed_wire(bytes input);

#define PROMISE(condition)                                                                                             \
  ((condition) ? (void)0 : (fprintf(stderr, "broken: %s (%s)\n", #condition, error_message()), abort()))

#endif
