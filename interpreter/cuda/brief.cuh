/* The kernel for a launch that is one pass of one item, decoded once, with no proxy. Such a call mostly waits for its
 * own instructions, so the gain is in having few jumps over code that it does not need. */
#pragma once

#include "interpreter/cuda/instructions.cuh"
#include "interpreter/cuda/starting.cuh"

/* For a start that was not clear. */
static __device__ __noinline__ bool await_start(uint64_t pass, bool is_credit, uint32_t rank) {
  if (!all_succeed(threadIdx.x || is_calm())) return false;
  const bool posts = present_item().greeting != GREETING_NONE && in_last_warp() && blockIdx.x == 0;
  return all_succeed((!posts || post_entries(pass)) && (!is_credit || await_credit(rank, pass)));
}

extern "C" __global__ void __launch_bounds__(KERNEL_THREADS, 1) weft_brief(const __grid_constant__ launch given) {
  const work_item &item = given.items[0];
  cursor c = {};
  bool clear;
  if (!given.arena) return;
  await_earlier_kernel();
  const decoded_word word = start_quickly(given, c, clear);
  if (__builtin_expect(!all_succeed(clear), 0) &&
      !await_start(c.pass.number, word.operand.space == SPACE_CREDIT, word.operand.rank))
    return;
  if (item.greeting > GREETING_STAGED) {
    if (!all_succeed(!in_last_warp() || await_entries(item, c.pass.number))) return;
    bind_buffers(item, word, c.where.stamp);
    __syncthreads();
  }
  skip_credits(c);
  if (in_last_warp()) count_passes(c.pass.number + 1);
  run_window<KERNEL_BRIEF>(item, c.pass.number, c.where);
}
