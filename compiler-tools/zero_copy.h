/* A second form of one rank's code, in which the proxy sends some chunks straight from the rank's input or output.
 *
 * Lowering has a move copy each message into an outbox in scratch, from where the proxy sends it. This form leaves that
 * copy out wherever it can prove that the later read finds the same bytes. It makes the same requests, raises the same
 * flags and has the same waits, so each rank may choose its form for itself. The proof reads the bytecode, and takes
 * time in proportion to it. */
#ifndef WEFT_COMPILER_ZERO_COPY_H
#define WEFT_COMPILER_ZERO_COPY_H

#include "compiler-tools/program.h"

typedef struct {
  code_word *code;               /* with the rank's `lanes` and `lane_words`; NULL if it would spare no copy */
  bool sends_from[USER_BUFFERS]; /* the proxy reads that buffer */
} zero_copy_form;

/* The rank's code must be bound. The result lives in `memory`, and has the
 * rank's properties. It may run only a call that scales no input, and none of whose chunks is short. */
status zero_copy_derive(arena *memory, const program *code, uint32_t rank, zero_copy_form *result);

#endif
