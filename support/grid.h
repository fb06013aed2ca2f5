/* Ranks as the points of a grid that has a row for each host, and that wraps round in both directions.
 *
 * Points are numbered row by row. The offset from one point to another is written as the point to which it leads from
 * point 0. So the offset 0 means "the same rank", and it is the only offset that a zeroed grid accepts. */
#ifndef WEFT_SUPPORT_GRID_H
#define WEFT_SUPPORT_GRID_H

#include "support/common.h"

typedef struct {
  uint32_t rows, columns;
} rank_grid;

/* An offset fits 16 bits, as a rank in the bytecode does. */
enum { MAX_GRID_POINTS = UINT16_MAX };

static inline uint32_t grid_points(rank_grid grid) { return grid.rows * grid.columns; }
static inline uint32_t grid_row(rank_grid grid, uint32_t point) { return point / grid.columns; }
static inline uint32_t grid_column(rank_grid grid, uint32_t point) { return point % grid.columns; }

static inline uint32_t grid_point(rank_grid grid, uint32_t row, uint32_t column) {
  return row % grid.rows * grid.columns + column % grid.columns;
}

static inline uint32_t grid_add(rank_grid grid, uint32_t point, uint32_t offset) {
  if (!offset) return point;
  return grid_point(grid, grid_row(grid, point) + grid_row(grid, offset),
                    grid_column(grid, point) + grid_column(grid, offset));
}

/* The offset that leads back. */
static inline uint32_t grid_opposite(rank_grid grid, uint32_t offset) {
  if (!offset) return 0;
  return grid_point(grid, grid.rows - grid_row(grid, offset), grid.columns - grid_column(grid, offset));
}

static inline uint32_t grid_subtract(rank_grid grid, uint32_t point, uint32_t offset) {
  return grid_add(grid, point, grid_opposite(grid, offset));
}

#endif
