/* `wait` waits for flags in this rank's own arena. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_WAIT_H
#define WEFT_INTERPRETER_OPCODES_OP_WAIT_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/flags.h"

PROTOCOL_WAIT bool execute_wait(const resolved_instruction *op, spin_wait *wait) {
  for (uint32_t i = 0; i < op->operand_count; i++)
    if (!await_flag(op->operands[i].at, flag_of(op), &op->operands[i].peer, wait)) return false;
  return true;
}

#endif
