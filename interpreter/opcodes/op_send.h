/* `send` has the proxy copy scratch, packets or a chunk of a registered buffer to a rank on another host. The request
 * is held back, and goes with that of the `notify` which follows. Packets need no flag, so theirs goes at once. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_SEND_H
#define WEFT_INTERPRETER_OPCODES_OP_SEND_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/passes.h"

/* The rows go as one piece, with any gaps between them. Code that is replicated has one row to a move. */
PROTOCOL_WAIT bool execute_send(const resolved_instruction *op, spin_wait *wait) {
  const move_operand *source = &op->operands[0];
  const move_operand *destination = &op->operands[1];
  const bool may_lack_credit = op->work->network_shift && !is_p2p_item(op->item); /* see await_lane_credit */
  if (may_lack_credit && !await_any_credit(op->work, destination->peer, op->pass, wait)) return false;

  proxy_request request = {.from = (uintptr_t)source->at - (uintptr_t)network_arena_of(op->work),
                           .to = (uint64_t)(destination->at - op->work->arena),
                           .size = (op->rows - 1) * op->item->slice_bytes + op->bytes,
                           .peer = (uint16_t)real_rank(op->item, destination->peer)};
  if (!source->packets) return hold_request(op->work, op->requests, request, wait);

  /* A request with no bytes is a store. Nobody waits for it, so it must not land where a later pass has packets. */
  request.size *= PACKET_EXPANSION;
  if (!request.size) request.to = offsetof(control_block, discarded);
  return hold_request(op->work, op->requests, request, wait) && post_requests(op->work, op->requests, wait);
}

#endif
