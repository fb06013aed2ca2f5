/* How a block runs a decoded call. See parameter.h. Row y of the block runs lane y, and each thread has 8 bytes of
 * every chunk at a time. Warp 0 also sees to the credits, before the lanes begin. */
#pragma once

#include "interpreter/cuda/packet/lane.cuh"
#include "interpreter/cuda/tracing.cuh"

struct packet_checker {
  static constexpr bool IS_MARKED_RARE = false;
  const packet_header *header;
  uint64_t pass;

  __device__ __forceinline__ uint64_t check(uint64_t since, uint32_t peer) const {
    return check_packet_wait(header, pass, NONE, peer, since);
  }
};

/* For warp 0. */
DEVICE launch_start load_packet_start(const packet_header &header) {
  const control_block *control = control_of(header.arena);
  const uint32_t rank = min_u32(threadIdx.x, header.ranks - 1);
  return {.pass = load_first_pass(control, blockIdx.x),
          .failure_word = load_failure_word(control),
          .opened = load_opened(control, rank, ORDER_RELAXED),
          .arena = load_arena(header.arenas, rank),
          .rank = rank};
}

DEVICE void post_packet_pass(const packet_header &header, const launch_start &start) {
  post_first_pass(&state_in(start.arena, header.rank)->progress, header.signature, start.pass);
}

/* For warp 0, if some rank has failed, a credit is missing or packets must be cleared. */
static __device__ __noinline__ bool open_packet_pass_slowly(const packet_header *header, launch_start start) {
  /* The check finds the failure word too, and reports it. */
  if (start.failure_word) return check_packet_wait(header, start.pass, NONE, NONE, 0);

  if (blockIdx.x == 0) {
    clear_if_flags_repeat(header->arena, header->half_bytes, header->packet_bytes, start.pass);
    post_packet_pass(*header, start);
  }

  checked_wait<packet_checker> wait = {.checker = {.header = header, .pass = start.pass}};
  return await_credit(control_of(header->arena), start.rank, start.pass, &wait);
}

/* For warp 0, which has loaded the credits relaxed. Every store to a peer follows the barrier that votes on this
 * function's result. PTX does not promise this order: see docs/protocol.md. */
DEVICE bool open_packet_pass(const packet_header &header, const launch_start &start) {
  const bool is_unusual =
      start.failure_word || !grants_credit(start.opened, start.pass) || must_clear_on_opening(start.pass);
  if (__builtin_expect(__any_sync(ALL_LANES, is_unusual), 0)) return open_packet_pass_slowly(&header, start);

  if (blockIdx.x == 0 && threadIdx.x == start.rank) post_packet_pass(header, start);
  return true;
}

/* The thread's share of commit_passes. It is worked out while loads are under way, and so costs no time at the end. */
DEVICE thread_share kept_pass_copies() {
  const thread_share copies = pass_copies(threadIdx.y * blockDim.x + threadIdx.x, blockDim.x * blockDim.y);
  return {.first = (uint32_t)kept_in_register(copies.first), .stride = (uint32_t)kept_in_register(copies.stride)};
}

/* The pass of the call, once run_packet has opened it. */
static __shared__ uint64_t shared_pass;

struct do_nothing {
  __device__ void operator()() const {}
};

/* It ends with a barrier, and returns false if the block has given up. `meanwhile` is called while the first loads are
 * under way. */
template <bool TRACED, class Math, int WORDS, class Meanwhile = do_nothing>
DEVICE bool run_packet(const sized_packet_parameter<WORDS> &call, Meanwhile meanwhile = {}) {
  const packet_header &header = call.header;
  const uint32_t first_offset = (blockIdx.x * blockDim.x + threadIdx.x) * PACKET_DATA_BYTES;
  const uint32_t stride = gridDim.x * blockDim.x * PACKET_DATA_BYTES;
  const bool in_first_warp = threadIdx.y == 0 && threadIdx.x < WARP_THREADS;
  await_earlier_kernel();

  /* The first input is loaded while the credits are on their way. */
  const launch_start start = in_first_warp ? load_packet_start(header) : launch_start{};
  const packet_lane<1> lane = start_packet_lane<1>(call, threadIdx.y, first_offset, stride);
  const thread_share copies = kept_pass_copies();
  meanwhile();
  if (in_first_warp) shared_pass = start.pass;
  if (!all_succeed(!in_first_warp || open_packet_pass(header, start))) return false;

  const uint64_t next_pass = pass_after_call(shared_pass, header.signature);
  if (TRACED) trace_entered(header.program, shared_pass);
  if (!all_succeed(run_packet_lane<Math>(call, lane, first_offset, stride, shared_pass))) return false;
  release_next_kernel();
  if (TRACED) trace_moved();

  commit_passes(control_of(header.arena), next_pass, header.max_blocks, copies);
  return true;
}
