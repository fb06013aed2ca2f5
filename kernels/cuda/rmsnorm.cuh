/* The residual and RMSNorm on the GPU. A block takes a token, and a thread has the same columns in each sweep over the
 * row, so it reads back only what it has written itself. See kernels/rmsnorm.h. */
#pragma once

#include "kernels/cuda/float_rows.cuh"
#include "kernels/rmsnorm.h"

/* The order of the squares asks for a block of exactly so many. */
constexpr uint32_t RMSNORM_THREADS = SQUARE_SUMS / SPAN_COLUMNS;

/* Writes r, and returns the sum of its squares. */
template <class Element> DEVICE float add_residual(const rmsnorm_operands &norm, uint64_t first) {
  float_span squares = {};
#pragma unroll 1
  for (uint32_t column = threadIdx.x * SPAN_COLUMNS; column < norm.hidden; column += SQUARE_SUMS) {
    float_span values = load_span((const Element *)norm.rows + first, column, norm.hidden);
    if (norm.residual) {
      const float_span residual = load_span((const Element *)norm.residual + first, column, norm.hidden);
#pragma unroll
      for (uint32_t i = 0; i < SPAN_COLUMNS; i++) values.at[i] += residual.at[i];
    }

    store_span((Element *)norm.kept + first, column, norm.hidden, values);
#pragma unroll
    for (uint32_t i = 0; i < SPAN_COLUMNS; i++) squares.at[i] += values.at[i] * values.at[i];
  }

#pragma unroll
  for (uint32_t distance = 1; distance < SPAN_COLUMNS; distance *= 2)
#pragma unroll
    for (uint32_t i = 0; i < SPAN_COLUMNS; i += 2 * distance) squares.at[i] += squares.at[i + distance];
  return combine_in_block(squares.at[0], sum_of());
}

/* Writes y, and returns the greatest magnitude among the thread's own columns. */
template <class Element> DEVICE float write_normalised(const rmsnorm_operands &norm, uint64_t first, float factor) {
  float largest = 0;
#pragma unroll 1
  for (uint32_t column = threadIdx.x * SPAN_COLUMNS; column < norm.hidden; column += SQUARE_SUMS) {
    float_span values = load_span((const Element *)norm.kept + first, column, norm.hidden);
    const float_span gamma = load_span((const Element *)norm.gamma, column, norm.hidden);
#pragma unroll
    for (uint32_t i = 0; i < SPAN_COLUMNS; i++) values.at[i] = values.at[i] * factor * (norm.bias + gamma.at[i]);

    store_span((Element *)norm.rows + first, column, norm.hidden, values);
    largest = largest_magnitude(largest, values);
  }
  return largest;
}

template <class Element>
DEVICE void write_quantised(const rmsnorm_operands &norm, uint64_t first, float divisor, float factor) {
#pragma unroll 1
  for (uint32_t column = threadIdx.x * SPAN_COLUMNS; column < norm.hidden; column += SQUARE_SUMS) {
    float_span values = load_span((const Element *)norm.rows + first, column, norm.hidden);
#pragma unroll
    for (float &value : values.at) value = value / divisor * factor;
    store_span((__nv_fp8_e4m3 *)norm.quantised + first, column, norm.hidden, values);
  }
}

template <class Element> DEVICE void normalise_token(const rmsnorm_operands &norm, uint32_t token) {
  const uint64_t first = (uint64_t)token * norm.hidden;
  const float factor = inverse_root_mean_square(&norm, add_residual<Element>(norm, first));
  const float largest = write_normalised<Element>(norm, first, factor);
  if (!norm.quantised) return;

  const float divisor = norm.token_scales ? scale_of_token(combine_in_block(largest, greater_of())) : 1.0F;
  if (norm.token_scales && threadIdx.x == 0) norm.token_scales[token] = divisor;
  write_quantised<Element>(norm, first, divisor, norm.static_scale ? 1.0F / *norm.static_scale : 1.0F);
}

/* All threads of all blocks call it. */
static __device__ __noinline__ void cuda_normalise_tokens(const rmsnorm_operands norm) {
  dispatch_row_type(norm.type, [&](auto zero) {
#pragma unroll 1
    for (uint32_t token = blockIdx.x; token < norm.tokens; token += gridDim.x)
      normalise_token<decltype(zero)>(norm, token);
  });
}
