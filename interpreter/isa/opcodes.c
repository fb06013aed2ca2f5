#include "interpreter/isa/opcodes.h"

#define OPCODE_ROW(name, word, kind, trait_bits, sentence)                                                             \
  [OPCODE_##name] = {.mnemonic = #word, .operands = (kind), .traits = (trait_bits), .meaning = (sentence)},

const opcode_row opcode_rows[OPCODE_COUNT] = {OPCODE_TABLE(OPCODE_ROW)};

const char *opcode_mnemonic(opcode code) {
  return (uint32_t)code < OPCODE_COUNT ? opcode_rows[code].mnemonic : "unknown";
}
