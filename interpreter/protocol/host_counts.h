/* Counts in host memory that all blocks of a launch wait for. A GPU's reads of one line there take turns, and each
 * lasts as long as a trip over PCIe. So the blocks poll a copy in the control block, which one of them at a time brings
 * up to date. */
#ifndef WEFT_INTERPRETER_PROTOCOL_HOST_COUNTS_H
#define WEFT_INTERPRETER_PROTOCOL_HOST_COUNTS_H

#include "interpreter/protocol/primitives.h"

/* Does nothing while another thread is at it. The fence passes on what the load has acquired, and pairs with an acquire
 * of the copy. `is_copying` orders nothing, since a store that replaces a greater count only costs another read. */
PROTOCOL void copy_host_count(const uint64_t *count, uint64_t *copy, uint64_t *is_copying) {
  if (relaxed_exchange(is_copying, 1)) return;

  const uint64_t latest = ordered_load(count, ORDER_ACQUIRE);
  if (latest != ordered_load(copy, ORDER_RELAXED)) {
    ordered_fence(SCOPE_DEVICE);
    ordered_store(copy, latest, ORDER_RELAXED);
  }
  ordered_store(is_copying, 0, ORDER_RELAXED);
}

#endif
