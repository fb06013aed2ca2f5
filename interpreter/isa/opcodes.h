/* The table of opcodes. The enum, the mnemonics, the predicates, the disassembler and the checker all come from it, for
 * host and device code alike. */
#ifndef WEFT_INTERPRETER_ISA_OPCODES_H
#define WEFT_INTERPRETER_ISA_OPCODES_H

#include "support/common.h"

/* What the words after an instruction are. */
typedef enum {
  OPERANDS_NONE,    /* only END has none, since on a GPU the thread of the first operand decodes an instruction */
  OPERANDS_CREDITS, /* ranks, in SPACE_CREDIT */
  OPERANDS_DATA,    /* sources and then destinations, in the spaces of buffers, perhaps after a cell range */
  OPERANDS_FLAGS,   /* ranks and slots, in SPACE_FLAG */
  OPERANDS_PEERS,   /* ranks, in SPACE_FLAG; the slot is 0 and means nothing */
  OPERANDS_PADDING, /* words of zeros */
} operand_kind;

typedef enum {
  TRAIT_WAITS = 1 << 0,       /* its whole job is to wait; a move of packets, or a request to a full FIFO, waits too */
  TRAIT_NEEDS_PROXY = 1 << 1, /* it makes requests to the proxy, or waits for them */
  TRAIT_RAISES = 1 << 2,      /* it raises the flags that its operands name, which each need a wait */
} opcode_trait;

/* A row is X(name, mnemonic, operand kind, traits, meaning), and its position is the opcode's value. END stays first,
 * since zeros pad the code. Traces and listings show the mnemonic. */
#define OPCODE_TABLE(X)                                                                                                \
  X(END, end, OPERANDS_NONE, 0, "Ends the lane's pass.")                                                               \
  X(CREDIT, credit, OPERANDS_CREDITS, TRAIT_WAITS,                                                                     \
    "Waits until each rank has finished the pass that last used this half of its arena.")                              \
  X(MOVE, move, OPERANDS_DATA, 0, "Combines the sources in order, and writes the result to each destination.")         \
  X(POST, signal, OPERANDS_FLAGS, TRAIT_RAISES, "Raises each flag, in the arena of the rank that it names.")           \
  X(WAIT, wait, OPERANDS_FLAGS, TRAIT_WAITS,                                                                           \
    "Waits for each flag, which the rank that it names raises in this arena.")                                         \
  X(SEND, send, OPERANDS_DATA, TRAIT_NEEDS_PROXY, "Has the proxy copy data to a peer, some time later.")               \
  X(NOTIFY, notify, OPERANDS_FLAGS, TRAIT_NEEDS_PROXY | TRAIT_RAISES,                                                  \
    "Has the proxy raise each flag, after what it has been asked to send to that rank.")                               \
  X(DRAIN, drain, OPERANDS_PEERS, TRAIT_WAITS | TRAIT_NEEDS_PROXY,                                                     \
    "Waits until the proxy is done with the lane's requests, which went to these ranks.")                              \
  X(SKIP, skip, OPERANDS_PADDING, 0, "Passes over its operands, which fill up a window.")

#define OPCODE_ENUMERATOR(name, mnemonic, operands, traits, meaning) OPCODE_##name,
typedef enum { OPCODE_TABLE(OPCODE_ENUMERATOR) } opcode;
#undef OPCODE_ENUMERATOR

/* The count is no member of `opcode`, so that a switch over the opcodes needs no case for it. */
#define OPCODE_POSITION(name, mnemonic, operands, traits, meaning) POSITION_OF_##name,
enum { OPCODE_TABLE(OPCODE_POSITION) OPCODE_COUNT };
#undef OPCODE_POSITION

/* Each predicate folds to a comparison with the few opcodes that satisfy it, so device code reads no table. */
#define OPCODE_TAKES(name, mnemonic, operands, traits, meaning) || ((operands) == kind && code == OPCODE_##name)
SHARED_INLINE bool opcode_takes(uint8_t code, operand_kind kind) { return false OPCODE_TABLE(OPCODE_TAKES); }
#undef OPCODE_TAKES

#define OPCODE_HAS(name, mnemonic, operands, traits, meaning) || (((traits)&trait) != 0 && code == OPCODE_##name)
SHARED_INLINE bool opcode_has(uint8_t code, opcode_trait trait) { return false OPCODE_TABLE(OPCODE_HAS); }
#undef OPCODE_HAS

SHARED_INLINE bool opcode_waits(uint8_t code) { return opcode_has(code, TRAIT_WAITS); }
SHARED_INLINE bool opcode_needs_proxy(uint8_t code) { return opcode_has(code, TRAIT_NEEDS_PROXY); }

/* A row of the table, for host code. */
typedef struct {
  const char *mnemonic;
  operand_kind operands;
  uint32_t traits;
  const char *meaning;
} opcode_row;

extern const opcode_row opcode_rows[OPCODE_COUNT];

/* Gives "unknown" for a value that is no opcode. */
const char *opcode_mnemonic(opcode code);

#endif
