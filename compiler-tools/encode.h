/* Writes a lowered, verified plan as bytecode. Where one lane waits for another, their edge becomes a flag. */
#ifndef WEFT_COMPILER_ENCODE_H
#define WEFT_COMPILER_ENCODE_H

#include "compiler-tools/program.h"
#include "compiler-tools/verify/dataflow.h"

status encode(const plan *lowered, placement where, const dataflow *flow, program *result);

#endif
