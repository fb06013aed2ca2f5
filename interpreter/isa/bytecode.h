/* The bytecode. Each lane of a rank has a straight list of instructions, which it runs once in every pass. opcodes.h
 * says what each instruction does.
 *
 * A lane is a row of 16-byte words:   instruction [cell range] operand... instruction [cell range] operand... END
 *
 *   byte         0        1        2        3        4        5        6        7        8 to 11       12 to 15
 *               +--------+--------+-----------------+-----------------------------------+-------------+-------------+
 *   instruction | opcode | flags  |     sources     |             operands              |   chunks    |    step     |
 *               +--------+--------+-----------------+-----------------------------------+-------------+-------------+
 *   cell range  |   0    |        first_cell        |            first_start            |  end_cell   |  end_start  |
 *               +--------+--------------------------+-----------------+---------+---+---+-------------+-------------+
 *   operand     | space  |         segment          |      rank       |  back   |net|raw|    chunk    |shadow/writer|
 *               +--------+--------------------------+-----------------+---------+---+---+-------------+-------------+
 *
 * A word's first byte says what it is: spaces are numbered past the opcodes, and a cell range or padding reads as END,
 * which has nothing to decode. An operand says how far back its instruction is, and no instruction crosses a multiple
 * of WINDOW_WORDS. So the threads of a block can decode a window at once, a word each.
 *
 * No size or address stands in the code. A user operand is (rank, buffer, segment, chunk), and the lengths of a
 * segment and a chunk come with each call, so one upload serves every count, type and pointer.
 *
 * The code comes from a verified plan and has passed the checker of checker.h. The interpreters check none of it. */
#ifndef WEFT_INTERPRETER_ISA_BYTECODE_H
#define WEFT_INTERPRETER_ISA_BYTECODE_H

#include "interpreter/isa/opcodes.h"

enum {
  WINDOW_WORDS = 512, /* that a block decodes at once */
  MAX_OPERANDS = 500, /* of one instruction, which therefore fits a window */
};

/* The flags of an instruction whose operands are data. */
enum {
  MOVE_PARTIAL = 1,   /* a cell range follows, and the move covers only that part of one chunk */
  MOVE_PACKETS = 2,   /* some operand is packets */
  MOVE_FULL_SUM = 4,  /* the result combines every rank, so an integer average divides here */
  MOVE_ONE_CHUNK = 8, /* it covers one whole chunk, no operand is packets, and the switch has no part in it */

  /* The sources, or the destinations, are one place in the arenas of all ranks, in their order. So one access to a
   * multicast address can stand for them. A side that has no such flag is one operand in the rank's own arena. */
  MOVE_SWITCH_LOAD = 16,
  MOVE_SWITCH_STORE = 32,
  MOVE_IN_SWITCH = MOVE_SWITCH_LOAD | MOVE_SWITCH_STORE,
};

/* The flags of an instruction that raises flags in arenas. */
enum {
  POST_RELEASE = 1, /* what it raises publishes earlier writes */
  POST_REMOTE = 2,  /* some operand is another rank's */
};

typedef struct {
  uint8_t opcode, flags;
  uint16_t sources;  /* the first so many operands of a move; the others are its destinations */
  uint32_t operands; /* the words that follow, not counting a cell range */
  uint32_t chunks;   /* the length of each operand of a move; those of a user buffer lie within one segment */
  uint32_t step;     /* of the lowered plan, for errors and traces, or NONE */
} instruction;

/* The part of a chunk from `first_cell` up to `end_cell`. Each start is that cell's, as a fraction of 2^32. */
typedef struct {
  uint32_t unused : 8, first_cell : 24;
  uint32_t first_start, end_cell, end_start;
} cell_range;

/* What an operand names on its rank. */
typedef enum {
  SPACE_INPUT = 16, /* past the opcodes */
  SPACE_OUTPUT,
  SPACE_SCRATCH,
  SPACE_PACKETS, /* scratch in which every word carries a flag, so that a read waits for the write */
  SPACE_FLAG,    /* `chunk` is the flag's slot, in the arena of the rank that waits for it */
  SPACE_CREDIT,  /* only `rank` has a meaning */
} operand_space;

typedef struct {
  uint32_t space : 8, segment : 24; /* only user buffers have segments */
  uint32_t rank : 16;
  uint32_t back : 14;     /* words from its instruction */
  uint32_t networked : 1; /* it is scratch that the rank's proxy sends or receives, or a flag that it receives */
  uint32_t raw : 1;       /* it still holds its rank's own input, which a premultiplied sum scales here */
  uint32_t chunk;         /* the first one, within the segment or the space */
  union {
    uint32_t shadow; /* of a user chunk: the scratch chunk that stands in where it is short, or NONE */
    uint32_t writer; /* of packets or networked scratch that a move reads: the rank that sends it; in OPCODE_SEND, the
                        operand's own rank */
  };
} bytecode_operand;

typedef union {
  instruction op;
  cell_range range;
  bytecode_operand operand;
} code_word;

SHARED_INLINE bool is_user_operand(bytecode_operand named) {
  return named.space == SPACE_INPUT || named.space == SPACE_OUTPUT;
}

/* Whether the instruction is laid out as a move. */
SHARED_INLINE bool moves_data(instruction op) { return opcode_takes(op.opcode, OPERANDS_DATA); }

/* The first operand of the instruction at `at`. Counting the cell range as a boolean spares device code a branch. */
SHARED_INLINE const code_word *first_operand(const code_word *at) {
  return at + 1 + (moves_data(at->op) && at->op.flags & MOVE_PARTIAL);
}

SHARED_INLINE const code_word *next_instruction(const code_word *at) { return first_operand(at) + at->op.operands; }

#endif
