/* From a checked plan to bytecode: lower, verify again over three calls in a row, encode. */
#ifndef WEFT_COMPILER_COMPILE_H
#define WEFT_COMPILER_COMPILE_H

#include "compiler-tools/check.h"
#include "compiler-tools/program.h"

typedef struct {
  placement where;
  uint32_t blocks;
  bool private_buffers;  /* no rank can reach another's input or output */
  const uint32_t *hosts; /* by rank, the number of its host; NULL where all share one. Needs private buffers */
  uint64_t topology;     /* stands for `hosts` in caches */
} compile_target;

/* With `topology`, tells one target from another. */
static inline uint64_t target_key(const compile_target *t) {
  return pair_key(t->blocks, t->where | (uint32_t)t->private_buffers << 1);
}

/* The plan must be runnable and serve the placement. Free the program's arena whatever the status. */
status compile(const checked_plan *source, compile_target target, program *result);

#endif
