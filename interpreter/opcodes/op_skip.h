/* `skip` only says where the next instruction is, which the back end's loop over the lane sees to. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_SKIP_H
#define WEFT_INTERPRETER_OPCODES_OP_SKIP_H

#include "interpreter/opcodes/instruction.h"

PROTOCOL_WAIT bool execute_skip(const resolved_instruction *op, spin_wait *wait) {
  (void)op;
  (void)wait;
  return true;
}

#endif
