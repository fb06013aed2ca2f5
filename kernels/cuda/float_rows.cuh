/* Parts of rows as floats, for the operators that compute in f32 whatever the type. A thread works on a *span* of
 * neighbouring columns. A span that is whole and aligned is loaded and stored in vectors, and any other by element. */
#pragma once

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/memory.cuh"

constexpr uint32_t SPAN_COLUMNS = 8;

struct float_span {
  float at[SPAN_COLUMNS];
};

template <class Element>
struct alignas(SPAN_COLUMNS * sizeof(Element) < VECTOR_BYTES ? sizeof(uint64_t) : VECTOR_BYTES) packed_span {
  Element at[SPAN_COLUMNS];
};

/* Turns f16, bf16 or f32 into a C++ type: it calls `function` with a zero of that type. */
template <class Function> DEVICE void dispatch_row_type(uint32_t type, Function function) {
  if (type == TYPE_BF16) return function(__nv_bfloat16());
  if (type == TYPE_F16) return function(__half());
  function(float());
}

template <class Element> DEVICE bool is_whole_span(const Element *row, uint32_t column, uint32_t columns) {
  return column + SPAN_COLUMNS <= columns && (uintptr_t)row % alignof(packed_span<Element>) == 0;
}

/* The row has so many `columns`, and reads as zero past them. */
template <class Element> DEVICE float_span load_span(const Element *row, uint32_t column, uint32_t columns) {
  packed_span<Element> packed;
  if (is_whole_span(row, column, columns)) {
    packed = *(const packed_span<Element> *)(row + column);
  } else {
#pragma unroll
    for (uint32_t i = 0; i < SPAN_COLUMNS; i++) packed.at[i] = column + i < columns ? row[column + i] : Element(0.0F);
  }

  float_span span;
#pragma unroll
  for (uint32_t i = 0; i < SPAN_COLUMNS; i++) span.at[i] = float(packed.at[i]);
  return span;
}

/* Rounds a span to the row's type, which saturates if it is fp8, and leaves it so. */
template <class Element> DEVICE void store_span(Element *row, uint32_t column, uint32_t columns, float_span &span) {
  packed_span<Element> packed;
#pragma unroll
  for (uint32_t i = 0; i < SPAN_COLUMNS; i++) {
    packed.at[i] = Element(span.at[i]);
    span.at[i] = float(packed.at[i]);
  }

  if (is_whole_span(row, column, columns)) {
    *(packed_span<Element> *)(row + column) = packed;
    return;
  }
#pragma unroll
  for (uint32_t i = 0; i < SPAN_COLUMNS; i++)
    if (column + i < columns) row[column + i] = packed.at[i];
}

/* The greatest of `largest` and the magnitudes, passing over NaNs. */
DEVICE float largest_magnitude(float largest, const float_span &span) {
#pragma unroll
  for (float value : span.at) largest = fmaxf(largest, fabsf(value));
  return largest;
}

/* Combines the values of each `width` neighbouring threads of a warp in a binary tree, and gives all the result. */
template <class Value, class Combine> DEVICE Value combine_in_warp(Value value, uint32_t width, Combine combine) {
#pragma unroll
  for (uint32_t distance = 1; distance < width; distance *= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

/* The same for a block, whose warps must be a power of two. */
template <class Value, class Combine> DEVICE Value combine_in_block(Value value, Combine combine) {
  __shared__ Value by_warp[WARP_THREADS];
  const uint32_t warps = blockDim.x / WARP_THREADS;
  value = combine_in_warp(value, WARP_THREADS, combine);

  __syncthreads();
  if (index_in_warp() == 0) by_warp[threadIdx.x / WARP_THREADS] = value;
  __syncthreads();
  return combine_in_warp(by_warp[index_in_warp() % warps], warps, combine);
}

struct sum_of {
  template <class Value> __device__ Value operator()(Value left, Value right) const { return left + right; }
};

/* Neither value may be a NaN. */
struct greater_of {
  template <class Value> __device__ Value operator()(Value left, Value right) const {
    return left > right ? left : right;
  }
};
