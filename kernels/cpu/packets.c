/* Packets on the CPU. They are written and read a half at a time: 32 bits of data, below the flag, in one atomic
 * access. */
#include <string.h>

#include "kernels/cpu/move.h"

static uint32_t flag_of(uint64_t half) { return (uint32_t)(half >> 32); }

void cpu_pack(char *packets, const void *data, size_t size, uint32_t flag) {
  uint64_t *halves = (uint64_t *)packets;
  for (size_t i = 0; i < size / sizeof(uint32_t); i++) {
    uint32_t payload;
    memcpy(&payload, (const char *)data + i * sizeof payload, sizeof payload);
    /* Pairs with the acquire load in cpu_unpack. */
    __atomic_store_n(&halves[i], pair_key(flag, payload), __ATOMIC_RELEASE);
  }
}

bool cpu_unpack(void *data, const char *packets, size_t size, uint32_t flag, uint32_t peer,
                const wait_callback *spin_wait) {
  const uint64_t *halves = (const uint64_t *)packets;
  for (size_t i = 0; i < size / sizeof(uint32_t); i++) {
    uint64_t half;
    for (uint64_t polls = 0;; polls++) {
      /* Pairs with the release store in cpu_pack. */
      half = __atomic_load_n(&halves[i], __ATOMIC_ACQUIRE);
      if (flag_of(half) == flag) break;
      if (!spin_wait->keep_waiting(spin_wait->context, peer, polls)) return false;
    }

    uint32_t payload = (uint32_t)half;
    memcpy((char *)data + i * sizeof payload, &payload, sizeof payload);
  }
  return true;
}
