/* The kernel for a launch that is one pass of one item, decoded once, with no proxy. Such a call mostly waits for its
 * own instructions, so the gain is in having few jumps over code that it does not need. */
#include "interpreter/cuda/general/instructions.cuh"
#include "interpreter/cuda/general/starting.cuh"

/* For the last warp, while the first still decodes. It cannot yet report a failure, so it does not wait for long. */
DEVICE bool entries_agree_soon(const launch &own, uint64_t pass) {
#pragma unroll 1
  for (uint32_t rank = threadIdx.x % 32; rank < own.ranks; rank += 32) {
    entry_record entry;
#pragma unroll 1
    for (uint32_t polls = POLLS_BETWEEN_CHECKS; !load_entry(&control_of(own.arena)->peers[rank], pass, entry);)
      if (!--polls) return false;
    if (take_entry(own.items[0], rank, entry) != ENTRY_AGREES) return false;
  }
  return true;
}

/* For a start that was not clear. */
static __device__ __noinline__ bool await_start(uint64_t pass, bool is_credit, uint32_t rank) {
  const work_item &item = present_item();
  if (!all_succeed(threadIdx.x || check_failure())) return false;
  const bool posts = item.entry_mode != ENTRY_NONE && in_last_warp() && blockIdx.x == 0;
  return all_succeed((!posts || post_entries(pass)) && (!is_credit || await_credit(rank, pass))) &&
         all_succeed(item.entry_mode <= ENTRY_STAGED || !in_last_warp() || await_entries(item, pass));
}

DEVICE decoded_word start_single_pass(const launch &given, cursor &c, bool &clear) {
  if (__builtin_expect(!given.items[0].is_simple, 0))
    return find_lane(given.items[0], c), start_quickly(given, given.items[0], c, clear);
  work_item item = given.items[0];
  assume_simple(&item);
  c.where.lane = blockIdx.x;
  return start_quickly(given, item, c, clear);
}

ENTRY_POINT(weft_single_pass, KERNEL_THREADS, launch, given) {
  const work_item &item = given.items[0];
  const bool binds = item.entry_mode > ENTRY_STAGED;
  cursor c = {};
  bool clear;
  if (!given.arena) return;
  await_earlier_kernel();
  const decoded_word word = start_single_pass(given, c, clear);
  if (binds && in_last_warp()) clear = !__any_sync(~0U, !clear) && entries_agree_soon(given, c.pass.number);
  if (__builtin_expect(!all_succeed(clear), 0) &&
      !await_start(c.pass.number, word.operand.space == SPACE_CREDIT, word.operand.rank))
    return;
  skip_credits(c);
  if (binds) bind_buffers(item, word, c.where.stamp), __syncthreads();
  if (in_last_warp()) count_passes(c.pass.number + 1);
  run_window<KERNEL_SINGLE_PASS>(item, c.pass.number, c.where);
}
