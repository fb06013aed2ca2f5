/* Runs one instruction. The switch is expanded from the opcode table, so a row of that table does not compile without
 * its file in this folder, and runs on both back ends once it has one. The build writes all_opcodes.h, which includes
 * those files.
 *
 * The CPU interpreter runs every instruction through here. The GPU spreads credits, moves, signals and waits over the
 * threads of a block, and has thread 0 run any other opcode through here. */
#ifndef WEFT_INTERPRETER_OPCODES_EXECUTE_H
#define WEFT_INTERPRETER_OPCODES_EXECUTE_H

#include "interpreter/opcodes/all_opcodes.h"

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
