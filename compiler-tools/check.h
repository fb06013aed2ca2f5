/* From a file to a verdict: reads a plan, and verifies it in each placement that it claims. */
#ifndef WEFT_COMPILER_CHECK_H
#define WEFT_COMPILER_CHECK_H

#include <stdio.h>

#include "compiler-tools/formats/text.h"
#include "compiler-tools/generate/generate.h"
#include "compiler-tools/verify/verify.h"
#include "support/file.h"

typedef struct {
  plan plan;
  const uint32_t *order; /* NULL after a fault of the text */
  uint32_t stuck;        /* so many steps at its end cannot run */
  outcome outcomes[PLACEMENTS];
  diagnostics diagnostics;
  bool valid;           /* it has no errors */
  bool runnable;        /* it has no errors, and is no fragment whose errors became warnings */
  uint64_t fingerprint; /* of its text or its algorithm_spec */
  arena memory;         /* holds the text */
  const char *file;     /* the name that diagnostics give */
  bytes source;         /* the text, as UTF-8 */
  text_form saved;      /* how the text was encoded before */
} checked_plan;

/* These read and verify a text, a file or a built-in algorithm. A faulty plan still gives OK. `text` must outlive any
 * use of check_print. Free the result whatever the status. */
status check_text(const char *file, bytes text, checked_plan *result);
status check_file(const char *path, checked_plan *result);
status check_algorithm(const algorithm_spec *wanted, checked_plan *result);
/* Verifies one whose plan and fingerprint have been filled in. */
status check_built(checked_plan *built);
void check_free(checked_plan *checked);

/* Prints the diagnostics as a compiler would. */
void check_print(const checked_plan *checked, FILE *stream);
/* Frees the text, after which diagnostics are printed without their lines. */
void check_drop_source(checked_plan *checked);

/* Gives "valid", "fragment", "debatable:KIND" or "invalid:KIND". */
phrase check_verdict(const checked_plan *checked);

#endif
