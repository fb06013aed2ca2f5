/* What an opcode's function is given. Each opcode has a file op_MNEMONIC.h in this folder, which defines
 * `execute_MNEMONIC` as one thread would run it. The function returns false if it has given up in a wait. */
#ifndef WEFT_INTERPRETER_OPCODES_INSTRUCTION_H
#define WEFT_INTERPRETER_OPCODES_INSTRUCTION_H

#include "interpreter/protocol/primitives.h"

/* An instruction whose operands have become addresses. An operand that is not data has only its rank, in `peer`, and
 * if it is a flag its slot, in `at`. */
typedef struct {
  const launch *work;
  const work_item *item;
  uint64_t pass;
  uint8_t opcode, flags;
  const move_operand *operands; /* of the first row */
  uint32_t operand_count;
  uint64_t bytes; /* of a row */
  uint32_t rows;
  request_batch *requests; /* the block's */
} resolved_instruction;

PROTOCOL uint32_t flag_of(const resolved_instruction *op) { return pass_flag(op->item->own.signature, op->pass); }

#endif
