/* Arithmetic on eight bytes of elements. The common sums are inlined into the move loops; all else is a call, which
 * keeps one kernel for every type and operator small. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <type_traits>

#include "kernels/cuda/memory.cuh"

template <class Element, class Function> DEVICE uint64_t each_element(uint64_t a, uint64_t b, Function function) {
  Element x[8 / sizeof(Element)], y[8 / sizeof(Element)];
  memcpy(x, &a, 8);
  memcpy(y, &b, 8);
#pragma unroll
  for (unsigned i = 0; i < 8 / sizeof(Element); i++) x[i] = Element(function(x[i], y[i]));
  memcpy(&a, x, 8);
  return a;
}

/* The type in which an element is added and multiplied. */
template <class Element, bool = std::is_integral_v<Element>> struct working {
  using type = std::conditional_t<std::is_same_v<Element, double>, double, float>;
};
template <class Element> struct working<Element, true> {
  using type = std::conditional_t<sizeof(Element) == 8, uint64_t, uint32_t>;
};

template <class Function> DEVICE uint64_t with_type(uint32_t type, Function function) {
  switch (type) {
  case TYPE_I8: return function(int8_t());
  case TYPE_U8: return function(uint8_t());
  case TYPE_I32: return function(int32_t());
  case TYPE_U32: return function(uint32_t());
  case TYPE_I64: return function(int64_t());
  case TYPE_U64: return function(uint64_t());
  case TYPE_F16: return function(__half());
  case TYPE_F32: return function(float());
  case TYPE_F64: return function(double());
  case TYPE_BF16: return function(__nv_bfloat16());
  case TYPE_E4M3: return function(__nv_fp8_e4m3());
  default: return function(__nv_fp8_e5m2());
  }
}

static __device__ __noinline__ uint64_t combine_any(uint32_t type, uint32_t operation, uint64_t a, uint64_t b) {
  return with_type(type, [=](auto sample) {
    using Element = decltype(sample);
    using Work = typename working<Element>::type;
    using Ordered = std::conditional_t<std::is_integral_v<Element>, Element, Work>;
    return each_element<Element>(a, b, [=](Element x, Element y) {
      if (operation <= REDUCE_PRODUCT) return operation == REDUCE_SUM ? Work(x) + Work(y) : Work(x) * Work(y);
      Ordered first = Ordered(x), second = Ordered(y);
      return Work((operation == REDUCE_MAX ? second > first : second < first) || first != first ? second : first);
    });
  });
}

static __device__ __noinline__ uint64_t scale_input(uint32_t type, uint64_t a, uint64_t scalar) {
  return with_type(type, [=](auto sample) {
    using Element = decltype(sample);
    typename working<Element>::type factor;
    memcpy(&factor, &scalar, sizeof factor);
    if constexpr (!std::is_integral_v<Element> && sizeof(Element) < sizeof(float)) {
      memcpy((void *)&sample, &scalar, sizeof sample);
      if (scalar & SCALAR_IS_ELEMENT) factor = float(sample);
    }
    return each_element<Element>(a, a, [=](Element x, Element) { return decltype(factor)(x) * factor; });
  });
}

static __device__ __noinline__ uint64_t divide_sum(uint32_t type, uint64_t a, uint32_t divisor) {
  return with_type(type, [=](auto sample) {
    using Element = decltype(sample);
    if constexpr (std::is_integral_v<Element>)
      return each_element<Element>(a, a, [=](Element x, Element) { return x / decltype(+x)(divisor); });
    else
      return a;
  });
}

/* A policy says what happens to a source as it is read, to two values that meet, and to the result. */
struct any_arithmetic {
  DEVICE uint64_t read(const move &m, const move_end &end, uint64_t a) {
    return end.scaled ? scale_input(m.type, a, end.scalar) : a;
  }
  DEVICE uint64_t combine(const move &m, uint64_t a, uint64_t b) { return combine_any(m.type, m.reduction, a, b); }
  DEVICE uint64_t finish(const move &m, uint64_t a) {
    return m.epilogue.divisor ? divide_sum(m.type, a, m.epilogue.divisor) : a;
  }
};

template <class Element> struct plain_sum {
  DEVICE uint64_t read(const move &, const move_end &, uint64_t a) { return a; }
  DEVICE uint64_t combine(const move &, uint64_t a, uint64_t b) {
    return each_element<Element>(a, b, [](Element x, Element y) { return x + y; });
  }
  DEVICE uint64_t finish(const move &, uint64_t a) { return a; }
};
