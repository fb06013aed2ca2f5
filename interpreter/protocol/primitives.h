/* What a back end supplies so that it can use the protocol: loads, stores, fences, and a way to wait.
 *
 * The other headers of this folder say what is read and written, and in which order. A back end decides only which
 * thread calls what, and when. docs/protocol.md describes the whole, and lists each ordering with its pair.
 *
 * A function that waits returns false if it has given up. The failure has then been reported. */
#ifndef WEFT_INTERPRETER_PROTOCOL_PRIMITIVES_H
#define WEFT_INTERPRETER_PROTOCOL_PRIMITIVES_H

#include "interpreter/abi/launch.h"

#ifdef __CUDACC__
#define PROTOCOL static __device__ __forceinline__
#define NO_UNROLL _Pragma("unroll 1")
#else
#define PROTOCOL static inline
#define NO_UNROLL
#endif

/* Marks a function that takes a `spin_wait`, the state of one wait. The CPU has one such type. The GPU's kernels have
 * several, since they keep in different places what a report of failure needs. */
#ifdef __cplusplus
#define PROTOCOL_WAIT template <class spin_wait> PROTOCOL
#else
typedef struct spin_wait spin_wait;
#define PROTOCOL_WAIT PROTOCOL
#endif

/* The least order that an access needs, over all ranks and the host. A back end may give it more. */
typedef enum { ORDER_RELAXED, ORDER_ACQUIRE, ORDER_RELEASE } access_order;

/* Whom a fence orders for: the blocks of one device, or all ranks and the host. */
typedef enum { SCOPE_DEVICE, SCOPE_SYSTEM } fence_scope;

/* The indices that the calling thread takes where several threads share a loop. */
typedef struct {
  uint32_t first, stride;
} thread_share;

PROTOCOL uint64_t ordered_load(const uint64_t *at, access_order order);
PROTOCOL void ordered_store(uint64_t *at, uint64_t value, access_order order);

/* Acquires for the loads before it, and releases for the stores after it, among those of the two functions above. */
PROTOCOL void ordered_fence(fence_scope scope);

/* These are atomic among the blocks of one rank, and return the word's earlier value. */
PROTOCOL uint64_t relaxed_exchange(uint64_t *at, uint64_t value);
PROTOCOL uint64_t relaxed_add(uint64_t *at, uint64_t value);
PROTOCOL uint64_t relaxed_max(uint64_t *at, uint64_t value);

/* Counts one of `blocks`, and returns whether it is the last, in which case the count starts over. It acquires and
 * releases among the blocks of one rank. */
PROTOCOL bool count_arrival(uint32_t *arrivals, uint32_t blocks);

/* An entry travels as ENTRY_PACKETS packets, each with one word. The load returns whether all have the flag. */
PROTOCOL void store_entry_packets(char *at, const uint64_t *words, uint32_t flag);
PROTOCOL bool load_entry_packets(const char *at, uint64_t *words, uint32_t flag);

/* Zeroes flags and packets, and releases that for the calling thread's later stores. On the GPU a whole warp calls
 * it. */
PROTOCOL void clear_packets(char *packets, uint64_t bytes);

/* Reads the launch's table of arenas. */
PROTOCOL char *arena_of(const launch *work, uint32_t rank);

/* Starts a wait anew, with a deadline of its own. */
PROTOCOL_WAIT void begin_wait(spin_wait *wait);

/* Counts a poll that has failed, and returns whether to call keep_waiting before the next. */
PROTOCOL_WAIT bool count_poll(spin_wait *wait);

/* The slow part of a wait, which may pause and calls check_wait. Returns false if the wait must end. `peer` is read
 * only here, which keeps that load out of the loop. */
PROTOCOL_WAIT bool keep_waiting(spin_wait *wait, const uint32_t *peer);

/* Polls until the condition holds. If the wait ends first, the enclosing function returns false. */
#define SPIN_UNTIL(condition, wait, peer)                                                                              \
  do {                                                                                                                 \
    begin_wait(wait);                                                                                                  \
    NO_UNROLL                                                                                                          \
    while (!(condition))                                                                                               \
      if (count_poll(wait) && !keep_waiting(wait, peer)) return false;                                                 \
  } while (0)

#endif
