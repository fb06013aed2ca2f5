/* Flags, with which a lane tells another that it has come to some step of a pass. A flag lies in the arena of the rank
 * that waits for it. It is never lowered: its value is that of pass_flag, and so differs from pass to pass. */
#ifndef WEFT_INTERPRETER_PROTOCOL_FLAGS_H
#define WEFT_INTERPRETER_PROTOCOL_FLAGS_H

#include "interpreter/protocol/primitives.h"

/* A release pairs with the acquire in await_flag. */
PROTOCOL void post_flag(char *slot, uint32_t flag, access_order order) {
  ordered_store((uint64_t *)slot, flag_word_of(flag), order);
}

/* Raises a flag with no more order than its instruction asks for. Lanes of one rank need only the cheaper fence, which
 * also pairs with the acquire in await_flag. */
PROTOCOL void post_flag_as_encoded(char *slot, uint32_t flag, uint8_t instruction_flags) {
  if (instruction_flags & POST_RELEASE && instruction_flags & POST_REMOTE) {
    post_flag(slot, flag, ORDER_RELEASE);
    return;
  }
  if (instruction_flags & POST_RELEASE) ordered_fence(SCOPE_DEVICE);
  post_flag(slot, flag, ORDER_RELAXED);
}

/* The acquire pairs with the release in post_flag, or with the proxy's write of the flag behind its data. */
PROTOCOL_WAIT bool await_flag(const char *slot, uint32_t flag, const uint32_t *peer, spin_wait *wait) {
  SPIN_UNTIL(flag_word_flag(ordered_load((const uint64_t *)slot, ORDER_ACQUIRE)) == flag, wait, peer);
  return true;
}

#endif
