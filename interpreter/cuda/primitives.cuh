/* The GPU's side of protocol/primitives.h. Each access has exactly the order that the protocol asks for. */
#pragma once

#include "interpreter/cuda/request.h"
#include "interpreter/protocol/failure.h"
#include "kernels/cuda/memory.cuh"

/* For a loop that the threads of one warp share. */
DEVICE thread_share warp_share() { return {.first = index_in_warp(), .stride = WARP_THREADS}; }

/* The copies of the next pass that thread `index` of so many writes for its block. See commit_passes. */
DEVICE thread_share pass_copies(uint32_t index, uint32_t threads) {
  return {.first = blockIdx.x + index * gridDim.x, .stride = threads * gridDim.x};
}

/* A barrier of the block, which tells every thread whether all have succeeded. */
DEVICE bool all_succeed(bool succeeded) { return __syncthreads_and(succeeded); }

DEVICE uint32_t warps_after_own() { return blockDim.x / WARP_THREADS - 1 - threadIdx.x / WARP_THREADS; }
DEVICE bool in_last_warp() { return threadIdx.x + WARP_THREADS >= blockDim.x; }

PROTOCOL uint64_t ordered_load(const uint64_t *at, access_order order) {
  return order == ORDER_ACQUIRE ? load_acquire(at) : load_relaxed(at);
}

PROTOCOL void ordered_store(uint64_t *at, uint64_t value, access_order order) {
  if (order == ORDER_RELEASE)
    store_release(at, value);
  else
    store_relaxed(at, value);
}

PROTOCOL void ordered_fence(fence_scope scope) {
  if (scope == SCOPE_SYSTEM)
    fence_system();
  else
    fence_device();
}

PROTOCOL uint64_t relaxed_exchange(uint64_t *at, uint64_t value) { return atomicExch((unsigned long long *)at, value); }
PROTOCOL uint64_t relaxed_add(uint64_t *at, uint64_t value) { return atomicAdd((unsigned long long *)at, value); }
PROTOCOL uint64_t relaxed_max(uint64_t *at, uint64_t value) { return atomicMax((unsigned long long *)at, value); }

/* The first fence releases this block's work, and pairs with the second in the block that arrives last. */
PROTOCOL bool count_arrival(uint32_t *arrivals, uint32_t blocks) {
  fence_device();
  const bool is_last = atomicInc(arrivals, blocks - 1) == blocks - 1;
  fence_device();
  return is_last;
}

PROTOCOL void store_entry_packets(char *at, const uint64_t *words, uint32_t flag) {
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) store_packet(at + i * PACKET_BYTES, packet::of(words[i], flag));
}

/* All loads are under way before the first is looked at. */
PROTOCOL bool load_entry_packets(const char *at, uint64_t *words, uint32_t flag) {
  packet loaded[ENTRY_PACKETS];
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) loaded[i] = load_packet(at + i * PACKET_BYTES);

  bool have_come = true;
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) have_come &= loaded[i].has(flag);
#pragma unroll
  for (int i = 0; i < ENTRY_PACKETS; i++) words[i] = loaded[i].data();
  return have_come;
}

/* The fence releases the zeroes of the whole warp. It pairs with the acquire of the credit that the caller gives
 * next. */
static __device__ __noinline__ void clear_by_warp(char *packets, uint64_t bytes) {
  for (uint64_t i = index_in_warp(); i < bytes / sizeof(uint4); i += WARP_THREADS) ((uint4 *)packets)[i] = uint4{};
  __syncwarp();
  fence_system();
}

PROTOCOL void clear_packets(char *packets, uint64_t bytes) { clear_by_warp(packets, bytes); }

PROTOCOL char *arena_of(const launch *work, uint32_t rank) {
  return (char *)__ldg((const unsigned long long *)work->arenas + rank);
}

/* A wait that ends only on a failure. Its `Checker` knows where the thread stands, and has a function
 * `check(since, peer)` that calls check_wait_since out of line. IS_MARKED_RARE says whether the compiler is told that
 * the call is rare, which changes how it lays out the loop. */
template <class Checker> struct checked_wait {
  Checker checker;
  uint32_t polls = 0;
  uint64_t since = 0;

  __device__ __forceinline__ void begin() {
    polls = 0;
    since = 0;
  }

  __device__ __forceinline__ bool count_poll() {
    polls++;
    const bool check_is_due = polls % POLLS_BETWEEN_CHECKS == 0;
    return Checker::IS_MARKED_RARE ? __builtin_expect(check_is_due, 0) : check_is_due;
  }

  __device__ __forceinline__ bool check(const uint32_t *peer) {
    since = checker.check(since, *peer);
    return since != 0;
  }

  /* Both of those, for loops that poll in their own way. */
  __device__ __forceinline__ bool keep_waiting(const uint32_t *peer) { return !count_poll() || check(peer); }
};

/* A wait that ends, without a report, when a check would be due. Its caller then takes a slower path that checks. */
struct short_wait {
  uint32_t polls_left;

  __device__ __forceinline__ void begin() { polls_left = POLLS_BETWEEN_CHECKS; }

  __device__ __forceinline__ bool count_poll() {
    polls_left--;
    return polls_left == 0;
  }

  __device__ __forceinline__ bool check(const uint32_t *) { return false; }
};

PROTOCOL_WAIT void begin_wait(spin_wait *wait) { wait->begin(); }
PROTOCOL_WAIT bool count_poll(spin_wait *wait) { return wait->count_poll(); }
PROTOCOL_WAIT bool keep_waiting(spin_wait *wait, const uint32_t *peer) { return wait->check(peer); }

/* A wait's time counts from its first check, for which `since` is 0. Returns the `since` of the next check, or 0 if the
 * wait must end. */
DEVICE uint64_t check_wait_since(const wait_site &site, uint64_t since, uint32_t peer) {
  const uint64_t now = time_ns();
  const uint64_t began = since ? since : now;
  return check_wait(&site, peer, minus_or_zero(now, began)) ? began : 0;
}

/* The wait record of the calling thread's lane. In the packet kernel the lanes are the rows of a block. */
DEVICE uint32_t own_wait_record() { return blockDim.y > 1 ? threadIdx.y : blockIdx.x; }

/* What a thread of the packet or direct kernel loads first, all in one trip to memory. Thread r of a warp deals with
 * rank r, and those past the last rank repeat that one, which costs less than a branch. */
struct launch_start {
  uint64_t pass, failure_word;
  uint64_t opened; /* by `rank` */
  char *arena;     /* of `rank` */
  uint32_t rank;
};

DEVICE char *load_arena(char *const *arenas, uint32_t rank) {
  return (char *)load_plain_word((const char *)(arenas + rank));
}
