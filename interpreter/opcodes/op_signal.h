/* `signal` raises flags in arenas that this rank maps. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_SIGNAL_H
#define WEFT_INTERPRETER_OPCODES_OP_SIGNAL_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/flags.h"

PROTOCOL_WAIT bool execute_signal(const resolved_instruction *op, spin_wait *wait) {
  (void)wait;
  for (uint32_t i = 0; i < op->operand_count; i++) post_flag_as_encoded(op->operands[i].at, flag_of(op), op->flags);
  return true;
}

#endif
