/* Writes a lowered, verified plan as bytecode. Each edge becomes a flag that one lane posts and another waits for. */
#ifndef WEFT_COMPILER_ENCODE_H
#define WEFT_COMPILER_ENCODE_H

#include "compiler-tools/program.h"
#include "compiler-tools/verify/dataflow.h"

status encode(const plan *lowered, placement where, const dataflow *flow, program *result);

#endif
