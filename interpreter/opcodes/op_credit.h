/* `credit` waits until the lane may use the arenas of some ranks in this pass. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_CREDIT_H
#define WEFT_INTERPRETER_OPCODES_OP_CREDIT_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/passes.h"

PROTOCOL_WAIT bool execute_credit(const resolved_instruction *op, spin_wait *wait) {
  for (uint32_t i = 0; i < op->operand_count; i++)
    if (!await_lane_credit(op->work, op->operands[i].peer, op->pass, wait)) return false;
  return true;
}

#endif
