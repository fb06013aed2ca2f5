/* Writes a lowered, verified plan as bytecode. A step becomes its waits, its moves and its signals, in that order.
 * Where one lane waits for another, their edge becomes a flag in the arena of the rank that waits. */
#ifndef WEFT_COMPILER_ENCODE_H
#define WEFT_COMPILER_ENCODE_H

#include "compiler-tools/program.h"
#include "compiler-tools/verify/dataflow.h"

/* `flow` comes from the verification of `lowered`. Fills in all of a zeroed program but `merged_chunks` and the ranks'
 * properties. A plan in offsets gives the code of one rank, in offsets. The caller frees the program's arena whatever
 * the status. */
status encode(const plan *lowered, placement where, const dataflow *flow, program *result);

#endif
