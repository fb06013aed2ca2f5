/* `notify` has the proxy raise flags on other hosts, after the data that it has been asked to send there. */
#ifndef WEFT_INTERPRETER_OPCODES_OP_NOTIFY_H
#define WEFT_INTERPRETER_OPCODES_OP_NOTIFY_H

#include "interpreter/opcodes/instruction.h"
#include "interpreter/protocol/flags.h"
#include "interpreter/protocol/requests.h"

PROTOCOL_WAIT bool execute_notify(const resolved_instruction *op, spin_wait *wait) {
  for (uint32_t i = 0; i < op->operand_count; i++) {
    proxy_request request = {.from = flag_word_of(flag_of(op)),
                             .to = (uint64_t)(op->operands[i].at - op->work->arena),
                             .peer = (uint16_t)real_rank(op->item, op->operands[i].peer)};
    if (!hold_request(op->work, op->requests, request, wait)) return false;
  }
  return post_requests(op->work, op->requests, wait);
}

#endif
