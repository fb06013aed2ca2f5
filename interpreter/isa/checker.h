/* Checks that bytecode is well formed, so that the interpreters need not. The verifier proves that a lowered plan is
 * right; this guards the one step that follows it, the encoding. It takes time in proportion to the code. */
#ifndef WEFT_INTERPRETER_ISA_CHECKER_H
#define WEFT_INTERPRETER_ISA_CHECKER_H

#include "interpreter/isa/rank_program.h"
#include "support/grid.h"
#include "support/status.h"

/* Checks the code of all ranks, reading no word outside their lanes:
 * - Each lane has an END and then only zeros, and no instruction crosses a window.
 * - Each instruction has the operands of its row in the opcode table, and flags that agree with them.
 * - Each operand leads back to its instruction, and its rank, chunks and slot are in range.
 * - A lane has a rank's credit before it touches that rank's memory.
 * - Each flag is raised once, by the rank that its waits name, and has a wait.
 * The first fault gives ERROR_INTERNAL, with a message that says where it is. */
status check_bytecode(const rank_program *ranks, const code_bounds *bounds);

/* The same for one program that all ranks of a grid run, and that names ranks by their offsets. The grid replaces the
 * number of ranks in the bounds. Such code may touch only its own rank's user buffers. */
status check_bytecode_in_offsets(const rank_program *code, rank_grid grid, const code_bounds *bounds);

#endif
