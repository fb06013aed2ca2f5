/* The element types as C++ types, and loops over the elements that are packed into a word or a vector. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <type_traits>

#include "kernels/cuda/packet.cuh"

/* The GPU converts floating-point types that are narrower than float two at a time, so their element here is a pair. */
template <class Element> constexpr bool IS_PAIR = !std::is_arithmetic_v<Element>;

/* For these it also has arithmetic. */
template <class Element> constexpr bool IS_HALF_PAIR = IS_PAIR<Element> && sizeof(Element) == sizeof(__half2);

DEVICE float2 widened(__half2 pair) { return __half22float2(pair); }
DEVICE float2 widened(__nv_bfloat162 pair) { return __bfloat1622float2(pair); }
DEVICE float2 widened(__nv_fp8x2_e4m3 pair) { return float2(pair); }
DEVICE float2 widened(__nv_fp8x2_e5m2 pair) { return float2(pair); }

template <class Pair> DEVICE Pair narrowed(float2 values) {
  if constexpr (std::is_same_v<Pair, __half2>)
    return __float22half2_rn(values);
  else if constexpr (std::is_same_v<Pair, __nv_bfloat162>)
    return __float22bfloat162_rn(values);
  else
    return Pair(values);
}

/* Turns a narrow floating-point element_type into a C++ type: it calls `function` with a zero of that type. */
template <class Function> DEVICE auto dispatch_narrow_type(uint32_t type, Function function) {
  switch (type) {
  case TYPE_BF16: return function(__nv_bfloat162());
  case TYPE_F16: return function(__half2());
  case TYPE_E4M3: return function(__nv_fp8x2_e4m3());
  default: return function(__nv_fp8x2_e5m2());
  }
}

/* The same for any element_type. */
template <class Function> DEVICE auto dispatch_type(uint32_t type, Function function) {
  switch (type) {
  case TYPE_I8: return function(int8_t());
  case TYPE_U8: return function(uint8_t());
  case TYPE_I32: return function(int32_t());
  case TYPE_U32: return function(uint32_t());
  case TYPE_I64: return function(int64_t());
  case TYPE_U64: return function(uint64_t());
  case TYPE_F32: return function(float());
  case TYPE_F64: return function(double());
  default: return dispatch_narrow_type(type, function);
  }
}

/* The same for a type that type_has_inlined_sum. */
template <class Function> DEVICE auto dispatch_inlined_type(uint32_t type, Function function) {
  if (type == TYPE_F32) return function(float());
  if (type == TYPE_F16) return function(__half2());
  return function(__nv_bfloat162());
}

/* The type in which an element is added and multiplied. For integers it is unsigned, so that overflow wraps. */
template <class Element>
using compute_type =
    std::conditional_t<std::is_integral_v<Element>, std::conditional_t<sizeof(Element) == 8, uint64_t, uint32_t>,
                       std::conditional_t<std::is_same_v<Element, double>, double, float>>;

/* Applies `function` to the elements at each place of two words or vectors, and gives the results packed likewise. */
template <class Element, class Data, class Function>
DEVICE Data map_elements(Data left, Data right, Function function) {
  constexpr unsigned COUNT = sizeof(Data) / sizeof(Element);
  Element elements[COUNT], operands[COUNT];
  memcpy((void *)elements, &left, sizeof left);
  memcpy((void *)operands, &right, sizeof right);

#pragma unroll
  for (unsigned i = 0; i < COUNT; i++) elements[i] = Element(function(elements[i], operands[i]));

  Data result;
  memcpy(&result, elements, sizeof result);
  return result;
}

/* The same for a function of two numbers. It gets those of a pair as floats, and its results are rounded. */
template <class Element, class Data, class Function> DEVICE Data map_numbers(Data left, Data right, Function function) {
  if constexpr (IS_PAIR<Element>) {
    return map_elements<Element>(left, right, [=](Element left_pair, Element right_pair) {
      const float2 x = widened(left_pair), y = widened(right_pair);
      return narrowed<Element>({function(x.x, y.x), function(x.y, y.y)});
    });
  } else {
    return map_elements<Element>(left, right, function);
  }
}
