/* The bytecode. Each lane of a rank has a straight list of instructions, which it runs once in every pass.
 *
 * All words are 16 bytes:   instruction [cell range] operand... instruction [cell range] operand... END
 *
 * A word's first byte says what it is, and no instruction crosses a multiple of WINDOW_WORDS, so the threads of a block
 * can decode a window at once, a word each.
 *
 * No size or address stands in the code. A user operand is (rank, buffer, segment, chunk), and the lengths of a
 * segment and a chunk come with each call, so one upload serves every count, type and pointer.
 * The code comes from a verified plan, and the interpreters check none of it. */
#ifndef WEFT_INTERPRETER_ISA_BYTECODE_H
#define WEFT_INTERPRETER_ISA_BYTECODE_H

#include "support/common.h"

enum { WINDOW_WORDS = 512, MAX_OPERANDS = 500 };

typedef enum {
  OPCODE_END,    /* ends the lane's pass */
  OPCODE_CREDIT, /* waits until each operand's rank has finished the pass that last used this half of its arena */
  OPCODE_MOVE,   /* combines the sources in order, and writes the result to each destination */
  OPCODE_POST,   /* raises each operand's flag, in its rank's arena */
  OPCODE_WAIT,   /* waits for each operand's flag, which its rank raises in this rank's arena */
  OPCODE_SEND,   /* has the proxy copy scratch to another host's, some time later; laid out as a move */
  OPCODE_NOTIFY, /* has the proxy raise each operand's flag, after what it has been asked to send there */
  OPCODE_DRAIN,  /* waits until the proxy is done with the lane's requests; the operands only name their peers */
  OPCODE_SKIP,   /* passes over its operands, which fill up a window */
} opcode;

enum {
  MOVE_PARTIAL = 1,   /* a cell range follows, and the move covers only that part of one chunk */
  MOVE_PACKETS = 2,   /* some operand is packets */
  MOVE_FULL_SUM = 4,  /* the result combines every rank, so an integer average divides here */
  MOVE_ONE_CHUNK = 8, /* it covers one whole chunk, and no packets */
  POST_RELEASE = 1,   /* the flags publish earlier writes */
  POST_REMOTE = 2,    /* to some other rank */
};

typedef struct {
  uint8_t opcode, flags;
  uint16_t sources;
  uint32_t operands;
  uint32_t chunks; /* of each operand, all within one segment */
  uint32_t step;   /* in the lowered plan, for errors */
} instruction;

/* Each bound is the number of a cell and its start as a fraction of 2^32. */
typedef struct {
  uint32_t unused : 8, first_cell : 24;
  uint32_t first_start, end_cell, end_start;
} cell_range;

typedef enum {
  SPACE_INPUT = 16, /* past the opcodes */
  SPACE_OUTPUT,
  SPACE_SCRATCH,
  SPACE_PACKETS,
  SPACE_FLAG, /* `chunk` is a slot */

  SPACE_CREDIT,
} operand_space;

typedef struct {
  uint32_t space : 8, segment : 24;
  uint32_t rank : 16;
  uint32_t back : 15; /* words from its instruction */
  uint32_t raw : 1;   /* it still holds its rank's own input, which a premultiplied sum scales here */
  uint32_t chunk;
  union {
    uint32_t shadow; /* of a user chunk: the scratch chunk that stands in where it is short, or NONE */
    uint32_t writer; /* of packets: the rank that sends them; in OPCODE_SEND, the operand's own rank */
  };
} bytecode_operand;

typedef union {
  instruction op;
  cell_range range;
  bytecode_operand operand;
} code_word;

SHARED_INLINE bool moves_data(instruction op) { return op.opcode == OPCODE_MOVE || op.opcode == OPCODE_SEND; }

SHARED_INLINE const code_word *first_operand(const code_word *at) {
  return at + 1 + (moves_data(at->op) && at->op.flags & MOVE_PARTIAL);
}

SHARED_INLINE const code_word *next_instruction(const code_word *at) { return first_operand(at) + at->op.operands; }

#endif
