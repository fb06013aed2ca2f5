/* Turns the one program of a plan in offsets into the code of a real rank. Like encoding, this follows the verifier and
 * is trusted, so it does little: it looks each offset up in a table, which it has checked. */
#ifndef WEFT_COMPILER_BIND_H
#define WEFT_COMPILER_BIND_H

#include "compiler-tools/program.h"
#include "compiler-tools/target.h"

/* Takes a program whose only code is in offsets, and gives it a place for the code of each rank. Refuses a target whose
 * ranks cannot be laid out so that each row of the grid lies within one host. */
status bind_prepare(program *code, const compile_target *target);

/* Makes `code->ranks[rank]`, unless the program has it already. Only one thread at a time may bind a program. */
status bind_rank(program *code, uint32_t rank);

#endif
