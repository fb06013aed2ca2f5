/* The kernel for a launch that is one long staged call. The general kernel keeps its cursor in local memory, which the
 * moves push out of the cache, so there each pass begins with many trips to memory. This one has so little else to do
 * that its cursor stays in registers. */
#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/general/interpreter.cuh"

DEVICE void run_passes(cursor &at) {
  const work_item &item = present_item();
  for (;;) {
    skip_credits(at);
    if (run_window<KERNEL_MULTI_PASS, false>(item, at.pass.number, at.where) == GAVE_UP) return;

    at.where.word = 0;
    at.pass.start += item.slice_bytes;
    if (at.pass.start >= item.chunk_bytes) return;

    begin_later_pass(at);
    if (!all_succeed(await_credits(at, decode_window(item, at, false)))) return;
  }
}

ENTRY_POINT(weft_multi_pass, KERNEL_THREADS, launch, given) {
  if (!given.arena) return; /* the loader's empty launch */
  await_earlier_kernel();

  const work_item &item = given.items[0];
  cursor at = {};
  bool is_ready;
  find_lane(item, blockIdx.x, at);
  const decoded_word word = start_from_parameter(given, item, at, is_ready);
  if (!all_succeed(is_ready) && !await_start(at.pass.number, word.operand.space == SPACE_CREDIT, word.operand.rank))
    return;

  if (in_last_warp()) commit_block_passes(pass_after_call(at.pass.number + given.passes - 1, item.own.signature));
  run_passes(at);
}
