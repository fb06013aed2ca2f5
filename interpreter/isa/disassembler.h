/* Prints bytecode for people, an instruction to a line. docs/bytecode.md explains the notation. */
#ifndef WEFT_INTERPRETER_ISA_DISASSEMBLER_H
#define WEFT_INTERPRETER_ISA_DISASSEMBLER_H

#include <stdio.h>

#include "interpreter/isa/rank_program.h"

/* Prints the properties and the lanes of one rank, whose code must have passed the checker. */
void disassemble(const rank_program *own, uint32_t rank, FILE *out);

#endif
