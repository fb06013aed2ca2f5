/* `drain` waits until the proxy is done with the lane's requests, so that their sources can be used again. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_DRAIN_H
#define WEFT_INTERPRETER_OPCODES_OP_DRAIN_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/requests.h"

/* The proxy completes requests in order, so one wait covers all operands. The first names the peer in a report. */
PROTOCOL_WAIT bool execute_drain(const resolved_instruction *op, spin_wait *wait) {
  return await_completed(op->work, op->requests->made, op->operands[0].peer, wait);
}

#endif
