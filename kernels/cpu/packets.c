/* Packets on the CPU. They are written and read a half at a time: 32 bits of data, below the flag, in one atomic
 * access. */
#include <string.h>

#include "kernels/cpu/move.h"

enum { WORD_BYTES = sizeof(uint32_t) };

/* Pairs with the acquire in load_half. */
static void store_half(char *packets, size_t word, uint32_t payload, uint32_t flag) {
  __atomic_store_n((uint64_t *)packets + word, pair_key(flag, payload), __ATOMIC_RELEASE);
}

/* Pairs with the release in store_half. */
static uint64_t load_half(const char *packets, size_t word) {
  return __atomic_load_n((const uint64_t *)packets + word, __ATOMIC_ACQUIRE);
}

static uint32_t flag_of(uint64_t half) { return (uint32_t)(half >> 32); }

void cpu_pack(char *packets, size_t size, const void *data, size_t data_size, uint32_t flag) {
  const unsigned char *bytes = data;
  size_t word = 0;
  for (; word < data_size / WORD_BYTES; word++) {
    uint32_t payload;
    memcpy(&payload, bytes + word * WORD_BYTES, WORD_BYTES);
    store_half(packets, word, payload, flag);
  }

  if (data_size % WORD_BYTES) {
    uint32_t payload = 0;
    memcpy(&payload, bytes + word * WORD_BYTES, data_size % WORD_BYTES);
    store_half(packets, word, payload, flag);
    word++;
  }
  for (; word < size / WORD_BYTES; word++) store_half(packets, word, 0, flag);
}

static bool has_come(const char *packets, size_t word, uint32_t flag) {
  return flag_of(load_half(packets, word)) == flag;
}

/* The packets have all come. */
static inline void take_data(unsigned char *data, size_t data_size, const char *packets) {
  size_t word = 0;
  for (; word < data_size / WORD_BYTES; word++) {
    uint32_t payload = (uint32_t)load_half(packets, word);
    memcpy(data + word * WORD_BYTES, &payload, WORD_BYTES);
  }

  if (data_size % WORD_BYTES) {
    uint32_t payload = (uint32_t)load_half(packets, word);
    memcpy(data + word * WORD_BYTES, &payload, data_size % WORD_BYTES);
  }
}

/* It is out of line, so that packets which are there already do not pay for its frame. */
static __attribute__((noinline)) bool await_and_unpack(void *data, size_t data_size, const char *packets, size_t size,
                                                       uint32_t flag, uint32_t peer, const wait_callback *spin_wait) {
  for (size_t word = 0; word < size / WORD_BYTES; word++)
    for (uint64_t polls = 0; !has_come(packets, word, flag); polls++)
      if (!spin_wait->keep_waiting(spin_wait->context, peer, polls)) return false;

  take_data(data, data_size, packets);
  return true;
}

bool cpu_unpack(void *data, size_t data_size, const char *packets, size_t size, uint32_t flag, uint32_t peer,
                const wait_callback *spin_wait) {
  for (size_t word = 0; word < size / WORD_BYTES; word++)
    if (!has_come(packets, word, flag)) return await_and_unpack(data, data_size, packets, size, flag, peer, spin_wait);

  take_data(data, data_size, packets);
  return true;
}
