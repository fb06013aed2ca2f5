/* Loads, stores and fences with their scope spelt out. Peers may be on other GPUs, so the scope is the system. */
#pragma once

#include "kernels/types.h"

#define DEVICE static __device__ __forceinline__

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

/* Each half is one 64-bit access, so its data and its flag arrive together. */
struct packet {
  uint64_t low, high;

  __device__ static packet of(uint64_t data, uint32_t flag) {
    return {pair_key(flag, (uint32_t)data), pair_key(flag, (uint32_t)(data >> 32))};
  }
  __device__ bool has(uint32_t flag) const { return (uint32_t)(low >> 32) == flag && (uint32_t)(high >> 32) == flag; }
  __device__ uint64_t data() const { return pair_key((uint32_t)high, (uint32_t)low); }
};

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

/* Of eight bytes at any address, those from `begin` to before `end`. The others read as zero. */
static __device__ __noinline__ uint64_t load_bytes(const char *at, uint32_t begin, uint32_t end) {
  uint64_t value = 0;
#pragma unroll
  for (uint32_t i = 0; i < 8; i++)
    if (begin <= i && i < end) value |= (uint64_t)__ldcg((const unsigned char *)at + i) << 8 * i;
  return value;
}

static __device__ __noinline__ void store_bytes(char *at, uint32_t begin, uint32_t end, uint64_t value) {
#pragma unroll
  for (uint32_t i = 0; i < 8; i++)
    if (begin <= i && i < end) __stcg((unsigned char *)at + i, (unsigned char)(value >> 8 * i));
}

DEVICE uint32_t bytes_present(const move_end &end, uint64_t offset) {
  return (uint32_t)min_u64(minus_or_zero(end.valid, offset), 8);
}

/* Eight bytes of a move's end that may be misaligned, or run past what exists. */
DEVICE uint64_t load_ragged(const move_end &end, uint64_t offset) {
  const uint32_t present = bytes_present(end, offset), *words = (const uint32_t *)(end.at + offset);
  if (present == 8 && (uintptr_t)words % 4 == 0) return pair_key(__ldcg(words + 1), __ldcg(words));
  return (present ? load_bytes(end.at + offset, 0, present) : 0) |
         (present < 8 && end.shadow ? load_bytes(end.shadow + offset, present, 8) : 0);
}

DEVICE void store_ragged(const move_end &end, uint64_t offset, uint64_t value) {
  uint32_t present = bytes_present(end, offset), *words = (uint32_t *)(end.at + offset);
  if (present == 8 && (uintptr_t)words % 4 == 0)
    return __stcg(words, (uint32_t)value), __stcg(words + 1, (uint32_t)(value >> 32));
  if (present) store_bytes(end.at + offset, 0, present, value);
  if (present < 8 && end.shadow) store_bytes(end.shadow + offset, present, 8, value);
}
