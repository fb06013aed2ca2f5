/* The device code, compiled for the host, with what the GPU and its compiler would supply. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "support/clock.h"
#include "tests/support/simulated_gpu/grid.h"

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#undef __noinline__
#undef __forceinline__
#define __shared__ thread_local
#define __launch_bounds__(...)
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define WEFT_KERNELS_CUDA_PTX_CUH

#include "kernels/cuda/packet.cuh"

template <class T> static T *aligned(const void *at) {
  if ((uintptr_t)at % sizeof(T)) fprintf(stderr, "misaligned access of %zu bytes at %p\n", sizeof(T), at), abort();
  return (T *)at;
}

#include "tests/support/simulated_gpu/multimem.h"

static bool __syncthreads_or(bool vote) { return note_barrier(), meet_block(vote).ayes; }
static bool __syncthreads_and(bool vote) { return !__syncthreads_or(!vote); }
static void __syncthreads() { __syncthreads_or(true); }
static bool all_of_row_succeed(bool vote) { return !meet_row(!vote).ayes; }

static bool __any_sync(uint32_t, bool vote) {
  ballot votes;
  meet_warp(vote, &votes);
  return votes.ayes;
}

static void __syncwarp() { __any_sync(~0U, false); }

static uint64_t __shfl_sync(uint32_t, uint64_t value, uint32_t source, uint32_t width) {
  ballot votes;
  return meet_warp(value, &votes)[threadIdx.x % 32 / width * width + source % width];
}

template <class T> static T __shfl_xor_sync(uint32_t mask, T value, uint32_t distance) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = __shfl_sync(mask, bits, threadIdx.x ^ distance, 32);
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint32_t bits_of_warp(uint32_t own) {
  ballot votes;
  const uint64_t *values = meet_warp(own, &votes);
  return std::accumulate(values, values + 32, uint64_t(), std::bit_or());
}

static uint32_t maximum_of_warp(uint32_t own) {
  ballot votes;
  const uint64_t *values = meet_warp(own, &votes);
  return *std::max_element(values, values + 32);
}

static void assume_shared(const void *) {}

template <class T> static T __ldg(const T *at) { return *aligned<T>(at); }
template <class T> static T __ldcg(const T *at) { return *aligned<T>(at); }
template <class T> static void __stcg(T *at, T value) { *aligned<T>(at) = value; }
static uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t bits) { return pair_key(high, low) >> bits % 32; }
static uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint64_t)a * b >> 32; }
template <class T> static T atomicExch(T *at, int value) { return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST); }
template <class T> static T atomicAdd(T *at, uint64_t value) { return __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST); }
template <class T> static T atomicMax(T *at, uint64_t value) {
  T earlier = __atomic_load_n(at, __ATOMIC_SEQ_CST);
  while (earlier < value && !__atomic_compare_exchange_n(at, &earlier, value, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
    continue;
  return earlier;
}
static void atomicMin(uint32_t *shared, uint32_t value) { *shared = min_u32(*shared, value); }

template <class Byte, class Function> static uint32_t map_bytes(uint32_t left, uint32_t right, Function function) {
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8)
    result |= uint32_t(uint8_t(function(Byte(left >> shift), Byte(right >> shift)))) << shift;
  return result;
}

static uint32_t __vadd4(uint32_t a, uint32_t b) {
  return map_bytes<uint8_t>(a, b, [](int x, int y) { return x + y; });
}
static uint32_t __vmaxu4(uint32_t a, uint32_t b) {
  return map_bytes<uint8_t>(a, b, [](int x, int y) { return std::max(x, y); });
}
static uint32_t __vminu4(uint32_t a, uint32_t b) {
  return map_bytes<uint8_t>(a, b, [](int x, int y) { return std::min(x, y); });
}

static uint32_t atomicInc(uint32_t *at, uint32_t most) {
  uint32_t old = __atomic_load_n(at, __ATOMIC_SEQ_CST);
  while (!__atomic_compare_exchange_n(at, &old, old >= most ? 0 : old + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
    continue;
  return old;
}

constexpr uint32_t POLLS_BETWEEN_CHECKS = 32;

/* A GPU's timer is not the host's clock, and this lag shows any code that takes it for that. */
constexpr uint64_t TIMER_LAG_NS = UINT64_C(3600) * 1000000000;

static uint64_t load_now(const void *at) { return __atomic_load_n(aligned<uint64_t>(at), __ATOMIC_ACQUIRE); }
static uint64_t load_acquire(const uint64_t *at) { return give_way(), load_now(at); }
static uint64_t load_relaxed(const uint64_t *at) { return load_acquire(at); }
static void store_release(uint64_t *at, uint64_t value) {
  __atomic_store_n(aligned<uint64_t>(at), value, __ATOMIC_RELEASE);
}
static void store_relaxed(uint64_t *at, uint64_t value) { store_release(at, value); }
static void fence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
static void fence_device() { fence_system(); }
static void await_earlier_kernel() {}
static void release_next_kernel() {}
static uint64_t kept_in_register(uint64_t value) { return value; }
static void prefetch(const void *) {}
static uint64_t time_ns() { return wall_clock_ns() - TIMER_LAG_NS; }
static packet load_packet(const char *at) { return {load_acquire(&aligned<packet>(at)->low), load_now(at + 8)}; }

static void store_packet(char *at, packet p) {
  store_release(&aligned<packet>(at)->high, p.high);
  store_release((uint64_t *)at, p.low);
}

static ulonglong2 load_vector(const char *at) { return *aligned<ulonglong2>(at); }
static uint64_t cache_policy(bool is_streamed) { return is_streamed; }
static ulonglong2 load_vector(const char *at, uint64_t) { return load_vector(at); }
static void store_vector(char *at, ulonglong2 v) { *aligned<ulonglong2>(at) = v; }
static void store_streamed_vector(char *at, ulonglong2 v) { store_vector(at, v); }
static uint4 load_parts(const char *at) { return *aligned<uint4>(at); }
static void store_parts(char *at, uint4 parts) { *aligned<uint4>(at) = parts; }
static uint64_t load_plain_word(const char *at) { return *aligned<uint64_t>(at); }
static void store_word(char *at, uint64_t word) { *aligned<uint64_t>(at) = word; }

static std::vector<kernel_entry> &all_kernels() {
  static auto &kernels = *new std::vector<kernel_entry>;
  return kernels;
}

struct kernel_registration {
  kernel_registration(kernel_entry entry) { all_kernels().push_back(entry); }
};

/* Each kernel registers itself where it is defined. */
#define ENTRY_POINT(kernel, MAX_THREADS, Parameter, parameter)                                                         \
  static void kernel(const Parameter &);                                                                               \
  static const kernel_registration kernel##_registration(                                                              \
      {#kernel, sizeof(Parameter), [](const void *bytes) { kernel(*(const Parameter *)bytes); }});                     \
  static void kernel(const Parameter &parameter)
#define TRACED_ENTRY_POINT ENTRY_POINT

#include "interpreter/device_code.cu"

#include "interpreter/cuda/one_sided/one_sided.cu"

thread_local peer_view peers[MAX_GENERAL_SHARED_BYTES / sizeof(peer_view)];

const kernel_entry *find_kernel(const char *name) {
  for (const kernel_entry &each : all_kernels())
    if (strcmp(each.name, name) == 0) return &each;
  return nullptr;
}
