/* The multicast functions of kernels/cuda/ptx.cuh, for kernels.cc. Beyond what they do, they check that a thread has an
 * alias fence between each multimem instruction and the block's barriers on either side. */
#ifndef WEFT_TESTS_SIMULATED_GPU_MULTIMEM_H
#define WEFT_TESTS_SIMULATED_GPU_MULTIMEM_H

#include <type_traits>

enum alias_state : uint8_t { AFTER_BARRIER, AFTER_ALIAS_FENCE, AFTER_MULTIMEM };
enum { MAX_BLOCK_THREADS = 1024 };
static thread_local alias_state alias_states[MAX_BLOCK_THREADS];

static void change_alias_state(alias_state forbidden, alias_state next) {
  alias_state &state = alias_states[threadIdx.x];
  if (state == forbidden) fprintf(stderr, "no alias fence between a barrier and a multimem instruction\n"), abort();
  state = next;
}

static void fence_aliases() { alias_states[threadIdx.x] = AFTER_ALIAS_FENCE; }
static void note_barrier() { change_alias_state(AFTER_MULTIMEM, AFTER_BARRIER); }

template <class T, class Access> static void access_replicas(const char *at, bool stores, Access access) {
  change_alias_state(AFTER_BARRIER, AFTER_MULTIMEM);
  for_each_replica(aligned<T>(at), stores, [&](char *place) { access((T *)place); });
}

template <class T, uint32_t HOW, class Bits> static Bits reduce_replicas(const char *at) {
  T result = {};
  bool is_first = true;
  access_replicas<T>(at, false, [&](const T *place) {
    if (is_first)
      result = *place;
    else if (HOW == REDUCE_SUM)
      result += *place;
    else
      result = HOW == REDUCE_MIN ? std::min(result, *place) : std::max(result, *place);
    is_first = false;
  });

  Bits bits;
  memcpy(&bits, &result, sizeof bits);
  return bits;
}

template <uint32_t TYPE, uint32_t HOW> static uint32_t multicast_reduce_32(const char *at) {
  using T = std::conditional_t<TYPE == TYPE_I32 && HOW != REDUCE_SUM, int32_t, uint32_t>;
  return reduce_replicas<T, HOW, uint32_t>(at);
}

template <uint32_t TYPE, uint32_t HOW> static uint64_t multicast_reduce_64(const char *at) {
  using Integer = std::conditional_t<TYPE == TYPE_I64 && HOW != REDUCE_SUM, int64_t, uint64_t>;
  return reduce_replicas<std::conditional_t<TYPE == TYPE_F64, double, Integer>, HOW, uint64_t>(at);
}

/* As .acc::f32 has it, narrow floats are added in f32. */
template <uint32_t TYPE> static uint4 multicast_sum_floats(const char *at) {
  using T = std::conditional_t<TYPE == TYPE_F32, float, std::conditional_t<TYPE == TYPE_F16, __half, __nv_bfloat16>>;
  constexpr size_t COUNT = sizeof(uint4) / sizeof(T);
  float sums[COUNT];
  std::fill_n(sums, COUNT, -0.0F);
  access_replicas<uint4>(at, false, [&](const uint4 *place) {
    for (size_t i = 0; i < COUNT; i++) sums[i] += float(((const T *)place)[i]);
  });

  uint4 result;
  for (size_t i = 0; i < COUNT; i++) ((T *)&result)[i] = T(sums[i]);
  return result;
}

static void multicast_store_parts(char *at, uint4 parts) {
  access_replicas<uint4>(at, true, [&](uint4 *place) { *place = parts; });
}

static void multicast_store_word(char *at, uint64_t word) {
  access_replicas<uint64_t>(at, true, [&](uint64_t *place) { __atomic_store_n(place, word, __ATOMIC_RELEASE); });
}

#endif
