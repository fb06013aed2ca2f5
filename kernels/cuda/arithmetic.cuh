/* Arithmetic on the elements that are packed into `Data`, which is an 8-byte word or some vectors.
 *
 * NCCL builds a kernel for each type and operator. Here one kernel serves them all. The common sums have loops of their
 * own, and everything else switches on the type. One loop has that code for vectors, and those for words call it. */
#pragma once

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/memory.cuh"

template <class Element, class Data> DEVICE Data add_elements(Data left, Data right) {
  using Compute = compute_type<Element>;
  if constexpr (sizeof(Element) == 1)
    return map_elements<uint32_t>(left, right, [](uint32_t x, uint32_t y) { return __vadd4(x, y); });
  else if constexpr (IS_HALF_PAIR<Element>)
    return map_elements<Element>(left, right, [](Element x, Element y) { return x + y; });
  else
    return map_numbers<Element>(left, right, [](auto x, auto y) { return Compute(x) + Compute(y); });
}

/* Only a NaN differs from itself, and it loses to any number. Signed bytes compare as unsigned ones do once their sign
 * bits are flipped. */
template <class Element, bool IS_MAX, class Data> DEVICE Data choose_elements(Data left, Data right) {
  if constexpr (sizeof(Element) == 1) {
    return map_elements<uint32_t>(left, right, [](uint32_t x, uint32_t y) {
      constexpr uint32_t SIGNS = std::is_signed_v<Element> ? 0x80808080 : 0;
      return SIGNS ^ (IS_MAX ? __vmaxu4(x ^ SIGNS, y ^ SIGNS) : __vminu4(x ^ SIGNS, y ^ SIGNS));
    });
  } else if constexpr (IS_HALF_PAIR<Element>) {
    return map_elements<Element>(left, right,
                                 [](Element x, Element y) { return IS_MAX ? __hmax2(x, y) : __hmin2(x, y); });
  } else {
    return map_numbers<Element>(left, right, [](auto x, auto y) { return (IS_MAX ? y > x : y < x) || x != x ? y : x; });
  }
}

/* Turns a type and an operator into a function that reduces two pieces of data, and calls `use` with it. */
template <class Data, class Use> DEVICE Data dispatch_operator(uint32_t type, uint32_t operation, Use use) {
  return dispatch_type(type, [=](auto zero) {
    using Element = decltype(zero);
    using Compute = compute_type<Element>;

    if (operation == REDUCE_SUM) return use([](Data x, Data y) { return add_elements<Element>(x, y); });
    if (operation == REDUCE_MAX) return use([](Data x, Data y) { return choose_elements<Element, true>(x, y); });
    if (operation == REDUCE_MIN) return use([](Data x, Data y) { return choose_elements<Element, false>(x, y); });
    return use([](Data left, Data right) {
      return map_numbers<Element>(left, right, [](auto x, auto y) { return Compute(x) * Compute(y); });
    });
  });
}

/* Reduces data of any type by any operator. */
template <class Data> DEVICE Data combine_any(uint32_t type, uint32_t operation, Data left, Data right) {
  return dispatch_operator<Data>(type, operation, [=](auto reduce) { return reduce(left, right); });
}

/* The first half of the epilogue: multiplies raw input by its owner's scalar, which is as in a move_operand. */
template <class Element, class Data> DEVICE Data scale_elements(Data input, uint64_t scalar) {
  using Compute = compute_type<Element>;
  Compute factor;
  memcpy(&factor, &scalar, sizeof factor);
  if constexpr (IS_PAIR<Element>) {
    Element element;
    memcpy((void *)&element, &scalar, sizeof element);
    if (scalar & SCALAR_IS_ELEMENT) factor = widened(element).x;
  }

  return map_numbers<Element>(input, input, [=](auto x, auto) { return Compute(x) * factor; });
}

template <class Data> DEVICE Data scale_input(uint32_t type, Data input, uint64_t scalar) {
  return dispatch_type(type, [=](auto zero) { return scale_elements<decltype(zero)>(input, scalar); });
}

/* The second half of the epilogue: divides a complete integer sum. */
static __device__ __noinline__ uint64_t divide_sum(uint32_t type, uint64_t sum, uint32_t divisor) {
  return dispatch_type(type, [=](auto zero) {
    using Element = decltype(zero);
    if constexpr (std::is_integral_v<Element>) {
      /* The divisor may not fit a narrow element, and must not make a signed division unsigned. */
      using Promoted = decltype(+zero);
      return map_elements<Element>(sum, sum, [=](Element x, Element) { return x / Promoted(divisor); });
    } else {
      return sum;
    }
  });
}

template <class Data> DEVICE Data divide_sum(uint32_t type, Data sum, uint32_t divisor) {
  return map_elements<uint64_t>(sum, sum, [=](uint64_t word, uint64_t) { return divide_sum(type, word, divisor); });
}

/* A sum of narrow floating-point elements, which is kept in floats. Elements of 16 bits use only half of them. */
template <class Data> struct float_sum { float2 pairs[sizeof(Data) / sizeof(__nv_fp8x2_e4m3)]; };

template <class Data> DEVICE float_sum<Data> add_to_floats(uint32_t type, float_sum<Data> sum, Data term) {
  return dispatch_narrow_type(type, [&](auto zero) {
    decltype(zero) pairs[sizeof(Data) / sizeof zero];
    memcpy((void *)pairs, &term, sizeof term);
#pragma unroll
    for (unsigned i = 0; i < sizeof(Data) / sizeof zero; i++) {
      const float2 values = widened(pairs[i]);
      sum.pairs[i] = {sum.pairs[i].x + values.x, sum.pairs[i].y + values.y};
    }
    return sum;
  });
}

template <class Data> DEVICE Data round_floats(uint32_t type, float_sum<Data> sum, float factor) {
  return dispatch_narrow_type(type, [&](auto zero) {
    decltype(zero) pairs[sizeof(Data) / sizeof zero];
#pragma unroll
    for (unsigned i = 0; i < sizeof(Data) / sizeof zero; i++)
      pairs[i] = narrowed<decltype(zero)>({sum.pairs[i].x * factor, sum.pairs[i].y * factor});

    Data result;
    memcpy(&result, pairs, sizeof result);
    return result;
  });
}

/* Words are worked on in many places, so their arithmetic is out of line. */

static __device__ __noinline__ uint64_t combine_any(uint32_t type, uint32_t operation, uint64_t left, uint64_t right) {
  return combine_any<uint64_t>(type, operation, left, right);
}

/* The words that a thread has loaded together, of which the first `count` are to be used. */
struct word_batch {
  static constexpr uint32_t MAX_WORDS = 8;
  uint64_t words[MAX_WORDS];
  uint32_t count;
};

/* Reduces a batch in order. The switch on the type costs far more than a word's arithmetic, so one serves them all. */
static __device__ __noinline__ uint64_t combine_batch(uint32_t type, uint32_t operation, const word_batch terms) {
  return dispatch_operator<uint64_t>(type, operation, [=](auto reduce) {
    uint64_t sum = terms.words[0];
#pragma unroll
    for (uint32_t i = 1; i < word_batch::MAX_WORDS; i++) {
      if (i >= terms.count) break;
      sum = reduce(sum, terms.words[i]);
    }
    return sum;
  });
}

static __device__ __noinline__ uint64_t scale_input(uint32_t type, uint64_t input, uint64_t scalar) {
  return scale_input<uint64_t>(type, input, scalar);
}

static __device__ __noinline__ float_sum<uint64_t> add_to_floats(uint32_t type, float_sum<uint64_t> sum,
                                                                 uint64_t term) {
  return add_to_floats<uint64_t>(type, sum, term);
}

/* A loop takes its arithmetic as a policy, `Math`. `read` is applied to the data of each source. `start` makes a
 * running sum of the first, `combine` adds each of the others to it, and `finish` turns it into the result. TILE_DEPTH
 * is the number of vectors whose sums a thread has the registers for. */

/* The policy for any type, operator and epilogue, which rounds at each step. */
struct any_arithmetic {
  static constexpr int TILE_DEPTH = 4;
  template <class Data> using running_sum = Data;

  template <class Data> DEVICE Data read(const move &work, const move_operand &source, Data data) {
    return source.scaled ? scale_input(work.type, data, source.scalar) : data;
  }

  template <class Data> DEVICE Data start(const move &, Data first) { return first; }

  template <class Data> DEVICE Data combine(const move &work, Data sum, Data term) {
    return combine_any(work.type, work.reduction, sum, term);
  }

  template <class Data> DEVICE Data finish(const move &work, Data sum) {
    return work.epilogue.divisor ? divide_sum(work.type, sum, work.epilogue.divisor) : sum;
  }
};

/* The policy for a move whose epilogue has `rounds_once`. */
struct sum_in_floats {
  static constexpr int TILE_DEPTH = 2;
  template <class Data> using running_sum = float_sum<Data>;

  template <class Data> DEVICE Data read(const move &work, const move_operand &source, Data data) {
    return any_arithmetic::read(work, source, data);
  }

  /* Of the two zeros, only the negative one changes nothing that is added to it. */
  template <class Data> DEVICE float_sum<Data> start(const move &work, Data first) {
    float_sum<Data> zeros;
#pragma unroll
    for (float2 &pair : zeros.pairs) pair = {-0.0F, -0.0F};
    return add_to_floats(work.type, zeros, first);
  }

  template <class Data> DEVICE float_sum<Data> combine(const move &work, float_sum<Data> sum, Data term) {
    return add_to_floats(work.type, sum, term);
  }

  template <class Data> DEVICE Data finish(const move &work, float_sum<Data> sum) {
    return round_floats(work.type, sum, factor_of_float_sum(work.epilogue));
  }
};

/* The policy for a sum with no epilogue, which is inlined. `Element` is float, __half2 or __nv_bfloat162. */
template <class Element> struct plain_sum {
  static constexpr int TILE_DEPTH = 4;
  template <class Data> using running_sum = Data;

  template <class Data> DEVICE Data read(const move &, const move_operand &, Data data) { return data; }
  template <class Data> DEVICE Data start(const move &, Data first) { return first; }
  template <class Data> DEVICE Data combine(const move &, Data sum, Data term) {
    return add_elements<Element>(sum, term);
  }
  template <class Data> DEVICE Data finish(const move &, Data sum) { return sum; }
};

/* The same for an average or a premultiplied sum. */
template <class Element> struct scaled_sum : plain_sum<Element> {
  template <class Data> DEVICE Data read(const move &, const move_operand &source, Data data) {
    return source.scaled ? scale_elements<Element>(data, source.scalar) : data;
  }
};

/* The policy for a sum of words that rounds once and has no other epilogue, which is inlined too. `Pair` is __half2 or
 * __nv_bfloat162. */
template <class Pair> struct plain_sum_in_floats {
  template <class Data> using running_sum = float4;

  DEVICE uint64_t read(const move &, const move_operand &, uint64_t word) { return word; }

  DEVICE float4 start(const move &, uint64_t first) {
    Pair pairs[2];
    memcpy((void *)pairs, &first, sizeof first);
    const float2 low = widened(pairs[0]), high = widened(pairs[1]);
    return {low.x, low.y, high.x, high.y};
  }

  DEVICE float4 combine(const move &work, float4 sum, uint64_t term) {
    const float4 terms = start(work, term);
    return {sum.x + terms.x, sum.y + terms.y, sum.z + terms.z, sum.w + terms.w};
  }

  DEVICE uint64_t finish(const move &, float4 sum) {
    const Pair pairs[] = {narrowed<Pair>({sum.x, sum.y}), narrowed<Pair>({sum.z, sum.w})};
    uint64_t word;
    memcpy(&word, pairs, sizeof word);
    return word;
  }
};

/* The policy for such a sum of rows, by their element. */
template <class Element> struct sum_of_rows { using policy = plain_sum<float>; };
template <> struct sum_of_rows<__half> { using policy = plain_sum_in_floats<__half2>; };
template <> struct sum_of_rows<__nv_bfloat16> { using policy = plain_sum_in_floats<__nv_bfloat162>; };

template <class Math> constexpr bool IS_OF_ONE_TYPE = false;
template <class Element> constexpr bool IS_OF_ONE_TYPE<scaled_sum<Element>> = true;
