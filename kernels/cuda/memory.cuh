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

/* Eight bytes of a move's end that may be misaligned, or run past what exists. */
static __device__ __noinline__ uint64_t load_bytes(const move_end *end, uint64_t offset) {
  uint64_t value = 0;
  for (uint32_t i = 0; i < 8; i++) {
    const char *from = offset + i < end->valid ? end->at : end->shadow;
    if (from) value |= (uint64_t)__ldcg((const unsigned char *)from + offset + i) << 8 * i;
  }
  return value;
}

static __device__ __noinline__ void store_bytes(const move_end *end, uint64_t offset, uint64_t value) {
  for (uint32_t i = 0; i < 8; i++) {
    char *to = offset + i < end->valid ? end->at : end->shadow;
    if (to) __stcg((unsigned char *)to + offset + i, (unsigned char)(value >> 8 * i));
  }
}

DEVICE bool has_two_words(const move_end &end, uint64_t offset) {
  return offset + 8 <= end.valid && (uintptr_t)end.at % 4 == 0;
}

DEVICE uint64_t load_ragged(const move_end &end, uint64_t offset) {
  if (!has_two_words(end, offset)) return load_bytes(&end, offset);
  const uint32_t *words = (const uint32_t *)(end.at + offset);
  return pair_key(__ldcg(words + 1), __ldcg(words));
}

DEVICE void store_ragged(const move_end &end, uint64_t offset, uint64_t value) {
  if (!has_two_words(end, offset)) return store_bytes(&end, offset, value);
  uint32_t *words = (uint32_t *)(end.at + offset);
  __stcg(words, (uint32_t)value);
  __stcg(words + 1, (uint32_t)(value >> 32));
}
