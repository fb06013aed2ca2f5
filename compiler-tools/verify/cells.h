/* Numbers the cells of all buffers of all ranks in one row. In place, both names of a cell give one number.
 * In a plan in offsets, so do the same cells of all ranks. */
#ifndef WEFT_VERIFY_CELLS_H
#define WEFT_VERIFY_CELLS_H

#include "compiler-tools/ir/plan.h"

typedef struct {
  uint32_t first[BUFFER_KINDS];
  uint32_t end; /* of the rank's cells */
} rank_cells;

typedef struct {
  rank_cells *ranks;
  uint32_t count;
} cell_map;

/* Also refuses a plan that has too many cells, or whose steps visit too many. */
status cell_map_build(arena *work, const plan *plan, placement where, cell_map *cells);

/* The number of an operand's first cell. */
static inline uint32_t cell_of(const cell_map *cells, const operand *operand) {
  return cells->ranks[operand->rank].first[operand->buffer] + operand->cell;
}

#endif
