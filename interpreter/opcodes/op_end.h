/* `end` only says that the lane's pass is over, which the back end's loop over the lane sees to. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_END_H
#define WEFT_INTERPRETER_OPCODES_OP_END_H

#include "interpreter/opcodes/instruction.h"

PROTOCOL_WAIT bool execute_end(const resolved_instruction *op, spin_wait *wait) {
  (void)op;
  (void)wait;
  return true;
}

#endif
