/* The pool that a rank's channels share. With many ranks each channel has only short halves, and a long send would take
 * many passes through them. So such an op sends only its first slice through a half, and the rest through the pool.
 *
 *     pool:  for each block:  a piece in which it stages sends for the proxy | its leases, of LEASE_PIECES pieces each
 *
 * A receiving block takes one of its leases when the op's first slice has come, and names it in its grants. The passes
 * then take the lease's pieces in turn, and the op's end gives the lease back. So a lease is held only while the sender
 * is inside its launch, where all ops progress, and whoever waits for one waits for no rank that has yet to call. */
#ifndef WEFT_INTERPRETER_PROTOCOL_POOL_H
#define WEFT_INTERPRETER_PROTOCOL_POOL_H

#include "interpreter/abi/launch.h"

enum {
  LEASE_PIECES = 4,
  MAX_BLOCK_LEASES = 16,
  GRANT_LEASE_SHIFT = 48, /* a grant has the count of passes below this bit, and the lease from it on */
};

/* A block's leases that are in use, as bits. */
typedef uint32_t lease_set;

SHARED_INLINE uint64_t pool_block_pieces(uint32_t block_leases) { return 1 + (uint64_t)block_leases * LEASE_PIECES; }

/* The offset in an arena of a block's piece for staging. A proxied pass drains its send, so one piece is enough. */
SHARED_INLINE uint64_t staging_piece_start(const channel_pool *pool, uint32_t block) {
  return pool->start + block * pool_block_pieces(pool->block_leases) * pool->piece_bytes;
}

/* Likewise, of the piece that a pass uses. Leases are numbered across the receiver's blocks. */
SHARED_INLINE uint64_t leased_piece_start(const channel_pool *pool, uint32_t lease, uint64_t pass) {
  const uint64_t piece = 1 + (uint64_t)(lease % MAX_BLOCK_LEASES) * LEASE_PIECES + pass % LEASE_PIECES;
  return staging_piece_start(pool, lease / MAX_BLOCK_LEASES) + piece * pool->piece_bytes;
}

SHARED_INLINE bool has_free_lease(const channel_pool *pool, lease_set used) {
  return used != (UINT32_C(1) << pool->block_leases) - 1;
}

/* The block must have a free one. */
SHARED_INLINE uint16_t take_lease(lease_set *used, uint32_t block) {
  uint32_t index = 0;
  while (*used >> index & 1) index++;
  *used |= UINT32_C(1) << index;
  return (uint16_t)(block * MAX_BLOCK_LEASES + index);
}

SHARED_INLINE void give_back_lease(lease_set *used, uint32_t lease) {
  *used &= ~(UINT32_C(1) << lease % MAX_BLOCK_LEASES);
}

SHARED_INLINE uint64_t grant_word(uint64_t passes, uint32_t lease) {
  return (uint64_t)lease << GRANT_LEASE_SHIFT | passes;
}

SHARED_INLINE uint64_t passes_of_grant(uint64_t grant) { return grant % (UINT64_C(1) << GRANT_LEASE_SHIFT); }
SHARED_INLINE uint16_t lease_of_grant(uint64_t grant) { return (uint16_t)(grant >> GRANT_LEASE_SHIFT); }

#endif
