/* What each opcode does, as one thread would do it. The switch at the end is expanded from the opcode table, so a row
 * of that table does not compile without its function `execute_<mnemonic>`, and runs on both back ends once it has one.
 *
 * The CPU interpreter runs every instruction through here. The GPU spreads credits, moves, signals and waits over the
 * threads of a block, and has thread 0 run any other opcode through here. */
#ifndef WEFT_INTERPRETER_PROTOCOL_INSTRUCTIONS_H
#define WEFT_INTERPRETER_PROTOCOL_INSTRUCTIONS_H

#include "interpreter/protocol/flags.h"
#include "interpreter/protocol/passes.h"
#include "interpreter/protocol/requests.h"

/* An instruction whose operands have become addresses. An operand that is not data has only its rank, in `peer`, and
 * if it is a flag its slot, in `at`. */
typedef struct {
  const launch *work;
  const work_item *item;
  uint64_t pass;
  uint8_t opcode, flags;
  const move_end *operands; /* of the first row */
  uint32_t operand_count;
  uint64_t bytes; /* of a row */
  uint32_t rows;
  uint64_t *requests_made; /* the block's, for post_request */
} resolved_instruction;

PROTOCOL uint32_t flag_of(const resolved_instruction *op) { return pass_flag(op->item->own.signature, op->pass); }

/* The back end supplies this one, from its own part of kernels/. */
PROTOCOL_WAIT bool execute_move(const resolved_instruction *op, spin_wait *wait);

/* The back end's loop over a lane sees to OPCODE_END and OPCODE_SKIP, which only say where the next instruction is. */
PROTOCOL_WAIT bool execute_end(const resolved_instruction *op, spin_wait *wait) {
  (void)op;
  (void)wait;
  return true;
}

PROTOCOL_WAIT bool execute_skip(const resolved_instruction *op, spin_wait *wait) { return execute_end(op, wait); }

PROTOCOL_WAIT bool execute_credit(const resolved_instruction *op, spin_wait *wait) {
  for (uint32_t i = 0; i < op->operand_count; i++)
    if (!await_credit(control_of(op->work->arena), op->operands[i].peer, op->pass, wait)) return false;
  return true;
}

PROTOCOL_WAIT bool execute_signal(const resolved_instruction *op, spin_wait *wait) {
  (void)wait;
  for (uint32_t i = 0; i < op->operand_count; i++) post_flag_as_encoded(op->operands[i].at, flag_of(op), op->flags);
  return true;
}

PROTOCOL_WAIT bool execute_wait(const resolved_instruction *op, spin_wait *wait) {
  for (uint32_t i = 0; i < op->operand_count; i++)
    if (!await_flag(op->operands[i].at, flag_of(op), &op->operands[i].peer, wait)) return false;
  return true;
}

/* The rows go as one piece, with any gaps between them. Code that is replicated has one row to a move. */
PROTOCOL_WAIT bool execute_send(const resolved_instruction *op, spin_wait *wait) {
  const move_end *source = &op->operands[0];
  const move_end *destination = &op->operands[1];
  proxy_request request = {.from = (uint64_t)(source->at - op->work->arena),
                           .to = (uint64_t)(destination->at - op->work->arena),
                           .size = (op->rows - 1) * op->item->slice_bytes + op->bytes,
                           .peer = (uint16_t)real_rank(op->item, destination->peer)};
  return post_request(op->work, request, op->requests_made, wait);
}

PROTOCOL_WAIT bool execute_notify(const resolved_instruction *op, spin_wait *wait) {
  for (uint32_t i = 0; i < op->operand_count; i++) {
    proxy_request request = {.from = flag_word_of(flag_of(op)),
                             .to = (uint64_t)(op->operands[i].at - op->work->arena),
                             .peer = (uint16_t)real_rank(op->item, op->operands[i].peer)};
    if (!post_request(op->work, request, op->requests_made, wait)) return false;
  }
  return true;
}

/* The proxy completes requests in order, so one wait covers all operands. The first names the peer in a report. */
PROTOCOL_WAIT bool execute_drain(const resolved_instruction *op, spin_wait *wait) {
  return await_completed(op->work, *op->requests_made, op->operands[0].peer, wait);
}

/* A set of opcodes has a bit for each. */
enum { NO_OPCODES = 0 };
PROTOCOL bool opcode_is_in(uint32_t set, opcode code) { return set >> code & 1; }

#define EXECUTE_CASE(name, mnemonic, ...)                                                                              \
  case OPCODE_##name: return opcode_is_in(omitted, OPCODE_##name) || execute_##mnemonic(op, wait);

/* `omitted` is the constant set of opcodes that the caller runs in its own way, for which no code is compiled here. */
PROTOCOL_WAIT bool execute_instruction(const resolved_instruction *op, uint32_t omitted, spin_wait *wait) {
  switch ((opcode)op->opcode) { OPCODE_TABLE(EXECUTE_CASE) }
  return true;
}

#undef EXECUTE_CASE

#endif
