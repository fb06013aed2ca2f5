/* Proves the properties of interpreter/isa/properties.h. The proofs read the bytecode itself, which is what a kernel
 * runs, and take time in proportion to it. */
#ifndef WEFT_COMPILER_PROVE_H
#define WEFT_COMPILER_PROVE_H

#include "compiler-tools/program.h"

/* Sets each rank's `properties`. The code must come from a verified plan and have passed the checker. It fails only for
 * want of memory. */
status prove_properties(program *code);

#endif
