/* Loads, stores and fences with their scope spelt out. Peers may be on other GPUs, so the scope is the system.
 * All assembly is here, so that the tests' simulated GPU can replace it. */
#ifndef WEFT_KERNELS_CUDA_PTX_CUH
#define WEFT_KERNELS_CUDA_PTX_CUH

#include "kernels/cuda/packet.cuh"

/* So many of these loads take about a millisecond. */
constexpr uint32_t POLLS_BETWEEN_CHECKS = 2048;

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

DEVICE void fence_system() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

/* From Hopper on, a launch may begin before the kernel ahead of it in the stream has ended. */
DEVICE void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void prefetch(const void *at) { asm volatile("prefetch.global.L1 [%0];" ::"l"(at)); }

DEVICE uint64_t time_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/* These name no memory clobber, so that tables stay in registers. Data and barriers order them with other accesses. */
DEVICE packet load_packet(const char *at) {
  packet p;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(p.low), "=l"(p.high) : "l"(at));
  return p;
}

DEVICE void store_packet(char *at, packet p) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(p.low), "l"(p.high));
}

/* Plain data is read once, so it does not stay in the first-level cache. */
DEVICE ulonglong2 load_vector(const char *at) {
  ulonglong2 v;
  asm volatile("ld.global.cg.v2.u64 {%0, %1}, [%2];" : "=l"(v.x), "=l"(v.y) : "l"(at));
  return v;
}

DEVICE void store_vector(char *at, ulonglong2 v) {
  asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(v.x), "l"(v.y));
}

DEVICE uint64_t load_plain_word(const char *at) {
  uint64_t word;
  asm volatile("ld.global.u64 %0, [%1];" : "=l"(word) : "l"(at));
  return word;
}

DEVICE void store_word(char *at, uint64_t word) { asm volatile("st.global.u64 [%0], %1;" ::"l"(at), "l"(word)); }

#endif
