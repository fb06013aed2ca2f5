/* A direct call of one level, decoded by the host: entries, moves between user buffers that do not depend on each
 * other, and an exit flag. The GPU runs it from the launch's parameter, on a path short enough that little time goes
 * into fetching the interpreter's own instructions, which every launch starts without.
 *
 * It keeps to the entries and flags of the bytecode, so each rank may take it or not. The blocks take tiles of the
 * moves in turn, which keeps them close together in memory. Where peers decline or are misaligned, the bytecode runs.
 */
#ifndef WEFT_INTERPRETER_CUDA_DIRECT_PARAMETER_H
#define WEFT_INTERPRETER_CUDA_DIRECT_PARAMETER_H

#include "kernels/types.h"

enum {
  MAX_DIRECT_KERNEL_RANKS = 32,
  MAX_DIRECT_KERNEL_MOVES = 16,
  MAX_DIRECT_OPERANDS = 64,
  MAX_DIRECT_SOURCES = 8,
  NO_SLOT = 255
};

typedef struct {
  uint32_t rank : 5, is_output : 1, segment : 6, chunk : 20;
} direct_operand;

typedef struct {
  uint64_t bytes;
  uint32_t first;
  uint16_t sources, operands;
} direct_move;

typedef struct {
  uint8_t move_count, operand_count;
  uint8_t fan_in;              /* a power of two up to MAX_DIRECT_SOURCES, and no less than any move's sources */
  uint8_t rows;                /* of a tile, each a vector for every thread; at most MAX_DIRECT_SOURCES / fan_in */
  uint16_t tiles_on, moves_on; /* from a block's tile to its next: the blocks divided by the moves, and the rest */
  uint32_t move_reciprocal;    /* 2^31 over the moves, rounded up */
  uint32_t exit_step;
  bool has_tails; /* some move is not whole vectors long */
  uint8_t post_slots[MAX_DIRECT_KERNEL_RANKS], wait_slots[MAX_DIRECT_KERNEL_RANKS]; /* by peer */
  direct_move moves[MAX_DIRECT_KERNEL_MOVES];
  direct_operand operands[MAX_DIRECT_OPERANDS];
} direct_call;

#endif
