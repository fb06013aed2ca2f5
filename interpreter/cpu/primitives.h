/* The CPU's side of protocol/primitives.h, but for waits, which machine.h adds.
 *
 * Every load acquires and every store releases, whatever order the protocol asks for. That costs nothing on x86-64,
 * covers the places where the GPU relies on a dependence, and makes fences unnecessary, which ThreadSanitizer could not
 * follow. Each access pairs with what the comment at its place in the protocol names. */
#ifndef WEFT_INTERPRETER_CPU_PRIMITIVES_H
#define WEFT_INTERPRETER_CPU_PRIMITIVES_H

#include <string.h>

#include "interpreter/protocol/primitives.h"
#include "kernels/cpu/move.h"

/* A block is one thread, which takes every index of a loop. */
#define WHOLE_LOOP ((thread_share){.first = 0, .stride = 1})

PROTOCOL uint64_t ordered_load(const uint64_t *at, access_order order) {
  (void)order;
  return __atomic_load_n(at, __ATOMIC_ACQUIRE);
}

PROTOCOL void ordered_store(uint64_t *at, uint64_t value, access_order order) {
  (void)order;
  __atomic_store_n(at, value, __ATOMIC_RELEASE);
}

PROTOCOL void ordered_fence(fence_scope scope) { (void)scope; }

PROTOCOL uint64_t relaxed_exchange(uint64_t *at, uint64_t value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}

PROTOCOL uint64_t relaxed_add(uint64_t *at, uint64_t value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }

PROTOCOL uint64_t relaxed_max(uint64_t *at, uint64_t value) {
  uint64_t earlier = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (earlier < value && !__atomic_compare_exchange_n(at, &earlier, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    continue;
  return earlier;
}

/* Each block's addition pairs with those of the others. The reset is relaxed, since no block counts in this half again
 * before it has acquired a credit that follows. */
PROTOCOL bool count_arrival(uint32_t *arrivals, uint32_t blocks) {
  if (blocks > 1 && __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL) < blocks) return false;
  __atomic_store_n(arrivals, 0, __ATOMIC_RELAXED);
  return true;
}

PROTOCOL void store_entry_packets(char *at, const uint64_t *words, uint32_t flag) {
  cpu_pack(at, sizeof(entry_record), words, sizeof(entry_record), flag);
}

static inline bool never_wait(void *context, uint32_t peer, uint64_t polls) {
  (void)context;
  (void)peer;
  (void)polls;
  return false;
}

PROTOCOL bool load_entry_packets(const char *at, uint64_t *words, uint32_t flag) {
  const wait_callback one_look = {.keep_waiting = never_wait};
  memset(words, 0, sizeof(entry_record));
  return cpu_unpack(words, sizeof(entry_record), at, sizeof(entry_record), flag, NONE, &one_look);
}

PROTOCOL void clear_packets(char *packets, uint64_t bytes) { memset(packets, 0, bytes); }
PROTOCOL char *arena_of(const launch *work, uint32_t rank) { return work->arenas[rank]; }

#endif
