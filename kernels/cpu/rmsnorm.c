/* The residual and RMSNorm on the CPU. A row goes through the cache in tiles. */
#include "kernels/cpu/float_rows.h"
#include "kernels/cpu/row_operators.h"

enum { TILE_COLUMNS = 1024 };

_Static_assert(SQUARE_SUMS % TILE_COLUMNS == 0, "the squares of a tile go to neighbouring partial sums");

typedef struct {
  const arithmetic *math;
  const rmsnorm_operands *norm;
  uint64_t first; /* element of the row, in any buffer of rows */
  uint32_t column, count;
} row_tile;

static bool next_tile(row_tile *tile) {
  tile->column += tile->count;
  tile->count = min_u32(tile->norm->hidden - tile->column, TILE_COLUMNS);
  return tile->count != 0;
}

static uint64_t offset_of(const row_tile *tile) { return (tile->first + tile->column) * type_bytes(tile->norm->type); }

static void load_tile(const row_tile *tile, const char *rows, float *values) {
  load_floats(tile->math, tile->norm->type, values, rows + offset_of(tile), tile->count);
}

static void store_tile(const row_tile *tile, char *rows, float *values) {
  store_floats(tile->math, tile->norm->type, rows + offset_of(tile), values, tile->count);
}

/* The sums from `count` on are zero, and would change nothing. */
static float add_as_tree(float *sums, size_t count) {
  for (; count > 1; count = (count + 1) / 2) {
    for (size_t i = 0; i < count / 2; i++) sums[i] = sums[2 * i] + sums[2 * i + 1];
    if (count % 2) sums[count / 2] = sums[count - 1];
  }
  return sums[0];
}

/* Writes r, and returns the sum of its squares. */
static float add_residual(row_tile tile) {
  const rmsnorm_operands *norm = tile.norm;
  float squares[SQUARE_SUMS] = {0};
  float values[TILE_COLUMNS];

  while (next_tile(&tile)) {
    const uint64_t at = offset_of(&tile);
    if (norm->residual)
      tile.math->combine[norm->type](REDUCE_SUM, norm->kept + at, norm->rows + at, norm->residual + at, tile.count);
    else
      memmove(norm->kept + at, norm->rows + at, (size_t)tile.count * type_bytes(norm->type));

    load_tile(&tile, norm->kept, values);
    float *sums = squares + tile.column % SQUARE_SUMS;
    for (size_t i = 0; i < tile.count; i++) sums[i] += values[i] * values[i];
  }
  return add_as_tree(squares, min_u32(norm->hidden, SQUARE_SUMS));
}

static void write_normalised(row_tile tile, float factor) {
  const rmsnorm_operands *norm = tile.norm;
  const float bias = norm->bias;
  float values[TILE_COLUMNS], gamma[TILE_COLUMNS];

  while (next_tile(&tile)) {
    load_tile(&tile, norm->kept, values);
    load_floats(tile.math, norm->type, gamma, norm->gamma + (size_t)tile.column * type_bytes(norm->type), tile.count);
    for (size_t i = 0; i < tile.count; i++) values[i] = values[i] * factor * (bias + gamma[i]);
    store_tile(&tile, norm->rows, values);
  }
}

static float largest_of_row(row_tile tile) {
  float largest = 0, values[TILE_COLUMNS];
  while (next_tile(&tile)) {
    load_tile(&tile, tile.norm->rows, values);
    largest = largest_magnitude(largest, values, tile.count);
  }
  return largest;
}

static void write_quantised(row_tile tile, float divisor, float factor) {
  float values[TILE_COLUMNS];
  while (next_tile(&tile)) {
    load_tile(&tile, tile.norm->rows, values);
    for (size_t i = 0; i < tile.count; i++) values[i] /= divisor;
    tile.math->round_floats[TYPE_E4M3](tile.norm->quantised + tile.first + tile.column, values, factor, tile.count);
  }
}

void cpu_normalise_token(const arithmetic *math, const rmsnorm_operands *norm, uint32_t token) {
  const row_tile start = {.math = math, .norm = norm, .first = (uint64_t)token * norm->hidden};
  write_normalised(start, inverse_root_mean_square(norm, add_residual(start)));

  if (norm->static_scale) write_quantised(start, 1.0F, 1.0F / *norm->static_scale);
  if (!norm->token_scales) return;
  norm->token_scales[token] = scale_of_token(largest_of_row(start));
  write_quantised(start, norm->token_scales[token], 1.0F);
}
