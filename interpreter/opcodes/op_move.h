/* `move` differs on each back end, which defines this function from its own part of kernels/. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_MOVE_H
#define WEFT_INTERPRETER_OPCODES_OP_MOVE_H

#include "interpreter/opcodes/instruction.h"

PROTOCOL_WAIT bool execute_move(const resolved_instruction *op, spin_wait *wait);

#endif
