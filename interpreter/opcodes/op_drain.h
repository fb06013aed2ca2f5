/* `drain` waits until the proxy is done with the lane's requests, so that their sources can be used again. With a
 * twin, it leaves that wait to the pass that next uses them. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_DRAIN_H
#define WEFT_INTERPRETER_OPCODES_OP_DRAIN_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/pending_sends.h"

/* The proxy completes requests in order, so one wait covers all operands. The first names the peer in a report. */
PROTOCOL_WAIT bool execute_drain(const resolved_instruction *op, spin_wait *wait) {
  const uint32_t peer = op->operands[0].peer;
  if (!may_leave_sends_pending(op->work, op->item, op->pass))
    return await_completed(op->work, op->requests->made, peer, wait);

  leave_sends_pending(op->work, op->pass, op->requests->made, peer);
  return true;
}

#endif
