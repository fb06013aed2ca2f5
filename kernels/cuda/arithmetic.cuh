/* Arithmetic on the elements that are packed into an 8-byte word.
 *
 * NCCL builds a kernel for each type and operator. Here one kernel serves them all: the common sums are inlined into
 * the move loops, and everything else is a call that switches on the type, which keeps that kernel small. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <type_traits>

#include "kernels/cuda/memory.cuh"

/* Applies `function` to each pair of elements of two words, and rounds each result to the element type. */
template <class Element, class Function>
DEVICE uint64_t map_elements(uint64_t left, uint64_t right, Function function) {
  constexpr unsigned COUNT = BYTES_PER_WORD / sizeof(Element);
  Element elements[COUNT], operands[COUNT];
  memcpy(elements, &left, BYTES_PER_WORD);
  memcpy(operands, &right, BYTES_PER_WORD);

#pragma unroll
  for (unsigned i = 0; i < COUNT; i++) elements[i] = Element(function(elements[i], operands[i]));

  uint64_t result;
  memcpy(&result, elements, BYTES_PER_WORD);
  return result;
}

/* The type in which an element is added and multiplied. For integers it is unsigned, so that overflow wraps. */
template <class Element>
using compute_type =
    std::conditional_t<std::is_integral_v<Element>, std::conditional_t<sizeof(Element) == 8, uint64_t, uint32_t>,
                       std::conditional_t<std::is_same_v<Element, double>, double, float>>;

/* Turns an element_type into a C++ type: it calls `function` with a zero of that type. */
template <class Function> DEVICE uint64_t dispatch_type(uint32_t type, Function function) {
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

/* Reduces two words of any type by any operator. */
static __device__ __noinline__ uint64_t combine_any(uint32_t type, uint32_t operation, uint64_t left, uint64_t right) {
  return dispatch_type(type, [=](auto zero) {
    using Element = decltype(zero);
    using Compute = compute_type<Element>;
    /* Integers are compared as themselves, since Compute has lost their sign. */
    using Ordered = std::conditional_t<std::is_integral_v<Element>, Element, Compute>;

    return map_elements<Element>(left, right, [=](Element x, Element y) {
      if (operation <= REDUCE_PRODUCT)
        return operation == REDUCE_SUM ? Compute(x) + Compute(y) : Compute(x) * Compute(y);

      /* Only a NaN differs from itself, and it loses to any number. */
      const Ordered first = Ordered(x), second = Ordered(y);
      const bool second_wins = operation == REDUCE_MAX ? second > first : second < first;
      return Compute(second_wins || first != first ? second : first);
    });
  });
}

/* The first half of the epilogue: multiplies a word of raw input by its owner's scalar, which is as in a move_operand.
 */
static __device__ __noinline__ uint64_t scale_input(uint32_t type, uint64_t word, uint64_t scalar) {
  return dispatch_type(type, [=](auto element) {
    using Element = decltype(element);
    using Compute = compute_type<Element>;

    Compute factor;
    memcpy(&factor, &scalar, sizeof factor);
    if constexpr (!std::is_integral_v<Element> && sizeof(Element) < sizeof(float)) {
      memcpy((void *)&element, &scalar, sizeof element);
      if (scalar & SCALAR_IS_ELEMENT) factor = float(element);
    }

    return map_elements<Element>(word, word, [=](Element x, Element) { return Compute(x) * factor; });
  });
}

/* The second half of the epilogue: divides a word of a complete integer sum. Floating-point averages scale instead. */
static __device__ __noinline__ uint64_t divide_sum(uint32_t type, uint64_t word, uint32_t divisor) {
  return dispatch_type(type, [=](auto zero) {
    using Element = decltype(zero);
    if constexpr (std::is_integral_v<Element>) {
      /* The divisor may not fit a narrow element, and must not make a signed division unsigned. */
      using Promoted = decltype(+zero);
      return map_elements<Element>(word, word, [=](Element x, Element) { return x / Promoted(divisor); });
    } else {
      return word;
    }
  });
}

/* A loop takes its arithmetic as a policy, `Math`, with three functions: `read` is applied to each word of a source,
 * `combine` reduces two words, and `finish` is applied to the result. */

/* The policy for any type, operator and epilogue. */
struct any_arithmetic {
  DEVICE uint64_t read(const move &work, const move_operand &source, uint64_t word) {
    return source.scaled ? scale_input(work.type, word, source.scalar) : word;
  }

  DEVICE uint64_t combine(const move &work, uint64_t left, uint64_t right) {
    return combine_any(work.type, work.reduction, left, right);
  }

  DEVICE uint64_t finish(const move &work, uint64_t word) {
    return work.epilogue.divisor ? divide_sum(work.type, word, work.epilogue.divisor) : word;
  }
};

/* The policy for a sum with no epilogue, which is inlined. `Element` is float, __half2 or __nv_bfloat162. */
template <class Element> struct plain_sum {
  DEVICE uint64_t read(const move &, const move_operand &, uint64_t word) { return word; }

  DEVICE uint64_t combine(const move &, uint64_t left, uint64_t right) {
    return map_elements<Element>(left, right, [](Element x, Element y) { return x + y; });
  }

  DEVICE uint64_t finish(const move &, uint64_t word) { return word; }
};
