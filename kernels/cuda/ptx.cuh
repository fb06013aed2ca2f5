/* Loads, stores and fences with their order and scope spelt out. Peers may be on other GPUs, so the scope is the
 * system. These only supply an ordering: each caller says what its use pairs with.
 *
 * All assembly is in this file. The tests' simulated GPU defines the include guard and supplies the same functions. */
#ifndef WEFT_KERNELS_CUDA_PTX_CUH
#define WEFT_KERNELS_CUDA_PTX_CUH

#include "kernels/cuda/packet.cuh"

/* A wait looks for an abort or a timeout after this many polls, which take about a millisecond. */
constexpr uint32_t POLLS_BETWEEN_CHECKS = 2048;

/* Words that synchronise: flags, credits and counters. */

DEVICE uint64_t load_acquire(const uint64_t *at) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}

DEVICE uint64_t load_relaxed(const uint64_t *at) {
  uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}

DEVICE void store_relaxed(uint64_t *at, uint64_t value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

DEVICE void store_release(uint64_t *at, uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

/* An acquire and release fence towards the host and all GPUs. */
DEVICE void fence_system() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

/* An acquire and release fence towards the other blocks of this GPU only, which costs less. */
DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

/* From Hopper on, a launch may begin before the kernel ahead of it in the stream has ended. This waits until that
 * kernel has ended and its writes are visible. */
DEVICE void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The trigger of a programmatic dependent launch. The next kernel of the stream may begin once one thread of every
 * block has come here, and then waits for this one to end. Meanwhile its blocks hold multiprocessors, which a peer on
 * this GPU may need. So the caller's whole block must have no wait left for a block that has not started. */
DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* A barrier of the threads that have the same threadIdx.y, which tells each whether all have succeeded. The rows must
 * be whole warps, and the kernel must use no other barrier. */
DEVICE bool all_of_row_succeed(bool succeeded) {
  uint32_t all;
  asm volatile(
      "{ .reg .pred own, all; setp.ne.u32 own, %1, 0; barrier.red.and.pred all, %2, %3, own; selp.u32 %0, 1, 0, all; }"
      : "=r"(all)
      : "r"((uint32_t)succeeded), "r"(threadIdx.y), "r"(blockDim.x)
      : "memory");
  return all;
}

/* All threads of a warp call these two, and each gets the bits that are set in any thread's value, or the largest
 * value. GPUs before Ampere have no instruction for that. */
DEVICE uint32_t bits_of_warp(uint32_t own) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(~0U, own);
#else
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) own |= __shfl_xor_sync(~0U, own, distance);
  return own;
#endif
}

DEVICE uint32_t maximum_of_warp(uint32_t own) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, own);
#else
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) own = max(own, __shfl_xor_sync(~0U, own, distance));
  return own;
#endif
}

/* Lets a function that is out of line use the instructions for shared memory, which no store to a buffer can alias. */
DEVICE void assume_shared(const void *at) { __builtin_assume(__isShared(at)); }

/* Hides how a value was computed, so that the compiler keeps it instead of computing it again at each use. */
DEVICE uint64_t kept_in_register(uint64_t value) {
  asm volatile("" : "+l"(value));
  return value;
}

/* Starts to bring a line into the first-level cache. */
DEVICE void prefetch(const void *at) { asm volatile("prefetch.global.L1 [%0];" ::"l"(at)); }

/* The GPU's own timer, which does not start where the host's clock does. */
DEVICE uint64_t time_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/* Data. The functions below name no memory clobber, so that the compiler can keep a move's description in registers
 * across them. Data dependencies and barriers order them with other accesses. */

/* Pairs with store_packet. Relaxed is enough, since each half of a packet carries its own flag. */
DEVICE packet load_packet(const char *at) {
  packet loaded;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(loaded.low), "=l"(loaded.high) : "l"(at));
  return loaded;
}

/* Pairs with load_packet. */
DEVICE void store_packet(char *at, packet sent) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(sent.low), "l"(sent.high));
}

/* Plain data is read only once, so this load bypasses the first-level cache. */
DEVICE ulonglong2 load_vector(const char *at) {
  ulonglong2 vector;
  asm volatile("ld.global.cg.v2.u64 {%0, %1}, [%2];" : "=l"(vector.x), "=l"(vector.y) : "l"(at));
  return vector;
}

/* A hint whether the second-level cache should evict data first. GPUs before Ampere take none. */
DEVICE uint64_t cache_policy(bool is_streamed) {
  uint64_t evict_first = 0, evict_normally = 0;
#if __CUDA_ARCH__ >= 800
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(evict_first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(evict_normally));
#endif
  return is_streamed ? evict_first : evict_normally;
}

/* One instruction serves both policies. With a choice of two, the second would wait for the first's register. */
DEVICE ulonglong2 load_vector(const char *at, uint64_t policy) {
#if __CUDA_ARCH__ >= 800
  ulonglong2 vector;
  asm volatile("ld.global.cg.L2::cache_hint.v2.u64 {%0, %1}, [%2], %3;"
               : "=l"(vector.x), "=l"(vector.y)
               : "l"(at), "l"(policy));
  return vector;
#else
  return load_vector(at);
#endif
}

DEVICE void store_vector(char *at, ulonglong2 vector) {
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(vector.x), "l"(vector.y));
}

/* The same for data that the cache should evict first. */
DEVICE void store_streamed_vector(char *at, ulonglong2 vector) {
  asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(vector.x), "l"(vector.y));
}

/* A load and a store for code that works on 32-bit parts. */
DEVICE uint4 load_parts(const char *at) {
  uint4 parts;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts.x), "=r"(parts.y), "=r"(parts.z), "=r"(parts.w)
               : "l"(at));
  return parts;
}

DEVICE void store_parts(char *at, uint4 parts) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(parts.x), "r"(parts.y), "r"(parts.z),
               "r"(parts.w));
}

/* An ordinary cached load of eight aligned bytes. */
DEVICE uint64_t load_plain_word(const char *at) {
  uint64_t word;
  asm volatile("ld.global.u64 %0, [%1];" : "=l"(word) : "l"(at));
  return word;
}

DEVICE void store_word(char *at, uint64_t word) { asm volatile("st.global.u64 [%0], %1;" ::"l"(at), "l"(word)); }

/* Multicast. A multicast address stands for one place in the memory of several GPUs, and only these instructions may
 * use it. No GPU before Hopper has such addresses, so the code for those is never reached. */

#if __CUDA_ARCH__ >= 900
#define MULTIMEM(...) asm volatile(__VA_ARGS__)
#else
#define MULTIMEM(...) __trap()
#endif

/* The multicast address of a place and its ordinary one are aliases. An access by one is ordered with an access by the
 * other only if this fence lies on the path of synchronisation between them. */
DEVICE void fence_aliases() { MULTIMEM("fence.proxy.alias;" ::: "memory"); }

#define REDUCING_LOAD "multimem.ld_reduce.relaxed.sys.global."
#define LOAD_REDUCED_32(how) MULTIMEM(REDUCING_LOAD how " %0, [%1];" : "=r"(result) : "l"(at))
#define LOAD_REDUCED_64(how) MULTIMEM(REDUCING_LOAD how " %0, [%1];" : "=l"(result) : "l"(at))
#define LOAD_REDUCED_128(how)                                                                                          \
  MULTIMEM(REDUCING_LOAD how " {%0, %1, %2, %3}, [%4];"                                                                \
           : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)                                            \
           : "l"(at))

/* These three load from all the GPUs, and give what the switch has made of that, in an order of its own. Only floats of
 * up to 32 bits come as vectors. TYPE and HOW are a row of SWITCH_REDUCTIONS. */
template <uint32_t TYPE, uint32_t HOW> DEVICE uint32_t multicast_reduce_32(const char *at) {
  uint32_t result = 0;
  if (HOW == REDUCE_SUM) LOAD_REDUCED_32("add.u32");
  if (HOW == REDUCE_MIN && TYPE == TYPE_I32) LOAD_REDUCED_32("min.s32");
  if (HOW == REDUCE_MAX && TYPE == TYPE_I32) LOAD_REDUCED_32("max.s32");
  if (HOW == REDUCE_MIN && TYPE == TYPE_U32) LOAD_REDUCED_32("min.u32");
  if (HOW == REDUCE_MAX && TYPE == TYPE_U32) LOAD_REDUCED_32("max.u32");
  return result;
}

template <uint32_t TYPE, uint32_t HOW> DEVICE uint64_t multicast_reduce_64(const char *at) {
  uint64_t result = 0;
  if (HOW == REDUCE_SUM && TYPE == TYPE_F64) LOAD_REDUCED_64("add.f64");
  if (HOW == REDUCE_SUM && TYPE != TYPE_F64) LOAD_REDUCED_64("add.u64");
  if (HOW == REDUCE_MIN && TYPE == TYPE_I64) LOAD_REDUCED_64("min.s64");
  if (HOW == REDUCE_MAX && TYPE == TYPE_I64) LOAD_REDUCED_64("max.s64");
  if (HOW == REDUCE_MIN && TYPE == TYPE_U64) LOAD_REDUCED_64("min.u64");
  if (HOW == REDUCE_MAX && TYPE == TYPE_U64) LOAD_REDUCED_64("max.u64");
  return result;
}

template <uint32_t TYPE> DEVICE uint4 multicast_sum_floats(const char *at) {
  uint4 result = {};
  if (TYPE == TYPE_F32) LOAD_REDUCED_128("add.v4.f32");
  if (TYPE == TYPE_F16) LOAD_REDUCED_128("add.acc::f32.v4.f16x2");
  if (TYPE == TYPE_BF16) LOAD_REDUCED_128("add.acc::f32.v4.bf16x2");
  return result;
}

/* Stores to all the GPUs. Only floats come as vectors, but a store leaves any bits as they are. */
DEVICE void multicast_store_parts(char *at, uint4 parts) {
  MULTIMEM("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(parts.x), "r"(parts.y),
           "r"(parts.z), "r"(parts.w));
}

/* The same in one access, as half a packet needs. Pairs with load_packet. */
DEVICE void multicast_store_word(char *at, uint64_t word) {
  MULTIMEM("multimem.st.relaxed.sys.global.b64 [%0], %1;" ::"l"(at), "l"(word));
}

#undef LOAD_REDUCED_128
#undef LOAD_REDUCED_64
#undef LOAD_REDUCED_32
#undef REDUCING_LOAD
#undef MULTIMEM

#endif
